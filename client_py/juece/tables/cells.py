"""A cell's value, for a format that lacks its type."""

import base64
import datetime
import json
import math
from typing import Any, Self

from juece.values import Json

ERROR_VALUES = frozenset(("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"))


class Unreadable(str):
    """What stands for a cell that is copied, but that the model must not read."""

    why: str

    def because(self, why: str) -> Self:
        self.why = why
        return self


def as_json(value: Any) -> Json:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):  # 36:00:00, which spreadsheets, pandas and SQL all read
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours}{datetime.timedelta.__str__(rest)[1:]}"  # not pandas' own
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return repr(value)
    plain = as_json(value)
    return "" if plain is None else plain if isinstance(plain, str) else dump(plain)


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))  # how pandas says "missing"


dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
