"""The model's operations on Triton kernels, in CUDA graphs. Matrix products stay with cuBLAS."""

from collections.abc import Callable

from torch import Tensor

from juece_server.engines.torch.batch import Batch
from juece_server.engines.torch.cuda import attention, delta, rows
from juece_server.engines.torch.cuda.graphs import Graphs
from juece_server.engines.torch.cuda.layout import Layout, Padded
from juece_server.engines.torch.kernels import (
    AttentionLayer,
    DeltaLayer,
    Dense,
    Forward,
    Kernels,
    Projection,
    stack,
)
from juece_server.model.reads import Floats


class CudaKernels(Kernels):
    step_tokens = 4096
    step_segments = 128
    plans_ahead = 1
    variant_notes = ("On a shared base this model runs without CUDA graphs, which slows short steps.",)

    def __init__(self, portable: Kernels, max_length: int) -> None:
        super().__init__(portable.shape, portable.device, portable.precision, portable.threads)
        self.notes += portable.notes
        self.layout = Layout(self.step_tokens, self.step_segments, self.shape.delta.taps)
        self.graphs = Graphs(self.layout, self.step_segments * max_length, self.device)

    def run(self, forward: Forward, batch: Batch) -> Callable[[], tuple[Floats, Floats]]:
        return self.graphs.run(forward, batch)

    def swiglu(self, gate: Dense, up: Dense) -> Projection:
        both = self.linear("gate_up", stack([gate, up]))
        return lambda x: rows.swiglu(both(x))

    def add_norm(self, stream: Tensor, update: Tensor | None, weight: Tensor) -> Tensor:
        return rows.add_norm(stream, update, weight, self.shape.epsilon, self.dtype)

    def attend(
        self, queries: Tensor, keys_values: Tensor, angles: Tensor, layer: AttentionLayer, batch: Batch
    ) -> Tensor:
        assert isinstance(batch, Padded)
        return attention.attend(queries, keys_values, angles, layer, batch.tables, self.shape)

    def delta_rule(self, projected: Tensor, controls: Tensor, layer: DeltaLayer, batch: Batch) -> Tensor:
        assert isinstance(batch, Padded)
        return delta.delta_rule(projected, controls, layer, batch.tables, self.shape)
