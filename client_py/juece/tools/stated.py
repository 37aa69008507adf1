"""Whether a call's values are in the request. A model can miss that 9000 is not the 200 asked for."""

import re
from collections.abc import Mapping
from decimal import Decimal

from juece.values import Json, parse, show

_NUMBER = re.compile(r"\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")


def unstated(arguments: Mapping[str, Json], request: str) -> tuple[str, ...]:
    """The arguments that hold a number or a text which the request does not."""
    words, numbers = request.casefold(), _numbers(request)

    def is_stated(value: Json) -> bool:
        if isinstance(value, str):  # its numbers count whole, since "20" is a part of "200"
            return value.casefold() in words and _numbers(value) <= numbers
        if isinstance(value, dict | list):
            return all(map(is_stated, value.values() if isinstance(value, dict) else value))
        return value is None or isinstance(value, bool) or Decimal(str(value)) in numbers

    plain = parse(show(dict(arguments), "arguments"), "arguments")
    return tuple(name for name, value in plain.items() if not is_stated(value))


def _numbers(text: str) -> set[Decimal]:
    return {Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)}
