"""The engine for encoders: transformers' own model, without padding, and on the CPU with our kernels."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from juece_server.engines.interface import Capacity, Outputs, Plan, Segment
from juece_server.engines.torch.encoder.architectures import PACKED, ByLength
from juece_server.engines.torch.encoder.packing import Distances, Pack
from juece_server.engines.torch.memory import memory_errors, release_heap
from juece_server.engines.torch.pretrained import adapt, load_pretrained, stored_dtype
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.reads import Encoder, Whole

# How far a sample's hidden states may be from stock transformers', as a share of their length.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.2, "int8": 0.5}
_POOLS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.amax(0),
    "first": lambda states: states[0],
    "last": lambda states: states[-1],
}


class EncoderEngine:
    name = "torch"

    def __init__(
        self,
        checkpoint: Checkpoint,
        encoder: Encoder,
        device: torch.device,
        precision: str,
        threads: int | None,
    ) -> None:
        """With `threads`, it runs on the CPU kernels."""
        self.device, self._device, self.precision = str(device), device, precision
        self.notes: Sequence[str] = ()
        self._new_pack: Callable[[Sequence[Segment], torch.device], Pack] = Pack
        model = _load(checkpoint, encoder, device)
        step = 512 if device.type == "cpu" else 8192
        self.capacity = Capacity(0, 0, step_tokens=step, step_segments=step // 4)
        with torch.inference_mode():
            expected = stock_states(model)
            known = packed(model, expected)
            self._network = known or ByLength(model)
            if not known:
                if model.config.model_type in PACKED:  # the attempt has changed it
                    self._network = ByLength(model := _load(checkpoint, encoder, device))
                self.notes = [
                    f"This kind of {model.config.model_type} model batches only texts of one length."
                ]
            if threads:
                from juece_server.engines.torch.encoder.tuned import Tuned  # a GPU has no use for numba

                tuned = Tuned(precision, threads)
                tuned.install(model, bool(known))
                self._new_pack = tuned.pack
            elif precision == "bfloat16":
                _to_bfloat16(model)
            # In int8, a layer quantises itself to suit these first inputs.
            if (error := _error(self._states(sample(model)), expected)) > _TOLERANCES[precision]:
                raise LoadError(f"in {precision}, {checkpoint.name} is {error:.0%} off transformers' results")
        release_heap()

    def run(self, plan: Plan) -> Callable[[], Outputs]:
        outputs = Outputs({}, {})
        ordered = sorted(plan.segments, key=lambda segment: (_pass(segment), len(segment.tokens)))
        with memory_errors(), torch.inference_mode():
            for (classified, layers), group in groupby(ordered, _pass):
                pack = self._new_pack(segments := list(group), self._device)
                if classified:
                    logits = self._network.logits(pack).float().cpu().numpy()
                    outputs.logits.update(zip((one.handle for one in segments), logits, strict=True))
                    continue
                states = self._network.states(pack, layers or None).to("cpu", torch.float32)
                for segment, rows in zip(segments, states.split(pack.lengths.tolist()), strict=True):
                    if segment.hidden:
                        outputs.hidden[segment.handle] = rows.numpy().copy()
                    elif whole := segment.whole:
                        outputs.logits[segment.handle] = _POOLS[whole.take](rows[whole.skip :]).numpy()
        return lambda: outputs

    def _states(self, segments: Sequence[Segment]) -> Tensor:
        return self._network.states(self._new_pack(segments, self._device)).float()


def stock_states(model: Any) -> Tensor:
    """Of the sample, as transformers computes them."""
    return ByLength(model).states(Pack(sample(model), model.device)).float()


def packed(model: Any, expected: Tensor) -> ByLength | None:
    """A setting that the packed form lacks, such as DeBERTa's convolution, shows as another result."""
    if model.config.model_type not in PACKED:
        return None
    try:
        network = PACKED[model.config.model_type](model)
        found = network.states(Pack(sample(model), model.device))
    except (AttributeError, TypeError):
        return None
    return network if _error(found, expected) < _TOLERANCES["float32"] else None


def _pass(segment: Segment) -> tuple[bool, int]:
    """Segments for which this is equal run together."""
    assert segment.whole
    return segment.whole.take == "logits" and not segment.hidden, segment.whole.layers or 0


def _load(checkpoint: Checkpoint, encoder: Encoder, device: torch.device) -> Any:
    """In float32, but for the embedding, which is exact as the file has it and may be most of the model."""
    kind = transformers.AutoModelForSequenceClassification if encoder.classifies else transformers.AutoModel
    model = load_pretrained(
        kind, checkpoint, stored_dtype(checkpoint), () if encoder.classifies else "pooler."
    )
    embedding = model.get_input_embeddings()
    stays = embedding.weight if type(embedding) is torch.nn.Embedding else None
    for tensor in [*model.parameters(), *model.buffers()]:
        dtype = torch.float32 if tensor.is_floating_point() and tensor is not stays else tensor.dtype
        tensor.data = tensor.data.to(device, dtype, copy=True)  # off the mapped file, which may be replaced
    norm = next(parameter for parameter in model.parameters() if parameter.ndim == 1)
    embedding.register_forward_hook(lambda _, __, rows: rows.to(norm.dtype))
    adapt(model, checkpoint)
    return model


def _to_bfloat16(model: Any) -> None:
    for parameter in model.parameters():  # not the buffers, whose rotary frequencies need their digits
        parameter.data = parameter.data.bfloat16()
    for module in model.modules():
        if isinstance(by := getattr(module, "distances", None), Distances):
            by.keys, by.queries = by.keys.bfloat16(), by.queries.bfloat16()


def sample(model: Any) -> list[Segment]:
    """Random tokens from the common end of the vocabulary."""
    config, random = model.config, np.random.RandomState(0)
    size = min(config.vocab_size, 1 << 14)
    first, last = (getattr(config, f"{end}_token_id", None) or 0 for end in ("bos", "eos"))
    lengths = [min(length, config.max_position_embeddings - 2) for length in (72, 24)]
    rows = [(first, *random.randint(size // 8, size, length - 2).tolist(), last) for length in lengths]
    return [Segment(0, None, 0, row, whole=Whole("mean", len(row) // 2)) for row in rows]


def _error(found: Tensor, expected: Tensor) -> float:
    return float(((found - expected).norm() / expected.norm()).nan_to_num(torch.inf))
