"""Record the forward pass once for each bucket, and replay it without waiting for the GPU."""

from collections.abc import Callable
from weakref import WeakKeyDictionary, WeakMethod

import torch
from torch import Tensor

from juece_server.engines.torch.batch import Batch
from juece_server.engines.torch.cuda.layout import Layout, padded
from juece_server.engines.torch.kernels import Forward
from juece_server.model.reads import Floats

POOLED_STREAMS = 32  # torch hands out so many for each priority, and then the same ones again

_streams: "WeakKeyDictionary[Graphs, torch.cuda.Stream]" = WeakKeyDictionary()


class Graphs:
    """The graphs share their input buffer and their working memory.

    That is safe while a plan runs ahead, because each plan's upload, pass and download are queued on one
    stream in that order, and torch reuses pinned memory only when the copies that touch it are done.
    """

    def __init__(self, layout: Layout, most_context: int, device: torch.device) -> None:
        self._layout = layout
        size = layout.size(layout.buckets[-1], most_context)
        self._buffer = torch.zeros(size, dtype=torch.int64, device=device)
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Tensor, Tensor]] = {}

    def _own_stream(self) -> torch.cuda.Stream:
        """Destroying a graph frees cuBLAS's workspace for its stream, even if other graphs still use it."""
        for _ in range(POOLED_STREAMS):
            if (stream := torch.cuda.Stream()) not in _streams.values():
                return _streams.setdefault(self, stream)
        raise RuntimeError(f"only {POOLED_STREAMS} models can have CUDA graphs")

    def _record(self, forward: Forward) -> None:
        layout = self._layout
        with torch.cuda.device_of(self._buffer), torch.inference_mode():
            pool, stream = torch.cuda.graph_pool_handle(), self._own_stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                for bucket in reversed(layout.buckets):  # the smaller ones fit in the largest one's memory
                    blank = torch.from_numpy(layout.blank(bucket))
                    self._buffer[: len(blank)].copy_(blank)
                    tables = layout.tables(self._buffer, bucket)
                    forward(padded(tables))  # Triton and cuBLAS cannot set themselves up in a recording
                    graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                        logits, hidden = forward(padded(tables))
                    self._graphs[bucket] = graph, tables.reads, logits, hidden
            torch.cuda.synchronize()

    def run(self, forward: Forward, batch: Batch) -> Callable[[], tuple[Floats, Floats]]:
        """The first call, which warms the engine up, records every bucket.

        Other models on the base launch their kernels one by one, as graphs for each would fill the GPU.
        """
        if not self._graphs:
            self._record(forward)
            self._recorded = WeakMethod(forward)
        bucket, packed = self._layout.pack(batch)
        graph, reads, logits, hidden = self._graphs[bucket]
        reads = reads[: len(batch.reads)]
        with torch.cuda.device_of(self._buffer):
            self._buffer[: len(packed)].copy_(torch.from_numpy(packed).pin_memory(), non_blocking=True)
            if forward == self._recorded():
                graph.replay()
            else:
                logits, hidden = forward(padded(self._layout.tables(self._buffer, bucket)))
            logits = logits[reads].to("cpu", non_blocking=True)
            hidden = hidden[reads].to("cpu", non_blocking=True) if batch.wants_hidden else torch.empty(0)
            done = torch.cuda.Event()
            done.record()

        def wait() -> tuple[Floats, Floats]:
            done.synchronize()
            return logits.numpy(), hidden.numpy()

        return wait
