"""JSON objects as types, with their mistakes worded as the SDK words them."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from juece import values
from juece.errors import InvalidArgumentError

_FAULTS = {
    "missing": "is required, and must not be null",
    "string_type": "must be a string",
    "string_unicode": "has a lone surrogate",
    "int_type": "must be an integer",
    "float_type": "must be a number",
    "list_type": "must be an array",
    "model_type": "must be an object",
    "too_long": "has more than {max_length:,} entries",
    "value_error": "{error}",
}


class Fields(BaseModel):
    """A null counts as absent. Give each list `fail_fast`, or a flood of bad entries is reported whole."""

    # Any bound on a string's length makes pydantic refuse lone surrogates.
    model_config = ConfigDict(strict=True, extra="forbid", str_min_length=0)

    @classmethod
    def read(cls, given: object, name: str = "the body") -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        wording = _FAULTS.get(fault["type"], "").format_map(fault.get("ctx", {}))
        wording = wording or fault["msg"].replace("Input should", "must")
        raise InvalidArgumentError(f"{place[1:] or name} {wording}")

    @model_validator(mode="before")
    @classmethod
    def _known(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.__pydantic_fields__.items()]
        if unknown := [name for name in given if name not in known]:
            cls._check_unknown(unknown, known, given)
        return {name: value for name, value in given.items() if value is not None}

    @classmethod
    def _check_unknown(cls, unknown: list[str], known: list[str], given: dict[str, Any]) -> None:
        if cls.model_config["extra"] == "forbid":
            raise ValueError(f"has the unknown field {values.quote(unknown[0])}; it takes {', '.join(known)}")


def about(description: str, default: Any = ..., **limits: int) -> Any:
    """A described field. Its limits are only stated here: the service checks them, for every transport."""
    return Field(default, description=description, json_schema_extra=dict(limits))
