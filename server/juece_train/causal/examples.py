"""Records to a causal model's reads with their labels."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

from juece.errors import InvalidArgumentError
from juece.requests import Ask, Described
from juece_server.model.extraction import UNIT
from juece_server.model.letters import LetterFamily
from juece_server.model.reads import Read
from juece_server.model.wording import option_line
from juece_train.examples import WORD, Bundle, Bundler, Example, Labelled, OptionLabel, Placed, SpanLabel

SHARING = 3  # an order of the options is kept until its records have this many times its tokens
HINTS = 0.8  # the share of choices with a hint, at the start; it falls to none


class LetterBundler(Bundler):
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
            label = OptionLabel.among(dict(options), gold, ask.type == "score")
            try:
                read = self._family.decision(record.state).read(ask.instructions, options, "")
            except InvalidArgumentError:
                self.too_long.add(record.id)
                continue
            hint_share = HINTS * (1 - position / self._hinted) if self._hinted else 0
            if ask.type == "choice" and self._random.random() < hint_share:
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

    def _place(self, scope: object, placed: Placed, read: Read, label: OptionLabel | SpanLabel) -> int:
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
