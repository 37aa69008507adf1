"""A caller's metadata, checked here because gRPC's own refusals name no cause."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from juece.errors import InvalidArgumentError
from juece.values import mapping, quote, text, wrong_type
from juece.wire import REQUEST_ID, REQUEST_ID_FORM

Metadata: TypeAlias = Mapping[str, str | bytes]

MAX_BYTES = 3072  # the client's, a call's and a key must fit the 8 KiB that gRPC takes
ENTRY_BYTES = 32  # what HTTP/2 adds for each

_KEY = re.compile(r"[0-9a-z_.-]+")
_RESERVED = re.compile(
    r"grpc-.*|content-(type|length)|te|host|user-agent|(proxy-)?connection|keep-alive|transfer-encoding|upgrade"
)


def as_metadata(given: Metadata | None, request_id: str | None = None) -> Metadata:
    """With the keys in lower case. No message shows a value, which may be a secret."""
    if given is None and request_id is None:
        return {}
    pairs = [] if given is None else list(mapping(given, "metadata").items())
    pairs += [] if request_id is None else [(REQUEST_ID, text(request_id, "request_id"))]
    checked: dict[str, str | bytes] = {}
    for name, value in pairs:
        key, where = text(name, "metadata: a key").lower(), f"metadata: {quote(name)}"
        if not (name.isascii() and _KEY.fullmatch(key)):
            raise InvalidArgumentError(f"{where}: a key has only ASCII letters, digits, '-', '_' and '.'")
        if key == "authorization" or _RESERVED.fullmatch(key):
            raise InvalidArgumentError(f"{where} is reserved" + "; give api_key" * (key == "authorization"))
        if key in checked:
            raise InvalidArgumentError(f"{where} is given twice")
        _check_value(key, value, where)
        checked[key] = value
    if (size := sum(len(key) + len(value) + ENTRY_BYTES for key, value in checked.items())) > MAX_BYTES:
        raise InvalidArgumentError(f"metadata has {size:,} bytes; the limit is {MAX_BYTES:,}")
    return checked


def _check_value(key: str, value: object, where: str) -> None:
    if key.endswith("-bin"):
        if not isinstance(value, bytes):
            raise wrong_type(value, where, "bytes")
    elif not isinstance(value, str):
        raise wrong_type(value, where, "a string")
    elif key == REQUEST_ID and not REQUEST_ID_FORM.fullmatch(value):  # the server would choose another
        raise InvalidArgumentError("a request id is 1 to 64 ASCII letters, digits, '-', '_', '.' or ':'")
    elif not (value.isascii() and value.isprintable()):
        raise InvalidArgumentError(f"{where} must be printable ASCII; a key that ends in -bin takes bytes")
