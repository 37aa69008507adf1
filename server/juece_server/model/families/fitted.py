"""What `juece fit` writes: for each question, a linear head on character n-grams and a base's embedding.

The folder holds no network. The heads are applied here, so all that are fitted on one base share it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xxhash
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load

from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.learning import Head
from juece.requests import Ask, as_ask
from juece.values import quote
from juece_server.model.checkpoint import Checkpoint, FolderLayout, read_settings, require
from juece_server.model.config import DecisionConfig
from juece_server.model.encoders import unit_length
from juece_server.model.errors import LoadError
from juece_server.model.families.embedding import Embedding, EmbeddingDecision
from juece_server.model.family import Decision, place
from juece_server.model.reads import Floats, Read, Task
from juece_server.model.wording import is_absent, numbered

ABOUT, HEADS = "fitted.json", "fitted.safetensors"


class About(BaseModel, frozen=True, extra="forbid"):
    version: Literal[1] = 1
    base: str
    revision: str | None
    base_digest: str | None  # of a base in a folder, which no revision pins
    questions: dict[str, dict[str, Any]]  # as in a task file; the first has the tensors "0.bias" and so on


def _base(folder: Path) -> tuple[str, str | None]:
    about = read_settings(require(folder / ABOUT), About)
    return about.base, about.revision


class Base(Embedding):
    """An embedding model, as fitting and serving both read it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        if checkpoint.adapter or checkpoint.is_gguf or not Embedding.recognises(checkpoint):
            raise LoadError(
                f"{checkpoint.name} cannot carry a fitted head: that takes a sentence-transformers embedding "
                "model in safetensors, without an adapter"
            )
        super().__init__(checkpoint)
        self._bare, self._reading = replace(checkpoint, decision=DecisionConfig()), self.identity

    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(repr((self._bare.digest(), self._reading)).encode())

    def vector(self, reads: Sequence[Read], outputs: Sequence[Any]) -> Floats:
        """Of a whole text, from its windows."""
        vectors = self.finish(outputs)
        return vectors[0] if len(reads) == 1 else unit_length([read.length for read in reads] @ vectors)


class Fitted(Base):
    version = "fitted-v1"
    layout = FolderLayout((ABOUT, HEADS), base=_base, heads=HEADS)
    trainable, knows_tags = False, True

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        about = read_settings(require(checkpoint.own / ABOUT), About)
        if about.base_digest and about.base_digest != self.digest():
            raise LoadError(
                f"{about.base} has changed since {checkpoint.name} was fitted on it; fit it again"
            )
        content = require(checkpoint.own / HEADS).read_bytes()
        try:
            asks = [as_ask(*question) for question in about.questions.items()]
            self._heads = dict(zip(asks, _heads(load(content), asks), strict=True))
        except (InvalidArgumentError, SafetensorError, TypeError, ValueError) as error:
            raise LoadError(f"{checkpoint.own} is damaged: {error}") from None
        self.question_types = tuple(dict.fromkeys(ask.type for ask in asks))
        self.identity = self.version, self.identity, asks, xxhash.xxh3_64_hexdigest(content)
        self.nearness = None  # as a shortlist, it would rank the options of any question
        self._meanings = {ask: _meaning(ask) for ask in asks}
        self.known = lru_cache(64)(self._find)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.heads is not None

    def check(self, ask: Ask) -> None:
        self.known(ask)

    def thresholds(self, ask: Ask) -> dict[str, float]:
        return super().thresholds(ask) | dict(self.known(ask)[0].thresholds)

    def decision(self, state: str, scope: str = "") -> Decision:
        return _Decision(self, state, scope)

    def _find(self, ask: Ask) -> tuple[Ask, Head, list[str]]:
        """The question as it was fitted, its head, and its options' keys in the head's order.

        It is found by its wording. A name counts only where two questions are worded alike.
        """
        meaning = _meaning(ask)
        alike = [known for known, own in self._meanings.items() if own == meaning]
        if len(found := [known for known in alike if known.name == ask.name] or alike) == 1:
            return found[0], self._heads[found[0]], [key for key, _ in numbered(found[0]).options]
        cause = "is not one of them"
        for known, own in self._meanings.items():
            if known.name == ask.name:
                parts = zip(
                    ("another type", "other instructions", "other criteria"), own, meaning, strict=True
                )
                cause = f"has {next(part for part, then, now in parts if then != now)}"
        listed = "; ".join(
            f"{quote(known.name)} ({known.type}: {quote(known.instructions)})"
            for known in [*self._heads][:20]
        )
        raise FailedPreconditionError(
            f"this model answers only the questions that it was fitted to, and {place(ask)} {cause}. "
            f"Its {ABOUT} has them in full: {listed}"
        )


class _Decision(EmbeddingDecision):
    _family: Fitted

    def _score(self, ask: Ask) -> Task[dict[str, float]]:
        _, head, keys = self._family.known(ask)
        vector = self._family.vector(self._reads, (yield from self.run(ask, self._reads)))
        return dict(zip(keys, head.logits(self._state, vector).tolist(), strict=True))


def _meaning(ask: Ask) -> tuple[str, str, dict[str, str]]:
    """Without the order of the options, or how a missing description is spelt."""
    options = {key: "" if is_absent(about) else about for key, about in numbered(ask).options}
    return ask.type, ask.instructions, options


def _heads(tensors: dict[str, Any], asks: Sequence[Ask]) -> list[Head]:
    parts: dict[str, dict[str, Any]] = {}
    for name, tensor in tensors.items():
        number, _, part = name.partition(".")
        parts.setdefault(number, {})[part] = tensor
    heads = [Head(**parts.get(str(number), {})) for number in range(len(parts))]
    if [len(head.bias) for head in heads] != [len(ask.options) for ask in asks]:
        raise ValueError(f"{HEADS} does not hold the questions of {ABOUT}")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError(f"{HEADS} holds a value that is not finite")
    return heads
