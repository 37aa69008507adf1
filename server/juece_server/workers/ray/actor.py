"""A worker that is a Ray actor: both of its ends."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from juece_server.engines.interface import EngineOptions
from juece_server.engines.runner import Description, Order, Reply, Runner, Setup
from juece_server.model.errors import LoadError, loading
from juece_server.model.opening import open_checkpoint
from juece_server.model.reads import Network
from juece_server.workers import memory, resources
from juece_server.workers.worker import WorkerLostError

ROOM_SECONDS = 5  # to wait for a node with room; meanwhile a lost worker's last inputs wait too
PING_SECONDS = 1.0  # between looks at an idle actor
GPU_SHARE = 0.25  # a worker shares its GPU only with its own successors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """How a node finds its own copy of the model, and knows it for the front's."""

    source: tuple[str, str | None, str | None]  # the model, its adapter and its revision
    digest: str
    network: Network
    options: EngineOptions
    exact_threads: bool  # or else they are a number of Ray's CPUs, which may be hyperthreads
    version: str = version("juece")


class Actor:
    """Ray runs its calls one at a time, in the order that they were made."""

    def load(self, recipe: Recipe, on_gpu: bool) -> Description | str:
        try:
            with loading(recipe.source[0]):
                self._runner = Runner(_setup(recipe, on_gpu))
        except LoadError as error:
            return f"on the Ray node {ray.util.get_node_ip_address()}: {error}"
        self._waits: deque[Callable[[], Reply | None]] = deque()
        return self._runner.description

    def begin(self, order: Order) -> None:
        self._waits.append(self._runner.start(order))

    def finish(self) -> Reply | None:
        """Apart from `begin`, so that a GPU's next step can begin before this one's reply is read."""
        return self._waits.popleft()()

    def ping(self) -> None:
        pass


def _setup(recipe: Recipe, on_gpu: bool) -> Setup:
    if version("juece") != recipe.version:
        raise LoadError(f"Juece is at version {version('juece')}, and the front at {recipe.version}")
    checkpoint = open_checkpoint(*recipe.source)
    stamp = checkpoint.stamp()
    if checkpoint.digest() != recipe.digest:
        raise LoadError(
            f"the files of {checkpoint.name} differ from those that the front opened. "
            "Copy the same ones to every node, or name a `revision`"
        )
    memory.check_memory(checkpoint, recipe.options, 1, on_gpu)
    options = recipe.options
    if not recipe.exact_threads:
        here = ray.get_runtime_context().get_node_id()
        (cpus,) = (node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == here)
        share = min(resources.core_count() / cpus, 1)
        options = replace(options, threads=max(int(options.threads * share), 1))
    return Setup(checkpoint, stamp, recipe.network, options)


_Remote: Any = ray.remote(Actor)


class ActorWorker:
    def __init__(self, recipe: Recipe, group: PlacementGroup) -> None:
        self._recipe, self._group = recipe, group
        self._actor: Any = None
        self._begun: asyncio.Queue[Any] = asyncio.Queue()

    async def start(self) -> Description:
        (room,) = self._group.bundle_specs
        on_gpu = "GPU" in room
        self._actor = _Remote.options(
            num_cpus=0,  # the group holds them
            num_gpus=GPU_SHARE * on_gpu,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, 0),
            runtime_env={"env_vars": resources.WORKER_ENVIRONMENT},
        ).remote()
        load = asyncio.ensure_future(self._actor.load.remote(self._recipe, on_gpu))
        try:
            # Again and again, since Ray may not yet know that the group's node has died.
            while not (await asyncio.wait([load], timeout=PING_SECONDS))[0]:
                if not await asyncio.to_thread(self._group.wait, ROOM_SECONDS):
                    raise LoadError(
                        f"no Ray node has {room['CPU']:g} CPUs{', a GPU' * on_gpu} and "
                        f"{memory.gib(room['memory'])} of memory to spare for a worker; see `ray status`"
                    )
            reply: Description | str = load.result()
        except RayError as error:
            raise LoadError(
                f"a Ray worker was lost while loading {self._recipe.source[0]}: {error}"
            ) from None
        finally:
            load.cancel()
        if isinstance(reply, str):
            raise LoadError(reply)
        return reply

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
            actor, self._actor = self._actor, None
            await asyncio.to_thread(ray.kill, actor)

    async def _next(self) -> Any:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PING_SECONDS):
                    return await self._begun.get()
            await self._actor.ping.remote()
