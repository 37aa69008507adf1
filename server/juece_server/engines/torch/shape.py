"""The sizes of a model that the packed pass can run, read from its config."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import pydantic
import torch
from pydantic import AliasChoices, BaseModel, Field, PositiveFloat, PositiveInt

from juece_server.model.checkpoint import Checkpoint, read_json
from juece_server.model.errors import LoadError

# What transformers assumes of each family when config.json is silent.
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {},
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {"num_key_value_heads": 32, "sliding_window": 4096, "use_sliding_window": False},
    "qwen3": {
        "num_key_value_heads": 32,
        "sliding_window": 4096,
        "use_sliding_window": False,
        "head_dim": 128,
    },
    "qwen3_5_text": {"num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25},
}


class Unsupported(Exception):
    """The config asks for something that the packed pass does not implement."""


@dataclass(frozen=True)
class AttentionShape:
    heads: int
    key_heads: int
    size: int  # of a head
    gated: bool  # each head's query is followed by a gate for its output
    normed: bool  # queries and keys pass a norm before they are rotated
    frequencies: tuple[float, ...]  # one for each pair of channels that is rotated


@dataclass(frozen=True)
class DeltaShape:
    heads: int
    key_heads: int
    key_size: int
    value_size: int
    taps: int  # of the convolution

    @property
    def channels(self) -> int:
        """The width of a head's query, key and value together."""
        return 2 * self.key_size + self.value_size

    @property
    def state_size(self) -> int:
        """A head's state: a [key_size, value_size] matrix, then the convolution's last `taps - 1` inputs."""
        return self.key_size * self.value_size + (self.taps - 1) * self.channels


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    hidden: int
    mlp: int
    recurrent: tuple[bool, ...]  # for each layer: the delta rule, or attention
    attention: AttentionShape
    delta: DeltaShape
    epsilon: float
    norm_offset: float  # a norm scales by this plus its weight
    biased: frozenset[str]  # the projections that have a bias
    tied: bool


class _Rope(BaseModel):
    rope_type: Literal["default", "linear", "llama3"] = Field(
        "default", validation_alias=AliasChoices("rope_type", "type")
    )
    rope_theta: PositiveFloat = 10000.0
    partial_rotary_factor: float = Field(1.0, gt=0, le=1)
    factor: PositiveFloat = 1.0
    low_freq_factor: PositiveFloat = 1.0
    high_freq_factor: PositiveFloat = 4.0
    original_max_position_embeddings: PositiveInt | None = None

    def frequencies(self, head_size: int, positions: int) -> tuple[float, ...]:
        rotated = int(head_size * self.partial_rotary_factor)
        if rotated % 2:
            raise Unsupported("an odd number of rotary channels")
        base = 1.0 / self.rope_theta ** (torch.arange(0, rotated, 2, dtype=torch.float32) / rotated)
        if self.rope_type == "linear":
            base = base / self.factor
        elif self.rope_type == "llama3":  # slows the long waves, and blends into the short ones
            turns = (self.original_max_position_embeddings or positions) / (2 * math.pi / base)
            low, high = self.low_freq_factor, self.high_freq_factor
            kept = ((turns - low) / (high - low)).clamp(0, 1)
            base = (1 - kept) * base / self.factor + kept * base
        return tuple(base.tolist())


class _Config(BaseModel):
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt
    hidden_act: Literal["silu", "swish"] = "silu"
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    is_causal: Literal[True] = True
    attn_output_gate: Literal[True] = True
    quantization_config: None = None
    per_layer_config: None = None
    sliding_window: int | None = None
    use_sliding_window: bool = True
    layer_types: list[Literal["full_attention", "linear_attention"]] | None = None
    full_attention_interval: PositiveInt = 4
    linear_num_value_heads: PositiveInt = 32
    linear_num_key_heads: PositiveInt = 16
    linear_key_head_dim: PositiveInt = 128
    linear_value_head_dim: PositiveInt = 128
    linear_conv_kernel_dim: PositiveInt = 4


def read_shape(checkpoint: Checkpoint) -> Shape:
    """Raises Unsupported, with the reason, unless the packed pass computes exactly this model."""
    outer = read_json(checkpoint.folder / "config.json")
    family, wrapper = str(checkpoint.config.get("model_type")), outer.get("model_type")
    if family not in _FAMILIES or wrapper not in (family, "qwen3_5"):
        raise Unsupported(f"the architecture {wrapper}")
    values = _FAMILIES[family] | outer | checkpoint.config
    try:
        config = _Config.model_validate(values)
        rope = _Rope.model_validate(
            values | (values.get("rope_scaling") or values.get("rope_parameters") or {})
        )
    except pydantic.ValidationError as error:
        raise Unsupported(f"this value of {error.errors()[0]['loc'][0]}") from error

    hybrid = family == "qwen3_5_text"
    if config.use_sliding_window and (config.sliding_window or math.inf) < checkpoint.max_length:
        raise Unsupported("a sliding window")
    if not hybrid and (rope.partial_rotary_factor != 1 or "linear_attention" in (config.layer_types or ())):
        raise Unsupported(f"a hybrid {family}")
    recurrent = [kind == "linear_attention" for kind in config.layer_types or ()] or [
        hybrid and (layer + 1) % config.full_attention_interval > 0
        for layer in range(config.num_hidden_layers)
    ]
    if len(recurrent) != config.num_hidden_layers:
        raise LoadError(f"{checkpoint.folder / 'config.json'}: layer_types must name each of the layers")

    size = config.head_dim or config.hidden_size // config.num_attention_heads
    attention = AttentionShape(
        heads=config.num_attention_heads,
        key_heads=config.num_key_value_heads or config.num_attention_heads,
        size=size,
        gated=hybrid,
        normed=hybrid or family == "qwen3",
        frequencies=rope.frequencies(size, config.max_position_embeddings),
    )
    delta = DeltaShape(
        heads=config.linear_num_value_heads,
        key_heads=config.linear_num_key_heads,
        key_size=config.linear_key_head_dim,
        value_size=config.linear_value_head_dim,
        taps=config.linear_conv_kernel_dim,
    )
    if attention.heads % attention.key_heads or delta.heads % delta.key_heads:
        raise LoadError(f"{checkpoint.folder / 'config.json'}: the heads must be a multiple of the key heads")
    return Shape(
        vocabulary=config.vocab_size,
        hidden=config.hidden_size,
        mlp=config.intermediate_size,
        recurrent=tuple(recurrent),
        attention=attention,
        delta=delta,
        epsilon=config.rms_norm_eps,
        norm_offset=float(hybrid),
        biased=_biased(family, config),
        tied=config.tie_word_embeddings or bool(outer.get("tie_word_embeddings")),
    )


def _biased(family: str, config: _Config) -> frozenset[str]:
    names = set()
    if family == "qwen2":
        names |= {"q_proj", "k_proj", "v_proj"}
    elif family != "mistral" and config.attention_bias:
        names |= {"q_proj", "k_proj", "v_proj", "o_proj"}
    if family == "llama" and config.mlp_bias:
        names |= {"gate_proj", "up_proj", "down_proj"}
    return frozenset(names)
