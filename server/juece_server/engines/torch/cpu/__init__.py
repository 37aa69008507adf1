"""The fast kernels for CPUs, compiled by numba for the machine at hand."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from juece_server.engines.torch.batch import Batch
from juece_server.engines.torch.cpu import attention, delta, norm
from juece_server.engines.torch.cpu.linear import Int8Linear, Linear
from juece_server.engines.torch.cpu.simd import BFLOAT16_DOT, FEATURES, Array
from juece_server.engines.torch.cpu.threads import HAS_THREADS, torch_threads
from juece_server.engines.torch.cpu.workspace import Workspace, address
from juece_server.engines.torch.kernels import AttentionLayer, DeltaLayer, Dense, Forward, Kernels, Projection
from juece_server.engines.torch.shape import Shape
from juece_server.engines.torch.sites import adaptable
from juece_server.model.reads import Floats

HAS_INT8 = "+avx2" in FEATURES
# Only oneDNN uses AMX and Arm's BF16. LLVM leaves the latter out of the features that it detects.
_ARM_BFLOAT16 = torch.cpu.get_capabilities().get("bf16") and torch.backends.mkldnn.is_available()
OWN_BFLOAT16 = not ("+amx-bf16" in FEATURES or _ARM_BFLOAT16)
_WORDS = {True: np.uint32, False: np.float32}  # by whether they hold pairs


def obstacle(shape: Shape, precision: str) -> str | None:
    """What these kernels need and do not have."""
    sizes = shape.hidden, shape.mlp, shape.attention.size, shape.delta.key_size, shape.delta.value_size
    if any(size % 16 for size in sizes):
        return "a model whose sizes are multiples of 16"
    return machine_obstacle(precision)


def machine_obstacle(precision: str) -> str | None:
    if precision == "int8" and not HAS_INT8:
        return "an x86 CPU with AVX2"
    return None if HAS_THREADS else "a build of torch with OpenMP"


class CpuKernels(Kernels):
    """Every activation is float32. A product rounds its inputs to the precision as it reads them."""

    def __init__(self, shape: Shape, device: torch.device, precision: str, threads: int) -> None:
        super().__init__(shape, device, precision, threads)
        self._space = Workspace(threads)
        self._jobs: dict[bool, Array] = {}
        self._paired = self.dtype == torch.bfloat16 and BFLOAT16_DOT  # products take words of two bfloat16

    def run(self, forward: Forward, batch: Batch) -> Callable[[], tuple[Floats, Floats]]:
        group = self.shape.attention.heads // self.shape.attention.key_heads
        self._jobs = {last: attention.plan_jobs(batch, group, last) for last in (False, True)}
        self._space.forget()
        on_torch = self.precision == "bfloat16" and not OWN_BFLOAT16
        with torch_threads(self.threads if on_torch else 1):
            return super().run(forward, batch)

    def linear(self, role: str, dense: Dense, sensitive: bool = False) -> Projection:
        if self.precision == "int8" and not sensitive:
            return Int8Linear(self._space, role, dense)
        if self.precision == "bfloat16" and not OWN_BFLOAT16:
            return self._library_linear(role, dense)
        return Linear(self._space, role, self.dtype, dense)

    def swiglu(self, gate: Dense, up: Dense) -> Projection:
        if self.precision == "int8":
            return Int8Linear(self._space, "swiglu", up, gate)
        if self.precision == "bfloat16" and not OWN_BFLOAT16:
            return super().swiglu(gate, up)
        return Linear(self._space, "swiglu", self.dtype, up, gate)

    def add_norm(self, stream: Tensor, update: Tensor | None, weight: Tensor) -> Tensor:
        out, result = self._space.result("norm", *stream.shape)
        change = (0, 0) if update is None else address(update)
        norm.add_norm(
            self.threads, stream.data_ptr(), *change, len(out), weight.numpy(), self.shape.epsilon, out
        )
        return result

    def attend(
        self, queries: Tensor, keys_values: Tensor, angles: Tensor, layer: AttentionLayer, batch: Batch
    ) -> Tensor:
        space, shape, epsilon = self._space, self.shape.attention, self.shape.epsilon
        cache = (layer.cache if self.dtype == torch.float32 else layer.cache.view(torch.uint16)).numpy()
        query_norm, key_norm = (
            x.numpy()[: shape.size * shape.normed] for x in (layer.query_norm, layer.key_norm)
        )
        scratch = space.scratch(attention.scratch_size(shape.size))
        attention.store_keys(
            self.threads, *address(keys_values), angles.numpy(), key_norm, epsilon,
            batch.slots.numpy(), cache, layer.number, scratch,
        )  # fmt: skip
        out, result = space.result("mixed", len(queries), shape.heads * shape.size)
        attention.attend(
            self.threads, *address(queries), shape.heads, shape.gated, angles.numpy(), query_norm, epsilon,
            self._jobs[layer.last], batch.context.numpy(), cache, layer.number,
            out, space.counter(), self._paired, scratch.view(_WORDS[self._paired]),
        )  # fmt: skip
        return result

    def delta_rule(self, projected: Tensor, controls: Tensor, layer: DeltaLayer, batch: Batch) -> Tensor:
        space, shape = self._space, self.shape.delta
        out, result = space.result("mixed", len(projected), shape.heads * shape.value_size)
        finals = space.array("finals", self.threads, len(batch.spans), shape.state_size)
        scratch = space.scratch(delta.scratch_size(shape))
        delta.delta_rule(
            self.threads, *address(projected), *address(controls), shape.key_heads, layer.convolution.numpy(),
            layer.rate.numpy(), layer.rate_bias.numpy(), layer.norm.numpy(), self.shape.epsilon,
            batch.table.numpy(), layer.snapshots.numpy(), layer.number,
            out, space.counter(), finals, self._paired, scratch.view(_WORDS[self._paired]),
        )  # fmt: skip
        return result

    def _library_linear(self, role: str, dense: Dense) -> Projection:
        """A bfloat16 product by oneDNN, on prepacked weights, or failing that by torch."""
        if torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            weight = torch.ops.mkldnn._reorder_linear_weight(dense.weight.bfloat16(), self.step_tokens)
            bias = None if dense.bias is None else dense.bias.bfloat16()

            def bare(x: Tensor) -> Tensor:
                return torch.ops.mkldnn._linear_pointwise(x.bfloat16(), weight, bias, "none", [], "")  # type: ignore[no-any-return]

            product = adaptable(bare, dense.sources, self.device, self.dtype)
        else:
            product = super().linear(role, dense)
        width = len(dense.weight)

        def project(x: Tensor) -> Tensor:
            _, result = self._space.result(role, len(x), width)
            return result.copy_(product(x)) if len(x) else result

        return project
