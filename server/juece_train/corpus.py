"""A run's records, checked and split once, and kept on disk so that any number of them can be shuffled."""

import json
from array import array
from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from juece.errors import InvalidArgumentError
from juece.evaluation.gold import Span
from juece.evaluation.records import Record
from juece.requests import Ask

MAX_HELD_OUT = 1000  # records of a source, in each of the two parts

Numbers = NDArray[np.int64]


class Part(IntEnum):
    TRAINING = 0
    SELECTION = 1
    CALIBRATION = 2


class Corpus:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "records.jsonl"
        self._index = dict(np.load(folder / "index.npz"))
        about = json.loads((folder / "about.json").read_bytes())
        self.sources: list[str] = about["sources"]
        self.extracts: bool = about["extracts"]

    def numbers(self, part: Part, source: str | None = None) -> Numbers:
        chosen = self._index["parts"] == part
        if source is not None:
            chosen &= self._index["sources"] == self.sources.index(source)
        return np.flatnonzero(chosen)

    def read(self, numbers: Numbers) -> Iterator[Record]:
        """Each record's id is its number here."""
        with self._path.open("rb") as file:
            for number in numbers:
                file.seek(self._index["offsets"][number])
                yield _load(str(number), file.readline())

    def part(self, part: Part) -> Iterator[Record]:
        return self.read(self.numbers(part))

    def unseen(self, records: Iterable[Record]) -> list[Record]:
        """Those that share no parent and no text with what training or model selection saw."""
        given = list(records)
        seen = self._index["kin"][self._index["parts"] != Part.CALIBRATION]
        known = np.isin(np.array([_kin(record) for record in given], np.uint64), seen).tolist()
        return [record for record, flags in zip(given, known, strict=True) if not any(flags)]


def write_corpus(folder: Path, records: Iterable[Record], hold_out: float, seed: int) -> str:
    """Returns the records' digest."""
    names: dict[str, int] = {}
    total = xxhash.xxh3_128()
    offsets, sources, kin, extracts = array("q"), array("q"), array("Q"), False
    with (folder / "records.jsonl").open("wb") as file:
        for record in records:
            offsets.append(file.tell())
            sources.append(names.setdefault(record.source, len(names)))
            kin.extend(_kin(record))
            extracts |= bool(record.types)
            file.write(line := _dump(record))
            total.update(line)
    pairs = np.array(kin).reshape(-1, 2)
    parts = _split(np.array(sources), _families(pairs), hold_out, seed)
    np.savez(folder / "index.npz", offsets=offsets, sources=sources, kin=pairs, parts=parts)
    (folder / "about.json").write_text(json.dumps({"sources": list(names), "extracts": extracts}))
    return total.hexdigest()


def digest(records: Iterable[Record]) -> str:
    """The same for the same records, wherever their files lie."""
    total = xxhash.xxh3_128()
    for record in records:
        total.update(_dump(record))
    return total.hexdigest()


def _kin(record: Record) -> tuple[int, int]:
    text = "".join(record.state.casefold().split())
    parent = record.parent.encode(errors="surrogateescape")  # it may hold a file's name
    return xxhash.xxh3_64_intdigest(b"parent " + parent), xxhash.xxh3_64_intdigest(b"text " + text.encode())


def _families(kin: NDArray[np.uint64]) -> Numbers:
    """For each record, the first of those that it is tied to by parents or by equal texts."""
    keys, nodes = np.unique(kin, return_inverse=True)
    ties = coo_array((np.ones(len(kin), bool), tuple(nodes.T)), shape=(len(keys), len(keys)))
    components = connected_components(ties, directed=False)[1][nodes[:, 0]]
    _, firsts, places = np.unique(components, return_index=True, return_inverse=True)
    return firsts[places]


def _split(sources: Numbers, families: Numbers, share: float, seed: int) -> NDArray[np.int8]:
    firsts, sizes = np.unique(families, return_counts=True)
    parts, generator = np.zeros(len(families), np.int8), np.random.default_rng(seed)
    for source, count in enumerate(np.bincount(sources)):
        quota = min(round(count * share, 6), MAX_HELD_OUT)
        # A family far larger than the quota would starve training.
        small = (sources[firsts] == source) & (sizes <= max(quota, count // 4))
        drawn = generator.permutation(np.flatnonzero(small))
        for part in (Part.SELECTION, Part.CALIBRATION):
            taken = np.count_nonzero(sizes[drawn].cumsum() - sizes[drawn] < quota)
            parts[firsts[drawn[:taken]]], drawn = part, drawn[taken:]
    if len(np.unique(parts[families])) < len(Part):
        raise InvalidArgumentError(
            f"{len(families):,} records of {len(firsts):,} different parents or texts are too few to split "
            "into training, selection and calibration"
        )
    return parts[families]


def _dump(record: Record) -> bytes:
    gold = [(ask.stored, label) for ask, label in record.gold.items()]
    fields = record.source, record.state, gold, record.text, record.types, record.spans
    return json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _load(name: str, line: bytes) -> Record:
    source, state, labels, text, types, spans = json.loads(line)
    gold = {Ask(*ask)._replace(options=tuple(map(tuple, ask[3]))): label for ask, label in labels}
    keys, marked = tuple(key for key, _ in types), tuple(Span(*span) for span in spans)
    return Record(name, source, name, state, gold, text, tuple(map(tuple, types)), keys, marked)
