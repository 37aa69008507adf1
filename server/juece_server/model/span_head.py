"""The span head and its decoding, in NumPy, for every engine."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from scipy.special import ndtr, softmax

from juece_server.model.config import ExtractionConfig, HeadConfig
from juece_server.model.errors import LoadError
from juece_server.model.reads import Span, SpanLayout

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


class SpanHead:
    def __init__(self, files: Sequence[Path], config: ExtractionConfig) -> None:
        self._config = config
        self._tensors = tensors = load_head(files, config.head)
        # The first layer is linear in the five parts of a span, so each part is projected once, not per span.
        size = config.head.hidden_size
        parts = np.split(tensors.pop("span_mlp.0.weight"), [size, 2 * size, 3 * size, 4 * size], axis=1)
        self._first, self._last, self._next, self._mean, width = (
            np.ascontiguousarray(part.T) for part in parts
        )
        self._widths = tensors["width.weight"] @ width + tensors["span_mlp.0.bias"]

    def find(self, hidden: Floats, layout: SpanLayout) -> list[Span] | None:
        """The spans that do not overlap, highest score first. None if a value is not finite."""
        with np.errstate(all="ignore"):
            first, last, utilities = self.utilities(hidden, layout)
        return decode(first, last, utilities, self._config) if np.isfinite(utilities).all() else None

    def utilities(self, hidden: Floats, layout: SpanLayout) -> tuple[Indices, Indices, Floats]:
        """Each candidate's first and last unit, and its utility for no entity and then for each type."""
        if layout.types:  # at the length of a hidden state
            size = hidden.shape[1]
            hidden = np.vstack(
                [np.frombuffer(layout.types, np.float32).reshape(-1, size) * size**0.5, hidden]
            )
        bounds, solid = np.array(layout.bounds), ~np.array(layout.blank)
        count, starts, ends = len(solid), bounds[:-1], bounds[1:] - 1
        by_first = hidden[starts] @ self._first
        by_last = hidden[ends] @ self._last + hidden[list(layout.following)] @ self._next
        by_unit = np.add.reduceat(hidden, starts) @ self._mean
        by_unit[starts > ends] = 0  # a unit with no tokens
        # The last layer is linear too, so it folds into the keys.
        keys = self._keys(hidden, layout)
        weight, bias = self._tensors["span_mlp.3.weight"].T @ keys, self._tensors["span_mlp.3.bias"] @ keys
        bias[1:] += self._tensors["bias"]

        firsts, lasts, utilities = [], [], []
        total = np.zeros_like(by_unit)
        for extra, by_width in enumerate(self._widths[:count]):
            total = total[: count - extra] + by_unit[extra:]
            first = np.flatnonzero(solid[: count - extra] & solid[extra:])
            last = first + extra
            tokens = (bounds[last + 1] - bounds[first]).astype(np.float32)[:, None]
            utilities.append(
                _gelu(by_first[first] + by_last[last] + total[first] / tokens + by_width) @ weight + bias
            )
            firsts.append(first)
            lasts.append(last)
        return np.concatenate(firsts), np.concatenate(lasts), np.concatenate(utilities)

    def _keys(self, hidden: Floats, layout: SpanLayout) -> Floats:
        tensors = self._tensors
        labels = np.stack([np.append(hidden[a:b].mean(axis=0), hidden[b - 1]) for a, b in layout.labels])
        inner = _gelu(labels @ tensors["type_mlp.0.weight"].T + tensors["type_mlp.0.bias"])
        types = inner @ tensors["type_mlp.3.weight"].T + tensors["type_mlp.3.bias"]
        keys: Floats = np.vstack([tensors["none_key"], types]).T / self._config.head.out**0.5
        return keys


def decode(first: Indices, last: Indices, utilities: Floats, config: ExtractionConfig) -> list[Span]:
    """The best candidates that do not overlap."""
    shift = config.none_shift if config.decision_shift is None else config.decision_shift
    kept = utilities[:, 1:].max(axis=1) > utilities[:, 0] + shift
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


def _gelu(x: Floats) -> Floats:
    result: Floats = x * ndtr(x)
    return result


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
