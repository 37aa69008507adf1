"""The memory that is free, and what a worker needs of it."""

import contextlib
import math
from collections.abc import Collection, Sequence
from pathlib import Path

import psutil
from safetensors import safe_open

from juece_server.engines.loading import Setup
from juece_server.engines.precision import resolve_precision
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
WORKER_BYTES = 400 << 20  # the runtime and a step's activations
# Of a group's limit and use, and the prefix of its statistics: in version 2, and in version 1.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_memory() -> int:
    """Bytes that can be taken before the machine, or a control group around this process, runs out."""
    free = [psutil.virtual_memory().available]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents) if controllers in _FILES else ():
            with contextlib.suppress(OSError, ValueError):  # no such group here, or no limit
                free.append(_free_in(CGROUPS / controllers / group.relative_to("/"), *_FILES[controllers]))
    return max(min(free), 0)


def _free_in(group: Path, limit: str, used: str, prefix: str) -> int:
    """The page cache counts as used, but the kernel gives it up."""
    stat = dict(row.split() for row in (group / "memory.stat").read_text().splitlines())
    page_cache = sum(int(stat.get(prefix + kind, 0)) for kind in ("active_file", "inactive_file"))
    return int((group / limit).read_text()) - int((group / used).read_text()) + page_cache


def worker_memory(
    models: Sequence[Setup], cache: int, on_gpu: bool, loaded: Collection[str] = ()
) -> tuple[int, int, int]:
    """The bytes of a worker's weights, cache and working room, in main memory, beside the `loaded` bases."""
    if on_gpu:
        return 0, 0, WORKER_BYTES
    bases = {key: model for model in models if (key := model.base or model.key) not in loaded}
    weights = sum(_weight_bytes(model.checkpoint, model.options.precision) for model in bases.values())
    adapters = {model.checkpoint.adapter for model in models if model.base and model.checkpoint.adapter}
    weights += sum(file.stat().st_size for one in adapters for file in one.glob("*.safetensors"))
    return (weights, cache, WORKER_BYTES) if bases else (weights, 0, 0)


def check_memory(
    models: Sequence[Setup], cache: int, on_gpu: bool, loaded: Collection[str] = (), workers: int = 1
) -> None:
    """Refuse a load that would end with the kernel killing something. A GPU refuses for itself."""
    weights, cache, room = worker_memory(models, cache, on_gpu, loaded)
    needed, free = workers * (weights + cache + room), free_memory()
    what = f"{models[0].checkpoint.name} needs" if len(models) == 1 else f"the {len(models)} models need"
    if needed > free:
        raise LoadError(
            f"{what} about {gib(needed)} of memory, and {gib(free)} is free: {workers} x "
            f"({gib(weights)} of weights + {gib(cache)} of cache + {gib(room)} to work in). "
            "Lower `workers`, `cache_mb` or `precision`"
        )


def _weight_bytes(checkpoint: Checkpoint, precision: str) -> int:
    if checkpoint.is_gguf:
        return checkpoint.weights[0].stat().st_size
    precision, total = resolve_precision(precision), 0
    for path in checkpoint.weights:
        with safe_open(path, "numpy") as file:
            for name in filter(checkpoint.keeps, file.keys()):
                size = {"float32": 4, "int8": 2 if "embed" in name else 1}.get(precision, 2)
                total += size * math.prod(file.get_slice(name).get_shape())
    return total


def gib(size: float) -> str:
    return f"{size / (1 << 30):.1f} GiB"
