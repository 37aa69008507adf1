"""Labelled reads, in bundles that share the beginning of their prompts."""

import random
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple, Self, TypeAlias

from juece.errors import InvalidArgumentError
from juece.evaluation.records import Record
from juece.requests import Ask, Described
from juece_server.model.extraction import UNIT
from juece_server.model.family import Extraction, Family
from juece_server.model.reads import Read, SpanLayout, Tokens
from juece_server.model.wording import numbered
from juece_server.tasks.windows import windows

WORD = re.compile(r"[a-z]+|[^\W_]")

Placed: TypeAlias = tuple[int, Record]  # a record and its position in the run
Labelled: TypeAlias = tuple[Placed, dict[str, float]]


class OptionLabel(NamedTuple):
    target: tuple[float, ...]  # the share of each option
    ordered: bool  # the options are a score's levels

    @classmethod
    def among(cls, keys: Iterable[str], gold: dict[str, float], ordered: bool = False) -> Self:
        """The label if only these options are offered."""
        shares = [gold.get(key, 0.0) for key in keys]
        return cls(tuple(share / sum(shares) for share in shares), ordered)


class SpanLabel(NamedTuple):
    layout: SpanLayout
    spans: tuple[tuple[int, int, int], ...]  # first unit, last unit and type


class Example(NamedTuple):
    position: int
    source: str
    tail: Tokens
    label: OptionLabel | SpanLabel


@dataclass
class Bundle:
    head: Tokens
    seed: int  # of the noise in its loss
    examples: list[Example] = field(default_factory=list)
    tail_tokens: int = 0
    weight: float = field(default=1.0, kw_only=True)  # of each example in the loss

    @property
    def tokens(self) -> int:
        return len(self.head) + self.tail_tokens


class Bundler(ABC):
    """Sorts records by their questions and types, for a subclass to make bundles of."""

    def __init__(self, family: Family, seed: str) -> None:
        self._family, self._random = family, random.Random(seed)
        self.bundles: list[Bundle] = []
        self.too_long: set[str] = set()  # the ids of records with a prompt that was skipped
        self.unreachable: set[str] = set()  # and of those with a span that the head cannot give

    def add(self, records: Iterable[Placed]) -> None:
        questions: dict[Ask, list[Labelled]] = defaultdict(list)
        texts: dict[Described, list[Placed]] = defaultdict(list)
        for position, record in records:
            for ask, gold in record.gold.items():
                if len(ask.options) > 1:
                    if ask.has_values:
                        gold = {str(n): gold[key] for n, (key, _) in enumerate(ask.options) if key in gold}
                    questions[numbered(ask)._replace(name="")].append(((position, record), gold))
            if record.types and record.text:
                texts[record.types].append((position, record))
        for ask, labelled in questions.items():
            self._decisions(ask, labelled)
        for types, marked in texts.items():
            self._extractions(types, marked)

    @abstractmethod
    def _decisions(self, ask: Ask, labelled: list[Labelled]) -> None: ...

    @abstractmethod
    def _extractions(self, types: Described, marked: list[Placed]) -> None: ...

    def _marked(
        self, record: Record, types: Described, prompts: Extraction
    ) -> Iterator[tuple[Read, SpanLabel]]:
        """Each window of the record's text that is not blank."""
        assert self._family.config.extraction
        width, reached = self._family.config.extraction.head.max_span_units, set()
        numbers = {name: number for number, (name, _) in enumerate(types)}
        for start, end in windows(record.text, width):
            units = UNIT.findall(record.text[start:end])
            try:
                read = prompts.read(units)
            except InvalidArgumentError:
                self.too_long.add(record.id)
                return
            assert isinstance(read.spans, SpanLayout)
            at = {offset: n for n, offset in enumerate(accumulate(map(len, units), initial=start))}
            spans, blank = [], read.spans.blank
            for span in record.spans:
                first, last = at.get(span.start, -1), at.get(span.end, 0) - 1
                if 0 <= first <= last < first + width and not (blank[first] or blank[last]):
                    spans.append((first, last, numbers[span.label]))
                    reached.add(span)
            if not all(blank):
                yield read, SpanLabel(read.spans, (*spans,))
        if len(reached) < len(record.spans):
            self.unreachable.add(record.id)
