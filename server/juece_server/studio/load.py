"""A load test: a few callers, each sending its next call when the last is answered."""

import asyncio
import random
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from juece.errors import ResourceExhaustedError
from juece.requests import Request
from juece_server.service.service import Service
from juece_server.service.teams import Caller
from juece_server.studio.lines import Emit, line
from juece_server.tasks.limits import check_range

MAX_CALLERS, MAX_SECONDS, MAX_CALLS = 64, 60, 20_000
GRACE_SECONDS = 120  # for the calls that are under way when the time is up
REPORT_SECONDS = 0.5
BINS = 30


@dataclass(frozen=True)
class LoadTest:
    request: Request
    callers: int
    seconds: int

    def __post_init__(self) -> None:
        check_range("callers", self.callers, 1, MAX_CALLERS)
        check_range("seconds", self.seconds, 1, MAX_SECONDS)


class _Tally:
    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.latencies: list[float] = []
        self.computed_tokens = 0

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.start

    def summary(self) -> dict[str, Any]:
        elapsed, milliseconds = self.elapsed, 1000 * np.array(self.latencies)
        found: dict[str, Any] = {"seconds": elapsed, "calls": len(milliseconds)}
        if not self.latencies:
            return found
        counts, edges = np.histogram(milliseconds, BINS, (0, milliseconds.max()))
        percentiles = np.percentile(milliseconds, [50, 90, 99, 100], method="inverted_cdf").tolist()
        return found | {
            "calls_per_second": len(milliseconds) / elapsed,
            "tokens_per_second": self.computed_tokens / elapsed,
            "latency_ms": dict(zip(("p50", "p90", "p99", "max"), percentiles, strict=True)),
            "histogram": {"counts": counts.tolist(), "edges": edges.tolist()},
        }


async def run(service: Service, test: LoadTest, caller: Caller, emit: Emit) -> None:
    """Emit the figures so far, until the last. The first call that fails ends the test."""
    tally, numbers = _Tally(), iter(random.sample(range(10**5, 10**6), MAX_CALLS))

    async def keep_calling() -> None:
        while tally.elapsed < test.seconds and (number := next(numbers, None)):
            request, sent = _unseen(test.request, number), time.perf_counter()
            (item,) = await service.answer_all([("", request)], caller)
            tally.computed_tokens += item.unwrap().usage.computed_tokens
            tally.latencies.append(time.perf_counter() - sent)

    try:
        async with asyncio.timeout(test.seconds + GRACE_SECONDS), asyncio.TaskGroup() as group:
            calling = {group.create_task(keep_calling()) for _ in range(test.callers)}
            while calling := (await asyncio.wait(calling, timeout=REPORT_SECONDS))[1]:
                await emit(line(progress=tally.summary()))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    except TimeoutError:
        raise ResourceExhaustedError(
            f"calls were still waiting {GRACE_SECONDS} s after the test's end; use fewer callers"
        ) from None
    await emit(line(result=tally.summary()))


def _unseen(request: Any, number: int) -> Any:
    """Start the text with the number, or the prefix cache would answer for the model."""
    field = next(name for name in ("state", "text", "query") if hasattr(request, name))
    return replace(request, **{field: f"{number} {getattr(request, field)}"})
