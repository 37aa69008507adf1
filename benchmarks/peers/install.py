"""Build the peers and convert a model for them. Each result is kept under `.cache/peers`."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import click
import xxhash

from benchmarks.process import QUIET
from benchmarks.shapes import CACHE, llama_cpp_source
from juece_server.engines.torch.cpu.simd import FEATURES
from juece_server.model.checkpoint import HEAD_FILE, Checkpoint

PEERS = CACHE / "peers"
ENCODER = Path(__file__).with_name("encoder.py")
OPENVINO = ["openvino-genai==2026.4.*", "optimum-intel==2.4.*"]


def llama_server() -> Path:
    def build(folder: Path) -> None:
        off = ["USE_PREBUILT_UI", "OPENSSL", "BUILD_TESTS", "BUILD_EXAMPLES"]
        flags = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=OFF", *(f"-DLLAMA_{x}=OFF" for x in off)]
        _run("cmake", "-S", llama_cpp_source(), "-B", folder, *flags)
        _run("cmake", "--build", folder, "--target", "llama-server", "-j", os.cpu_count())

    return _once(PEERS / "llama.cpp", build) / "bin" / "llama-server"


def ik_bench(checkout: Path) -> Path:
    """ik_llama.cpp's llama-bench, from the checkout's own `build` if it has one."""

    def build(folder: Path) -> None:
        # Its build leaves these off even where the CPU has them.
        sets = {"": "f", "_VBMI": "vbmi", "_VNNI": "vnni", "_BF16": "bf16"}
        flags = [
            f"-DGGML_AVX512{name}=ON" for name, feature in sets.items() if f"+avx512{feature}" in FEATURES
        ]
        off = [f"-DLLAMA_{x}=OFF" for x in ("BUILD_SERVER", "BUILD_TESTS", "CURL")]
        _run("cmake", "-S", checkout, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *flags, *off)
        _run("cmake", "--build", folder, "--target", "llama-bench", "-j", os.cpu_count())

    program = Path("bin", "llama-bench")
    if (checkout / "build" / program).exists():
        return checkout / "build" / program
    return _once(PEERS / f"ik-{xxhash.xxh32_hexdigest(bytes(checkout.resolve()))}", build) / program


def ik_file(checkpoint: Checkpoint, file_type: str) -> Path:
    def convert(folder: Path) -> None:
        _convert(checkpoint, file_type, folder, "apart")

    return _once(results_folder(checkpoint) / f"ik-{file_type}", convert) / "model.gguf"


def _convert(checkpoint: Checkpoint, file_type: str, folder: Path, *more: str) -> None:
    script, source = Path(__file__).with_name("convert_gguf.py"), checkpoint.adapter or checkpoint.folder
    _run(sys.executable, script, llama_cpp_source(), source, file_type, folder / "model.gguf", *more)


def gguf_file(checkpoint: Checkpoint, file_type: str) -> Path:
    """One file for llama-server and for Juece, with the tokenizer, settings and span head beside it."""

    def convert(folder: Path) -> None:
        _convert(checkpoint, file_type, folder)
        for path in checkpoint.tokenizer_folder.iterdir():
            if path.suffix in (".json", ".jinja") and not path.name.endswith(".index.json"):
                shutil.copy(path, folder)
        if checkpoint.head:
            from safetensors import safe_open
            from safetensors.numpy import save_file

            with safe_open(checkpoint.head, "numpy") as file:
                names = [name for name in file.keys() if name.startswith("span_head.")]  # noqa: SIM118
                save_file({name: file.get_tensor(name) for name in names}, folder / HEAD_FILE)

    return _once(results_folder(checkpoint) / file_type, convert) / "model.gguf"


def openvino_python() -> Path:
    """OpenVINO's exporter needs an older transformers, so it has an environment of its own."""
    return _environment("openvino", OPENVINO)


def encoder_python() -> Path:
    return _environment("encoders", ["sentence-transformers", "onnx", "onnxruntime", "openvino", "nncf"])


def _environment(name: str, packages: list[str]) -> Path:
    def build(folder: Path) -> None:
        import torch

        pip = folder / "bin" / "pip"
        _run(sys.executable, "-m", "venv", folder)
        _run(pip, "install", f"torch=={torch.__version__.split('+')[0]}", *packages)
        _run(pip, "uninstall", "--yes", "torchvision")  # unused, and fails beside a CPU torch

    return _once(PEERS / name, build) / "bin" / "python"


def encoder_files(checkpoint: Checkpoint, kind: str, sample: list) -> Path:
    """For ONNX Runtime and OpenVINO, each also in int8. OpenVINO is quantised to suit the sample."""

    def export(folder: Path) -> None:
        _run(encoder_python(), ENCODER, "export", checkpoint.folder, kind, folder, given=json.dumps(sample))

    return _once(results_folder(checkpoint) / "encoder", export)


def openvino_model(checkpoint: Checkpoint, weight_format: str) -> Path:
    def export(folder: Path) -> None:
        command = [
            openvino_python().with_name("optimum-cli"),
            "export",
            "openvino",
            "--model",
            checkpoint.folder,
        ]
        _run(*command, "--task", "text-generation-with-past", "--weight-format", weight_format, folder)

    return _once(results_folder(checkpoint) / f"openvino-{weight_format}", export)


def results_folder(checkpoint: Checkpoint) -> Path:
    """A folder for what is made from this model. A changed model gets a new one."""
    dated = [(size, modified) for _, size, modified in checkpoint.stamp()]
    stamp = xxhash.xxh32_hexdigest(repr((checkpoint.files, dated)).encode())
    return PEERS / f"{Path(checkpoint.name).name}-{stamp}"


def _once(folder: Path, make: Callable[[Path], None]) -> Path:
    done = folder / ".done"
    if not done.exists():
        click.echo(f"Making {folder.relative_to(CACHE.parent)}", err=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        done.touch()
    return folder


def _run(*command: object, given: str = "") -> None:
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        input=given,
        env=os.environ | QUIET,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise click.ClickException(f"{' '.join(words)} failed:\n{done.stdout[-4000:]}")
