"""What the families share whose network reads each prompt whole."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache

from juece.errors import InvalidArgumentError
from juece.requests import MAX_OPTIONS
from juece_server.model.checkpoint import Checkpoint, read_optional
from juece_server.model.family import Family, Rounds
from juece_server.model.reads import Floats, Read, Task, Tokens, Whole
from juece_server.model.tokenizer import PairTokenizer

VECTOR_BYTES = 64 << 20
_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")  # whose first two positions are not used


class EncoderFamily(Family):
    tokenizer: PairTokenizer
    max_options = MAX_OPTIONS  # each is read by itself

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, PairTokenizer.shared(checkpoint.tokenizer_folder))
        self.max_length = self.config.max_length  # of a state, in all its windows
        settings = read_optional(checkpoint.tokenizer_folder / "tokenizer_config.json")
        most = network_positions(checkpoint)
        self.positions = int(min(most, settings.get("model_max_length") or most))

    @property
    def room(self) -> int:
        """For the tokens of a single text."""
        return self.positions - len(self.tokenizer.opening) - len(self.tokenizer.closing)

    def state_tokens(self, state: str, field: str = "state") -> Tokens:
        return self.encode_within(state, field, self.max_length)

    def single(self, text: Tokens, whole: Whole) -> Read:
        if not (tokens := self.tokenizer.opening + text + self.tokenizer.closing):
            raise InvalidArgumentError(
                "this model adds no tokens of its own, so it cannot read an empty text"
            )
        return Read((tokens,), None, whole)

    def pair(self, first: Tokens, second: Tokens) -> Read:
        """For the classifier."""
        tokenizer = self.tokenizer
        head = tokenizer.opening + first + tokenizer.middle
        return Read(
            (head + second + tokenizer.closing,), None, Whole("logits", len(head) * tokenizer.has_types)
        )


def network_positions(checkpoint: Checkpoint) -> int:
    unused = 2 if checkpoint.config.get("model_type") in _AFTER_PADDING else 0
    return int(checkpoint.config.get("max_position_embeddings", 512)) - unused


def windows(tokens: Tokens, size: int) -> list[Tokens]:
    """The fewest parts of at most `size` tokens whose neighbours share a quarter of that."""
    if len(tokens) <= size:
        return [tokens]
    overlap = size // 4
    rest = len(tokens) - overlap
    count = math.ceil(rest / (size - overlap))
    return [tokens[rest * n // count : rest * (n + 1) // count + overlap] for n in range(count)]


def unit_length(vectors: Any) -> Floats:
    rows = np.asarray(vectors, np.float32)
    scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)
    return scaled


class Vectors:
    """The vectors of texts that recur, such as options. The least recently used go first."""

    def __init__(self, finish: Callable[[Any], Floats] = unit_length) -> None:
        self._finish, self._lock = finish, threading.Lock()  # large requests are compiled on threads
        self._kept: LRUCache[object, tuple[Floats, int]] = LRUCache(VECTOR_BYTES, lambda entry: entry[1])

    def of(
        self, texts: Sequence[str], read: Callable[[str], Read], rounds: Rounds, field: str, scope: str
    ) -> Task[Floats]:
        """[texts, size]. It takes a round only if some are new. `read` must be the same for the same text."""
        known = {text: self.get((scope, text)) for text in texts}
        new = [text for text, vector in known.items() if vector is None]
        for text, output in zip(new, (yield from rounds.round(field, map(read, new))), strict=True):
            known[text] = self.put((scope, text), self._finish(output), [text])
        return np.array([known[text] for text in texts])

    def get(self, key: object) -> Floats | None:
        with self._lock:
            return self._kept.get(key, (None,))[0]

    def put(self, key: object, value: Floats, texts: Sequence[str]) -> Floats:
        """The texts are those that the key holds on to."""
        size = value.nbytes + sum(100 + 4 * len(text) for text in texts) + 400
        if size <= VECTOR_BYTES:
            with self._lock:
                self._kept[key] = value, size
        return value
