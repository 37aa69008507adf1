"""The engine for every other architecture: stock transformers, one segment at a time."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from juece_server.engines.interface import Capacity, Outputs, Plan, Segment
from juece_server.engines.torch.memory import memory_errors
from juece_server.engines.torch.modules import add_sites, name_layers
from juece_server.engines.torch.pretrained import adapt, load_pretrained
from juece_server.engines.torch.sites import Sites, Taken
from juece_server.engines.torch.weights import check_letters
from juece_server.model.checkpoint import Checkpoint


class _Snapshot(NamedTuple):
    """Keys and values that only grow are held in pieces, which snapshots with a common prefix share."""

    tokens: tuple[int, ...] = ()
    cache: Any = None  # the transformers cache without those keys and values
    pieces: tuple[list[tuple[Tensor, Tensor]], ...] = ()  # for each segment so far, for each growing layer


class StockEngine:
    name = "transformers"

    def __init__(
        self,
        checkpoint: Checkpoint,
        letters: Sequence[int],
        device: torch.device,
        precision: str,
        reason: str,
        sites: Sites | None = None,
    ) -> None:
        self.device, self.precision = str(device), precision
        self._letters = list(letters)
        self._model = load_model(checkpoint, device, getattr(torch, precision))
        if sites:
            name_layers(self._model, sites)
            add_sites(self._model, sites)
        self._accepts = inspect.signature(self._model.forward).parameters
        self._cache_name = next((n for n in ("cache", "past_key_values") if n in self._accepts), None)
        self._kept: dict[int, _Snapshot] = {}

        with torch.inference_mode():
            sample = self._try_resuming()
        notes = [f"Stock transformers runs this model: the packed pass does not implement {reason}."]
        if sample.cache is None:
            self._cache_name = None
            notes.append("This model cannot resume from a snapshot, so shared text is computed again.")
        self.notes: Sequence[str] = notes
        self.capacity = _capacity(sample, checkpoint.max_length)

    def variant(self, checkpoint: Checkpoint, letters: Sequence[int], taken: Taken) -> "StockEngine":
        check_letters(checkpoint, letters, len(self._model.get_input_embeddings().weight))
        engine = copy.copy(self)
        engine._letters = list(letters)
        return engine

    def run(self, plan: Plan) -> Callable[[], Outputs]:
        outputs = Outputs({}, {})
        parents = {segment.parent for segment in plan.segments}
        snapshots: dict[int | None, _Snapshot] = {None: _Snapshot()}
        with memory_errors(), torch.inference_mode():
            for segment in plan.segments:
                parent = snapshots.get(segment.parent) or self._kept[segment.parent or 0]
                continued = segment.keep or segment.handle in parents
                snapshots[segment.handle] = self._extend(parent, segment._replace(keep=continued), outputs)
                if segment.keep:
                    self._kept[segment.handle] = snapshots[segment.handle]
        for handle in plan.free:
            self._kept.pop(handle, None)
        return lambda: outputs

    def _try_resuming(self) -> _Snapshot:
        """A snapshot, which has a cache only if a prompt in two parts gives what it gives whole."""
        tokens, outputs = tuple(self._letters), Outputs({}, {})
        self._extend(_Snapshot(), Segment(0, None, 0, tokens * 2, hidden=True), outputs)
        rope = str(getattr(self._model.config.get_text_config(), "rope_parameters", ""))
        if "longrope" in rope or "dynamic" in rope:  # a key's rotation depends on the whole prompt's length
            return _Snapshot(tokens)
        try:
            snapshot = self._extend(_Snapshot(), Segment(1, None, 0, tokens, keep=True), outputs)
            self._extend(snapshot, Segment(2, 1, len(tokens), tokens, hidden=True), outputs)
        except (AttributeError, RuntimeError, TypeError, ValueError):  # some caches take one token at a time
            return _Snapshot(tokens)
        whole, resumed = outputs.hidden[0][len(tokens) :], outputs.hidden[2]
        error = np.linalg.norm(resumed - whole, axis=1) / np.linalg.norm(whole, axis=1)
        return snapshot if error.max() < (1e-3 if self.precision == "float32" else 0.1) else _Snapshot(tokens)

    def _extend(self, parent: _Snapshot, segment: Segment, outputs: Outputs) -> _Snapshot:
        tokens, count = parent.tokens + segment.tokens, len(segment.tokens)
        if not (self._cache_name or segment.logits or segment.hidden):
            return _Snapshot(tokens)
        arguments: dict[str, Any] = {"logits_to_keep": 1} if "logits_to_keep" in self._accepts else {}
        if self._cache_name and parent.cache is not None:
            arguments[self._cache_name] = _assemble(parent)
        ids = torch.tensor([tokens if parent.cache is None else segment.tokens], device=self.device)
        result = self._model(
            ids, use_cache=bool(self._cache_name), output_hidden_states=segment.hidden, **arguments
        )
        if segment.logits:
            outputs.logits[segment.handle] = result.logits[0, -1, self._letters].float().cpu().numpy()
        if segment.hidden:
            outputs.hidden[segment.handle] = np.array(
                result.hidden_states[-1][0, -count:].float().cpu().numpy()
            )

        cache = next((value for value in result.values() if isinstance(value, transformers.Cache)), None)
        if not (segment.keep and self._cache_name and hasattr(cache, "layers")):
            return _Snapshot(tokens)
        piece = []
        for layer in _growing(cache):
            piece.append((layer.keys[..., -count:, :].clone(), layer.values[..., -count:, :].clone()))
            layer.keys = layer.values = None
        for layer in _windowed(cache):  # these are views of longer tensors
            layer.keys, layer.values = layer.keys.clone(), layer.values.clone()
        return _Snapshot(tokens, cache, (*parent.pieces, piece))


def _growing(cache: Any) -> list[Any]:
    """The layers that append to their keys and values, and never change them."""
    return [layer for layer in _attending(cache) if not getattr(layer, "is_sliding", False)]


def _windowed(cache: Any) -> list[Any]:
    return [layer for layer in _attending(cache) if getattr(layer, "is_sliding", False)]


def _attending(cache: Any) -> list[Any]:
    return [layer for layer in cache.layers if isinstance(layer, DynamicLayer) and layer.is_initialized]


def _assemble(snapshot: _Snapshot) -> Any:
    cache = copy.deepcopy(snapshot.cache)
    for layer, pieces in zip(_growing(cache), zip(*snapshot.pieces, strict=True), strict=True):
        layer.keys, layer.values = (torch.cat(part, dim=-2) for part in zip(*pieces, strict=True))
    return cache


def _capacity(sample: _Snapshot, max_length: int) -> Capacity:
    state_bytes = 8 * max_length  # its tokens
    if sample.cache is not None:
        state_bytes += _bytes([vars(layer) for layer in sample.cache.layers])
        for layer in _windowed(sample.cache):
            token = _bytes([layer.keys, layer.values]) // layer.keys.shape[-2]
            state_bytes += token * min(layer.sliding_window, max_length)
    return Capacity(_bytes(sample.pieces) // len(sample.tokens), state_bytes, step_segments=16)


def _bytes(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_bytes, value))
    return value.nbytes if isinstance(value, Tensor) else 0


def load_model(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Any:
    model = load_pretrained(transformers.AutoModelForCausalLM, checkpoint, dtype)
    for tensor in [*model.parameters(), *model.buffers()]:
        tensor.data = tensor.data.to(device, copy=True)  # off the mapped file, which may be replaced
    adapt(model, checkpoint)
    return model
