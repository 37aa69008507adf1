"""A linear head on a text's character n-grams and, if it has one, its vector."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit, softmax

Floats: TypeAlias = NDArray[np.floating[Any]]
Hashes: TypeAlias = NDArray[np.uint64]

MAX_NGRAMS = 1 << 17  # the commonest are kept
_LONGEST = 5  # characters, of which a wide one counts as two
_WIDE = 0x2E80  # Chinese, Japanese, Korean and emoji start here
_PRIME = np.uint64(0x9E3779B97F4A7C15)


def ngrams(text: str) -> tuple[Hashes, NDArray[np.intp]]:
    """The distinct ones and their counts. Only hashes are kept, so a head does not spell out its texts."""
    spaced = f" {' '.join(unicodedata.normalize('NFKC', text).casefold().split())} "
    codes = np.frombuffer(spaced.encode("utf-32-le", "replace"), np.uint32).astype(np.uint64) + 1
    hashes, widths = codes, (own := 1 + (codes > _WIDE))
    found = [hashes]
    for start in range(1, _LONGEST):
        hashes, widths = hashes[:-1] * _PRIME + codes[start:], widths[:-1] + own[start:]
        found.append(hashes[widths <= _LONGEST])
    return np.unique(np.concatenate(found), return_counts=True)


def vocabulary(texts: Sequence[str], most: int = MAX_NGRAMS) -> tuple[Hashes, Floats]:
    """Sorted n-grams and their inverse document frequencies, with one more for those that are not listed."""
    hashes, counts = np.unique(np.concatenate([ngrams(text)[0] for text in texts]), return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    return hashes[kept], (1 + np.log((1 + len(texts)) / (1 + np.append(counts[kept], 1)))).astype(np.float32)


def tf_idf(text: str, known: Hashes, rarity: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Places among the known n-grams, and values. Others count in the length, so strange texts say less."""
    hashes, counts = ngrams(text)
    places = np.searchsorted(known, hashes)
    listed = known.take(places, mode="clip") == hashes
    values = (1 + np.log(counts, dtype=np.float32)) * rarity[np.where(listed, places, -1)]
    return places[listed], values[listed] / np.sqrt(values @ values)


def matrix(texts: Sequence[str], known: Hashes, rarity: Floats) -> csr_array:
    places, values = zip(*(tf_idf(text, known, rarity) for text in texts), strict=True)
    starts = np.cumsum([0, *map(len, places)])
    return csr_array((np.concatenate(values), np.concatenate(places), starts), (len(texts), len(known)))


def chances(logits: Floats, exclusive: bool) -> Floats:
    found: Floats = softmax(logits, -1) if exclusive else expit(logits)
    return found


@dataclass(frozen=True)
class Head:
    """Nothing but arrays: `Head(**head.arrays())` is the same head."""

    known: Hashes
    rarity: Floats
    ngram_weights: Floats  # [n-grams, options]
    vector_weights: Floats  # [size, options], with no rows if it was fitted without vectors
    bias: Floats
    exclusive: NDArray[np.bool_]  # whether just one option is right

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def logits(self, text: str, vector: Floats | None = None) -> Floats:
        places, values = tf_idf(text, self.known, self.rarity)
        found: Floats = values @ self.ngram_weights[places] + self.bias
        return found + (np.empty(0) if vector is None else vector) @ self.vector_weights

    def probabilities(self, texts: Sequence[str], vectors: Floats | None = None) -> Floats:
        """[texts, options]"""
        logits = [self.logits(text, None if vectors is None else vectors[n]) for n, text in enumerate(texts)]
        return chances(np.reshape(logits, (len(texts), len(self.bias))), bool(self.exclusive))
