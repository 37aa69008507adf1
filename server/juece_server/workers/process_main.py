"""A worker process. Its arguments are the socket to the front, the front's id, and the cores to use."""

import ctypes
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from juece_server.engines.runner import Runner
from juece_server.model.errors import LoadError
from juece_server.workers.process import IGNORED, frame

PR_SET_PDEATHSIG = 1


def main(descriptor: int, front: int, *cores: int) -> None:
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # die with the front, even when hung
        if cores:
            os.sched_setaffinity(0, cores)
    if os.getppid() != front:
        return
    link = socket.socket(fileno=descriptor)
    link.setblocking(True)
    incoming = link.makefile("rb")

    def reply(wait: Callable[[], object]) -> None:
        try:
            link.sendall(frame(wait()))
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    try:
        runner = Runner(pickle.load(incoming))
    except LoadError as error:
        link.sendall(frame(str(error)))
        return
    link.sendall(frame(runner.description))
    replier = ThreadPoolExecutor(1) if runner.description.capacity.plans_ahead else None
    while incoming.peek(1):
        wait = runner.start(pickle.load(incoming))
        if replier:
            replier.submit(reply, wait)  # so that the next step is prepared while this one runs
        else:
            reply(wait)
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
