"""The torch engine: a packed forward pass for the architectures that it knows, transformers for the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from safetensors import SafetensorError

from juece_server.engines.interface import Engine, EngineOptions, Pointing
from juece_server.engines.torch.arrays import TorchArrays
from juece_server.engines.torch.check import check_in_miniature, describe
from juece_server.engines.torch.devices import choose_device, choose_precision
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.memory import memory_errors
from juece_server.engines.torch.packed import PackedEngine
from juece_server.engines.torch.pointer import PointerHead
from juece_server.engines.torch.shape import Unsupported, read_shape
from juece_server.engines.torch.shared import POINTER_LETTERS, Base, Sharable
from juece_server.engines.torch.sites import Sites
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.reads import Encoder, Network, Pointer


def load(
    checkpoint: Checkpoint, network: Network, options: EngineOptions, sites: Sites | None = None
) -> Sharable:
    """Any adapter is merged."""
    with _prepared(checkpoint, options) as (device, precision):
        if isinstance(network, Encoder):
            return _load_encoder(checkpoint, network, device, precision, options, sites)
        both_ways = isinstance(network, Pointer) and network.both_ways
        letters = POINTER_LETTERS if isinstance(network, Pointer) else network
        return _load_causal(checkpoint, letters, device, precision, options, both_ways, sites)


load_encoder = load_pointer = load


def load_base(
    checkpoint: Checkpoint, network: Network, options: EngineOptions
) -> Callable[[Checkpoint, Network], Engine]:
    """Bare weights, and a function that gives the engine of each model on them."""
    sites = Sites()
    return Base(checkpoint, load(checkpoint, network, options, sites), sites)


def span_arrays(options: EngineOptions) -> TorchArrays:
    return TorchArrays(choose_device(options.device))


def load_pointer_head(checkpoint: Checkpoint) -> Pointing:
    return PointerHead(checkpoint).score


def _load_encoder(
    checkpoint: Checkpoint,
    encoder: Encoder,
    device: torch.device,
    precision: str,
    options: EngineOptions,
    sites: Sites | None,
) -> Sharable:
    from juece_server.engines.torch.encoder import EncoderEngine  # transformers takes seconds to import

    tuned = False
    if device.type == "cpu":
        from juece_server.engines.torch import cpu

        missing = cpu.machine_obstacle(precision)
        if missing and precision == "int8":
            raise LoadError(f"int8 needs {missing}; leave `precision` out")
        tuned = not missing and (precision != "bfloat16" or cpu.OWN_BFLOAT16)
    return EncoderEngine(checkpoint, encoder, device, precision, options.threads if tuned else None, sites)


@contextmanager
def _prepared(checkpoint: Checkpoint, options: EngineOptions) -> Iterator[tuple[torch.device, str]]:
    torch.set_num_threads(options.threads)
    device = choose_device(options.device)
    precision = choose_precision(options.precision, device)
    if device.type == "cuda":
        if precision == "int8":
            raise LoadError("int8 runs only on a CPU: set `device` to cpu, or leave `precision` out")
        # Newer GPUs would prefer it. It builds a plan for each new shape, and nearly every step has one.
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        with memory_errors():
            yield device, precision
    except MemoryError as error:
        raise LoadError(f"{checkpoint.name} and its cache do not fit in memory: {error}") from error
    except (OSError, SafetensorError) as error:
        raise LoadError(f"{checkpoint.folder} cannot be read: {error}") from error


def _load_causal(
    checkpoint: Checkpoint,
    letters: Sequence[int],
    device: torch.device,
    precision: str,
    options: EngineOptions,
    both_ways: bool,
    sites: Sites | None,
) -> Sharable:
    try:
        shape = read_shape(checkpoint)
    except Unsupported as reason:
        if both_ways or precision == "int8":
            what = "a bidirectional prompt" if both_ways else "int8"
            raise LoadError(f"{what} needs the packed pass, which does not implement {reason}") from reason
        from juece_server.engines.torch.stock import StockEngine  # transformers takes seconds to import

        return StockEngine(checkpoint, letters, device, precision, str(reason), sites)

    portable = Kernels(shape, device, precision, options.threads)
    if device.type == "cuda" and both_ways:
        portable.notes.append("The tuned CUDA path is off: it has no bidirectional attention.")
        return PackedEngine(checkpoint, letters, portable, 0, sites=sites)
    if device.type == "cuda":
        from juece_server.engines.torch import cuda

        return cuda.load(checkpoint, letters, portable, options.cache_bytes, sites)

    from juece_server.engines.torch import cpu  # a GPU worker has no use for numba

    kernels = cpu.CpuKernels(shape, device, precision, options.threads)
    if missing := cpu.obstacle(shape, precision):
        fault = f"they need {missing}"
    else:
        try:
            check_in_miniature(checkpoint, kernels, adapted=bool(sites))
        except Exception as error:
            fault = f"they failed their check with {describe(error)}"
        else:
            return PackedEngine(checkpoint, letters, kernels, options.cache_bytes, sites=sites)
    if precision == "int8":
        raise LoadError(f"int8 needs the fast CPU kernels, and {fault}; leave `precision` out")
    portable.notes.append(f"The fast CPU kernels are off: {fault}.")
    return PackedEngine(checkpoint, letters, portable, options.cache_bytes, sites=sites)
