"""Loads models into one worker, and replaces it when it is lost."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import NamedTuple

from juece.errors import InternalError, UnavailableError
from juece_server import metrics
from juece_server.engines.loading import Description
from juece_server.model.errors import LoadError
from juece_server.scheduling.job import Job
from juece_server.scheduling.scheduler import Scheduler
from juece_server.workers.feeder import Feeder
from juece_server.workers.worker import Manifest, Worker, WorkerLostError

LOAD_SECONDS = 1800  # a load that hangs would block every later one

log = logging.getLogger(__name__)


class _LostWhileLoading(LoadError):
    def __init__(self, message: str, worker: Worker) -> None:
        super().__init__(message)
        self.worker = worker


class _Held(NamedTuple):
    model: Manifest
    description: Description
    seconds: float  # for a replacement to load it in


class Supervisor:
    def __init__(
        self,
        new_worker: Callable[[], Worker],
        cache_bytes: int,
        step_timeout: float | None,
        on_change: Callable[[Sequence[Job]], None],
    ) -> None:
        """`on_change` is told when `ready` or `missing` changes, and gets the jobs to move."""
        self.ready = False
        self.missing: set[str] = set()  # the models that a replacement has failed to load
        self.scheduler = Scheduler(cache_bytes)
        self._feeder = Feeder(self.scheduler, step_timeout)
        self.add = self._feeder.add
        self._new_worker, self._on_change = new_worker, on_change
        self._worker = new_worker()
        self._held: dict[str, _Held] = {}
        self._loading = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    async def load(self, model: Manifest) -> Description:
        """If no worker is up, this starts one. If one dies meanwhile, its successor has a try."""
        try:
            return await self._add(model)
        except _LostWhileLoading as lost:
            if not self._task:
                raise
            while self._worker is lost.worker:
                await asyncio.sleep(0.05)
        return await self._add(model)

    async def _add(self, model: Manifest) -> Description:
        async with self._loading:
            if starting := not self.ready:
                await self._restart()
                self.missing = set(self._held)
            began = time.monotonic()
            description = await self._load(model, LOAD_SECONDS)
            self._held[model.setup.key] = _Held(model, description, 60 + 10 * (time.monotonic() - began))
            self.scheduler.host(model.setup.key, description)
            if starting:
                await self._stop_supervising()
                self.ready, self._task = True, asyncio.create_task(self._supervise())
            return description

    def restore_from(self, model: Manifest) -> None:
        self._held[model.setup.key] = self._held[model.setup.key]._replace(model=model)

    async def unload(self, key: str) -> None:
        async with self._loading:
            if self._held.pop(key, None):
                self.missing.discard(key)
                self.scheduler.forget(key)
                self._worker.unload(key)

    async def stop(self) -> None:
        self.ready = False
        await self._stop_supervising()
        for job in self.scheduler.reset():
            job.fail(UnavailableError("the server has stopped"))
        await self._worker.stop()

    async def _stop_supervising(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _supervise(self) -> None:
        pauses = _pauses()
        while True:
            try:
                await (self._watch() if self.ready else self._replace())
                pauses = _pauses()
            except Exception as error:
                _report("cannot replace a worker", error)
                self.ready, self.missing = False, set(self._held)
                self._tell(self._feeder.give_up(None))
                await asyncio.sleep(next(pauses))

    def _tell(self, jobs: Sequence[Job]) -> None:
        try:
            self._on_change(jobs)
        except Exception:
            log.exception("a worker's change was not handled")

    async def _watch(self) -> None:
        """Serve until the worker is lost."""
        mending = asyncio.create_task(self._mend())
        try:
            await self._feeder.serve(self._worker)
        except WorkerLostError as lost:
            cause = str(lost)
        except Exception:
            log.exception("the scheduler failed")
            cause = "lost its scheduler"
        finally:
            mending.cancel()
        self.ready = False
        log.error("replacing a worker", extra={"cause": f"it {cause}"})
        metrics.RESTARTS.inc()
        self._tell(self._feeder.give_up(InternalError(f"this input stops the engine: a worker {cause}")))

    async def _replace(self) -> None:
        """One model that cannot be loaded again does not keep the others down."""
        async with self._loading:
            await self._restart()
            failures = {key: error for key in self._held if (error := await self._restore(key))}
            if failures and len(failures) == len(self._held):
                raise next(iter(failures.values()))
            self.ready, self.missing = True, set(failures)
        for error in failures.values():
            _report("cannot load a model again", error)
        self._tell(self._feeder.give_up(None) if failures else ())

    async def _mend(self) -> None:
        pauses = _pauses()
        while self.missing:
            await asyncio.sleep(next(pauses))
            async with self._loading:
                for key in list(self.missing):
                    if error := await self._restore(key):
                        _report("cannot load a model again", error)
                    else:
                        self.missing.remove(key)
            self._tell(())

    async def _restart(self) -> None:
        lost, self._worker = self._worker, self._new_worker()
        await lost.stop()
        await self._worker.start()

    async def _restore(self, key: str) -> LoadError | None:
        held = self._held[key]
        try:
            check_alike(description := await self._load(held.model, held.seconds), held.description)
        except LoadError as error:
            self._worker.unload(key)
            return error
        self.scheduler.host(key, description)
        return None

    async def _load(self, model: Manifest, seconds: float) -> Description:
        name = model.setup.checkpoint.name
        try:
            async with asyncio.timeout(seconds):
                outcome = await self._worker.load(model)
        except TimeoutError:
            await self._worker.stop()  # nothing else ends a load
            outcome = f"a worker did not load {name} in {seconds:.0f} s"
        except WorkerLostError as lost:
            raise _LostWhileLoading(f"a worker {lost} while loading {name}", self._worker) from None
        if isinstance(outcome, str):
            raise LoadError(outcome)
        return outcome


def check_alike(worker: Description, other: Description) -> None:
    """All of a model's answers carry one fingerprint, which covers the precision."""
    if worker.precision != other.precision:
        raise LoadError(
            f"one worker chose {worker.precision} and another {other.precision}; name one with `precision`"
        )


def _pauses() -> Iterator[int]:
    return chain([1, 2, 4, 8], repeat(15))


def _report(message: str, error: Exception) -> None:
    trace = None if isinstance(error, LoadError | OSError) else error
    log.error(message, extra={"cause": str(error) or repr(error)}, exc_info=trace)
