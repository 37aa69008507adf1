"""The options of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from juece.errors import InvalidArgumentError
from juece.values import quote


class Settings(BaseModel, frozen=True):
    """What decides the result, and so must be the same when a run is resumed."""

    base: str
    revision: str | None = None
    prompt: Literal["auto", "question-first", "state-first"] = "auto"
    epochs: float = 3.0
    repeat: dict[str, float] = {}  # multiplies a source's epochs
    batch_tokens: int | None = None  # None: by the size of the run
    learning_rate: float | None = None  # None: by the model's width
    head_learning_rate: float = 3e-4
    rank: int = 16
    layers: int | None = None  # None: all of the base's
    glossary: dict[str, str] = {}  # characters that get a token of their own, and their meanings
    rlcd: bool = False
    echo: bool = True
    head_width: int = 512
    max_length: int = 16384
    hold_out: float = 0.1
    validations: int = 4
    seed: int = 0

    def check_sources(self, sources: Sequence[str]) -> None:
        if unknown := self.repeat.keys() - set(sources):
            raise InvalidArgumentError(
                f"`repeat` names {quote(min(unknown))}, but the sources are {quote(sources)}"
            )


@dataclass(frozen=True)
class Resources:
    """What may differ when a run is resumed: it changes the result by rounding alone."""

    device: str = "auto"
    precision: str = "auto"
    threads: int | None = None
    pass_tokens: int = 1024
    recompute: bool = False
    save_every: int = 100
    keep_every: int = 1000
