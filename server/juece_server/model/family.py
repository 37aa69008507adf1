"""What every family of models provides. The families themselves are in `families/`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Protocol

from juece.errors import FailedPreconditionError, InternalError
from juece.questions import QUESTION_TYPES, QuestionType
from juece.requests import Ask, Described
from juece.values import JsonText, quote
from juece_server.model.checkpoint import Checkpoint, FolderLayout, read_settings
from juece_server.model.learnt import LEARNT, Learnt
from juece_server.model.limits import check_total, too_long
from juece_server.model.reads import Network, Read, Task, Tokens
from juece_server.model.tokenizer import LONG_TEXT, Tokenizer
from juece_server.model.wording import is_absent

_CHARACTERS_A_TOKEN = 16  # more than any JSON has on average


class Rounds:
    """Counts the tokens of a request's reads, and checks their outputs."""

    _tokens = 0

    def own_tokens(self, read: Read) -> int:
        """Those that the request's other reads do not share, but for a few."""
        return len(read.pieces[-1])

    def round(self, field: str, reads: Iterable[Read]) -> Task[list[Any]]:
        """Make the reads lazily, so that too many are refused early."""
        listed = []
        for read in reads:
            listed.append(read)
            self._tokens += self.own_tokens(read)
            check_total(self._tokens, final=False)
        if not listed:
            return []
        outputs = yield listed
        self._tokens = 0  # later rounds are smaller, and must not fail what has been computed
        if None in outputs:
            raise InternalError(f"{field}: the model gave a value that is not finite")
        return outputs


class Decision(Rounds, ABC):
    """The questions of one request on its state."""

    @abstractmethod
    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        """A logit for each option of each group. The groups recur if they are the same whatever the state."""

    def expect(self, asks: Sequence[Ask]) -> None:
        """These are about to be asked in one round, in this order."""

    def group_size(self, ask: Ask) -> int | None:
        """How many of its options fit one prompt, where their length decides that and not all do."""
        return None

    def windows(self, ask: Ask) -> int:
        """In how many parts the state is read, or 0 if it is read whole."""
        return 0

    def run(self, ask: Ask, reads: Iterable[Read]) -> Task[list[Any]]:
        return self.round(place(ask), reads)


class Extraction(Protocol):
    """The reads that find one set of types."""

    def read(self, units: Sequence[str]) -> Read: ...


class Ranker(Protocol):
    """What draws up a shortlist."""

    def logits(self, state: str, options: Described, scope: str) -> Task[tuple[list[float], int]]: ...


class Family(ABC):
    """One way to put questions to a network. An instance serves one checkpoint, and reads no weights."""

    version: ClassVar[str]  # the `prompt_version` that names it in decision_config.json
    layout: ClassVar[FolderLayout] = FolderLayout()
    question_types: tuple[QuestionType, ...] = QUESTION_TYPES
    knows_tags: ClassVar[bool] = False  # it gives each tag's log odds; others are asked a noul for each
    trainable: ClassVar[bool] = True  # whether `juece train` and `export` may take its checkpoints
    trust: ClassVar[float] = 0.6  # its part of the say in a final, beside that of the shortlist
    nearness: Ranker | None = None
    network: Network
    identity: object  # its repr holds whatever decides an answer and is not in the checkpoint's digest
    max_options: int  # more are played as a tournament

    def __init__(self, checkpoint: Checkpoint, tokenizer: Tokenizer) -> None:
        self.config, self.tokenizer = checkpoint.decision, tokenizer
        self.max_length = checkpoint.max_length
        self.extracts = checkpoint.head is not None
        self.learnt = read_settings(checkpoint.own / LEARNT, Learnt)
        self._recent = lru_cache(2048)(tokenizer.encode)  # questions repeat from request to request

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        """Whether a folder that names no prompt version is of this family."""
        return False

    @abstractmethod
    def decision(self, state: str, scope: str = "") -> Decision:
        """What is remembered for one scope must not serve another, as the time saved would tell on it."""

    def check(self, ask: Ask) -> None:
        """Refuse a question that the model cannot answer."""
        if ask.type not in self.question_types:
            answers = " and ".join(self.question_types)
            raise FailedPreconditionError(
                f"{place(ask)} is a {ask.type}{' question' * (ask.type == 'tags')}, but this model answers "
                f"only {answers} questions"
            )

    def thresholds(self, ask: Ask) -> dict[str, float]:
        """The probability from which each tag is given, unless the caller says otherwise."""
        return {key: 0.5 for key, _ in ask.options}

    def extraction(self, types: Described) -> Extraction:
        raise FailedPreconditionError("this kind of model cannot extract")

    def prepare_extraction(self, types: Described, scope: str) -> Task[Extraction]:
        """For a family that must read the types before any text."""
        yield from ()
        return self.extraction(types)

    def utterance(self, query: str) -> str:
        """The state from which an intent is picked."""
        return query

    def encode(self, text: str, field: str, limit: int | None = None) -> Tokens:
        """A text far past the limit is refused early. The caller still checks what it makes of the tokens."""
        if len(text) < LONG_TEXT:
            return self._recent(text)
        limit = limit or self.max_length
        if self.tokenizer.exceeds(text, limit):
            raise too_long(f"{field}, at about {len(text):,} characters,", f"more than {limit:,}", limit)
        return self.tokenizer.encode(text)

    def encode_within(self, text: str, field: str, limit: int) -> Tokens:
        tokens = self.encode(text, field, limit)
        if len(tokens) > limit:
            raise too_long(field, len(tokens), limit)
        return tokens

    def checked(self, read: Read, state: Tokens, where: str) -> Read:
        """The read, unless it is too long."""
        if read.length > self.max_length:
            what = f"{where}: the prompt, with {len(state):,} tokens of state,"
            raise too_long(what, read.length, self.max_length)
        return read

    def parse(self, text: JsonText, field: str) -> Any:
        """For a family that shows JSON in its own way, which may take many times the room."""
        if len(text) > _CHARACTERS_A_TOKEN * self.max_length:
            raise too_long(f"{field}, at {len(text):,} characters,", "too many", self.max_length)
        return json.loads(text)

    def spaced(self, text: str, field: str) -> str:
        """JSON with a space after each comma and colon, and a string as it is."""
        return json.dumps(self.parse(text, field), ensure_ascii=False) if isinstance(text, JsonText) else text

    def described(self, key: str, about: str, field: str) -> str:
        return key if is_absent(about) else f"{key}: {self.spaced(about, field)}"


def place(ask: Ask) -> str:
    """The question, as a message names it."""
    return f"question {quote(ask.name)}"
