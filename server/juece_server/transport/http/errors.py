"""A failure as a response, in the form that each route's clients read."""

import math
from typing import Any, Literal, Self

from grpc import StatusCode
from starlette.responses import JSONResponse

from juece.errors import JueceError, ResourceExhaustedError
from juece_server.transport.http.exchange import Reply

_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 422,
    StatusCode.FAILED_PRECONDITION: 422,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.RESOURCE_EXHAUSTED: 413,  # or 429, if waiting will help
    StatusCode.CANCELLED: 499,  # nobody is left to read it
    StatusCode.UNAVAILABLE: 503,
}
_INVALID = "invalid_request_error"
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}


class HttpError(JueceError):
    """A failure that only HTTP has."""

    def __init__(self, status: int, message: str, code: StatusCode = StatusCode.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Error(Reply):
    detail: str

    @classmethod
    def of(cls, message: str, status: int) -> Self:
        return cls(detail=message)


class SystemOneError(Reply):
    """A list for 422, and otherwise an object."""

    detail: list[dict[Literal["loc", "msg", "type"], Any]] | dict[Literal["error_type", "message"], str]

    @classmethod
    def of(cls, message: str, status: int) -> Self:
        if status == 422:
            return cls(detail=[{"loc": ["body"], "msg": message, "type": "value_error"}])
        return cls(detail={"error_type": _TYPES.get(status, _INVALID), "message": message})


class OpenAiError(Reply):
    error: dict[Literal["message", "type", "param", "code"], str | None]

    @classmethod
    def of(cls, message: str, status: int) -> Self:
        kind = _TYPES.get(status, _INVALID)
        return cls(error={"message": message, "type": kind, "param": None, "code": None})


def form(path: str) -> tuple[type[Error | SystemOneError | OpenAiError], int]:
    """A route's form of error, and its status for a bad request."""
    if path == "/v1/decisions":
        return OpenAiError, 400
    if path in ("/v1/decide", "/v1/extract", "/v1/predict"):
        return Error, 400
    plain = path in ("/v1/tournament", "/v1/slots", "/v1/batch") or path.startswith("/studio/")
    return Error if plain else SystemOneError, 422


def failure(error: JueceError, path: str) -> JSONResponse:
    status = error.status if isinstance(error, HttpError) else _STATUSES.get(error.code, 500)
    headers = {"www-authenticate": "Bearer"} if status == 401 else {}
    if isinstance(error, ResourceExhaustedError) and (seconds := error.retry_after) is not None:
        status = 429
        headers = {"retry-after": str(math.ceil(seconds)), "retry-after-ms": str(round(seconds * 1000))}
    kind, invalid = form(path)
    body = kind.of(error.message, status).model_dump()
    return JSONResponse(body, invalid if status == 422 else status, headers)
