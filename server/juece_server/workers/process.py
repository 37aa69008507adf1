"""A worker in a process of its own: the front's end. `process_main` is the other."""

import asyncio
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack
from typing import Any

from juece_server.engines.loading import Description
from juece_server.engines.runner import Order, Reply
from juece_server.workers.resources import WORKER_ENVIRONMENT, Place
from juece_server.workers.worker import Manifest, WorkerLostError

# Messages are pickles, on socket pairs that only the two processes hold. Replies have a length in front.
# Those to loads come on a pair of their own, as they come in no order with those to steps.
LENGTH = struct.Struct("!Q")
STEPS, LOADS = range(2)

# A terminal or a service manager sends these to the whole group. The front decides when its workers stop.
IGNORED = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


class ProcessWorker:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._process: subprocess.Popen[bytes] | None = None
        self._links: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def start(self) -> None:
        environment = os.environ | WORKER_ENVIRONMENT
        if self._place.gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = self._place.gpu
        with ExitStack() as stack:
            descriptors = []
            for ours, theirs in (socket.socketpair(), socket.socketpair()):
                descriptors.append(stack.enter_context(theirs).fileno())
                self._links.append(await asyncio.open_unix_connection(sock=ours, limit=1 << 24))
            # Not the event loop's own spawning, which forks and so runs gRPC's fork handlers.
            arguments = map(str, (*descriptors, os.getpid(), *self._place.cores))
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, IGNORED)  # inherited, so it covers the imports
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "juece_server.workers.process_main", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                pass_fds=descriptors,
                env=environment,
            )

    async def load(self, model: Manifest) -> Description | str:
        self._write(model.setup)
        outcome: Description | str = await self._read(LOADS)
        return outcome

    def unload(self, key: str) -> None:
        self._write(key)

    def send(self, order: Order) -> None:
        self._write(order)

    async def receive(self) -> Reply | None:
        reply: Reply | None = await self._read(STEPS)
        return reply

    async def stop(self) -> None:
        if self._process:
            self._process.kill()
            await asyncio.to_thread(self._process.wait)
        for _, writer in self._links:
            writer.close()

    def _write(self, message: object) -> None:
        if self._links and not (writer := self._links[STEPS][1]).is_closing():
            writer.write(pickle.dumps(message))

    async def _read(self, link: int) -> Any:
        reader, _ = self._links[link]
        try:
            (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
            return pickle.loads(await reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            assert self._process
            code = await asyncio.to_thread(self._process.wait)
            raise WorkerLostError(
                f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            ) from None
