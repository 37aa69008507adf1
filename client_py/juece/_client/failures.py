"""What went wrong with a call, and whether another try or another replica may help."""

import re
from collections.abc import Sequence
from typing import Any

from grpc import StatusCode

from juece.errors import (
    FailedPreconditionError,
    JueceError,
    NotFoundError,
    ResourceExhaustedError,
    UnavailableError,
    error_for,
)
from juece.values import quote
from juece.wire import PUSHBACK, REQUEST_ID

TOO_LARGE = "a proxy seems to refuse a request this large; in nginx, set client_max_body_size 0"


class CutError(UnavailableError):
    """Something between the client and the server reset the call."""


class OldServerError(FailedPreconditionError):
    """The server ignored the name of the model, or of the shortlist."""


def translate(failure: Any, server: str) -> JueceError:
    """One of gRPC's errors as ours."""
    code, message, trailers = failure.code(), failure.details() or "", trailers_of(failure)
    if code == StatusCode.CANCELLED:  # a server that is cut off cancels its calls
        code = StatusCode.UNAVAILABLE
    if REQUEST_ID not in trailers:  # the server did not say this
        if code == StatusCode.UNAVAILABLE:
            return UnavailableError(f"no Juece server answers at {server}: {message}")
        if code == StatusCode.INTERNAL and "RST_STREAM" in message:
            return CutError(f"the call to {server} was cut on its way, as by a proxy: {message}")
        if code == StatusCode.UNKNOWN and re.search(r"\b413\b", message):
            return ResourceExhaustedError(f"{server}: {TOO_LARGE}")
    error = error_for(code, message)
    error.request_id = trailers.get(REQUEST_ID)
    if isinstance(error, ResourceExhaustedError) and trailers.get(PUSHBACK, "").isdigit():
        error.retry_after = int(trailers[PUSHBACK]) / 1000
    return error


def trailers_of(call: Any) -> dict[str, str]:
    return dict(call.trailing_metadata() or ())


def check_echo(response: Any, request: Any, model: str) -> None:
    if getattr(request, "shortlist", "") and response.shortlist != request.shortlist:
        raise OldServerError("the server is too old to know shortlists. Upgrade it, or name no shortlist")
    if model and response.model.requested != model:
        raise OldServerError(
            f"the server is too old to know models by name: {quote(response.model.name)} answered a call "
            f"for {quote(model)}. Upgrade it, or name no model"
        )


def is_passing(error: BaseException) -> bool:
    return isinstance(error, UnavailableError) or _is_busy(error)


def lacks_model(error: BaseException | None) -> bool:
    """During a rollout, another replica may have it."""
    return isinstance(error, NotFoundError | OldServerError)


def telling(failures: Sequence[JueceError]) -> JueceError:
    """The one that stands for all, when every replica has failed a call.

    A busy replica is worth a wait. One that is down is not, if the others do not know the model.
    """
    return max(reversed(failures), key=lambda error: (_is_busy(error), lacks_model(error)))


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, ResourceExhaustedError) and error.retry_after is not None
