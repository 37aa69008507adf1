"""The engine that runs a whole plan as one forward pass."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch

from juece_server.engines.heap import release_heap
from juece_server.engines.interface import Outputs, Plan, Segment
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.memory import memory_errors
from juece_server.engines.torch.model import Model
from juece_server.engines.torch.sites import Sites, Taken
from juece_server.engines.torch.store import Store
from juece_server.engines.torch.weights import Weights, check_letters
from juece_server.model.checkpoint import Checkpoint


class PackedEngine:
    name = "torch"

    def __init__(
        self,
        checkpoint: Checkpoint,
        letters: Sequence[int],
        kernels: Kernels,
        budget: int,
        source: type[Weights] = Weights,
        sites: Sites | None = None,
    ) -> None:
        check_letters(checkpoint, letters, kernels.shape.vocabulary)
        self.kernels, self._letters = kernels, list(letters)
        self.device = str(kernels.device)
        self.precision = kernels.precision
        self.notes: Sequence[str] = kernels.notes
        self.store = Store(kernels.shape, kernels, budget, checkpoint.max_length)
        self.capacity = self.store.capacity
        with ExitStack() as files:
            weights = source(checkpoint, files)
            self.model = Model(weights, kernels, self.store, letters, sites)
        weights.adapter.check_used()
        self.run(Plan([Segment(-1, None, 0, tuple(letters), keep=True, logits=True)], free=[-1]))()
        release_heap()
        self.store.warm()

    def variant(self, checkpoint: Checkpoint, letters: Sequence[int], taken: Taken) -> "PackedEngine":
        head, same = taken.factors.get("lm_head"), list(letters) == self._letters
        if same and not taken.factors:
            return self
        engine = copy.copy(self)
        engine.model, engine.notes = copy.copy(self.model), [*self.notes, *self.kernels.variant_notes]
        if head or not same:  # only the letters' rows were kept
            check_letters(checkpoint, letters, self.kernels.shape.vocabulary)
            with ExitStack() as files:
                weights = Weights(replace(checkpoint, adapter=None), files)
                engine.model.letters = self.model.letter_rows(weights, letters, head)
        return engine

    def run(self, plan: Plan) -> Callable[[], Outputs]:
        parents = {segment.parent for segment in plan.segments}
        self.store.free(handle for handle in plan.free if handle not in parents)
        if not plan.segments:
            self.store.trim(plan.crowded)
            return lambda: Outputs({}, {})
        with memory_errors(), torch.inference_mode():
            batch = self.store.place(plan.segments)
            wait = self.kernels.run(self.model.forward, batch)
        self.store.free(plan.free)
        self.store.trim(plan.crowded)

        def outputs() -> Outputs:
            with memory_errors():
                logits, hidden = wait()
            placed = list(zip(plan.segments, batch.spans, strict=True))
            return Outputs(
                {s.handle: logits[span.read + span.reads - 1] for s, span in placed if s.logits},
                {s.handle: hidden[span.read : span.read + span.reads] for s, span in placed if s.hidden},
            )

        return outputs
