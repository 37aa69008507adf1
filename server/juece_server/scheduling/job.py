"""The scheduler's unit of work."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

from juece_server.model.reads import Output, Read

_numbers = itertools.count()


class Lane(StrEnum):
    SHORT = "short"  # unary calls that fit one step
    LONG = "long"  # other unary calls
    STREAM = "stream"


class Party(NamedTuple):
    """Whose work it is, and for which model."""

    model: str = ""  # its key in the workers
    scope: str = ""  # only jobs of the same scope share snapshots
    team: str = ""  # a worker's time is divided between these
    share: float = 1  # in this proportion


class Turn:
    """A caller's place in its lane's line. The jobs of a stream share one."""

    def __init__(self) -> None:
        self.crowded_out = False  # the cache lost its prompt, so it waits until it has the lane's oldest job
        self.go_last()

    def go_last(self) -> None:
        self.place = next(_numbers)


class Job:
    """The reads of one round of one request. Cancelling `done` drops what is not yet computed."""

    def __init__(
        self,
        reads: Sequence[Read],
        size: int,
        party: Party,
        streamed: bool = False,
        turn: Turn | None = None,
        admit: Callable[[Lane, int], None] = lambda *_: None,
    ) -> None:
        """`size` counts distinct tokens. `admit` is told its lane and cost, and may raise to keep it out."""
        self.number = next(_numbers)
        self.reads = reads
        self.work = size + sum({read: read.spans.work for read in reads if read.spans}.values())
        self.party, self.streamed, self.turn, self.admit = party, streamed, turn or Turn(), admit
        self.done: asyncio.Future[list[Output]] = asyncio.get_running_loop().create_future()
        self.outputs: dict[int, Output] = {}
        self.cost = self.work  # less what the worker already holds or is about to compute
        self.computed = 0
        self.strikes = 0  # failed steps that it took part in
        self.ran_out_of_memory = False
        self.arrived = time.monotonic()
        self.started = 0.0  # when its first step began
        self.worker = -1  # the number of the last one that it was given to

    def deliver(self, index: int, output: Output) -> None:
        self.outputs[index] = output
        if len(self.outputs) == len(self.reads) and not self.done.done():
            self.done.set_result([self.outputs[index] for index in range(len(self.reads))])

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)
