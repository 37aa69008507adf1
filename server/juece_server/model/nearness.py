"""How near each of many options is to a state, by an embedding model and by the letters that they share.

Cosines mean something else for each model: unrelated texts have about 0 with one, and 0.75 with another. So
all is measured against the yardstick, a few texts that have nothing to do with most states or each other.
"""

import json
import re
import threading
from collections.abc import Callable
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from scipy.sparse import csr_array

from juece.learning.head import Hashes, matrix, tf_idf, vocabulary
from juece.requests import Described
from juece.values import JsonText, quote, show
from juece_server.model.encoders import VECTOR_BYTES, Vectors, unit_length
from juece_server.model.family import Rounds
from juece_server.model.reads import Floats, Read, Task
from juece_server.model.wording import option_line

# Chosen on the train files of MetaTool and HWU64, for four embedding models at once.
MEANING = 1.2  # the logit for each standard deviation of the yardstick's cosines
SPELLING = 10.0  # the logit for a cosine of 1 between character n-grams
CHANCE = 0.6  # the logit that a state gains by chance as it doubles, from 16 bytes to 256
OTHERWISE = 2.75  # the logit that an option must beat, if another stands for "none of these"
YARDSTICK = (
    "get tide table: Returns the times of high and low water at a given harbour.",
    "renew library loan: Extends the due date of a book that the user has borrowed.",
    "identify plant: Tells the species of a plant from a photo of its leaves.",
    "create invoice: Makes an invoice for a customer, with the amount and the tax.",
    "restart server: Shuts down the specified machine and starts it again.",
    "book dentist: Schedules a check-up at a dental clinic on a given date.",
    "get chess move: Finds the best move in a position.",
    "track parcel: Shows where a shipment is, by its tracking number.",
    "resize image: Changes the width and height of a picture.",
    "molar mass: Calculates the mass of one mole of a chemical compound.",
    "search court cases: Search for rulings by the names of the parties and the year.",
    "feed the cat: Releases a portion of food from the dispenser.",
    "request leave: Asks a manager to approve an employee's days off.",
    "conjugate verb: Lists the forms of a verb in all of its tenses.",
    "log workout: Records the type and duration of an exercise.",
    "find parking: Locates the nearest car park that has free spaces.",
    "get battle: Retrieves information about a historical war or siege.",
    "reset password: Sends a link with which to regain access to an account.",
    "tune guitar: Gives the pitch of each string of an instrument.",
    "estimate paint: Works out how many litres are needed to cover a wall.",
    "get moon phase: Provides the phase of the moon for a specified night.",
    "file insurance claim: Reports damage to a house or a vehicle.",
    "knitting pattern: Generates instructions for a scarf or a sweater.",
    "grade exam: Marks a student's answers and returns the score.",
)
METHOD = "shortlist-v1", MEANING, SPELLING, CHANCE, OTHERWISE, YARDSTICK  # for the fingerprint

_LEAST_SPREAD = 0.005  # a model that tells no texts apart must not look sure
# Where the words of a name such as api.getHTTPCode meet.
_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\.(?=[A-Za-z])")


class _Index(NamedTuple):
    """A list of options, and after them the yardstick."""

    vectors: Floats
    spread: float
    known: Hashes
    rarity: Floats
    holders: csr_array  # [n-grams, texts]
    size: int


class Nearness:
    """It keeps each option's vector and each list's index, for every scope apart."""

    def __init__(
        self,
        state_reads: Callable[[str], list[Read]],
        option_reads: Callable[[str, str], list[Read]],
        finish: Callable[[Any], Floats],
    ) -> None:
        self._state_reads, self._option_reads, self._finish = state_reads, option_reads, finish
        self._vectors, self._lock = Vectors(), threading.Lock()
        self._indexes: LRUCache[object, _Index] = LRUCache(2 * VECTOR_BYTES, lambda index: index.size)

    def logits(self, state: str, options: Described, scope: str) -> Task[tuple[list[float], int]]:
        """One for each option, and the number of windows in which the state was read."""
        parts = [(text, self._state_reads(text)) for text in _parts(state)]
        with self._lock:
            index = self._indexes.get((scope, options))
        index = index or (yield from self._index(options, scope))
        outputs = iter((yield from Rounds().round("state", (read for _, own in parts for read in own))))
        count, found = len(options), []
        for text, reads in parts:
            places, values = tf_idf(text, index.known, index.rarity)
            cosines = self._finish(list(islice(outputs, len(reads)))) @ index.vectors.T
            logits = MEANING / index.spread * cosines + SPELLING * (values @ index.holders[places])
            chance = CHANCE * np.log2(np.clip(len(text.encode()), 16, 256) / 64)
            found.append(logits[:, :count] - logits[:, count:].mean(1, keepdims=True) - chance)
        return np.concatenate(found).max(0).tolist(), len(parts[0][1])

    def _index(self, options: Described, scope: str) -> Task[_Index]:
        lines = [option_line(_JOINT.sub(" ", key), about) for key, about in options]
        texts, keys = [*lines, *YARDSTICK], dict(zip(lines, (key for key, _ in options), strict=True))
        vectors = {text: self._vectors.get((scope, text)) for text in texts}
        windows: dict[str, int] = {}

        def reads(text: str) -> list[Read]:
            found = self._option_reads(f"option {quote(keys.get(text))}", text)
            windows[text] = len(found)
            return found

        new = [text for text, vector in vectors.items() if vector is None]
        outputs = iter((yield from Rounds().round("criteria", chain.from_iterable(map(reads, new)))))
        for text in new:
            mean = self._finish(list(islice(outputs, windows[text]))).mean(0)
            vectors[text] = self._vectors.put((scope, text), unit_length(mean), [text])
        rows = np.array([vectors[text] for text in texts])
        yardstick = rows[len(options) :]
        spread = float((yardstick @ yardstick.T)[np.triu_indices(len(YARDSTICK), 1)].std())
        known, rarity = vocabulary(texts)
        holders = matrix(texts, known, rarity).T.tocsr()
        size = rows.nbytes + 20 * len(known) + 12 * holders.nnz + sum(200 + 4 * len(text) for text in texts)
        index = _Index(rows, max(spread, _LEAST_SPREAD), known, rarity, holders, size)
        if size <= self._indexes.maxsize:
            with self._lock:
                self._indexes[scope, options] = index
        return index


def _parts(state: str) -> list[str]:
    """An array's last entry counts by itself too, or a conversation would drown its latest message."""
    if not (isinstance(state, JsonText) and state.startswith("[")):
        return [state]
    return [state, *(show(last, "state") for last in json.loads(state)[1:][-1:])]
