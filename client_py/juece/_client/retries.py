"""When to try again, and for how long."""

import random
import time
from collections.abc import Callable
from typing import Any

import tenacity

from juece.errors import FailedPreconditionError, NotFoundError, UnavailableError
from juece.values import quote

_backoff = tenacity.wait_random_exponential(multiplier=0.1, max=2)


class CutError(UnavailableError):
    """Something between the client and the server reset the call."""


class OldServerError(FailedPreconditionError):
    """The server ignored the name of the model, or of the shortlist."""


class Patience:
    """One deadline over all tries of a call, or over a stream's tries to get going again."""

    def __init__(self, timeout: float, retry_seconds: Callable[[], float]) -> None:
        self._timeout, self._retry_seconds = timeout, retry_seconds
        self.renew()
        self.policy: dict[str, Any] = {  # for tenacity
            "retry": tenacity.retry_if_exception(is_passing),
            "stop": lambda state: self.runs_out_in(state.upcoming_sleep),
            "wait": _wait,
            "reraise": True,
        }

    def renew(self) -> None:
        self._start = time.monotonic()

    def left(self) -> float:
        return self._start + self._timeout - time.monotonic()

    def runs_out_in(self, seconds: float) -> bool:
        return time.monotonic() + seconds >= self._start + self._retry_seconds()


def is_passing(error: BaseException) -> bool:
    return isinstance(error, UnavailableError) or getattr(error, "retry_after", None) is not None


def lacks_model(error: BaseException | None) -> bool:
    """During a rollout, another replica may have it."""
    return isinstance(error, NotFoundError | OldServerError)


def check_echo(response: Any, request: Any, model: str) -> None:
    if getattr(request, "shortlist", "") and response.shortlist != request.shortlist:
        raise OldServerError("the server is too old to know shortlists. Upgrade it, or name no shortlist")
    if model and response.model.requested != model:
        raise OldServerError(
            f"the server is too old to know models by name: {quote(response.model.name)} answered a call "
            f"for {quote(model)}. Upgrade it, or name no model"
        )


def _wait(state: tenacity.RetryCallState) -> float:
    pushback: float | None = getattr(state.outcome and state.outcome.exception(), "retry_after", None)
    return _backoff(state) if pushback is None else pushback * random.uniform(1, 1.5)
