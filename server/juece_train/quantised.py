"""Multiply by the frozen weights in int8, forwards and backwards, with the server's CPU kernels."""

from typing import Any

import peft
import torch
from torch import Tensor, nn

from juece_server.engines.torch.cpu.linear import Int8Linear
from juece_server.engines.torch.cpu.workspace import Workspace
from juece_server.engines.torch.kernels import Dense

_PARTS = ("base_layer", "default")  # of an adapted layer


def quantise(model: nn.Module, layers: nn.Module) -> None:
    """Each layer suits its rounding to the first inputs that it sees, and to the first gradients."""
    space = Workspace(torch.get_num_threads())
    model.register_forward_pre_hook(lambda *_: space.forget())
    for name, module in layers.named_modules():
        whole = isinstance(module, peft.tuners.lora.Linear | nn.Linear) and not name.endswith(_PARTS)
        # The kernels read whole vectors. A narrow layer, such as the delta rule's decay, gains nothing.
        if whole and all(size >= 64 and size % 16 == 0 for size in module.weight.shape):
            module.forward = _Layer(module, space)


class _Layer:
    def __init__(self, module: Any, space: Workspace) -> None:
        self.frozen = Int8Linear(space, "out", Dense(module.weight, module.bias))
        self.transposed = Int8Linear(space, "out", Dense(module.weight.T, None))
        self._factors: tuple[Tensor, ...] = ()
        if not isinstance(module, nn.Linear):
            self.scale: float = module.scaling["default"]
            self._factors = module.lora_A["default"].weight, module.lora_B["default"].weight

    def __call__(self, x: Tensor) -> Tensor:
        function: Any = _Adapted if self._factors else _Frozen
        rows: Tensor = function.apply(x.flatten(0, -2).contiguous(), *self._factors, self)
        return rows.view(*x.shape[:-1], -1)


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: _Layer) -> Tensor:
        context.layer = layer
        return layer.frozen(x.detach()).clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layer.transposed(gradients[0].contiguous()).clone(), None


class _Adapted(torch.autograd.Function):
    """addmm also copies each product out of the workspace, which the next one overwrites."""

    @staticmethod
    def forward(context: Any, x: Tensor, down: Tensor, up: Tensor, layer: _Layer) -> Tensor:
        low = x @ down.T * layer.scale
        context.save_for_backward(x, low, down, up)
        context.layer = layer
        return torch.addmm(layer.frozen(x.detach()), low, up.T)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (x, low, down, up), layer, outer = context.saved_tensors, context.layer, gradients[0].contiguous()
        inner = outer @ up * layer.scale
        return torch.addmm(layer.transposed(outer), inner, down), inner.T @ x, (low.T @ outer).T, None
