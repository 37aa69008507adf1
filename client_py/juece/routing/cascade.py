"""Ask a cheap model first, and a dearer one only about what is left for review."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, closing
from contextvars import copy_context
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from juece.api import Api, AsyncApi, awaited, finish
from juece.calls import Inputs, check_inputs, each
from juece.errors import InvalidArgumentError, JueceError
from juece.questions import Item, Question
from juece.results import DecideResult, StreamItem
from juece.routing.policies import Outcome, Policy
from juece.values import Json

IN_FLIGHT = 16  # calls to later stages at once; their servers batch them
AHEAD = 1024  # outcomes that may wait behind an unfinished one


@dataclass(frozen=True, slots=True)
class Stage:
    client: Api | AsyncApi
    policy: Policy
    orders: int = 1
    model: str | None = None  # in place of the client's


@dataclass(frozen=True, slots=True)
class Routed:
    outcome: Outcome
    stage: int  # which one decided, from 0
    result: DecideResult | None  # None if that stage failed
    id: str = ""  # in a stream, as in StreamItem


class _Course:
    """The way of items through the stages. With blocking clients its coroutine never has to wait."""

    def __init__(self, stages: tuple[Stage, ...], questions: Mapping[str, Question]) -> None:
        self._stages, self._questions = stages, questions
        self._sent, self._count = deque[Item](), 0

    def enter(self, value: Json | Item) -> Item:
        """Keep a stream's input until the first stage has replied."""
        self._sent.append(item := value if isinstance(value, Item) else Item(str(self._count), value))
        self._count += 1
        return item

    def first_stage(self, items: Inputs) -> Any:
        first = self._stages[0]
        return first.client.decide_stream(items, self._questions, orders=first.orders, model=first.model)

    def judge(self, reply: StreamItem[DecideResult]) -> Routed | Item:
        """The first stage's word on the oldest input, or that input if it must go on."""
        item, routed = self._sent.popleft(), Routed(self._stages[0].policy(reply), 0, reply.result, reply.id)
        return routed if self._is_final(routed) else item

    async def ask(self, item: Item, index: int) -> Routed:
        stage, questions = self._stages[index], item.questions or self._questions
        try:
            reply = stage.client.decide(
                item.state, questions, types=item.types or None, orders=stage.orders, model=stage.model
            )
            result: DecideResult = await awaited(reply)
        except JueceError as error:
            routed = Routed(stage.policy(error), index, None, item.id)
        else:
            routed = Routed(stage.policy(result), index, result, item.id)
        return routed if self._is_final(routed) else await self.ask(item, index + 1)

    def _is_final(self, routed: Routed) -> bool:
        return routed.outcome.route != "review" or routed.stage == len(self._stages) - 1


class Cascade:
    """An item that a stage would review, or fails on, goes to the next. The last stage's word stands."""

    def __init__(self, first: Stage, *later: Stage) -> None:
        self.stages = (first, *later)
        if any(isinstance(stage.client, AsyncApi) for stage in self.stages):
            raise InvalidArgumentError("a stage has an AsyncClient, which needs an AsyncCascade")

    def decide(self, state: Json, questions: Mapping[str, Question]) -> Routed:
        return finish(_Course(self.stages, questions).ask(Item("", state), 0))

    def decide_stream(
        self, states: Iterable[Json | Item], questions: Mapping[str, Question]
    ) -> Generator[Routed, None, None]:
        """`decide` for each state or Item, in input order."""
        check_inputs(states)
        course = _Course(self.stages, questions)
        ready: SimpleQueue[Routed | Future[Routed] | BaseException | None] = SimpleQueue()
        room, left, pool = threading.Semaphore(AHEAD), threading.Event(), ThreadPoolExecutor(IN_FLIGHT)

        def pass_on(item: Item) -> Future[Routed]:
            # In the caller's context, so that the call is within its trace.
            return pool.submit(copy_context().run, lambda: finish(course.ask(item, 1)))

        def feed() -> None:  # on its own thread, so that a quiet source holds back no finished outcome
            try:
                with closing(course.first_stage(map(course.enter, states))) as replies:
                    for word in map(course.judge, replies):
                        ready.put(word if isinstance(word, Routed) else pass_on(word))
                        room.acquire()
                        if left.is_set():
                            return
                ready.put(None)
            except BaseException as error:
                ready.put(error)

        threading.Thread(target=copy_context().run, args=[feed], daemon=True).start()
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


class AsyncCascade:
    """Cascade's counterpart, for stages that have an AsyncClient."""

    def __init__(self, first: Stage, *later: Stage) -> None:
        self.stages = (first, *later)
        if any(isinstance(stage.client, Api) for stage in self.stages):
            raise InvalidArgumentError("a stage has a blocking client, which needs a Cascade")

    async def decide(self, state: Json, questions: Mapping[str, Question]) -> Routed:
        return await _Course(self.stages, questions).ask(Item("", state), 0)

    async def decide_stream(
        self, states: Inputs, questions: Mapping[str, Question]
    ) -> AsyncGenerator[Routed, None]:
        """`decide` for each state or Item, in input order."""
        check_inputs(states)
        course = _Course(self.stages, questions)
        ready: asyncio.Queue[Routed | asyncio.Task[Routed] | Exception | None] = asyncio.Queue()
        room, places = asyncio.Semaphore(AHEAD), asyncio.Semaphore(IN_FLIGHT)

        async def pass_on(item: Item) -> Routed:
            async with places:
                return await course.ask(item, 1)

        async def feed() -> None:
            try:
                items = (course.enter(value) async for value in each(states))
                async with aclosing(course.first_stage(items)) as replies:
                    async for reply in replies:
                        word = course.judge(reply)
                        ready.put_nowait(
                            word if isinstance(word, Routed) else asyncio.create_task(pass_on(word))
                        )
                        await room.acquire()
                ready.put_nowait(None)
            except Exception as error:
                ready.put_nowait(error)

        feeding = asyncio.create_task(feed())
        try:
            while (entry := await ready.get()) is not None:
                if isinstance(entry, Exception):
                    raise entry
                yield entry if isinstance(entry, Routed) else await entry
                room.release()
        finally:
            waiting = (ready.get_nowait() for _ in range(ready.qsize()))
            tasks = [feeding, *(entry for entry in waiting if isinstance(entry, asyncio.Task))]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
