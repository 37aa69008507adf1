"""Set up a process for training, and begin or resume a run in it."""

import ctypes
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from datetime import timedelta
from pathlib import Path

import torch
from accelerate import Accelerator, InitProcessGroupKwargs

from juece.errors import InvalidArgumentError
from juece.evaluation.records import Record
from juece_server.engines.torch.devices import choose_device, choose_precision
from juece_server.engines.torch.memory import memory_errors
from juece_train.base import is_nli, open_trainable
from juece_train.run import Run
from juece_train.settings import Resources, Settings
from juece_train.trainer import Trainer


def train_model(
    folder: Path,
    records: Iterable[Record],
    settings: Settings,
    resources: Resources,
    resume: bool,
    say: Callable[[str], None],
) -> None:
    accelerator, run = _accelerate(resources), Run(folder)
    with accelerator.local_main_process_first():
        base = open_trainable(settings.base, settings.revision)
    shortened = base.cut(settings.layers)
    if is_nli(base) and resources.recompute:
        raise InvalidArgumentError("`recompute` is for causal models; lower `pass_tokens` to save memory")
    exactness = torch.get_float32_matmul_precision()
    try:
        if resources.precision == "int8":  # then the small products need no more than bfloat16
            torch.set_float32_matmul_precision("medium")
        with memory_errors(), run.locked() if accelerator.is_main_process else nullcontext():
            if accelerator.is_main_process:
                run.begin(settings, base.digest(), records, resume)
            accelerator.wait_for_everyone()
            Trainer(run, shortened, settings, resources, accelerator, say).train()
    except MemoryError:
        raise MemoryError("go on with `resume`, and `recompute` or a lower `pass_tokens`") from None
    finally:
        torch.set_float32_matmul_precision(exactness)


def _accelerate(resources: Resources) -> Accelerator:
    device = choose_device(resources.device)
    if resources.precision == "int8":
        from juece_server.engines.torch import cpu

        if device.type != "cpu" or not (cpu.HAS_INT8 and cpu.threads.HAS_THREADS):
            raise InvalidArgumentError("`precision=int8` needs `device=cpu`, AVX2 and torch with OpenMP")
    mixed = "bf16" if choose_precision(resources.precision, device) == "bfloat16" else "no"
    # The others wait while the first process reads the data.
    patience = InitProcessGroupKwargs("nccl" if device.type == "cuda" else None, timeout=timedelta(days=1))
    accelerator = Accelerator(cpu=device.type == "cpu", mixed_precision=mixed, kwargs_handlers=[patience])
    if resources.threads:
        torch.set_num_threads(resources.threads)
    # glibc would hand each step's activations back to the system, and fault them in again.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(-1, -1)  # M_TRIM_THRESHOLD: never
        ctypes.CDLL(None).mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD
    return accelerator
