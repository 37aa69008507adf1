"""Turn the device and precision options into what this machine can run."""

import torch

from juece_server.engines.precision import resolve_precision
from juece_server.model.errors import LoadError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, numbered, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or (numbered and not index.isdecimal()):
        raise LoadError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if int(index or 0) >= torch.cuda.device_count():
        raise LoadError(f"the device {name} is not available: torch sees {torch.cuda.device_count()} GPUs")
    if not torch.cuda.is_available():  # the count above does not go through CUDA
        raise LoadError(
            f"the device {name} is not available: the driver cannot run torch's CUDA {torch.version.cuda}. "
            "Update the driver, install another build of torch, or use `device=cpu`"
        )
    return torch.device("cuda", int(index or 0))


def choose_precision(name: str, device: torch.device) -> str:
    return resolve_precision(
        name, torch.cuda.get_device_capability(device) if device.type == "cuda" else None
    )
