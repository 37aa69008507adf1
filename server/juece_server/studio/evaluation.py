"""An evaluation of an uploaded file, in a process of its own. `evaluation_main` is that process.

There, neither SciPy's import nor a file that unpacks to gigabytes can stall the server, and the work
can be stopped at any point. It reads and scores, and the server answers its requests. A task file that is
opened by itself is read there too, as YAML's aliases can stand for gigabytes.
"""

import asyncio
import logging
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import psutil

from juece.errors import InternalError, JueceError, ResourceExhaustedError
from juece_server.service.service import Service
from juece_server.service.stream import as_inputs
from juece_server.service.teams import Caller
from juece_server.studio.lines import Emit
from juece_server.studio.upload import File, Upload, using_temporary_folder

MAX_SECONDS, MAX_MEMORY, MAX_REPORT_BYTES = 3600, 1 << 30, 32 << 20
WATCH_SECONDS = 0.05

log = logging.getLogger(__name__)


async def run(service: Service, upload: Upload | File, caller: Caller, emit: Emit) -> None:
    """Pass on the process's lines: its progress, then its result."""

    async def answer(asked: Any) -> None:
        if isinstance(asked, list):
            async with aclosing(service.stream(as_inputs(asked), caller)) as batches:
                async for batch in batches:
                    writer.write(pickle.dumps(batch))
        else:
            writer.write(pickle.dumps(await service.answer(asked, caller)))

    with using_temporary_folder():
        folder = tempfile.TemporaryDirectory(prefix="juece-")
    try:
        async with _process(folder.name) as (reader, writer, watching), asyncio.TaskGroup() as group:
            writer.write(pickle.dumps(upload))
            while asked := await _relay(reader, emit, watching):
                group.create_task(answer(asked))  # meanwhile, the process tells of its progress
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        folder.cleanup()


async def _relay(reader: StreamReader, emit: Emit, watching: asyncio.Task[str]) -> Any:
    """Pass on lines until the process asks something. None means that it has finished."""
    while True:
        try:
            if (size := int.from_bytes(await reader.readexactly(8))) > MAX_REPORT_BYTES:
                raise _past(f"a report of {MAX_REPORT_BYTES >> 20} MiB")
            message = pickle.loads(await reader.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError):
            if watching.done():
                raise _past(watching.result()) from None
            raise InternalError("the evaluation's process ended without a result") from None
        if isinstance(message, JueceError):
            for trace in getattr(message, "__notes__", ()):
                log.error("an evaluation failed unexpectedly", extra={"trace": trace})
            raise message
        if not isinstance(message, bytes):
            return message
        await emit(message)  # unparsed, since a report can be large
        if message.startswith(b'{"result"'):
            return None


@asynccontextmanager
async def _process(folder: str) -> AsyncIterator[tuple[StreamReader, StreamWriter, asyncio.Task[str]]]:
    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        # Not the event loop's own spawning, which forks and so runs gRPC's fork handlers.
        process = psutil.Popen(
            [sys.executable, "-P", "-m", "juece_server.studio.evaluation_main", folder],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.DEVNULL,  # a library's warning may quote the file
            start_new_session=True,  # so that it outlives a killed group, for long enough to clear up
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        )
    watching = asyncio.create_task(_watch(process))
    try:
        yield reader, writer, watching
    finally:
        watching.cancel()
        process.kill()
        writer.close()
        await asyncio.to_thread(process.wait)


async def _watch(process: psutil.Popen) -> str:
    """Kill the process at a limit, and name that limit."""
    deadline = time.monotonic() + MAX_SECONDS
    while (in_time := time.monotonic() < deadline) and _memory(process) <= MAX_MEMORY:
        await asyncio.sleep(WATCH_SECONDS)
    process.kill()
    return f"{MAX_MEMORY >> 20:,} MiB of memory" if in_time else f"{MAX_SECONDS // 60} minutes"


def _memory(process: psutil.Popen) -> int:
    with suppress(psutil.ZombieProcess):
        return process.memory_info().rss
    return 0


def _past(limit: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(f"the evaluation passed the Studio's limit of {limit}; use `juece eval`")
