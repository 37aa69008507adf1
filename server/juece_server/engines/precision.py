"""What the `precision` option means. The front sizes a worker by it, so this imports no torch."""

from pathlib import Path

from juece_server.model.errors import LoadError

PRECISIONS = ("float32", "bfloat16", "int8")
PROCESSOR = Path("/proc/cpuinfo")


def resolve_precision(name: str, gpu: tuple[int, int] | None = None) -> str:
    """`auto` is bfloat16 where that has instructions: on this CPU, or on a GPU of this compute capability."""
    if name == "auto":
        return "bfloat16" if (gpu >= (8, 0) if gpu else _cpu_has_bfloat16()) else "float32"
    if name not in PRECISIONS:
        raise LoadError(f"unknown precision {name!r}: use auto, {', '.join(PRECISIONS)}")
    return name


def _cpu_has_bfloat16() -> bool:
    flags = PROCESSOR.read_text().split() if PROCESSOR.exists() else []
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(flags)
