"""Several models on one set of weights and one store of snapshots."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

from juece_server.engines.heap import release_heap
from juece_server.engines.interface import Engine, Outputs, Plan
from juece_server.engines.torch.adapter import Adapter
from juece_server.engines.torch.sites import Sites, Taken
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError, load_errors
from juece_server.model.reads import Network, Pointer

POINTER_LETTERS = (0,)  # only hidden states are read, so any will do


class Sharable(Engine, Protocol):
    def variant(self, checkpoint: Checkpoint, network: Any, taken: Taken) -> Engine:
        """An engine on the same weights and snapshots, for what no site covers. Making it runs no pass."""


class Base:
    def __init__(self, checkpoint: Checkpoint, engine: Sharable, sites: Sites) -> None:
        self._config, self._engine, self.sites = checkpoint.config, engine, sites
        weakref.finalize(self, sites.clear)

    def __call__(self, checkpoint: Checkpoint, network: Network) -> Engine:
        if checkpoint.config != self._config:
            raise LoadError(f"{checkpoint.name} has another config than the base that it would share")
        try:
            with load_errors(checkpoint.name):
                return self._adapt(checkpoint, network)
        finally:
            release_heap()

    def _adapt(self, checkpoint: Checkpoint, network: Network) -> Engine:
        taken = self.sites.take(Adapter(checkpoint.adapter))
        engine = self._engine.variant(
            checkpoint, POINTER_LETTERS if isinstance(network, Pointer) else network, taken
        )
        return _Adapted(self, engine, self.sites.prepare(taken))


class _Adapted:
    def __init__(self, base: Base, engine: Engine, parts: list[Any]) -> None:
        self._base, self._engine, self._parts = base, engine, parts
        self.name, self.device, self.precision = engine.name, engine.device, engine.precision
        self.notes, self.capacity = engine.notes, engine.capacity

    def run(self, plan: Plan) -> Callable[[], Outputs]:
        self._base.sites.at_work = self._parts
        try:
            return self._engine.run(plan)
        finally:
            self._base.sites.at_work = ()

    def __del__(self, release: Callable[[], None] = release_heap) -> None:
        vars(self).clear()
        release()
