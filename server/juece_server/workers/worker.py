"""The interface of a worker, and one that runs on a thread of this process."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from juece_server.engines.runner import Description, Order, Reply, Runner, Setup


class WorkerLostError(Exception):
    """The worker died, hung or failed. It takes no more orders."""


class Worker(Protocol):
    """Runs one engine. Used once: a lost worker is replaced by a new one."""

    async def start(self) -> Description:
        """Load the model, or raise LoadError."""

    def send(self, order: Order) -> None: ...

    async def receive(self) -> Reply | None:
        """The oldest order's reply, or None if memory ran out. Raises WorkerLostError, even while idle."""

    async def stop(self) -> None:
        """End it at once, in whatever state it is."""


class ThreadWorker:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._thread = ThreadPoolExecutor(1, "juece-engine")
        self._orders: asyncio.Queue[Order] = asyncio.Queue()

    async def start(self) -> Description:
        self._runner = await asyncio.wrap_future(self._thread.submit(Runner, self._setup))
        return self._runner.description

    def send(self, order: Order) -> None:
        self._orders.put_nowait(order)

    async def receive(self) -> Reply | None:
        order = await self._orders.get()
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
        vars(self).pop("_runner", None)
