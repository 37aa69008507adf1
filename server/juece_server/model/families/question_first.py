"""Causal models from `juece train`. All states share a question's tokens.

An option is followed by its letter, and so is the state: the model has only to continue the pattern.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from juece.requests import Described
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.config import QUESTION_FIRST
from juece_server.model.extraction import TypesFirst, Wording
from juece_server.model.letters import LetterDecision, LetterFamily
from juece_server.model.limits import too_long
from juece_server.model.reads import Read, Tokens
from juece_server.model.wording import option_line

_BEFORE_LETTER, _AFTER_LETTER = " (", ")\n"


class QuestionFirst(LetterFamily):
    version = QUESTION_FIRST
    shares_questions = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.question = lru_cache(256)(self._question)

    def decision(self, state: str, scope: str = "") -> LetterDecision:
        return _Decision(self, state)

    def extraction(self, types: Described) -> TypesFirst:
        return _Extraction(self, types, Wording(self.tokenizer.opening[:1], "", ": ", "\n", "\n"), self.unit)

    def _question(self, instructions: str, options: Described, where: str) -> tuple[Tokens, int]:
        """What precedes the state, and where its options start."""
        asked = self.tokenizer.opening[:1] + self.encode(f"{instructions}\n\n", f"{where}: instructions")
        lines: list[int] = []
        for letter, (key, about) in zip(self.letters, options, strict=False):
            lines += self.encode(option_line(key, about), f"{where}: criteria")
            lines += (*self._recent(_BEFORE_LETTER), letter, *self._recent(_AFTER_LETTER))
            if (size := len(asked) + len(lines)) > self.max_length:
                raise too_long(f"{where}: the prompt", f"more than {size - 1:,}", self.max_length)
        return (*asked, *lines), len(asked)


class _Decision(LetterDecision):
    def __init__(self, family: QuestionFirst, state: str) -> None:
        self._family = family
        self._tail = family.encode(state, "state") + family.encode(_BEFORE_LETTER, "")

    def read(self, instructions: str, options: Described, where: str, recurs: bool = True) -> Read:
        """Unless the same options will be put to other states, only the instructions are worth keeping."""
        head, start = self._family.question(instructions, options, where)
        read = Read((head, self._tail) if recurs else (head[:start], head[start:], self._tail))
        return self._family.checked(read, self._tail, where)

    def own_tokens(self, read: Read) -> int:
        return read.length


class _Extraction(TypesFirst):
    def pieces(self, units: Sequence[str]) -> Sequence[str]:
        """A space joins the unit after it, as in running text. English then takes half as many tokens."""
        pieces = list(units)
        for index in range(1, len(units)):
            if units[index - 1] == " " and not units[index].isspace():
                pieces[index - 1 : index + 1] = "", f" {units[index]}"
        return pieces

    def following(self, bounds: tuple[int, ...]) -> Sequence[int]:
        """The next unit's last token: its first may be just one byte of it."""
        return [max(start, end - 1) for start, end in pairwise(bounds[1:])]
