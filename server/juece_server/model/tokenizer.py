"""A checkpoint's tokenizer, set up so that no text can become a control token."""

import uuid
from pathlib import Path

import tokenizers

from juece_server.model.checkpoint import require
from juece_server.model.config import Characters
from juece_server.model.errors import LoadError
from juece_server.model.reads import Tokens
from juece_server.model.template import chat_frame

LONG_TEXT = 2000  # characters


class Tokenizer:
    """A user's turn is `opening`, then `encode(lead + message + trail)`, then `closing`."""

    def __init__(self, folder: Path, characters: Characters | None = None) -> None:
        path = require(folder / "tokenizer.json")
        try:
            self._inner = inner = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises nothing narrower
            raise LoadError(f"{path} is damaged: {error}") from error
        inner.no_truncation()
        inner.no_padding()
        # Added tokens that are whitespace are ordinary text. All others, `<think>` too, are control tokens.
        added = inner.get_added_tokens_decoder().items()
        self.controls: dict[str, int] = {
            token.content: number for number, token in added if token.content.strip()
        }
        self.opening, self.lead, self.trail, self.closing = self._split_frame(*chat_frame(folder))

        inner.add_special_tokens([tokenizers.AddedToken(content, special=True) for content in self.controls])
        inner.encode_special_tokens = True  # which means: encode them as text
        # Some tokenizers put a space at the start of a text, so ours always follow this token.
        self._guard = uuid.uuid4().hex
        inner.add_tokens([tokenizers.AddedToken(self._guard, normalized=False)])
        # A vocabulary may also hold a control token as an ordinary piece. It is then spelt out.
        self._spelt: dict[int, Tokens] = {}
        unknown = getattr(inner.model, "unk_token", None)
        self._spelt = {
            number: tuple(token for char in content for token in self.encode(char))
            for content, number in self.controls.items()
            if content != unknown
        }
        if characters:
            if listed := [char for char in characters.text if self.lists(char)]:
                raise LoadError(f"decision_config.json adds the character {listed[0]}, but {path} has it")
            inner.add_tokens([tokenizers.AddedToken(char, normalized=False) for char in characters.text])
            for number, char in enumerate(characters.text, characters.first_token):
                self._spelt[inner.encode(char, add_special_tokens=False).ids[0]] = (number,)

    def lists(self, text: str) -> bool:
        """Whether an entry of the vocabulary is written so. A byte-level one writes a byte as é or ·."""
        return self._inner.token_to_id(text) is not None

    def encode(self, text: str) -> Tokens:
        if len(text) < LONG_TEXT:
            ids = self._inner.encode(self._guard + text, add_special_tokens=False).ids[1:]
        else:  # lets other threads run meanwhile
            ids = self._inner.encode_batch_fast([self._guard + text], add_special_tokens=False)[0].ids[1:]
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

    def letter(self, letter: str) -> int:
        number: int | None = self._inner.token_to_id(letter)
        if number is None:
            raise LoadError(f"the tokenizer has no token for the letter {letter}")
        return number

    def _split_frame(self, before: str, after: str) -> tuple[Tokens, str, str, Tokens]:
        """Cut at the control tokens nearest the message, since plain text can merge with it."""
        controls = set(self.controls.values())
        head, tail = (self._inner.encode(text, add_special_tokens=False) for text in (before, after))
        last = max((index for index, number in enumerate(head.ids) if number in controls), default=-1)
        first = min((index for index, number in enumerate(tail.ids) if number in controls), default=len(tail))
        lead = before[head.offsets[last][1] :] if last >= 0 else before
        trail = after[: tail.offsets[first][0]] if first < len(tail) else after
        return tuple(head.ids[: last + 1]), lead, trail, tuple(tail.ids[first:])
