"""Records to an encoder's reads with their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias

from juece.errors import InvalidArgumentError
from juece.evaluation.records import Record
from juece.requests import Ask, Described
from juece_server.model.families.reread import MOST, Reread, TypesApart
from juece_server.model.limits import too_long
from juece_server.model.reads import Read
from juece_server.model.wording import option_line
from juece_train.examples import WORD, Bundle, Bundler, Example, Labelled, OptionLabel, Placed, SpanLabel

RIVALS = 2  # wrong options that are reread beside the right one
REREAD = 1 / 6  # the share of a large choice's records that are reread too, as that costs seven matches
WEIGHT = 3  # of a rereading in the loss, or the many cheap matches and spans of a step would drown it
TEXT_TOKENS = 400  # in a bundle that shares options or types


@dataclass
class Reads(Bundle):
    """With `shared` options or types, each example has one read. Without, the one example has all."""

    shared: list[Read] = field(default_factory=list)
    own: list[Read] = field(default_factory=list)


_Text: TypeAlias = tuple[Placed, Read]


class EncoderBundler(Bundler):
    _family: Reread

    def _decisions(self, ask: Ask, labelled: list[Labelled]) -> None:
        family, fitting = self._family, list[Labelled]()
        hypotheses = family.hypotheses(ask)
        words = {key: set(WORD.findall(option_line(key, about).lower())) for key, about in ask.options}
        large = ask.type == "choice" and len(ask.options) > MOST
        longest = max(map(family.tokenizer.encode, hypotheses.values()), key=len)
        for placed, gold in labelled:
            _, record = placed
            try:
                state = family.state_tokens(record.state)
                if (length := family.pair(state, longest).length) > family.positions:
                    raise too_long("the prompt", length, family.positions)
            except InvalidArgumentError:
                self.too_long.add(record.id)
                continue
            fitting.append((placed, gold))
            if large and self._random.random() > REREAD:
                continue
            keys = self._rivals(record, gold, words, large) if ask.type == "choice" else list(words)
            reads = [family.pair(state, family.encode(hypotheses[k], "")) for k in keys if k in hypotheses]
            self._bundle([], reads, [(placed, OptionLabel.among(keys, gold, ask.type == "score"))])
        if ask.type == "choice" and fitting:
            self._matches(ask, fitting)

    def _rivals(
        self, record: Record, gold: dict[str, float], words: dict[str, set[str]], alike: bool
    ) -> list[str]:
        """A right option and some others. Of many, only those like it or the state would be reread."""
        drawn = self._random.choices(list(gold), list(gold.values()))[0]
        near = words[drawn] | set(WORD.findall(record.state.lower())) if alike else set()
        likeness = {
            key: len(own & near) / (len(own) + 1) ** 0.5 + 0.6 * self._random.random()
            for key, own in words.items()
            if key != drawn
        }
        return [drawn, *sorted(likeness, key=likeness.__getitem__)[-RIVALS:]]

    def _matches(self, ask: Ask, labelled: list[Labelled]) -> None:
        """A bundle's options are the right ones of its states, and as many others as those states pay for."""
        read, golds = self._family.vector_read, {position: gold for (position, _), gold in labelled}
        options = {key: read("", option_line(key, about)) for key, about in ask.options}
        for texts in _batches([(placed, read("", placed[1].state)) for placed, _ in labelled]):
            chosen = {key: options[key] for (position, _), _ in texts for key in golds[position]}
            credit = 0.7 * sum(one.length for _, one in texts) - sum(one.length for one in chosen.values())
            for key in self._random.sample(list(options), len(options)):
                if key not in chosen and (credit > 0 or len(chosen) < MOST):
                    chosen[key] = options[key]
                    credit -= options[key].length
            labels = [(placed, OptionLabel.among(chosen, golds[placed[0]])) for placed, _ in texts]
            self._bundle(list(chosen.values()), [one for _, one in texts], labels)

    def _extractions(self, types: Described, marked: list[Placed]) -> None:
        prompts, texts, labels = TypesApart(self._family, len(types)), list[_Text](), dict[int, SpanLabel]()
        try:
            shared = [self._family.vector_read("", option_line(*one)) for one in types]
        except InvalidArgumentError:
            self.too_long.update(record.id for _, record in marked)
            return
        for position, record in marked:
            for read, marks in self._marked(record, types, prompts):
                texts.append(((position, record), read))
                labels[id(read)] = marks
        for some in _batches(texts):
            self._bundle(
                shared, [read for _, read in some], [(placed, labels[id(read)]) for placed, read in some]
            )

    def _bundle(
        self, shared: list[Read], own: list[Read], labels: Sequence[tuple[Placed, OptionLabel | SpanLabel]]
    ) -> None:
        head = tuple(chain.from_iterable(read.pieces[0] for read in shared))
        examples = [Example(position, record.source, (), label) for (position, record), label in labels]
        seed, tokens = self._random.getrandbits(32), sum(read.length for read in own)
        self.bundles.append(Reads(head, seed, examples, tokens, shared, own, weight=1 if shared else WEIGHT))


def _batches(texts: list[_Text]) -> Iterator[list[_Text]]:
    start = tokens = 0
    for end, (_, read) in enumerate(texts, 1):
        tokens += read.length
        if tokens >= TEXT_TOKENS or end == len(texts):
            yield texts[start:end]
            start, tokens = end, 0
