"""A checkpoint's tokenizer, set up so that no text can become a control token."""

import uuid
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import tokenizers

from juece_server.model.checkpoint import file_ids, require
from juece_server.model.config import Characters
from juece_server.model.errors import LoadError
from juece_server.model.reads import Tokens
from juece_server.model.template import chat_frame

LONG_TEXT = 2000  # characters

_in_use: WeakValueDictionary[object, Any] = WeakValueDictionary()


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self._path = path = require(folder / "tokenizer.json")
        try:
            self._inner = inner = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise LoadError(f"{path} is damaged: {error}") from error
        inner.no_truncation()
        inner.no_padding()
        self.controls: dict[str, int] = {}
        self._spelt: dict[int, Tokens] = {}

    @classmethod
    def shared(cls, folder: Path, *arguments: Any) -> Self:
        """One for all the models on a base, as it may take more memory than ten adapters."""
        key = cls, file_ids(sorted([*folder.glob("*.json"), *folder.glob("*.jinja")])), arguments
        tokenizer: Self = _in_use.get(key) or _in_use.setdefault(key, cls(folder, *arguments))
        return tokenizer

    def encode(self, text: str) -> Tokens:
        ids = self._ids(text)
        if self._spelt.keys().isdisjoint(ids):
            return tuple(ids)
        return tuple(token for number in ids for token in self._spelt.get(number, (number,)))

    def exceeds(self, text: str, limit: int) -> bool:
        """Whether a beginning of the text is already well past `limit` tokens, so the rest can be spared."""
        size = 2 * limit
        while 2 * size < len(text):
            if len(self.encode(text[:size])) > limit + 256:
                return True
            size *= 2
        return False

    def _ids(self, text: str) -> list[int]:
        if len(text) < LONG_TEXT:
            encoding = self._inner.encode(text, add_special_tokens=False)
        else:  # lets other threads run meanwhile
            (encoding,) = self._inner.encode_batch_fast([text], add_special_tokens=False)
        ids: list[int] = encoding.ids
        return ids

    def _all_added(self) -> dict[str, int]:
        """Added tokens are control tokens, `<think>` too, unless they are whitespace."""
        added = self._inner.get_added_tokens_decoder().items()
        return {token.content: number for number, token in added if token.content.strip()}

    def _disarm(self, unknown: str | None) -> None:
        """From now on the control tokens are text, but for the one that stands for unknown characters."""
        specials = [tokenizers.AddedToken(content, special=True) for content in self.controls]
        self._inner.add_special_tokens(specials)
        self._inner.encode_special_tokens = True  # which means: encode them as text
        # A vocabulary may also hold a control token as an ordinary piece. It is then spelt out.
        self._spelt = {
            number: tuple(token for char in content for token in self.encode(char))
            for content, number in self.controls.items()
            if content != unknown
        }


class PairTokenizer(Tokenizer):
    """An encoder's. It reads `opening`, a text and `closing`; or two texts with `middle` between them."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        inner = self._inner
        added = inner.get_added_tokens_decoder().items()
        self.controls = {token.content: number for number, token in added if token.special}
        pair = inner.encode("a", "a")
        first, second = ([n for n, side in enumerate(pair.sequence_ids) if side == text] for text in (0, 1))
        if not first or not second:
            raise LoadError(f"{self._path} cannot encode a pair of texts")
        self.opening, self.closing = tuple(pair.ids[: first[0]]), tuple(pair.ids[second[-1] + 1 :])
        self.middle = tuple(pair.ids[first[-1] + 1 : second[0]])
        self.has_types = any(pair.type_ids)
        unknown = (content for content in self.controls if content.strip("<>[]").lower() == "unk")
        self._disarm(next(unknown, None))  # a Unigram model does not say which it is


class PieceTokenizer(Tokenizer):
    """A causal model's, for prompts whose pieces are encoded apart."""

    def __init__(self, folder: Path, *frame: str) -> None:
        """Only the texts of the frame may hold control tokens."""
        super().__init__(folder)
        self.frame = [self.encode(text) for text in frame]
        self.controls = self._all_added()
        self._disarm(getattr(self._inner.model, "unk_token", None))

    def control(self, content: str) -> int:
        if content not in self.controls:
            raise LoadError(f"{self._path} has no token {content}")
        return self.controls[content]


class ChatTokenizer(Tokenizer):
    """A user's turn is `opening`, then `encode(lead + message + trail)`, then `closing`."""

    def __init__(self, folder: Path, characters: Characters | None = None) -> None:
        super().__init__(folder)
        inner = self._inner
        self.controls = self._all_added()
        self.opening, self.lead, self.trail, self.closing = self._split_frame(*chat_frame(folder))
        # Some tokenizers put a space at the start of a text, so ours always follow this token.
        self._guard = uuid.uuid4().hex
        inner.add_tokens([tokenizers.AddedToken(self._guard, normalized=False)])
        self._disarm(getattr(inner.model, "unk_token", None))
        if characters:
            if listed := [char for char in characters.text if self.lists(char)]:
                raise LoadError(
                    f"decision_config.json adds the character {listed[0]}, but {self._path} has it"
                )
            inner.add_tokens([tokenizers.AddedToken(char, normalized=False) for char in characters.text])
            for number, char in enumerate(characters.text, characters.first_token):
                self._spelt[inner.encode(char, add_special_tokens=False).ids[0]] = (number,)

    def lists(self, text: str) -> bool:
        """Whether an entry of the vocabulary is written so. A byte-level one writes a byte as é or ·."""
        return self._inner.token_to_id(text) is not None

    def letter(self, letter: str) -> int:
        number: int | None = self._inner.token_to_id(letter)
        if number is None:
            raise LoadError(f"the tokenizer has no token for the letter {letter}")
        return number

    def _ids(self, text: str) -> list[int]:
        return super()._ids(self._guard + text)[1:]

    def _split_frame(self, before: str, after: str) -> tuple[Tokens, str, str, Tokens]:
        """Cut at the control tokens nearest the message, since plain text can merge with it."""
        controls = set(self.controls.values())
        head, tail = (self._inner.encode(text, add_special_tokens=False) for text in (before, after))
        last = max((index for index, number in enumerate(head.ids) if number in controls), default=-1)
        first = min((index for index, number in enumerate(tail.ids) if number in controls), default=len(tail))
        lead = before[head.offsets[last][1] :] if last >= 0 else before
        trail = after[: tail.offsets[first][0]] if first < len(tail) else after
        return tuple(head.ids[: last + 1]), lead, trail, tuple(tail.ids[first:])
