"""The SDK's methods on a model in this process."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from itertools import starmap
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

from juece.api import Api
from juece.calls import Call, StreamCall
from juece.errors import DeadlineExceededError, FailedPreconditionError
from juece.results import StreamItem
from juece.values import wrong_type
from juece_server.model.checkpoint import DEFAULT_MODEL
from juece_server.service.config import Config, configure
from juece_server.service.service import Service
from juece_server.service.stream import Input, as_inputs
from juece_server.service.teams import Caller
from juece_server.workers.placement import Settings, on_a_thread
from juece_server.workers.source import Source

T = TypeVar("T")

_CLOSED = "the pipeline is closed, or the main thread has ended"
_FORKED = "a Pipeline works only in the process that loaded it: load one in each, or share a server"


class Pipeline(Api):
    """The server without the network. Threads may share it while the main one lives, and are batched."""

    def __init__(self, config: Config, settings: Settings) -> None:
        # A blocked thread is its own back pressure.
        self._service, self._process = Service(config, settings, on_a_thread, refuses=False), os.getpid()
        self._loop = asyncio.new_event_loop()
        # Also for a pipeline that is dropped without being closed.
        self._end = weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)
        self._end.atexit = False
        self._lock = threading.RLock()  # so that no work is handed to a loop that has just ended
        arguments = self._loop, self._service, self._lock, self._end.detach
        self._thread = threading.Thread(target=_run, args=arguments, name="juece", daemon=True)
        self._thread.start()
        try:
            self._wait(self._service.start())
        except BaseException:
            self._stop_loop()
            raise

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path | None = None,
        *,
        models: Mapping[str, str | Path] | None = None,
        adapter: str | Path | None = None,
        revision: str | None = None,
        engine: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        cache_mb: int | None = None,
    ) -> Self:
        """Load a model, or raise LoadError. As for `juece serve`; `models` has a source for each name."""
        usual = Source(DEFAULT_MODEL if model is None else model, adapter, revision, engine, precision)
        settings = Settings(device, threads=threads, cache_mb=cache_mb, step_timeout=None)
        return cls(configure(usual, models or {}, is_served=model is not None), settings)

    def close(self) -> None:
        with suppress(FailedPreconditionError):
            self._wait(self._service.stop())
            self._stop_loop()

    def __reduce__(self) -> NoReturn:
        raise FailedPreconditionError(_FORKED)

    def _stop_loop(self) -> None:
        with self._lock:
            self._end()
        self._thread.join()

    def _call(self, call: Call[T]) -> T:
        try:
            result: T = self._wait(self._service.answer(call.request, Caller()), call.timeout)
        except TimeoutError:
            raise DeadlineExceededError(f"no answer in {call.timeout} s") from None
        return call.named(result)

    def _stream(self, call: StreamCall[T]) -> Generator[StreamItem[T], None, None]:
        batches: Any = self._service.stream(_inputs(call), Caller())

        async def next_batch() -> list[StreamItem[T]]:
            return await anext(batches, [])

        try:
            while batch := self._wait(next_batch()):
                yield from map(call.outcome, batch)
        finally:
            # The pipeline may be closed, or the stream interrupted in the middle of a batch.
            with suppress(FailedPreconditionError, RuntimeError):
                self._wait(batches.aclose())

    def _wait(self, work: Coroutine[Any, Any, Any], timeout: float | None = None) -> Any:
        if os.getpid() != self._process:  # a fork copies none of its threads
            work.close()
            raise FailedPreconditionError(_FORKED)
        with self._lock:
            if not (self._end.alive and threading.main_thread().is_alive()):
                work.close()
                raise FailedPreconditionError(_CLOSED)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(timeout)
        except CancelledError:
            raise FailedPreconditionError(_CLOSED) from None
        finally:
            future.cancel()


def _run(
    loop: asyncio.AbstractEventLoop,
    _: Service,
    lock: AbstractContextManager[bool],
    shut: Callable[[], object],
) -> None:
    """Holds the service until the runner has cancelled its tasks, so that no thread is left waiting."""
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()
        with lock:
            shut()
        loop.stop()
        loop.run_forever()  # once more, to make tasks of the last calls


def _inputs(call: StreamCall[Any]) -> AsyncIterator[Input]:
    if not isinstance(call.inputs, Iterable):
        raise wrong_type(call.inputs, "the input of a Pipeline's stream", "a list or an iterator")
    prepared = starmap(call.prepare, enumerate(call.inputs))
    return as_inputs(prepared) if isinstance(call.inputs, list | tuple) else _from_a_thread(prepared)


async def _from_a_thread(inputs: Iterator[Input]) -> AsyncIterator[Input]:
    """As Client reads them, since the caller's iterator may block."""
    thread = ThreadPoolExecutor(1)
    try:
        while item := await asyncio.wrap_future(thread.submit(next, inputs, None)):
            yield item
    finally:
        thread.shutdown(wait=False)
