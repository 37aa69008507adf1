"""The engine for encoders: transformers' own model, without padding, and on the CPU with our kernels."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from juece_server.engines.heap import release_heap
from juece_server.engines.interface import Capacity, Outputs, Plan, Segment
from juece_server.engines.torch.encoder.architectures import PACKED, ByLength
from juece_server.engines.torch.encoder.packing import Pack
from juece_server.engines.torch.encoder.scorer import Scorer
from juece_server.engines.torch.encoder.spread import Spread
from juece_server.engines.torch.memory import memory_errors
from juece_server.engines.torch.modules import add_sites, name_layers
from juece_server.engines.torch.pretrained import adapt, load_pretrained, stored_dtype
from juece_server.engines.torch.sites import Sites, Taken
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.reads import Encoder, Floats, Whole

# How far a sample's hidden states may be from stock transformers', as a share of their length.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.2, "int8": 0.5}
_POOLS: dict[str, Callable[[Floats], Floats]] = {
    "mean": lambda states: states.sum(0) / len(states),
    "max": lambda states: states.max(0),
    "first": lambda states: states[0].copy(),
    "last": lambda states: states[-1].copy(),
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
        sites: Sites | None = None,
    ) -> None:
        """With `threads`, it runs on the CPU kernels."""
        self.device, self._device, self.precision = str(device), device, precision
        self.notes: Sequence[str] = ()
        self._new_pack: Callable[[Sequence[Segment], torch.device], Pack] = Pack
        model = _load(checkpoint, encoder, device, sites)
        self._spread: Spread | None = None
        self._threading: Callable[[], AbstractContextManager[None]] = nullcontext
        self._scorer = None
        if encoder.scorer_layers is not None:
            self._scorer = Scorer(checkpoint, model.config.hidden_size, encoder.scorer_layers, device)
        weights = sum(
            parameter.numel() for name, parameter in model.named_parameters() if "embed" not in name
        )
        # A step of a small model is over so soon that the gap before the next would count.
        step = 8192 if device.type == "cuda" else 2048 if weights < 30e6 else 1024 if weights < 150e6 else 512
        self.capacity = Capacity(0, 0, step_tokens=step, step_segments=step // 8)
        with torch.inference_mode():
            expected = stock_states(model)
            known = packed(model, expected)
            if not known and model.config.model_type in PACKED:  # the attempt has changed it
                model = _load(checkpoint, encoder, device, sites)
            self._network = known or ByLength(model)
            if not known:
                self.notes = [
                    f"This kind of {model.config.model_type} model batches only texts of one length."
                ]
            if threads:
                from juece_server.engines.torch.cpu.threads import torch_threads  # a GPU has no use for numba
                from juece_server.engines.torch.encoder.fused import FUSED, fuse
                from juece_server.engines.torch.encoder.tuned import Tuned

                tuned = Tuned(precision, threads)
                self._network, self._new_pack = fuse(self._network, tuned), tuned.pack
                if self._scorer:
                    self._scorer.tune(tuned)
                self._spread = Spread(threads, tuned.space) if threads > 1 else None
                if isinstance(self._network, FUSED):  # the others leave more to torch
                    self._threading = partial(torch_threads, 1)
            elif precision == "bfloat16":
                for parameter in model.parameters():  # not the buffers: rotary frequencies need their digits
                    parameter.data = parameter.data.bfloat16()
            if sites:
                add_sites(model, sites)
            # In int8, a layer quantises itself to suit these first inputs.
            pack = self._new_pack(sample(model), device)
            with self._threading():
                found = self._network.states(pack).float()
            if (error := _error(found, expected)) > _TOLERANCES[precision]:
                raise LoadError(f"in {precision}, {checkpoint.name} is {error:.0%} off transformers' results")
            if self._scorer:
                self._scorer(found, pack, [Whole("logits", marks=tuple(range(n))) for n in pack.lengths])
        release_heap()

    def variant(self, checkpoint: Checkpoint, encoder: Encoder, taken: Taken) -> "EncoderEngine":
        return self

    def run(self, plan: Plan) -> Callable[[], Outputs]:
        outputs = Outputs({}, {})
        ordered = sorted(plan.segments, key=lambda segment: (_pass(segment), -len(segment.tokens)))
        groups, compute = (
            [list(group) for _, group in groupby(ordered, _pass)],
            partial(self._compute, outputs),
        )
        with memory_errors(), self._threading():
            if not (self._spread and self._spread.run(groups, compute)):
                for group in groups:
                    compute(group)
        return lambda: outputs

    @torch.inference_mode()
    def _compute(self, outputs: Outputs, segments: Sequence[Segment]) -> None:
        pack, (classified, layers) = self._new_pack(segments, self._device), _pass(segments[0])
        if self._scorer:
            scores = self._scorer(self._network.states(pack), pack, [one.whole for one in segments])
            outputs.logits.update(zip((one.handle for one in segments), scores, strict=True))
            return
        if classified:
            logits = self._network.logits(pack).float().cpu().numpy()
            outputs.logits.update(zip((one.handle for one in segments), logits, strict=True))
            return
        states = self._network.states(pack, layers or None).to("cpu", torch.float32).numpy()
        for segment, (start, end) in zip(segments, pairwise(pack.starts.tolist()), strict=True):
            if segment.hidden:
                outputs.hidden[segment.handle] = states[start:end].copy()
            elif whole := segment.whole:
                outputs.logits[segment.handle] = _POOLS[whole.take](states[start + whole.skip : end])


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


def _load(checkpoint: Checkpoint, encoder: Encoder, device: torch.device, sites: Sites | None) -> Any:
    """In float32, but for the embedding, which is exact as the file has it and may be most of the model."""
    kind = transformers.AutoModelForSequenceClassification if encoder.classifies else transformers.AutoModel
    # Under a scorer, its weights share a file with the head's.
    more = {} if encoder.scorer_layers is None else {"key_mapping": {r"^encoder\.(.+)": r"\1"}}
    model = load_pretrained(
        kind,
        checkpoint,
        stored_dtype(checkpoint),
        () if encoder.classifies else "pooler.",
        **more,
    )
    embedding = model.get_input_embeddings()
    stays = embedding.weight if type(embedding) is torch.nn.Embedding else None
    for tensor in [*model.parameters(), *model.buffers()]:
        dtype = torch.float32 if tensor.is_floating_point() and tensor is not stays else tensor.dtype
        tensor.data = tensor.data.to(device, dtype, copy=True)  # off the mapped file, which may be replaced
    norm = next(parameter for parameter in model.parameters() if parameter.ndim == 1)
    embedding.register_forward_hook(lambda _, __, rows: rows.to(norm.dtype))
    adapt(model, checkpoint)
    if sites:
        sites.clear()  # of any earlier attempt
        name_layers(model, sites)
    return model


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
