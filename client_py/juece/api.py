"""Binds the functions in `calls` as blocking or awaitable methods, with their signatures and docstrings."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar

from juece import calls
from juece.calls import Call, StreamCall
from juece.results import StreamItem

P = ParamSpec("P")
T = TypeVar("T")
_Method: TypeAlias = Callable[Concatenate[Any, P], T]


def _method(build: Callable[..., object], runner: str) -> Callable[..., Any]:
    @wraps(build)
    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, runner)(build(*args, **kwargs))

    given = inspect.signature(build)
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(method)["__signature__"] = given.replace(parameters=[own, *given.parameters.values()])
    return method


def _blocking(build: Callable[P, Call[T]]) -> _Method[P, T]:
    return _method(build, "_call")


def _iterating(build: Callable[P, StreamCall[T]]) -> _Method[P, Generator[StreamItem[T], None, None]]:
    return _method(build, "_stream")


def _awaitable(build: Callable[P, Call[T]]) -> _Method[P, Coroutine[Any, Any, T]]:
    return _method(build, "_call")


def _async_iterating(build: Callable[P, StreamCall[T]]) -> _Method[P, AsyncGenerator[StreamItem[T], None]]:
    return _method(build, "_stream")


async def awaited(reply: Awaitable[T] | T) -> T:
    """The reply of either kind of client. With this and `finish`, one coroutine serves both."""
    return await reply if inspect.isawaitable(reply) else reply


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that only ever blocks. It never suspends, so it needs no event loop."""
    try:
        while True:
            work.send(None)
    except StopIteration as end:
        value: T = end.value
        return value


class Api(ABC):
    """What Client and `juece_server.Pipeline` have in common. Annotate with it to accept either."""

    decide = _blocking(calls.decide)
    tournament = _blocking(calls.tournament)
    extract = _blocking(calls.extract)
    fill_slots = _blocking(calls.fill_slots)
    info = _blocking(calls.info)
    decide_stream = _iterating(calls.decide_stream)
    tournament_stream = _iterating(calls.tournament_stream)
    extract_stream = _iterating(calls.extract_stream)

    @abstractmethod
    def _call(self, call: Call[T]) -> T: ...

    @abstractmethod
    def _stream(self, call: StreamCall[T]) -> Generator[StreamItem[T], None, None]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncApi(ABC):
    """The same methods, to await or to iterate with `async for`."""

    decide = _awaitable(calls.decide)
    tournament = _awaitable(calls.tournament)
    extract = _awaitable(calls.extract)
    fill_slots = _awaitable(calls.fill_slots)
    info = _awaitable(calls.info)
    decide_stream = _async_iterating(calls.decide_stream)
    tournament_stream = _async_iterating(calls.tournament_stream)
    extract_stream = _async_iterating(calls.extract_stream)

    @abstractmethod
    async def _call(self, call: Call[T]) -> T: ...

    @abstractmethod
    def _stream(self, call: StreamCall[T]) -> AsyncGenerator[StreamItem[T], None]: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
