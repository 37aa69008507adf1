"""A worker in a process of its own: the front's end. `process_main` is the other."""

import asyncio
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
from typing import Any

from juece_server.engines.runner import Description, Order, Reply, Setup
from juece_server.model.errors import LoadError
from juece_server.workers.resources import WORKER_ENVIRONMENT, Place
from juece_server.workers.worker import WorkerLostError

# Messages are pickles, on a socket pair that only the two processes hold. Replies have a length in front.
LENGTH = struct.Struct("!Q")

# A terminal or a service manager sends these to the whole group. The front decides when its workers stop.
IGNORED = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


class ProcessWorker:
    def __init__(self, setup: Setup, place: Place) -> None:
        self._setup, self._place = setup, place
        self._process: subprocess.Popen[bytes] | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def start(self) -> Description:
        ours, theirs = socket.socketpair()
        environment = os.environ | WORKER_ENVIRONMENT
        if self._place.gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = self._place.gpu
        with theirs:
            self._reader, self._writer = await asyncio.open_unix_connection(sock=ours, limit=1 << 24)
            # Not the event loop's own spawning, which forks and so runs gRPC's fork handlers.
            arguments = map(str, (theirs.fileno(), os.getpid(), *self._place.cores))
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, IGNORED)  # inherited, so it covers the imports
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "juece_server.workers.process_main", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=sys.stderr,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                )
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._writer.write(pickle.dumps(self._setup))
        try:
            reply: Description | str = await self._read()
        except WorkerLostError as lost:
            raise LoadError(f"a worker {lost} while loading {self._setup.checkpoint.name}") from None
        if isinstance(reply, str):
            raise LoadError(reply)
        return reply

    def send(self, order: Order) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(pickle.dumps(order))

    async def receive(self) -> Reply | None:
        reply: Reply | None = await self._read()
        return reply

    async def stop(self) -> None:
        if self._process:
            self._process.kill()
            await asyncio.to_thread(self._process.wait)
        if self._writer:
            self._writer.close()

    async def _read(self) -> Any:
        try:
            (length,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            assert self._process
            code = await asyncio.to_thread(self._process.wait)
            raise WorkerLostError(
                f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            ) from None
