"""The server's log: JSON lines on standard error, which never make anyone wait."""

import atexit
import logging
import os
import stat
import threading
from contextlib import suppress
from queue import Full, Queue

from pythonjsonlogger.json import JsonFormatter

from juece_server import metrics

BACKLOG, LINE_BYTES = 2048, 8192  # a longer line counts as several
EXIT_SECONDS = 1


def start_logging(level: str) -> None:
    mode = os.fstat(2).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        _relay()
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter("{levelname}{message}", style="{", rename_fields={"levelname": "level"}, timestamp=True)
    )
    logging.basicConfig(handlers=[handler])
    logging.getLogger("juece_server").setLevel(level.upper())


def _relay() -> None:
    """Put a pipe that is always read in the place of one that may not be.

    A queue in front of the handler would not do, since gRPC and the workers write to the descriptor too.
    """
    real, (source, inlet) = os.dup(2), os.pipe()
    os.dup2(inlet, 2)
    os.close(inlet)
    backlog: Queue[bytes] = Queue(BACKLOG)

    def read() -> None:
        with open(source, "rb") as lines:
            while line := lines.readline(LINE_BYTES):
                try:
                    backlog.put_nowait(line)
                except Full:
                    metrics.DROPPED_LINES.inc()
        backlog.put(b"")

    def write() -> None:
        while line := backlog.get():
            with suppress(OSError):  # the reader has gone
                while line:
                    line = line[os.write(real, line) :]

    def finish() -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # which ends the reading
        writing.join(EXIT_SECONDS)

    threading.Thread(target=read, daemon=True).start()
    (writing := threading.Thread(target=write, daemon=True)).start()
    atexit.register(finish)
