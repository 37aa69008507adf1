"""The cores and GPUs of this machine or container, and each worker's part of them."""

import contextlib
import ctypes
import logging
import os
import subprocess
import sys
from functools import cache
from importlib import metadata
from typing import NamedTuple

WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's threads would spin against the engine's
    "GOMP_SPINCOUNT": "2000",  # for microseconds: on a busy machine, the awaited thread may need this core
}
_TRIALS = {
    "torch": "import torch; torch.cuda.init()",
    "llama-cpp-python": "import llama_cpp; assert llama_cpp.llama_supports_gpu_offload(), 'it finds none'",
}

log = logging.getLogger(__name__)


class Place(NamedTuple):
    cores: tuple[int, ...] = ()  # empty: wherever the system likes
    gpu: str | None = None


def core_count() -> int:
    """The physical cores that the affinity mask and the CPU quota allow."""
    import joblib  # slow to import, and a worker process never needs it

    return int(joblib.cpu_count(only_physical_cores=True))


@cache
def gpus(library: str) -> list[str]:
    """The GPUs that the library can use, as CUDA_VISIBLE_DEVICES names them."""
    count = ctypes.c_int()
    with contextlib.suppress(OSError, metadata.PackageNotFoundError):
        driver = ctypes.CDLL("libcuda.so.1")
        built_for_cuda = any(file.match("lib*cuda*.so*") for file in metadata.files(library) or ())
        if built_for_cuda and driver.cuInit(0) == 0:
            driver.cuDeviceGetCount(ctypes.byref(count))
    if not count.value:
        return []
    # Only the library knows whether the driver is new enough for it, and the front must not import it.
    trial = subprocess.run([sys.executable, "-Pc", _TRIALS[library]], capture_output=True, text=True)
    if trial.returncode:
        cause = trial.stderr.strip().rpartition("\n")[2]
        log.warning(f"{library} cannot use this machine's GPUs", extra={"cause": cause})
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else [str(index) for index in range(count.value)])[: count.value]


def places(workers: int, threads: int, cards: list[str]) -> list[Place]:
    if cards:
        return [Place(gpu=cards[index % len(cards)]) for index in range(workers)]
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    # Pin only if the cores are all ours. Under a quota, other containers would pick the same ones.
    if workers > 1 and workers * threads == len(allowed):
        return [Place(tuple(allowed[index * threads : (index + 1) * threads])) for index in range(workers)]
    return [Place()] * workers
