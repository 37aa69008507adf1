"""A request id, a log line, metrics and a trace for every call. A caller's text goes into none of them."""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from juece.errors import JueceError
from juece.wire import REQUEST_ID_FORM, SERVICE
from juece_server import metrics
from juece_server.service.teams import Caller
from juece_server.service.trace import Trace, server_tracing

log = logging.getLogger(__name__)


def request_id(offered: str | None) -> str:
    return offered if offered and REQUEST_ID_FORM.fullmatch(offered) else secrets.token_hex(8)


@contextmanager
def observed(method: str, identifier: str, headers: Mapping[str, str]) -> Iterator[Caller]:
    """Gives a caller to fill in, once its key has been checked."""
    start, code, caller = time.perf_counter(), "UNKNOWN", Caller()
    if tracer := server_tracing():
        caller.trace = Trace(tracer, method if "/" in method else f"{SERVICE}/{method}", headers)
    try:
        yield caller
        code = "OK"
    except JueceError as error:
        code = error.code.name
        raise
    except asyncio.CancelledError:
        code = "CANCELLED"
        raise
    finally:
        seconds, team = time.perf_counter() - start, caller.team.name
        if caller.trace:
            caller.trace.end(code, request_id=identifier, team=team, model=caller.model)
        # Once the reply is on its way, as this takes a tenth of a short call's time.
        asyncio.get_running_loop().call_soon(_record, method, identifier, code, seconds, team, caller.model)


def _record(method: str, identifier: str, code: str, seconds: float, team: str, model: str) -> None:
    metrics.CALLS.labels(method, code, team, model).inc()
    metrics.CALL_SECONDS.labels(method, team, model).observe(seconds)
    # Refusals come in floods, when the server can least afford to log them.
    level = logging.DEBUG if code == "RESOURCE_EXHAUSTED" else logging.INFO
    fields = {"request_id": identifier, "method": method, "code": code, "ms": round(seconds * 1000, 1)}
    log.log(level, "call", extra=fields | {"team": team, "model": model})
