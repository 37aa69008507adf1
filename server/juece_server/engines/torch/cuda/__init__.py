"""The tuned path for NVIDIA GPUs: Triton kernels in CUDA graphs, used only if they pass a check."""

import gc
import os
from collections.abc import Sequence

import torch

from juece_server.engines.torch.check import compare, describe, probe
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.memory import memory_errors
from juece_server.engines.torch.packed import PackedEngine
from juece_server.engines.torch.sites import Sites
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.reads import Floats

SWITCH = "JUECE_CUDA_PORTABLE"
WORKING_BYTES = 1536 << 20  # for the graphs and activations; reckoned for the 4B, not measured


def load(
    checkpoint: Checkpoint, letters: Sequence[int], portable: Kernels, budget: int, sites: Sites | None = None
) -> PackedEngine:
    """An engine on the tuned path, or else on the portable one with a note that says why."""
    reference = PackedEngine(checkpoint, letters, portable, 0)
    expected, budget = probe(reference), _fit(budget, portable)
    del reference
    if os.environ.get(SWITCH) == "1":
        reason = f"{SWITCH} is 1"
    elif torch.cuda.get_device_capability(portable.device) < (8, 0):
        reason = "its kernels need the shared memory of a GPU from Ampere on"
    else:
        try:
            return _tuned(checkpoint, letters, portable, budget, expected, sites)
        except Exception as error:  # Triton may be missing, or not suit this machine
            reason = describe(error)
    try:
        with memory_errors():
            if sites:  # of the attempt
                sites.clear()
            _release()
            engine = PackedEngine(checkpoint, letters, portable, budget, sites=sites)
    except RuntimeError as error:  # after some faults, CUDA refuses all further work from the process
        raise LoadError(
            f"the tuned CUDA path failed ({reason}), and then the portable one ({describe(error)}); "
            f"set {SWITCH}=1 to start without the tuned one"
        ) from error
    portable.notes.append(f"The tuned CUDA path is off, and the slower portable one serves: {reason}")
    return engine


def _fit(budget: int, kernels: Kernels) -> int:
    """As much of the cache's budget as the GPU has room for, with the weights now loaded."""
    _release()
    free, _ = torch.cuda.mem_get_info(kernels.device)
    room = max(free - WORKING_BYTES, 0) // 3  # for keys and values, for snapshots, and for a step's new ones
    if room < budget:
        kernels.notes.append(f"The cache is cut from {budget >> 20:,} to {room >> 20:,} MiB, to fit the GPU.")
    return min(budget, room)


def _tuned(
    checkpoint: Checkpoint,
    letters: Sequence[int],
    portable: Kernels,
    budget: int,
    expected: list[Floats],
    sites: Sites | None,
) -> PackedEngine:
    from juece_server.engines.torch.cuda.kernels import CudaKernels

    _release()
    engine = PackedEngine(
        checkpoint, letters, CudaKernels(portable, checkpoint.max_length), budget, sites=sites
    )
    compare(probe(engine), expected, portable.dtype)
    return engine


def _release() -> None:
    """Give back the memory of an engine that has been dropped."""
    gc.collect()
    torch.cuda.empty_cache()
