"""Multiply by the frozen weights in int8, forwards and backwards, with the server's CPU kernels."""

from typing import Any

import peft
import torch
from torch import Tensor, nn

from juece_server.engines.torch.cpu.linear import Int8Linear
from juece_server.engines.torch.cpu.workspace import Workspace
from juece_server.engines.torch.kernels import Dense


def quantise(model: nn.Module) -> None:
    """Each layer suits its rounding to the first inputs that it sees, and to the first gradients."""
    space = Workspace(torch.get_num_threads())
    model.register_forward_pre_hook(lambda *_: space.forget())
    for module in model.modules():
        sizes = module.weight.shape if isinstance(module, peft.tuners.lora.Linear) else [0]
        # The kernels read whole vectors. A narrow layer, such as the delta rule's decay, gains nothing.
        if all(size >= 64 and size % 16 == 0 for size in sizes):
            module.forward = _Layer(module, space)


class _Layer:
    def __init__(self, module: Any, space: Workspace) -> None:
        base = module.base_layer
        self.frozen = Int8Linear(space, "out", Dense(base.weight, base.bias))
        self.transposed = Int8Linear(space, "out", Dense(base.weight.T, None))
        self.scale: float = module.scaling["default"]
        self._factors = module.lora_A["default"].weight, module.lora_B["default"].weight

    def __call__(self, x: Tensor) -> Tensor:
        rows: Tensor = _Adapted.apply(x.flatten(0, -2).contiguous(), *self._factors, self)  # type: ignore[no-untyped-call]
        return rows.view(*x.shape[:-1], -1)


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
