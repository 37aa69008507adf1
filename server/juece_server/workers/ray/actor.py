"""A worker that is a Ray actor: both of its ends."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from juece_server.engines.loading import Description, Setup
from juece_server.engines.runner import Order, Reply, Runner
from juece_server.model.errors import LoadError
from juece_server.model.opening import open_checkpoint
from juece_server.workers import memory, resources
from juece_server.workers.worker import Manifest, WorkerLostError

ROOM_SECONDS = 5  # to wait for a node with room; meanwhile a lost worker's last inputs wait too
PING_SECONDS = 1.0  # between looks at an idle actor
GPU_SHARE = 0.25  # a worker shares its GPU only with its own successors
POLL_SECONDS = 0.1  # between looks at a model that loads while others serve

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """How a node finds its own copy of the model, and knows it for the front's."""

    source: tuple[str, str | None, str | None]  # the model, its adapter and its revision
    digest: str
    setup: Setup
    exact_threads: bool  # or else they are a number of Ray's CPUs, which may be hyperthreads
    version: str = version("juece")


class Actor:
    """Ray runs its calls one at a time, in the order that they were made."""

    def __init__(self) -> None:
        self._runner = Runner(owns_process=True)
        self._waits: deque[Callable[[], Reply | None]] = deque()

    def load(self, recipe: Recipe, on_gpu: bool) -> None:
        bases = {model.description.base for model in self._runner.models.values()}
        self._loading = self._runner.load(recipe.source[0], lambda: _setup(recipe, on_gpu, bases))

    def loaded(self) -> Description | str | None:
        outcome = self._loading.result() if self._loading.done() else None
        node = ray.util.get_node_ip_address()
        return f"on the Ray node {node}: {outcome}" if isinstance(outcome, str) else outcome

    def unload(self, key: str) -> None:
        self._runner.unload(key)

    def begin(self, order: Order) -> None:
        self._waits.append(self._runner.start(order))

    def finish(self) -> Reply | None:
        """Apart from `begin`, so that a GPU's next step can begin before this one's reply is read."""
        return self._waits.popleft()()

    def ping(self) -> None:
        pass


def _setup(recipe: Recipe, on_gpu: bool, bases: set[str]) -> Setup:
    if version("juece") != recipe.version:
        raise LoadError(f"Juece is at version {version('juece')}, and the front at {recipe.version}")
    checkpoint = open_checkpoint(*recipe.source)
    stamp = checkpoint.stamp()
    if checkpoint.digest() != recipe.digest:
        raise LoadError(
            f"the files of {checkpoint.name} differ from those that the front opened. "
            "Copy the same ones to every node, or name a `revision`"
        )
    options = recipe.setup.options
    if not recipe.exact_threads:
        here = ray.get_runtime_context().get_node_id()
        (cpus,) = (node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == here)
        share = min(resources.core_count() / cpus, 1)
        options = replace(options, threads=max(int(options.threads * share), 1))
    setup = replace(recipe.setup, checkpoint=checkpoint, stamp=stamp, options=options)
    memory.check_memory([setup], options.cache_bytes, on_gpu, bases)
    return setup


_Remote: Any = ray.remote(Actor)


class ActorWorker:
    def __init__(self, group: PlacementGroup, exact_threads: bool) -> None:
        self._group, self._exact_threads = group, exact_threads
        self._actor: Any = None
        self._begun: asyncio.Queue[Any] = asyncio.Queue()

    async def start(self) -> None:
        (room,) = self._group.bundle_specs
        self._on_gpu = on_gpu = "GPU" in room
        self._actor = _Remote.options(
            num_cpus=0,  # the group holds them
            num_gpus=GPU_SHARE * on_gpu,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, 0),
            runtime_env={"env_vars": resources.WORKER_ENVIRONMENT},
        ).remote()
        starting = asyncio.ensure_future(self._actor.ping.remote())
        try:
            # Again and again, since Ray may not yet know that the group's node has died.
            while not (await asyncio.wait([starting], timeout=PING_SECONDS))[0]:
                if not await asyncio.to_thread(self._group.wait, ROOM_SECONDS):
                    raise LoadError(
                        f"no Ray node has {room['CPU']:g} CPUs{', a GPU' * on_gpu} and "
                        f"{memory.gib(room['memory'])} of memory to spare for a worker; see `ray status`"
                    )
            starting.result()
        except RayError as error:
            raise LoadError(f"a Ray worker was lost while starting: {error}") from None
        finally:
            starting.cancel()

    async def load(self, model: Manifest) -> Description | str:
        given, digest = model.source, await asyncio.wrap_future(model.digest)
        source = _anywhere(given.model), _anywhere(given.adapter) if given.adapter else None, given.revision
        try:
            await self._actor.load.remote(
                Recipe(source, digest, model.setup, self._exact_threads), self._on_gpu
            )
            while (polled := await self._actor.loaded.remote()) is None:
                await asyncio.sleep(POLL_SECONDS)
        except RayError as error:
            raise WorkerLostError(f"on Ray was lost ({error})") from None
        outcome: Description | str = polled
        return outcome

    def unload(self, key: str) -> None:
        if self._actor:
            self._actor.unload.remote(key)

    def send(self, order: Order) -> None:
        self._begun.put_nowait(self._actor.begin.remote(order))

    async def receive(self) -> Reply | None:
        try:
            begun = await self._next()
            finished = self._actor.finish.remote()
            await begun
            reply: Reply | None = await finished
        except RayTaskError as error:
            log.error("the engine failed", extra={"cause": str(error)})
            raise WorkerLostError(f"failed with {type(error.cause).__name__}") from None
        except RayError as error:
            log.error("lost a Ray actor", extra={"cause": str(error)})
            raise WorkerLostError("died, or its node did") from None
        return reply

    async def stop(self) -> None:
        if self._actor:
            await asyncio.to_thread(ray.kill, self._actor)

    async def _next(self) -> Any:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PING_SECONDS):
                    return await self._begun.get()
            await self._actor.ping.remote()


def _anywhere(name: str | Path) -> str:
    """A hub id, or a path that does not depend on this process's folder."""
    path = Path(name).expanduser()
    return str(path.absolute() if path.exists() else name)
