"""The texts that a model has learnt from. It gets those right, so they are no evidence of how good it is."""

import json
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import xxhash
from pydantic import BaseModel

LEARNT = "learnt.json"  # in the model's own folder. It changes no answer, so it is no part of the fingerprint
_FILLER = re.compile(r"\W+")


class Learnt(BaseModel, frozen=True):
    hashes: frozenset[str] = frozenset()

    def __contains__(self, text: str) -> bool:
        return bool(self.hashes) and _hash(text) in self.hashes


def write_learnt(folder: Path, texts: Iterable[str], earlier: Iterable[str] = ()) -> None:
    """`earlier` has the hashes of the model that this one was made from."""
    (folder / LEARNT).write_text(json.dumps({"hashes": sorted({*earlier, *map(_hash, texts)})}) + "\n")


def _hash(text: str) -> str:
    """Of its letters and digits, since a spreadsheet or a second export may change the rest."""
    plain = _FILLER.sub("", unicodedata.normalize("NFKC", text).casefold()) or text.strip()
    return xxhash.xxh3_64_hexdigest(plain.encode(errors="replace"))
