"""What a worker does with a step: run the model's engine, and reduce its outputs to a few numbers."""

import gc
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import NamedTuple, TypeAlias

import numpy as np

from juece_server.engines import loading
from juece_server.engines.heap import release_heap
from juece_server.engines.interface import Engine, Outputs, Plan
from juece_server.engines.loading import Description, Loaded, Setup
from juece_server.model.errors import LoadError, load_errors
from juece_server.model.reads import Floats, Layout, Marks, Output
from juece_server.threads import in_daemon_thread


class Order(NamedTuple):
    model: str  # its key
    plan: Plan  # which may also free the snapshots of other models
    readouts: Sequence[tuple[int, Layout | None]]  # the handle where a read ends, and any spans
    fresh: bool = False  # first forget every snapshot


Reply: TypeAlias = list[Output]  # one for each readout


class Runner:
    """Holds a worker's models. Call it from one thread."""

    def __init__(self, owns_process: bool = False) -> None:
        self._owns_process = owns_process
        self.models: dict[str, Loaded] = {}
        self._owners: dict[int, Engine] = {}  # of each kept handle
        self._hidden: dict[int, tuple[Floats, ...]] = {}  # of the whole path to each kept handle
        self._exhausted = self._crowded = False

    def load(self, name: str, prepare: Callable[[], Setup]) -> Future[Description | str]:
        """Gives the description, or why there is none. Other models go on running meanwhile."""
        if self.models:
            return in_daemon_thread(self._load, name, prepare)
        loaded: Future[Description | str] = Future()
        loaded.set_result(self._load(name, prepare))  # which warms this thread's buffers and its team
        return loaded

    def _load(self, name: str, prepare: Callable[[], Setup]) -> Description | str:
        try:
            with load_errors(name):
                setup, others = prepare(), list(self.models.values())
                model = loading.load(setup, others)
                is_new_base = all(other.description.base != model.description.base for other in others)
                if is_new_base and _is_crowded([model, *others]):
                    model.engine.run(Plan((), crowded=True))()
        except LoadError as error:
            return str(error)
        if self._owns_process:
            self._collect()
        self.models[setup.key] = model
        return model.description

    def unload(self, key: str) -> None:
        if model := self.models.pop(key, None):
            own = [handle for handle, engine in self._owners.items() if engine is model.engine]
            self._free(own)
            for handle in own:
                self._hidden.pop(handle, None)
            base = model.description.base
            del model
            if all(other.description.base != base for other in self.models.values()):
                if self._owns_process:
                    gc.unfreeze()
                self._collect()  # which holds up the next step, but a network may have cycles
            release_heap()

    def _collect(self) -> None:
        """Then hide what is left from the collector, or a pass over it would stall some later step."""
        gc.collect()
        if self._owns_process:  # a Pipeline's program has objects of its own to collect
            gc.freeze()

    def start(self, order: Order) -> Callable[[], Reply | None]:
        """Start a step, and return a function that waits for its reply. Call those in order.

        The reply is None if memory ran out, and so is each later one until a fresh order comes.
        """
        model, plan = self.models[order.model], order.plan
        self._share_the_budget()
        if order.fresh:
            self._free(list(self._owners))
            self._hidden, self._exhausted = {}, False
        if self._exhausted:
            return lambda: None
        self._free(handle for handle in plan.free if self._owners.get(handle) is not model.engine)
        self._owners.update((segment.handle, model.engine) for segment in plan.segments if segment.keep)
        try:
            wait = model.engine.run(plan._replace(crowded=self._crowded))
        except MemoryError:
            self._exhausted = True
            return lambda: None
        for handle in plan.free:
            self._owners.pop(handle, None)
        return lambda: self._finish(model, order, wait)

    def _share_the_budget(self) -> None:
        models, was_crowded = list(self.models.values()), self._crowded
        self._crowded = _is_crowded(models)
        for model in models if self._crowded and not was_crowded else ():
            model.engine.run(Plan((), crowded=True))()

    def _free(self, handles: Iterable[int]) -> None:
        owned: dict[Engine, list[int]] = {}
        for handle in handles:
            if engine := self._owners.pop(handle, None):
                owned.setdefault(engine, []).append(handle)
        for engine, own in owned.items():
            engine.run(Plan((), own, self._crowded))()

    def _finish(self, model: Loaded, order: Order, wait: Callable[[], Outputs]) -> Reply | None:
        try:
            outputs = wait()
            return None if self._exhausted else self._reduce(model, order, outputs)
        except MemoryError:
            self._exhausted = True
            return None

    def _reduce(self, model: Loaded, order: Order, outputs: Outputs) -> Reply:
        paths, segments = self._hidden, [segment for segment in order.plan.segments if segment.hidden]
        for handle, parent, *_ in segments:
            paths[handle] = (*(() if parent is None else paths[parent]), outputs.hidden[handle].copy())
        reply: Reply = [
            _look(model, paths[handle], spans) if spans else _finite(outputs.logits[handle])
            for handle, spans in order.readouts
        ]
        for handle in [*order.plan.free, *(segment.handle for segment in segments if not segment.keep)]:
            paths.pop(handle, None)
        return reply


def _is_crowded(models: Iterable[Loaded]) -> bool:
    """Whether more than one engine keeps snapshots."""
    return len({one.description.base for one in models if one.description.capacity.token_bytes}) > 1


def _look(model: Loaded, pieces: Sequence[Floats], layout: Layout) -> Output:
    assert model.head
    if isinstance(layout, Marks):
        return _finite(model.head(np.concatenate(pieces), layout))
    spans: Output = model.head(pieces, layout)
    return spans


def _finite(logits: Floats) -> list[float] | None:
    values: list[float] = logits.tolist()
    return values if np.isfinite(logits).all() else None
