"""Whether a call's values are in the request. A model can miss that 9000 is not the 200 asked for."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal

from juece.values import Json, JsonText, parse, show

_NUMBER = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+")


def unstated(arguments: Mapping[str, Json], request: str) -> tuple[str, ...]:
    """The arguments that hold a number or a text which the request does not."""
    said = _leaves(parse(request, "the request")) if isinstance(request, JsonText) else [request]
    words = "\n".join(map(str, said)).casefold()
    numbers = _numbers(words)

    def is_stated(value: str | float) -> bool:
        if isinstance(value, str):  # its numbers count whole, since "20" is a part of "200"
            return _holds(words, value.casefold()) and _numbers(value) <= numbers
        return Decimal(str(value)) in numbers

    plain = parse(show(dict(arguments), "arguments"), "arguments")
    return tuple(name for name, value in plain.items() if not all(map(is_stated, _leaves(value))))


def _leaves(value: Json) -> Iterator[str | float]:
    """The texts and numbers in a parsed JSON value."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield value


def _holds(words: str, part: str) -> bool:
    """Not inside a longer word, as "ann" is in "joanna". Chinese has no case, and marks no words."""
    for found in re.finditer(re.escape(part), words):
        start, end = found.span()
        cuts_before = words[start - 1 : start].islower() and part[:1].islower()
        cuts_after = part[-1:].islower() and words[end : end + 1].islower()
        if not (cuts_before or cuts_after):
            return True
    return False


def _numbers(text: str) -> set[Decimal]:
    return {Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)}
