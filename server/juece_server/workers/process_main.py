"""A worker process. Its arguments are two sockets to the front, the front's id, and the cores to use."""

import ctypes
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from juece_server.engines.loading import Setup
from juece_server.engines.runner import Order, Runner
from juece_server.workers.process import IGNORED, frame

PR_SET_PDEATHSIG = 1
SWITCH_SECONDS = 0.0002  # a step takes the interpreter back after every kernel, also from a loading thread


def main(for_steps: int, for_loads: int, front: int, *cores: int) -> None:
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # die with the front, even when hung
        if cores:
            os.sched_setaffinity(0, cores)
    if os.getppid() != front:
        return
    sys.setswitchinterval(SWITCH_SECONDS)
    _serve(socket.socket(fileno=for_steps), socket.socket(fileno=for_loads))
    os._exit(0)


def _serve(steps: socket.socket, loads: socket.socket) -> None:
    for link in (steps, loads):
        link.setblocking(True)
    incoming, runner = steps.makefile("rb"), Runner(owns_process=True)
    replier: ThreadPoolExecutor | None = None

    def load(setup: Setup) -> None:
        loading = runner.load(setup.checkpoint.name, lambda: setup)
        loading.add_done_callback(lambda _: _reply(loads, loading.result))

    while incoming.peek(1):
        match pickle.load(incoming):
            case Order() as order:
                if not replier and runner.models[order.model].description.capacity.plans_ahead:
                    replier = ThreadPoolExecutor(1)  # so that the next step is prepared while this one runs
                if replier:
                    replier.submit(_reply, steps, runner.start(order))
                else:
                    _reply(steps, runner.start(order))
            case Setup() as setup:
                load(setup)
            case key:
                if replier:
                    replier.submit(int).result()  # its last steps still need what it holds
                runner.unload(key)


def _reply(link: socket.socket, wait: Callable[[], object]) -> None:
    try:
        link.sendall(frame(wait()))
    except BaseException:
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
