"""The interface of a worker, and one that runs on a thread of this process."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

from juece_server.engines.loading import Description, Setup
from juece_server.engines.runner import Order, Reply, Runner
from juece_server.workers.source import Source


class Manifest(NamedTuple):
    """A model for a worker to load. One on another machine finds it by its source, and checks the digest."""

    source: Source
    setup: Setup
    digest: Future[str]  # taken while local workers load


class WorkerLostError(Exception):
    """The worker died, hung or failed. It takes no more orders."""


class Worker(Protocol):
    """Runs a `Runner`. Used once: a lost worker is replaced by a new one."""

    async def start(self) -> None: ...

    async def load(self, model: Manifest) -> Description | str:
        """One at a time, while orders go on. A string says why it failed. Raises WorkerLostError."""

    def unload(self, key: str) -> None:
        """After the orders sent so far."""

    def send(self, order: Order) -> None: ...

    async def receive(self) -> Reply | None:
        """The oldest order's reply, or None if memory ran out. Raises WorkerLostError, even while idle."""

    async def stop(self) -> None:
        """End it at once, in whatever state it is."""


class ThreadWorker:
    def __init__(self) -> None:
        self._runner, self._thread = Runner(), ThreadPoolExecutor(1, "juece-engine")
        self._orders: asyncio.Queue[Order | str] = asyncio.Queue()

    async def start(self) -> None:
        pass

    async def load(self, model: Manifest) -> Description | str:
        beginning = self._thread.submit(self._runner.load, model.setup.checkpoint.name, lambda: model.setup)
        return await asyncio.wrap_future(await asyncio.wrap_future(beginning))

    def unload(self, key: str) -> None:
        self._orders.put_nowait(key)

    def send(self, order: Order) -> None:
        self._orders.put_nowait(order)

    async def receive(self) -> Reply | None:
        while isinstance(order := await self._orders.get(), str):
            self._thread.submit(self._runner.unload, order)
        try:
            step = self._thread.submit(lambda: self._runner.start(order)())
        except RuntimeError:  # executors refuse work once the main thread ends, so no successor could run
            asyncio.get_running_loop().stop()
            raise asyncio.CancelledError from None
        try:
            return await asyncio.wrap_future(step)
        except Exception as error:
            raise WorkerLostError(f"failed with {error!r}") from error

    async def stop(self) -> None:
        await asyncio.to_thread(self._thread.shutdown)
        self._runner = Runner()
