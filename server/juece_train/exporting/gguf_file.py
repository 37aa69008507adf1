"""Write a model in GGUF, as llama.cpp expects each architecture."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor

from juece_server.engines.torch.shape import DeltaShape, Shape
from juece_server.model.checkpoint import Checkpoint, read_json
from juece_server.model.errors import LoadError

_ARCHITECTURES = {
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
}


def write_gguf(
    path: Path, source: Checkpoint, shape: Shape, tensors: Iterable[tuple[str, Tensor]], quantised: bool
) -> None:
    if all(shape.recurrent):  # llama.cpp would abort
        raise LoadError(f"{source.name} has too few layers for GGUF: none of them attends")
    architecture = _ARCHITECTURES[source.config["model_type"]]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(path.stem)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if quantised else gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_sizes(writer, source.config, shape)
    _add_vocabulary(writer, source, shape)
    names = gguf.get_tensor_name_map(architecture, len(shape.recurrent))
    for name, tensor in tensors:
        tensor = tensor.float()
        if ".linear_attn." in name:
            tensor = _recurrent(name, tensor, shape.delta)
        elif name.endswith("norm.weight"):
            tensor = tensor + shape.norm_offset
        elif architecture == gguf.MODEL_ARCH.LLAMA and (".q_proj." in name or ".k_proj." in name):
            # llama.cpp rotates neighbouring channels here, where transformers pairs a head's two halves.
            tensor = tensor.unflatten(0, (-1, 2, shape.attention.size // 2)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType.F32
        if tensor.ndim == 2 and "conv1d" not in name:
            blocks = quantised and tensor.shape[1] % 32 == 0
            kind = gguf.GGMLQuantizationType.Q8_0 if blocks else gguf.GGMLQuantizationType.BF16
        known = name if name.startswith("lm_head.") else f"model.{name}".replace(".dt_bias", ".dt_proj.bias")
        if not (theirs := names.get_name(known, (".weight", ".bias"))):
            raise LoadError(f"GGUF has no place for the tensor {name}")
        writer.add_tensor(theirs, gguf.quantize(tensor.contiguous().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _recurrent(name: str, tensor: Tensor, delta: DeltaShape) -> Tensor:
    """Value heads that share a key head are neighbours in transformers. In llama.cpp they take turns."""
    part = name.partition(".linear_attn.")[2].removesuffix(".weight")
    if part == "norm":
        return tensor
    tensor = -tensor.exp() if part == "A_log" else tensor[:, 0] if part == "conv1d" else tensor
    axis = int(part == "out_proj")
    keys = 2 * delta.key_heads * delta.key_size * (part in ("in_proj_qkv", "conv1d"))
    values = torch.arange(keys, tensor.shape[axis]).view(delta.key_heads, delta.heads // delta.key_heads, -1)
    return tensor.index_select(axis, torch.cat([torch.arange(keys), values.transpose(0, 1).flatten()]))


def _add_sizes(writer: gguf.GGUFWriter, config: dict[str, Any], shape: Shape) -> None:
    rope = config | (config.get("rope_scaling") or config.get("rope_parameters") or {})
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise LoadError("a model with scaled rotary positions cannot be written as GGUF; export safetensors")
    attention, delta = shape.attention, shape.delta
    writer.add_block_count(len(shape.recurrent))
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.mlp)
    writer.add_head_count(attention.heads)
    writer.add_head_count_kv(attention.key_heads)
    writer.add_key_length(attention.size)
    writer.add_value_length(attention.size)
    writer.add_layer_norm_rms_eps(shape.epsilon)
    writer.add_rope_freq_base(rope.get("rope_theta", 10000.0))
    writer.add_rope_dimension_count(2 * len(attention.frequencies))
    if writer.arch == "qwen35":
        writer.add_rope_dimension_sections([*rope.get("mrope_section", (11, 11, 10)), 0][:4])
        writer.add_array("qwen35.attention.recurrent_layers", shape.recurrent)
        writer.add_full_attention_interval(config.get("full_attention_interval", 4))
        writer.add_ssm_conv_kernel(delta.taps)
        writer.add_ssm_state_size(delta.key_size)
        writer.add_ssm_group_count(delta.key_heads)
        writer.add_ssm_time_step_rank(delta.heads)
        writer.add_ssm_inner_size(delta.heads * delta.value_size)


def _add_vocabulary(writer: gguf.GGUFWriter, source: Checkpoint, shape: Shape) -> None:
    """Juece reads tokenizer.json, but llama.cpp loads no file without a vocabulary."""
    tokenizer = read_json(source.folder / "tokenizer.json")
    model, splitter = tokenizer["model"], str(tokenizer.get("pre_tokenizer"))
    if "merges" not in model or "ByteLevel" not in splitter:
        raise LoadError(
            "only a model with a byte-level BPE tokenizer can be written as GGUF; export safetensors"
        )
    entries = {number: (text, gguf.TokenType.NORMAL) for text, number in model["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        entries[added["id"]] = added["content"], kind
    listed = [entries.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(shape.vocabulary)]
    writer.add_tokenizer_model("gpt2")
    by_family = {"qwen35": "qwen35", "llama": "smollm" if "Digits" in splitter else "llama-bpe"}
    writer.add_tokenizer_pre(by_family.get(writer.arch, "qwen2"))
    writer.add_token_list([text for text, _ in listed])
    writer.add_token_types([int(kind) for _, kind in listed])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]])
    if isinstance(end := source.config.get("eos_token_id"), int):
        writer.add_eos_token_id(end)
