"""The span head and its decoding. Its sums are written once, for NumPy's arrays and for an engine's own."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from safetensors import safe_open
from scipy.sparse import csr_array
from scipy.special import ndtr, softmax

from juece_server.model.config import ExtractionConfig, HeadConfig
from juece_server.model.errors import LoadError
from juece_server.model.reads import Floats, Indices, Span, SpanLayout


class Arrays:
    """The operations in which array libraries differ, here in NumPy."""

    library: Any = np
    block = 1024  # candidates at a time, so that they stay in a core's cache

    def running(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")

    def put(self, array: NDArray[Any]) -> Any:
        return array

    def get(self, array: Any) -> Any:
        return array

    def linear(self, x: Any, weight: Any, bias: Any) -> Any:
        return x @ weight.T + bias

    def gelu(self, x: Any) -> Any:
        return x * ndtr(x)

    def sums(self, table: Any, rows: Indices, bounds: Indices, weights: Floats) -> Any:
        """For each two neighbouring bounds, the weighted sum of the table's `rows` between them."""
        return csr_array((weights, rows, bounds), (len(bounds) - 1, len(table))) @ table


class SpanHead:
    """A prompt's hidden states come in pieces, which other prompts may share."""

    def __init__(self, files: Sequence[Path], config: ExtractionConfig, arrays: Arrays | None = None) -> None:
        self._config, self._arrays = config, arrays or Arrays()
        tensors, size = load_head(files, config.head), config.head.hidden_size
        # The first layer is linear in the five parts of a span, so each part is projected once, not per span.
        *parts, width = np.split(tensors.pop("span_mlp.0.weight"), size * np.arange(1, 5), axis=1)
        tensors |= {
            name: part.T.copy() for name, part in zip(("first", "last", "next", "mean"), parts, strict=True)
        }
        tensors["widths"] = tensors["width.weight"] @ width.T + tensors["span_mlp.0.bias"]
        with self._arrays.running():
            self._tensors = {name: self._arrays.put(tensor) for name, tensor in tensors.items()}
        self._recent: LRUCache[object, tuple[Floats, Any, Any]] = LRUCache(8)

    def find(self, pieces: Sequence[Floats], layout: SpanLayout) -> list[Span] | None:
        """The spans that do not overlap, highest score first. None if a value is not finite."""
        arrays, found = self._arrays, []
        with arrays.running():
            for first, last, utilities in self._blocks(pieces, layout):
                if not arrays.library.isfinite(utilities.sum()):
                    return None
                kept = _kept(utilities, self._config, arrays.library)
                found.append((first[arrays.get(kept)], last[arrays.get(kept)], arrays.get(utilities[kept])))
        first, last, utilities = map(np.concatenate, zip(*found, strict=True))
        return decode(first, last, utilities, self._config)

    def utilities(self, hidden: Floats, layout: SpanLayout) -> tuple[Indices, Indices, Floats]:
        """Each candidate's first and last unit, and its utility for no entity and then for each type."""
        with self._arrays.running():
            found = [(*units, self._arrays.get(x)) for *units, x in self._blocks([hidden], layout)]
        first, last, utilities = map(np.concatenate, zip(*found, strict=True))
        return first, last, utilities

    def _blocks(self, pieces: Sequence[Floats], layout: SpanLayout) -> Iterator[tuple[Indices, Indices, Any]]:
        arrays, head = self._arrays, self._config.head
        if layout.types:  # at the length of a hidden state
            types = np.frombuffer(layout.types, np.float32).reshape(-1, head.hidden_size)
            pieces = [types * head.hidden_size**0.5, *pieces]
        weight, bias = self._keys(pieces, layout.labels)
        bounds, solid = np.array(layout.bounds), np.flatnonzero(~np.array(layout.blank))
        table, count = self._parts(pieces, layout, solid), len(solid)

        # A candidate starts and ends on a solid unit. Its first layer is a sum of five rows of the table.
        extra = solid - solid[:, None]
        starts, ends = np.nonzero((extra >= 0) & (extra < head.max_span_units))
        first, last = solid[starts], solid[ends]
        totals, widths = 2 * count, 2 * count + len(bounds)
        rows = np.stack([starts, count + ends, widths + last - first, totals + last + 1, totals + first], 1)
        shares = np.ones(rows.shape, np.float32)
        shares[:, 3:] = [1, -1] / (bounds[last + 1] - bounds[first])[:, None]
        for start in range(0, max(len(rows), 1), arrays.block):
            block = slice(start, start + arrays.block)
            fives = np.arange(0, rows[block].size + 1, 5)
            inner = arrays.gelu(arrays.sums(table, rows[block].ravel(), fives, shares[block].ravel()))
            yield first[block], last[block], arrays.linear(inner, weight, bias)

    def _parts(self, pieces: Sequence[Floats], layout: SpanLayout, solid: Indices) -> Any:
        """Rows for each solid unit as a span's first, and as its last; running totals; the widths."""
        arrays, tensors, start = self._arrays, self._tensors, layout.bounds[0]
        text, bounds = arrays.put(_between(pieces, start, layout.bounds[-1])), np.array(layout.bounds) - start
        firsts, lasts, nexts = (
            text[arrays.put(rows[solid])]
            for rows in (bounds, bounds[1:] - 1, np.array(layout.following) - start)
        )
        units = arrays.sums(text, np.arange(len(text)), np.append(0, bounds), np.ones(len(text), np.float32))
        by_last = lasts @ tensors["last"] + nexts @ tensors["next"]
        totals = (units @ tensors["mean"]).cumsum(0)
        return arrays.library.concatenate([firsts @ tensors["first"], by_last, totals, tensors["widths"]])

    def _keys(self, pieces: Sequence[Floats], labels: tuple[tuple[int, int], ...]) -> tuple[Any, Any]:
        """The last layer is linear too, so it folds into the types' keys. They are kept for the next text."""
        ends = accumulate(map(len, pieces))
        piece = next(piece for piece, end in zip(pieces, ends, strict=True) if end >= labels[-1][1])
        if (key := (id(piece), labels)) not in self._recent:
            arrays, tensors, (starts, stops) = self._arrays, self._tensors, np.array(labels).T
            states, sizes = arrays.put(_between(pieces, 0, stops[-1])), stops - starts
            rows = np.concatenate([np.arange(*label) for label in labels])
            means = arrays.sums(
                states, rows, np.append(0, sizes.cumsum()), np.float32(1 / sizes).repeat(sizes)
            )
            both = arrays.library.concatenate([means, states[arrays.put(stops - 1)]], 1)
            inner = arrays.gelu(both @ tensors["type_mlp.0.weight"].T + tensors["type_mlp.0.bias"])
            types = inner @ tensors["type_mlp.3.weight"].T + tensors["type_mlp.3.bias"]
            keys = arrays.library.vstack([tensors["none_key"], types]) / self._config.head.out**0.5
            bias = keys @ tensors["span_mlp.3.bias"]
            bias[1:] += tensors["bias"]
            self._recent[key] = piece, keys @ tensors["span_mlp.3.weight"], bias  # which holds on to its id
        return self._recent[key][1:]


def _between(pieces: Sequence[Floats], start: int, end: int) -> Floats:
    offsets = accumulate(map(len, pieces), initial=0)
    return np.concatenate(
        [piece[max(start - at, 0) : max(end - at, 0)] for piece, at in zip(pieces, offsets, strict=False)]
    )


def _kept(utilities: Any, config: ExtractionConfig, library: Any = np) -> Any:
    shift = config.none_shift if config.decision_shift is None else config.decision_shift
    return library.amax(utilities[:, 1:], 1) > utilities[:, 0] + shift


def decode(first: Indices, last: Indices, utilities: Floats, config: ExtractionConfig) -> list[Span]:
    """The best candidates that do not overlap."""
    kept = _kept(utilities, config)
    first, last, utilities = first[kept], last[kept], utilities[kept]
    if not kept.any():
        return []
    types = utilities[:, 1:].argmax(axis=1)
    utilities[:, 0] += config.none_shift
    scores = softmax(utilities, axis=1)[np.arange(len(types)), types + 1]

    taken, spans = bytearray(int(last.max()) + 1), []
    order = np.lexsort((last, first, scores))[::-1]
    for span in map(Span, *(column[order].tolist() for column in (first, last, types, scores))):
        if 1 not in taken[span.first : span.last + 1]:
            taken[span.first : span.last + 1] = b"\1" * (span.last + 1 - span.first)
            spans.append(span)
    return spans


def load_head(files: Sequence[Path], head: HeadConfig) -> dict[str, Floats]:
    """The tensors, by their names without `span_head.`."""
    shapes = {
        "width.weight": (head.max_span_units, head.width_dim),
        "span_mlp.0.weight": (head.inner, 4 * head.hidden_size + head.width_dim),
        "type_mlp.0.weight": (head.inner, 2 * head.hidden_size),
        "none_key": (head.out,),
        "bias": (),
    }
    for mlp in ("span_mlp", "type_mlp"):
        shapes |= {
            f"{mlp}.0.bias": (head.inner,),
            f"{mlp}.3.weight": (head.out, head.inner),
            f"{mlp}.3.bias": (head.out,),
        }
    tensors: dict[str, Floats] = {}
    for path in files:
        with safe_open(path, "numpy") as file:
            names = {
                key: name for key in file.offset_keys() if (name := key.removeprefix("span_head.")) in shapes
            }
            tensors |= {name: np.array(file.get_tensor(key), np.float32) for key, name in names.items()}
    for name, shape in shapes.items():
        if name not in tensors or np.atleast_1d(tensors[name]).shape != (shape or (1,)):
            raise LoadError(f"{files[0]}: decision_config.json calls for span_head.{name} of shape {shape}")
    return tensors
