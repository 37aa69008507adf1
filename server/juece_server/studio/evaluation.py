"""An evaluation of an uploaded file, in a process of its own. `evaluation_main` is that process.

There, neither SciPy's import nor a file that unpacks to gigabytes can stall the server, and the work
can be stopped at any point.
"""

import asyncio
import base64
import json
import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import psutil
from grpc import StatusCode

from juece import values
from juece.errors import (
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    ResourceExhaustedError,
    error_for,
)
from juece_server.studio.background import Emit

MAX_SECONDS, MAX_MEMORY, MAX_REPORT_BYTES = 3600, 1 << 30, 32 << 20
WATCH_SECONDS = 0.05
# The options of `juece eval` and `juece thresholds` that a page may set. None of them names a file or a host.
OPTIONS = ("text", "gold", "sheet", "header-row", "encoding", "flips", "max-error", "level")

Listen: TypeAlias = Callable[[str], AbstractAsyncContextManager[None]]  # serves gRPC at a target meanwhile

log = logging.getLogger(__name__)


class File(NamedTuple):
    name: str
    content: bytes

    def save(self, folder: Path) -> str:
        folder.mkdir()
        (folder / self.name).write_bytes(self.content)
        return str(folder / self.name)


class Upload(NamedTuple):
    data: File
    task: File | None
    arguments: list[str]


def read_upload(body: Mapping[str, Any]) -> Upload:
    arguments = [
        f"--{name}={values.text(value, name)}"
        for name, given in values.mapping(body.get("options", {}), "options", OPTIONS).items()
        for value in values.few(values.sequence(given, name), name, 512)
    ]
    task = None if body.get("task") is None else _file(body["task"], "task")
    return Upload(_file(body.get("data"), "data"), task, arguments)


async def run(upload: Upload, listen: Listen, emit: Emit) -> None:
    """Pass on the process's lines: its progress, then its result."""
    try:
        with tempfile.TemporaryDirectory(prefix="juece-") as folder:
            await _run_in(Path(folder), upload, listen, emit)
    except OSError as error:
        raise FailedPreconditionError(
            f"the server cannot work in its temporary folder ({error.strerror or error}); set TMPDIR"
        ) from None


async def _run_in(folder: Path, upload: Upload, listen: Listen, emit: Emit) -> None:
    target = f"unix:{folder}/grpc"
    arguments = [upload.data.save(folder / "data"), f"--target={target}", *upload.arguments]
    if upload.task:
        arguments.append(f"--task={upload.task.save(folder / 'task')}")
    (folder / "arguments").write_text(json.dumps(arguments))  # users' text stays out of the process list
    async with listen(target), _process(folder) as (process, lines):
        watching = asyncio.create_task(_watch(process))
        try:
            await _relay(lines, emit, watching)
        finally:
            watching.cancel()


def _file(given: object, field: str) -> File:
    fields = values.mapping(given, field, ("name", "base64"))
    name = re.sub(r"[^\w .-]", "_", values.text(fields.get("name"), f"{field}: name"))[-60:]
    try:
        content = base64.b64decode(values.text(fields.get("base64"), f"{field}: base64"), validate=True)
    except ValueError:
        raise InvalidArgumentError(f"{field} is not valid base64") from None
    return File(name.strip(". ") or field, content)


@asynccontextmanager
async def _process(folder: Path) -> AsyncIterator[tuple[psutil.Popen, asyncio.StreamReader]]:
    ours, theirs = socket.socketpair()
    with theirs:
        lines, writer = await asyncio.open_unix_connection(sock=ours, limit=MAX_REPORT_BYTES)
        # Not the event loop's own spawning, which forks and so runs gRPC's fork handlers.
        process = psutil.Popen(
            [sys.executable, "-P", "-m", "juece_server.studio.evaluation_main", folder],
            stdin=subprocess.DEVNULL,
            stdout=theirs.fileno(),
            stderr=subprocess.DEVNULL,  # a library's warning may quote the file
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        )
    try:
        yield process, lines
    finally:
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


async def _relay(lines: asyncio.StreamReader, emit: Emit, watching: asyncio.Task[str]) -> None:
    while True:
        try:
            line = await lines.readuntil()
        except asyncio.LimitOverrunError:
            raise _past(f"a report of {MAX_REPORT_BYTES >> 20} MiB") from None
        except asyncio.IncompleteReadError:
            if watching.done():
                raise _past(watching.result()) from None
            raise InternalError("the evaluation's process ended without a result") from None
        if line.startswith(b'{"error"'):
            failure = json.loads(line)
            if "trace" in failure:
                log.error("an evaluation failed unexpectedly", extra={"trace": failure["trace"]})
            raise error_for(StatusCode[failure["code"]], failure["error"])
        await emit(line)  # unparsed, since a report can be large
        if line.startswith(b'{"result"'):
            return


def _past(limit: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(f"the evaluation passed the Studio's limit of {limit}; use `juece eval`")
