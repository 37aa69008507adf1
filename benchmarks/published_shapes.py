"""Checkpoints of other authors' decision models, in their layouts and real shapes, with random weights."""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import processors

from benchmarks import shapes

_SIZES = "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"
_LAYAS = {"laya": ((28, 1024, 2624, 16), 512, 192), "laya-multilingual": ((22, 768, 1152, 12), 1024, 256)}
POINTER_LAYERS = 4  # of its 32. In float32, as its authors run it on a CPU, the whole takes 17 GB
_HEAD_SIZE = 256


def build(name: str) -> Path:
    folder = Path(name) if Path(name).is_dir() else shapes.CACHE / "models" / name
    if not folder.exists():
        torch.manual_seed(0)
        family, _, size = name.partition("-")
        with shapes.publish(folder) as draft:
            if family == "laya":
                _laya(name, draft)
            else:
                {"decider": _decider, "kev": _kev, "pointer": _pointer}[family](size, draft)
    return folder


def _laya(name: str, folder: Path) -> None:
    """The requests are Chinese, so both shapes get Qwen's tokenizer."""
    from laya.common import DecisionModel

    (sizes, row, question), words = _LAYAS[name], shapes.tokenizer()
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "mask", "pad")}
    words.add_special_tokens(list(roles.values()))
    words.post_processor = processors.BertProcessing(*((x, words.token_to_id(x)) for x in ("[SEP]", "[CLS]")))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **roles)
    tokenizer.save_pretrained(folder / "tokenizer")
    config = transformers.ModernBertConfig(
        vocab_size=len(tokenizer),
        bos_token_id=tokenizer.cls_token_id,
        eos_token_id=tokenizer.sep_token_id,
        **{f"{role}_id": words.token_to_id(token) for role, token in roles.items()},
        **dict(zip(_SIZES, sizes, strict=True)),
    )
    config.save_pretrained(folder / "encoder")
    _write(folder / "encoder" / "config.json", global_attn_every_n_layers=3, layer_norm_eps=config.norm_eps)
    with torch.device("meta"):
        tensors = DecisionModel(transformers.AutoModel.from_config(config)).state_dict()
    for key, tensor in tensors.items():
        tensors[key] = _noise(*tensor.shape).add_(tensor.ndim == 1 and key.endswith("weight")).half()
    save_file(tensors, folder / "model.safetensors")
    settings = {"encoder": name, "head_layers": 2, "act_costs": {"escalate": 0.5}}
    _write(folder / "rl_agent_config.json", max_len=row, head_max_len=question, **settings)


def _decider(size: str, folder: Path) -> None:
    for path in shapes.build(size).iterdir():
        (folder / path.name).hardlink_to(path)
    (folder / "decision_config.json").unlink()
    _write(folder / "decision_config.json")  # the span head among these weights is not used
    _write(folder / "decider_config.json", isolated_levels=True, neutralize_none=False)


def _kev(size: str, folder: Path) -> None:
    """Everybody merges the adapter, so one of a single layer will do."""
    base, (_, width, inner, *_) = str(shapes.build(size).resolve()), shapes.SHAPES[size]
    layer = "base_model.model.layers.0.mlp.down_proj"
    factors = {f"{layer}.lora_A.weight": _noise(16, inner), f"{layer}.lora_B.weight": _noise(width, 16) / 8}
    save_file(factors, folder / "adapter_model.safetensors")
    lora = {"peft_type": "LORA", "r": 16, "lora_alpha": 32, "target_modules": ["down_proj"]}
    _write(folder / "adapter_config.json", base_model_name_or_path=base, **lora)
    _write(folder / "training_config.json", args={"head_dim": _HEAD_SIZE})
    head = _linear("q", _HEAD_SIZE, width) | _linear("k", _HEAD_SIZE, width)
    torch.save({"base": base, "head": head, "head_dim": _HEAD_SIZE, "temperature": 2.0}, folder / "head.pt")


def _pointer(size: str, folder: Path) -> None:
    folder.rmdir()
    weights, width = shapes.build(size, folder, POINTER_LAYERS) / "model.safetensors", shapes.SHAPES[size][1]
    head = {"norm.weight": 1 + _noise(width), "norm.bias": _noise(width)} | _linear("prior", 1, _HEAD_SIZE)
    head |= _linear("query", _HEAD_SIZE, width) | _linear("key", _HEAD_SIZE, width)
    tensors = load_file(weights) | {f"pointer_head.{name}": tensor for name, tensor in head.items()}
    weights.unlink()  # it is still mapped
    save_file(tensors, weights, {"format": "pt"})
    settings = {"prompt_version": "pointer-joint-zh-v1", "pointer": {"hidden_size": width}}
    _write(folder / "decision_config.json", extraction=None, **settings)


def _noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape).mul_(shape[-1] ** -0.5)


def _linear(name: str, outputs: int, inputs: int) -> dict[str, torch.Tensor]:
    return {f"{name}.weight": _noise(outputs, inputs), f"{name}.bias": _noise(outputs)}


def _write(path: Path, **settings: object) -> None:
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))
