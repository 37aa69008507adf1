"""Ask a cheap server first, and a dearer one only about what is left for review."""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from queue import SimpleQueue

from juece._client.calls import check_inputs
from juece.api import Api
from juece.errors import JueceError
from juece.questions import Item, Question
from juece.results import DecideResult
from juece.routing.policies import Outcome, Policy
from juece.values import Json

IN_FLIGHT = 16  # calls to later stages at once; their servers batch them
AHEAD = 1024  # outcomes that may wait behind an unfinished one


@dataclass(frozen=True, slots=True)
class Stage:
    client: Api
    policy: Policy
    orders: int = 1


@dataclass(frozen=True, slots=True)
class Routed:
    outcome: Outcome
    stage: int  # which one decided, from 0
    result: DecideResult | None  # None if that stage failed
    id: str = ""  # in a stream, as in StreamItem


class Cascade:
    """An item that a stage would review, or fails on, goes to the next. The last stage's word stands."""

    def __init__(self, first: Stage, *later: Stage) -> None:
        self.stages = (first, *later)

    def decide(self, state: Json, questions: Mapping[str, Question]) -> Routed:
        return self._from(0, state, questions)

    def decide_stream(
        self, states: Iterable[Json | Item], questions: Mapping[str, Question]
    ) -> Generator[Routed, None, None]:
        """`decide` for each state or Item, in input order."""
        check_inputs(states)
        ready: SimpleQueue[Routed | Future[Routed] | BaseException | None] = SimpleQueue()
        room, left, pool = threading.Semaphore(AHEAD), threading.Event(), ThreadPoolExecutor(IN_FLIGHT)

        def feed() -> None:  # on its own thread, so that a quiet source holds back no finished outcome
            try:
                with closing(self._first_stage(states, questions, pool)) as entries:
                    for entry in entries:
                        ready.put(entry)
                        room.acquire()
                        if left.is_set():
                            return
                ready.put(None)
            except BaseException as error:
                ready.put(error)

        threading.Thread(target=feed, daemon=True).start()
        try:
            while (entry := ready.get()) is not None:
                if isinstance(entry, BaseException):
                    raise entry
                yield entry.result() if isinstance(entry, Future) else entry
                room.release()
        finally:
            left.set()
            room.release()
            pool.shutdown(wait=False, cancel_futures=True)

    def _first_stage(
        self, states: Iterable[Json | Item], questions: Mapping[str, Question], pool: ThreadPoolExecutor
    ) -> Generator[Routed | Future[Routed], None, None]:
        first, sent = self.stages[0], deque[Item]()

        def inputs() -> Iterator[Item]:
            for position, value in enumerate(states):
                item = value if isinstance(value, Item) else Item(str(position), value)
                sent.append(item)
                yield item

        def pass_on(item: Item) -> Routed:
            return replace(self._from(1, item.state, item.questions or questions), id=item.id)

        with closing(first.client.decide_stream(inputs(), questions, orders=first.orders)) as replies:
            for reply in replies:
                item, routed = sent.popleft(), Routed(first.policy(reply), 0, reply.result, reply.id)
                yield routed if self._is_final(routed) else pool.submit(pass_on, item)

    def _from(self, index: int, state: Json, questions: Mapping[str, Question]) -> Routed:
        stage = self.stages[index]
        try:
            result = stage.client.decide(state, questions, orders=stage.orders)
        except JueceError as error:
            routed = Routed(stage.policy(error), index, None)
        else:
            routed = Routed(stage.policy(result), index, result)
        return routed if self._is_final(routed) else self._from(index + 1, state, questions)

    def _is_final(self, routed: Routed) -> bool:
        return routed.outcome.route != "review" or routed.stage == len(self.stages) - 1
