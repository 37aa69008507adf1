"""How a caller's value becomes the text that the model reads."""

import json
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from typing import Any, TypeAlias, TypeVar

from juece.errors import InvalidArgumentError

Json: TypeAlias = str | int | float | bool | Sequence["Json"] | Mapping[str, "Json"] | None

S = TypeVar("S", bound=Sized)

MAX_DEPTH = 100

_names = reprlib.Repr()
_names.maxstring = 80
quote = _names.repr  # for names in messages: a status with a long message does not fit gRPC's trailers


class JsonText(str):
    """A value that is not a string, as compact JSON. It travels as JSON, so families can tell."""

    __slots__ = ()


NULL = JsonText("null")


def show(value: Json, field: str) -> str:
    """A string as it is, and anything else as a JsonText."""
    if value is None:
        return NULL
    if isinstance(value, str):
        return text(value, field)
    try:
        shown = json.dumps(
            value, ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=_as_plain
        )
    except RecursionError:
        raise _too_deep(field) from None
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{field} is not a JSON value: {error}") from None
    if shown.count("[") + shown.count("{") > MAX_DEPTH and _is_too_deep(value):
        raise _too_deep(field)
    return JsonText(text(shown, field))


def parse(document: str | bytes, field: str) -> Any:
    try:
        return json.loads(document, object_pairs_hook=unique)
    except RecursionError:
        raise _too_deep(field) from None
    except ValueError as error:
        raise InvalidArgumentError(f"{field} is not valid JSON: {error}") from None


def text(value: object, field: str) -> str:
    if not isinstance(value, str):
        raise wrong_type(value, field, "a string")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{field} has a lone surrogate at character {error.start}") from None
    return value


def mapping(value: object, field: str, allowed: Sequence[str] = ()) -> Mapping[Any, Any]:
    """If keys are listed as `allowed`, others are refused: a misspelt one would change the prompt."""
    if not isinstance(value, Mapping):
        raise wrong_type(value, field, "an object")
    for key in value if allowed else ():
        if key not in allowed:
            raise InvalidArgumentError(
                f"{field} has the unknown field {quote(key)}; it takes {', '.join(allowed)}"
            )
    return value


def sequence(value: object, field: str) -> Sequence[Any]:
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise wrong_type(value, field, "an array")
    return value


def few(entries: S, field: str, most: int) -> S:
    """Refuse a flood of entries before each of them is converted."""
    if len(entries) > most:
        raise InvalidArgumentError(f"{field} has {len(entries):,} entries; the limit is {most:,}")
    return entries


def wrong_type(value: object, field: str, wanted: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{field} must be {wanted}, not {'null' if value is None else type(value).__name__}"
    )


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would silently keep the last of two options, questions or fields with one name."""
    merged = dict(pairs)
    if len(merged) < len(pairs):
        ((twice, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quote(twice)} is given twice")
    return merged


def _as_plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    # Not pandas, whose labels would be lost, and not NumPy's dates, which would turn into bare numbers.
    if type(value).__module__ == "numpy" and hasattr(value, "ndim") and value.dtype.kind in "biufUO":
        if value.ndim:
            return list(value)
        return float(str(value)) if value.dtype.kind == "f" else value.item()  # 0.1, not 0.10000000149
    raise TypeError(f"it holds a {type(value).__name__}")


def _is_too_deep(value: Json) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        inside = (
            item for outer in level for item in (outer.values() if isinstance(outer, Mapping) else outer)
        )
        level = [item for item in inside if isinstance(item, list | tuple | Mapping)]
    return bool(level)


def _too_deep(field: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{field} is nested deeper than the limit of {MAX_DEPTH} levels")
