"""Refusing what has too many tokens."""

from juece.errors import InvalidArgumentError

MAX_REQUEST_TOKENS = 262_144


def too_long(what: str, size: int | str, limit: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{what} has {size:{',' if isinstance(size, int) else ''}} tokens; the limit is {limit:,}"
    )


def check_total(tokens: int, final: bool = True) -> None:
    """Called with a running count too, so that a huge request is refused before all of it is tokenised."""
    if tokens > MAX_REQUEST_TOKENS:
        what = "the request, counting shared beginnings once,"
        raise too_long(what, tokens if final else f"more than {tokens - 1:,}", MAX_REQUEST_TOKENS)
