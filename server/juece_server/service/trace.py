"""One call's spans: its own, and for each round one for waiting and one for computing."""

import time
from collections.abc import Mapping

from juece.tracing import Tracing, tracing
from juece_server.scheduling.job import Job

MAX_ROUNDS = 100  # with spans in one call, since a stream has no end


def server_tracing() -> Tracing | None:
    return tracing("juece")


class Trace:
    def __init__(self, tracer: Tracing, name: str, headers: Mapping[str, str]) -> None:
        self._tracer, self._span, self._rounds = tracer, tracer.serving(name, headers), 0

    def add(self, job: Job, model: str) -> None:
        """A round that has just ended, in whatever way. The worker cannot do this: its steps are shared."""
        self._rounds += 1
        if self._rounds > MAX_ROUNDS or not self._span.is_recording():
            return
        end, now = time.time_ns(), time.monotonic()
        arrived, started = (end - round((now - then) * 1e9) for then in (job.arrived, job.started or now))
        where = {"juece.model": model, "juece.worker": job.worker}
        self._tracer.past("wait", self._span, arrived, started, where)
        if job.started:
            work = {"juece.prompts": len(job.reads), "juece.computed_tokens": job.computed}
            self._tracer.past("compute", self._span, started, end, where | work)

    def end(self, code: str, **fields: str) -> None:
        named = {f"juece.{name}": value for name, value in fields.items() if value}
        self._tracer.end(self._span, code, {**named, "juece.rounds": self._rounds})
