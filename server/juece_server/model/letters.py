"""What the families share that read an answer from a causal model's logits for the options' letters."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import ClassVar

from juece.requests import Ask, Described
from juece.values import show
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.family import Decision, Family, place
from juece_server.model.reads import Read, Task, Tokens, common_length
from juece_server.model.tokenizer import ChatTokenizer


class CausalFamily(Family):
    tokenizer: ChatTokenizer

    def __init__(self, checkpoint: Checkpoint) -> None:
        tokenizer = ChatTokenizer.shared(checkpoint.folder, checkpoint.decision.characters)
        super().__init__(checkpoint, tokenizer)
        self.max_options = self.config.max_options
        self.network = self.letters = [tokenizer.letter(letter) for letter in ascii_uppercase]
        self.identity = tokenizer.opening, tokenizer.lead, tokenizer.trail, tokenizer.closing

    def section(self, text: str, next_heading: str, field: str) -> Tokens:
        """The text's tokens when that heading follows, which can change how its last characters merge."""
        return self.encode(text + next_heading, field)[: -len(self._recent(next_heading))]

    def splits_at(self, *headings: str) -> bool:
        """Nearly every tokenizer starts a new token at a heading, so sections can be encoded once each."""
        texts = ["a\n\n", *(f"{heading}b?\n\n" for heading in headings[:-1])]
        apart = [
            token
            for text, heading in zip(texts, headings, strict=True)
            for token in self.section(text, heading, "")
        ]
        last = f"{headings[-1]}A"
        return (*apart, *self._recent(last)) == self._recent("".join(texts) + last)


class LetterFamily(CausalFamily):
    """One that is trained: a question is one read, and its answer is that read's first logits."""

    shares_questions: ClassVar[bool] = False  # prompts begin with the question, not with the state

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.unit = lru_cache(16384)(self.tokenizer.encode)

    @abstractmethod
    def decision(self, state: str, scope: str = "") -> "LetterDecision": ...

    def utterance(self, query: str) -> str:
        return show({"用户话语": query}, "query")


class LetterDecision(Decision):
    @abstractmethod
    def read(self, instructions: str, options: Described, where: str, recurs: bool = True) -> Read: ...

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        where = place(ask)
        outputs = yield from self.run(
            ask, (self.read(ask.instructions, one, where, recurs) for one in groups)
        )
        return [logits[: len(options)] for options, logits in zip(groups, outputs, strict=True)]


def after(head: Tokens, whole: Tokens) -> Read:
    """A prompt that shares as much of the head as its own tokens allow."""
    shared = max(common_length(head, whole), 1)
    return Read((head if shared == len(head) else whole[:shared], whole[shared:]))
