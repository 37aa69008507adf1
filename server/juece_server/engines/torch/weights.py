"""Read a checkpoint's tensors one at a time, checked."""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from safetensors import safe_open
from torch import Tensor

from juece_server.engines.heap import release_heap
from juece_server.engines.torch.adapter import Adapter, plain_name
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError


def check_letters(checkpoint: Checkpoint, letters: Sequence[int], vocabulary: int) -> None:
    if max(letters) >= vocabulary:
        raise LoadError(f"{checkpoint.folder}: the tokenizer has ids beyond the model's vocabulary")


class Weights:
    """Tensors are copied, not mapped: the files may be replaced while the model serves."""

    def __init__(self, checkpoint: Checkpoint, files: ExitStack) -> None:
        self._folder = checkpoint.folder
        self._unreleased = 0  # bytes
        self.adapter = Adapter(checkpoint.adapter)
        opened = [files.enter_context(safe_open(path, "pt", backend="pread")) for path in checkpoint.weights]
        self._places = {plain_name(name): (file, name) for file in opened for name in file.keys()}  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def read(self, name: str, *shape: int) -> Tensor:
        """The tensor as the file has it."""
        if name not in self._places:
            raise LoadError(f"{self._folder}: the tensor {name} is missing")
        if self._unreleased > 256 << 20:  # converting weights leaves holes in the heap, which add up
            release_heap()
            self._unreleased = 0
        file, saved = self._places[name]
        tensor: Tensor = file.get_tensor(saved)
        self._unreleased += tensor.nbytes
        if tensor.shape != shape:
            raise LoadError(
                f"{self._folder}: {saved} has shape {list(tensor.shape)}, "
                f"but config.json implies {list(shape)}"
            )
        if tensor.dtype not in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
            raise LoadError(
                f"{self._folder}: {saved} is quantised ({tensor.dtype}); use the original weights"
            )
        return tensor

    def fill(self, module: torch.nn.Module, prefix: str = "") -> None:
        """Give each of the module's parameters the tensor of its name."""
        tensors = {name: self.read(prefix + name, *x.shape).float() for name, x in module.named_parameters()}
        module.requires_grad_(False).load_state_dict(tensors, assign=True)


class RandomWeights(Weights):
    """The same each time, for a check."""

    def __init__(self, checkpoint: Checkpoint, files: ExitStack) -> None:
        self.adapter, self._places = Adapter(None), {}
        self._generator = torch.Generator().manual_seed(0)

    def read(self, name: str, *shape: int) -> Tensor:
        noise = torch.rand(shape, generator=self._generator) - 0.5
        if len(shape) > 1:
            return noise.mul_((12 / shape[-1]) ** 0.5)
        return noise + (-4 if name.endswith("dt_bias") else 0.6)  # so that the recurrent state lasts
