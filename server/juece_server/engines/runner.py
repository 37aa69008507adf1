"""What a worker does with a step: run the engine, and reduce its outputs to a few numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from juece_server.engines.interface import (
    Capacity,
    EngineOptions,
    Floats,
    Outputs,
    Plan,
    load_engine,
    load_pointer_head,
)
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError, loading
from juece_server.model.reads import Layout, Marks, Network, Output, Pointer


class Order(NamedTuple):
    plan: Plan
    readouts: Sequence[tuple[int, Layout | None]]  # the handle where a read ends, and any spans
    fresh: bool = False  # first forget every state


Reply: TypeAlias = list[Output]  # one for each readout


@dataclass(frozen=True)
class Setup:
    """All that a worker needs in order to start."""

    checkpoint: Checkpoint
    stamp: list[tuple[int, int]]  # of the files that the fingerprint was taken from
    network: Network
    options: EngineOptions


@dataclass(frozen=True)
class Description:
    engine: str
    device: str
    precision: str
    notes: tuple[str, ...]
    capacity: Capacity
    hidden_bytes: int  # kept for each token of a span read


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._handles: set[int] = set()
        self._hidden: dict[int, tuple[Floats, ...]] = {}  # of the whole path to each kept handle
        self._exhausted = False
        with loading(setup.checkpoint.name):
            self._load(setup)

    def _load(self, setup: Setup) -> None:
        checkpoint, extraction = setup.checkpoint, setup.checkpoint.decision.extraction
        _check_unchanged(setup)
        hidden_size = 0
        if isinstance(setup.network, Pointer):
            self._point = load_pointer_head(checkpoint, setup.options)
            hidden_size = checkpoint.config["hidden_size"]
        elif checkpoint.head and extraction:
            from juece_server.model.span_head import SpanHead  # SciPy is slow to import

            self._head, hidden_size = SpanHead(checkpoint.head_files, extraction), extraction.head.hidden_size
            if hidden_size != checkpoint.config.get("hidden_size", hidden_size):
                raise LoadError(f"the span head is for a model of width {hidden_size}, which this one is not")
        self._engine = engine = load_engine(checkpoint, setup.network, setup.options)
        _check_unchanged(setup)
        self.description = Description(
            engine.name,
            engine.device,
            engine.precision,
            tuple(engine.notes),
            engine.capacity,
            4 * hidden_size,
        )

    def start(self, order: Order) -> Callable[[], Reply | None]:
        """Start a step, and return a function that waits for its reply. Call those in order.

        The reply is None if memory ran out, and so is each later one until a fresh order comes.
        """
        plan = order.plan
        if order.fresh:
            if self._handles:
                self._engine.run(Plan((), list(self._handles)))()
            self._handles, self._hidden, self._exhausted = set(), {}, False
        if self._exhausted:
            return lambda: None
        self._handles.update(segment.handle for segment in plan.segments if segment.keep)
        try:
            wait = self._engine.run(plan)
        except MemoryError:
            self._exhausted = True
            return lambda: None
        self._handles.difference_update(plan.free)
        return lambda: self._finish(order, wait)

    def _finish(self, order: Order, wait: Callable[[], Outputs]) -> Reply | None:
        try:
            outputs = wait()
            return None if self._exhausted else self._reduce(order, outputs)
        except MemoryError:
            self._exhausted = True
            return None

    def _reduce(self, order: Order, outputs: Outputs) -> Reply:
        paths, segments = self._hidden, [segment for segment in order.plan.segments if segment.hidden]
        for handle, parent, *_ in segments:
            paths[handle] = (*(() if parent is None else paths[parent]), outputs.hidden[handle].copy())
        reply: Reply = [
            self._look(np.concatenate(paths[handle]), spans) if spans else _finite(outputs.logits[handle])
            for handle, spans in order.readouts
        ]
        for handle in [*order.plan.free, *(segment.handle for segment in segments if not segment.keep)]:
            paths.pop(handle, None)
        return reply

    def _look(self, states: Floats, layout: Layout) -> Output:
        if isinstance(layout, Marks):
            return _finite(self._point(states, layout))
        return self._head.find(states, layout)


def _finite(logits: Floats) -> list[float] | None:
    values: list[float] = logits.tolist()
    return values if np.isfinite(logits).all() else None


def _check_unchanged(setup: Setup) -> None:
    if setup.checkpoint.stamp() != setup.stamp:
        raise LoadError(f"the files of {setup.checkpoint.name} have changed since they were opened")
