"""The texts that a model has learnt from. It gets those right, so they are no evidence of how good it is.

The hashes are short on purpose. One new text in `_ODDS` matches too, so trying every value of a secret in a
known sentence does not single out the true one. Losing so few rows, by chance, does not bias a score.
"""

import json
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import xxhash
from pydantic import BaseModel, PositiveInt

LEARNT = "learnt.json"  # in the model's own folder. It changes no answer, so it is no part of the fingerprint
_ODDS = 10_000
_FILLER = re.compile(r"\W+")


class Learnt(BaseModel, frozen=True):
    hashes: dict[PositiveInt, frozenset[int]] = {}  # by their modulus, which grows with the number of texts

    def __contains__(self, text: str) -> bool:
        if not self.hashes:
            return False
        whole = _hash(text)
        return any(whole % modulus in kept for modulus, kept in self.hashes.items())


def write_learnt(folder: Path, texts: Iterable[str], base: Learnt | None = None) -> None:
    """`base` is of the model that this one was made from."""
    hashes = dict(base.hashes if base else {})
    if whole := set(map(_hash, texts)):
        modulus = len(whole) * _ODDS
        hashes[modulus] = frozenset(one % modulus for one in whole).union(hashes.get(modulus, ()))
    in_order = {modulus: sorted(kept) for modulus, kept in hashes.items()}
    (folder / LEARNT).write_text(json.dumps({"hashes": in_order}) + "\n")


def _hash(text: str) -> int:
    """Of its letters and digits, since a spreadsheet or a second export may change the rest."""
    plain = _FILLER.sub("", unicodedata.normalize("NFKC", text).casefold()) or text.strip()
    return xxhash.xxh3_64_intdigest(plain.encode(errors="replace"))
