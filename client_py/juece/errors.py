"""Every failure is a JueceError.

A message names a setting by its field, between backticks: `header_row`, or `precision=int8` with a value.
That is how a Python caller writes it, and other front ends `reword` it. Being text, the name lasts through
wrapping errors, worker processes and the wire.
"""

import re
from collections.abc import Mapping

from grpc import StatusCode

# A quoted text is a user's. It is matched only to be passed over.
_FIELD = re.compile(r"""(?<!\w)(['"])(?:\\.|[^\\])*?\1|`(?P<name>\w+)(?:=(?P<value>[^`]+))?`""")


class JueceError(Exception):
    """A call, or one item of a stream, failed. `request_id` finds the call in the server's log."""

    code: StatusCode = StatusCode.UNKNOWN
    request_id: str | None = None

    @property
    def message(self) -> str:
        return str(self)


class InvalidArgumentError(JueceError):
    """The request is malformed or past a limit."""

    code = StatusCode.INVALID_ARGUMENT


class FailedPreconditionError(JueceError):
    """The model or the connection cannot do what was asked."""

    code = StatusCode.FAILED_PRECONDITION


class NotFoundError(JueceError):
    """The server has no model of that name."""

    code = StatusCode.NOT_FOUND


class PermissionDeniedError(JueceError):
    """The API key may not call that model."""

    code = StatusCode.PERMISSION_DENIED


class UnauthenticatedError(JueceError):
    """The API key is missing or wrong."""

    code = StatusCode.UNAUTHENTICATED


class ResourceExhaustedError(JueceError):
    """The server is busy, if `retry_after` gives the seconds to wait. If not, the request is too large."""

    code = StatusCode.RESOURCE_EXHAUSTED

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class UnavailableError(JueceError):
    """The server cannot be reached, or is stopping."""

    code = StatusCode.UNAVAILABLE


class DeadlineExceededError(JueceError):
    """No answer came in time."""

    code = StatusCode.DEADLINE_EXCEEDED


class InternalError(JueceError):
    """The model or its engine failed on this input."""

    code = StatusCode.INTERNAL


_BY_CODE = {kind.code: kind for kind in JueceError.__subclasses__()}


def reword(message: str, names: Mapping[str, str]) -> str:
    """Give each field the name that a front end has for it, such as a command's flag or a form's label."""

    def word(found: re.Match[str]) -> str:
        name, value = found.group("name", "value")
        if name not in names:
            return found[0]
        return f"{names[name]} {value}" if value else names[name]

    return _FIELD.sub(word, message)


def error_for(code: StatusCode, message: str) -> JueceError:
    error = _BY_CODE.get(code, JueceError)(message)
    error.code = code
    return error
