"""`decision_config.json`. Unknown keys are ignored."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Final, Self

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError, model_validator
from pydantic_core import to_json

from juece_server.model.errors import LoadError

STATE_FIRST: Final = "hmm-zh-v1"
QUESTION_FIRST: Final = "question-first-v1"
POINTER: Final = "pointer-joint-zh-v1"

Temperature = Annotated[FiniteFloat, Field(gt=0)]


class HeadConfig(BaseModel, frozen=True):
    hidden_size: PositiveInt
    max_span_units: PositiveInt = 20
    inner: PositiveInt = 512
    out: PositiveInt = 256
    width_dim: PositiveInt = 32


class ExtractionConfig(BaseModel, frozen=True):
    head: HeadConfig
    none_shift: FiniteFloat = 0.0
    decision_shift: FiniteFloat | None = None  # None: the same as none_shift
    echo: bool = True


class Characters(BaseModel, frozen=True):
    """Characters that have a token of their own, which the tokenizer's files do not list."""

    first_token: PositiveInt
    text: Annotated[str, Field(pattern=r"^[^\x00-\x7f]+$")]  # in the order of their tokens

    @property
    def end(self) -> int:
        return self.first_token + len(self.text)


class PointerConfig(BaseModel, frozen=True, extra="forbid"):
    hidden_size: PositiveInt
    dim: PositiveInt = 256
    marker: str = "<|object_ref_end|>"
    decide_marker: str = "<|object_ref_start|>"
    bidirectional: bool = True


class DecisionConfig(BaseModel, frozen=True):
    model_name: str | None = None
    temperature: Temperature = 1.0
    prompt_version: str | None = None  # None: the folder's other files tell the family
    max_length: PositiveInt = 16384
    max_options: Annotated[int, Field(ge=4)] = 26
    extraction: ExtractionConfig | None = None
    characters: Characters | None = None
    vector_layers: PositiveInt | None = None  # of an encoder, after which texts are matched and spans found
    pointer: PointerConfig | None = None
    layers: PositiveInt | None = None  # only so many of the network's first layers are run

    @model_validator(mode="after")
    def _check_readout(self) -> Self:
        if (self.prompt_version == POINTER) != bool(self.pointer):
            raise ValueError(f"pointer and the prompt_version {POINTER!r} go only together")
        if self.max_options > 26 and not self.pointer:
            raise ValueError("max_options: there are only 26 letters")
        return self

    def digested(self) -> bytes:
        """What goes into the fingerprint, which users store: so this form can never change.

        A new setting belongs in the identity of the family that reads it.
        """
        settings = _pick(self, "temperature", "prompt_version", "max_length", "max_options", "extraction")
        settings["prompt_version"] = self.prompt_version or STATE_FIRST
        if extraction := self.extraction:
            head = _pick(extraction.head, "hidden_size", "max_span_units", "inner", "out", "width_dim")
            settings["extraction"] = {"head": head} | _pick(
                extraction, "none_shift", "decision_shift", "echo"
            )
        if self.characters:
            settings["characters"] = _pick(self.characters, "first_token", "text")
        if self.layers:
            settings["layers"] = self.layers
        return to_json(settings)


def _pick(config: BaseModel, *names: str) -> dict[str, Any]:
    return {name: getattr(config, name) for name in names}


@contextmanager
def validating(file: object) -> Iterator[None]:
    """A bad setting becomes a LoadError that names it."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        cause = "Juece does not know this setting" if first["type"] == "extra_forbidden" else first["msg"]
        where = ": ".join(filter(None, [str(file), ".".join(map(str, first["loc"]))]))
        raise LoadError(f"{where}: {cause.removeprefix('Value error, ')}") from error
