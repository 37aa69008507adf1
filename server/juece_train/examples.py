"""Records to reads with their labels, in bundles that share the head of their prompt."""

import math
import random
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import NamedTuple, TypeAlias

from juece.errors import InvalidArgumentError
from juece.evaluation.records import Record
from juece.requests import Ask, Described
from juece_server.model.extraction import UNIT
from juece_server.model.family import Extraction, Family
from juece_server.model.letters import LetterFamily
from juece_server.model.reads import Read, SpanLayout, Tokens
from juece_server.model.wording import numbered, option_line
from juece_server.tasks.windows import windows

SHARING = 3  # an order of the options is kept until its records have this many times its tokens
HINTS = 0.8  # the share of choices with a hint, at the start; it falls to none

WORD = re.compile(r"[a-z]+|[^\W_]")

Placed: TypeAlias = tuple[int, Record]  # a record and its position in the run
Labelled: TypeAlias = tuple[Placed, dict[str, float]]


class Decision(NamedTuple):
    target: tuple[float, ...]  # for each letter
    ordered: bool


class Marks(NamedTuple):
    layout: SpanLayout
    spans: tuple[tuple[int, int, int], ...]  # first unit, last unit and type


class Example(NamedTuple):
    position: int
    source: str
    tail: Tokens
    label: Decision | Marks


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


class Bundling(ABC):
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

    def _marked(self, record: Record, types: Described, prompts: Extraction) -> Iterator[tuple[Read, Marks]]:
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
                yield read, Marks(read.spans, (*spans,))
        if len(reached) < len(record.spans):
            self.unreachable.add(record.id)


class Bundler(Bundling):
    """`sizes` gives the least and the most options in a sampled group, at a position in the run.

    Records before the position `hinted` may get a hint.
    """

    _family: LetterFamily

    def __init__(
        self, family: LetterFamily, seed: str, sizes: Callable[[int], tuple[int, int]], hinted: int = 0
    ) -> None:
        super().__init__(family, seed)
        self._sizes, self._hinted = sizes, hinted
        self._open: dict[object, Bundle] = {}

    def _decisions(self, ask: Ask, labelled: list[Labelled]) -> None:
        shared = self._family.shares_questions
        groups: dict[str, Described] = {}
        for (position, record), gold in labelled:
            if not groups:
                groups = {key: group for group in self._groups(ask, position) for key, _ in group}
                scope, credit = object(), 0
            # A soft label may be spread over groups. Drawing one by its share keeps the loss unbiased.
            drawn = self._random.choices(list(gold), list(gold.values()))[0]
            options = groups[drawn]
            shares = [gold.get(key, 0.0) for key, _ in options]
            label = Decision(tuple(share / sum(shares) for share in shares), ask.type == "score")
            try:
                read = self._family.decision(record.state).read(ask.instructions, options, "")
            except InvalidArgumentError:
                self.too_long.add(record.id)
                continue
            hints = HINTS * (self._hinted - position)  # of `hinted`
            if ask.type == "choice" and self._random.random() * self._hinted < hints:
                state = self._hint(record.state, option_line(drawn, dict(options)[drawn]), position)
                with suppress(InvalidArgumentError):  # it would be too long
                    read = self._family.decision(state).read(ask.instructions, options, "")
            credit += self._place(scope if shared else position, (position, record), read, label)
            if credit >= 0 or not shared:
                groups = {}

    def _hint(self, state: str, option: str, position: int) -> str:
        """The state with the right option's words in it: at first at its end, later anywhere.

        A small model may guess for thousands of records before it finds that a letter stands for the option
        beside it. Words that it need only copy show it that in a few hundred.
        """
        units = UNIT.findall(state)
        back = int(self._random.random() * min(1, 3 * position / self._hinted) * len(units))
        before, after = "".join(units[: len(units) - back]), "".join(units[len(units) - back :])
        return f"{before.rstrip()} {option.rpartition(': ')[2]} {after.lstrip()}".rstrip()

    def _groups(self, ask: Ask, position: int) -> Iterator[Described]:
        """All options, dealt into groups without a look at any label, so that no group gives one away."""
        if ask.type != "choice":
            yield ask.options
            return
        options = self._random.sample(ask.options, len(ask.options))
        least, most = self._sizes(position)
        size = len(options) if len(options) <= most else self._random.randint(least, most)
        count = min(math.ceil(len(options) / size), len(options) // 2)
        if count > 1 and self._random.random() < 0.5:  # like a tournament's final: options that are alike
            ranks: dict[str, float] = defaultdict(self._random.random)
            options.sort(key=lambda pair: min(map(ranks.__getitem__, WORD.findall(pair[0].lower()) or [""])))
        for number in range(count):
            group = options[len(options) * number // count : len(options) * (number + 1) // count]
            yield tuple(self._random.sample(group, len(group)))

    def _extractions(self, types: Described, marked: list[Placed]) -> None:
        credit = 0
        for position, record in marked:
            try:
                if credit >= 0:
                    shuffled = tuple(self._random.sample(types, len(types)))
                    prompts, scope, credit = self._family.extraction(shuffled), object(), 0
            except InvalidArgumentError:
                self.too_long.add(record.id)
                continue
            for read, marks in self._marked(record, shuffled, prompts):
                credit += self._place(scope, (position, record), read, marks)

    def _place(self, scope: object, placed: Placed, read: Read, label: Decision | Marks) -> int:
        """Put a read in a bundle. Returns its tail's tokens, less what a new head has yet to earn."""
        head, tail = read.pieces[0], tuple(chain.from_iterable(read.pieces[1:]))
        bundle, owed = self._open.get((scope, head)), 0
        if not bundle or bundle.tail_tokens > max(2 * SHARING * len(head), 256):
            bundle = self._open[scope, head] = Bundle(head, self._random.getrandbits(32))
            self.bundles.append(bundle)
            owed = SHARING * len(head)
        bundle.examples.append(Example(placed[0], placed[1].source, tail, label))
        bundle.tail_tokens += len(tail)
        return len(tail) - owed
