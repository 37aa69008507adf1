"""`decision_config.json`. Unknown keys are ignored."""

from typing import Annotated, Final, Literal, TypeAlias

from pydantic import BaseModel, Field, FiniteFloat, PositiveInt

PromptVersion: TypeAlias = Literal["hmm-zh-v1", "question-first-v1"]
STATE_FIRST: Final = "hmm-zh-v1"
QUESTION_FIRST: Final = "question-first-v1"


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


class DecisionConfig(BaseModel, frozen=True):
    model_name: str | None = None
    temperature: Annotated[FiniteFloat, Field(gt=0)] = 1.0
    prompt_version: PromptVersion = STATE_FIRST
    max_length: PositiveInt = 16384
    max_options: Annotated[int, Field(ge=4, le=26)] = 26
    extraction: ExtractionConfig | None = None
    # A dump of this class goes into every fingerprint, and those are stored in threshold files and runs.
    characters: Characters | None = Field(None, exclude_if=lambda value: value is None)
