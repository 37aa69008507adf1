"""What the bodies and replies of all routes have in common."""

from abc import abstractmethod
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import product
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict

from juece import values
from juece.requests import Request
from juece.results import Result
from juece_server.fields import Fields, about


def _always_sent(schema: dict[str, Any]) -> None:
    schema["required"] = list(schema["properties"])


class Reply(BaseModel):
    model_config = ConfigDict(from_attributes=True, json_schema_extra=_always_sent)


class Usage(Reply):
    input_tokens: int = about("The lengths of all prompts, added up.")
    computed_tokens: int = about("What was left after sharing and caching.")
    output_tokens: Literal[0] = 0


class Answered(Reply):
    usage: Usage
    model: str
    fingerprint: str = about("Changes with the weights, temperature, prompt and precision.")
    latency_ms: float = about("Time in the queue and the model.", 0)

    @classmethod
    def of(cls, result: Result, **others: Any) -> Self:
        """Each field is the result's of that name, unless it is among the others."""
        own = {name: getattr(result, name) for name in cls.__pydantic_fields__ if hasattr(result, name)}
        return cls.model_validate(own | others)


class Exchange(Fields, extra="ignore"):
    """A route's body. Its docstring, its example and the return type of `reply` describe the route."""

    example: ClassVar[dict[str, Any]]
    model: Any = about("One of /v1/models. A server whose model has no name ignores it.", None)

    @classmethod
    def _check_unknown(cls, unknown: list[str], known: list[str], given: dict[str, Any]) -> None:
        """The protocols want unknown fields ignored. But a misspelt setting would change the answer."""
        absent = [name for name in known if name not in given and name != "model"]
        for name, meant in product(values.few(unknown, "the list of unknown fields", 256), absent):
            if _is_near(name[:40], meant):
                raise ValueError(f"has the unknown field {values.quote(name)}; did you mean {meant}?")

    def asking(self, has_names: bool) -> Request:
        return replace(self.request(), model=model_name(self.model, has_names))

    @abstractmethod
    def request(self) -> Request: ...

    @abstractmethod
    def reply(self, result: Any) -> Answered: ...


def model_name(given: object, has_names: bool) -> str:
    """The protocols' clients always send one, which a server with a single unnamed model must take."""
    return values.text(given, "model") if has_names and given is not None else ""


def _is_near(name: str, meant: str) -> bool:
    """A name with more than one letter added, such as order_id, is a field of the caller's own."""
    name, meant = ("".join(filter(str.isalnum, one.lower())) for one in (name, meant))
    added = len(name) - len(meant)
    return added <= 1 and SequenceMatcher(None, name, meant).ratio() >= (0.88 if added == 1 else 0.75)
