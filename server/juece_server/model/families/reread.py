"""What `juece train` makes of an NLI model, as the starter is. It decides among any options, and extracts.

The lower layers give each text a vector, so one pass matches a state with all the options of a choice. The
whole network then rereads the state beside the best of them. Nouls and scores are only reread.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate, chain

import numpy as np

from juece.requests import Ask, Described
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.encoders import Vectors, unit_length
from juece_server.model.errors import LoadError
from juece_server.model.families.nli import CHINESE, ENGLISH, WINDOW, Nli, NliDecision, premises
from juece_server.model.family import Decision, Extraction, Family, Rounds, place
from juece_server.model.limits import too_long
from juece_server.model.reads import Floats, Read, SpanLayout, Task, Tokens, Whole
from juece_server.model.wording import is_chinese, noul_criteria, option_line, option_text

SHARPNESS = 25.0  # turns a cosine into a logit
FEWEST, MOST, MARGIN = 3, 8, 3.0  # of more than MOST options, those within MARGIN of the best are reread
# Each is trained to decide alone, so their plain sum would be too sure. On new options, the match errs more.
MATCH, REREADING = 0.4, 0.9

_PLAIN_ANSWERS = {"yes", "no", "true", "false", "是", "否", "是的", "不是"}
_WORD = re.compile("[a-z]+|[0-9]+")
_ANCHOR = "|"  # a unit is encoded after this, or it would be taken for the start of a word


class Reread(Nli):
    version = "reread-v1"
    trust = Family.trust

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        layers = self.config.vector_layers
        if not layers or layers > checkpoint.config.get("num_hidden_layers", 0):
            raise LoadError(f"{checkpoint.name}: vector_layers must be a number of this model's layers")
        self.identity = self.identity, layers, WINDOW, SHARPNESS, FEWEST, MOST, MARGIN, MATCH, REREADING
        self.pooled, self.vectors = Whole("mean", layers=layers), Vectors()
        self.unit = lru_cache(16384)(self._unit)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return False

    def decision(self, state: str, scope: str = "") -> Decision:
        return RereadDecision(self, state, scope)

    def hypotheses(self, ask: Ask) -> dict[str, str]:
        """A noul's no has none unless it is described, and then has the logit 0."""
        if ask.type == "noul":
            no, yes = ("" if one.lower() in _PLAIN_ANSWERS else one for one in noul_criteria(ask))
            words = CHINESE if is_chinese(ask) else ENGLISH
            answers = {"false": words.no + words.colon + no} if no else {}
            answers["true"] = words.yes + (words.colon + yes if yes else words.stop)
        else:
            answers = {key: option_text(ask, key, about) for key, about in ask.options}
        return {key: f"{ask.instructions} {answer}".strip() for key, answer in answers.items()}

    def vector_read(self, field: str, text: str) -> Read:
        return self.single(self.encode_within(text, field, self.room), self.pooled)

    def prepare_extraction(self, types: Described, scope: str) -> Task[Extraction]:
        lines, read = [option_line(*one) for one in types], partial(self.vector_read, "types: a type")
        vectors = yield from self.vectors.of(lines, read, Rounds(), "types", scope)
        return TypesApart(self, len(types), vectors.tobytes())

    def _unit(self, text: str) -> Tokens:
        anchor, tokens = self.encode(_ANCHOR, ""), self.tokenizer.encode(_ANCHOR + text)
        return tokens[len(anchor) :] if tokens[: len(anchor)] == anchor else self.tokenizer.encode(text)


class TypesApart:
    """The text is read alone, and the span head gets the types as vectors, which are kept between calls."""

    def __init__(self, family: Reread, count: int, vectors: bytes = b"") -> None:
        self._family, self._vectors = family, vectors
        self._labels = tuple((row, row + 1) for row in range(count))

    def read(self, units: Sequence[str]) -> Read:
        family, tokenizer = self._family, self._family.tokenizer
        tokens = [
            () if unit.isspace() else family.unit(" " * before.isspace() + unit)
            for before, unit in zip([" ", *units], units, strict=False)
        ]
        text = tuple(chain.from_iterable(tokens))
        if len(text) > family.room:
            raise too_long("text: one window of it", len(text), family.room)
        # The closing tokens count as one more unit, which is blank.
        first = len(self._labels) + len(tokenizer.opening)
        bounds = tuple(accumulate(map(len, [*tokens, tokenizer.closing]), initial=first))
        blank, following = (*(not one for one in tokens), True), (*bounds[1:-1], bounds[-1] - 1)
        layout = SpanLayout(self._labels, bounds, blank, following, self._vectors)
        return family.single(text, family.pooled)._replace(spans=layout)


class RereadDecision(NliDecision):
    _family: Reread

    def __init__(self, family: Reread, state: str, scope: str) -> None:
        super().__init__(family, state)
        self._text, self._scope, self._choices = state, scope, dict[str, dict[str, float]]()

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        if ask.type != "choice":
            return (yield from super().logits(ask, groups, recurs))
        if ask.name not in self._choices:  # all options at once, so that a tournament's groups change nothing
            self._choices[ask.name] = yield from self._choose(ask)
        return [[self._choices[ask.name][key] for key, _ in options] for options in groups]

    def _choose(self, ask: Ask) -> Task[dict[str, float]]:
        self._question(ask)  # refuses what is too long before anything is computed
        options = sorted(ask.options)
        logits = yield from self._match(ask, options)
        best = np.argsort(-logits, kind="stable")[:MOST]
        if len(options) > MOST:
            best = best[: max(FEWEST, np.count_nonzero(logits[best] > logits.max() - MARGIN))]
            best = np.union1d(best, _named(self._text, options)).astype(int)
        (reread,) = yield from super().logits(ask, [tuple(options[number] for number in best)], True)
        # The options that were reread share out anew the probability that they had together.
        blended = MATCH * logits[best] + REREADING * np.array(reread)
        logits[best] = blended - np.logaddexp.reduce(blended) + np.logaddexp.reduce(logits[best])
        return dict(zip((key for key, _ in options), logits.tolist(), strict=True))

    def _match(self, ask: Ask, options: Sequence[tuple[str, str]]) -> Task[Floats]:
        family = self._family
        lines = [option_line(*one) for one in options]
        read = partial(family.vector_read, f"{place(ask)}: an option")
        vectors = yield from family.vectors.of(lines, read, self, place(ask), self._scope)
        parts = premises(self._state, family.room)
        states = yield from self.run(ask, (family.single(part, family.pooled) for part in parts))
        logits: Floats = SHARPNESS * (vectors @ unit_length(states).T).max(1)
        return logits

    def _combine(self, ask: Ask, found: Floats) -> Floats:
        """The log odds of entailment, in the window where they are highest."""
        entailed = self._family.entailed
        odds = found[..., entailed] - np.logaddexp.reduce(np.delete(found, entailed, -1), -1)
        best: Floats = odds.max(1)
        return best


def _named(state: str, options: Sequence[tuple[str, str]]) -> list[int]:
    """The option, if any, that alone shares most words with the state. Vectors blur names and numbers."""
    said = set(_WORD.findall(state.lower()))
    shared = [said.intersection(_WORD.findall(option_line(*option).lower())) for option in options]
    holders = Counter(chain.from_iterable(shared))
    alone = [sum(holders[word] == 1 for word in words) for words in shared]
    return [alone.index(max(alone))] if any(alone) else []
