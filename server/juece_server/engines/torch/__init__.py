"""The torch engine: a packed forward pass for the architectures that it knows, transformers for the rest."""

from collections.abc import Sequence

import torch
from safetensors import SafetensorError

from juece_server.engines.interface import Engine, EngineOptions
from juece_server.engines.torch.devices import choose_device, choose_precision
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.memory import memory_errors
from juece_server.engines.torch.packed import PackedEngine
from juece_server.engines.torch.shape import Unsupported, read_shape
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError


def load(checkpoint: Checkpoint, letters: Sequence[int], options: EngineOptions) -> Engine:
    torch.set_num_threads(options.threads)
    try:
        with memory_errors():
            return _load(checkpoint, letters, options)
    except MemoryError as error:
        raise LoadError(f"{checkpoint.name} and its cache do not fit in memory: {error}") from error
    except (OSError, SafetensorError) as error:
        raise LoadError(f"{checkpoint.folder} cannot be read: {error}") from error


def _load(checkpoint: Checkpoint, letters: Sequence[int], options: EngineOptions) -> Engine:
    device = choose_device(options.device)
    precision = choose_precision(options.precision, device)
    try:
        shape = read_shape(checkpoint)
    except Unsupported as reason:
        if precision == "int8":
            raise LoadError(f"int8 needs the packed pass, which does not implement {reason}") from reason
        from juece_server.engines.torch.stock import StockEngine  # transformers takes seconds to import

        return StockEngine(checkpoint, letters, device, precision, str(reason))

    portable = Kernels(shape, device, precision, options.threads)
    if device.type == "cuda":
        if precision == "int8":
            raise LoadError("int8 runs only on a CPU; use bfloat16 on a GPU")
        from juece_server.engines.torch import cuda

        return cuda.load(checkpoint, letters, portable, options.cache_bytes)

    from juece_server.engines.torch import cpu  # a GPU worker has no use for numba

    if missing := cpu.obstacle(shape, precision):
        if precision == "int8":
            raise LoadError(f"int8 needs {missing}; leave `precision` out")
        portable.notes.append(f"The fast CPU kernels are off: they need {missing}.")
        return PackedEngine(checkpoint, letters, portable, options.cache_bytes)
    kernels = cpu.CpuKernels(shape, device, precision, options.threads)
    return PackedEngine(checkpoint, letters, kernels, options.cache_bytes)
