"""An export's weights: the base's with the adapter merged in, and the span head."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from juece_server.engines.torch.adapter import Adapter, plain_name
from juece_server.engines.torch.shape import Shape
from juece_server.model.checkpoint import HEAD_FILE, Checkpoint
from juece_server.model.span_head import load_head
from juece_train.exporting.gguf_file import write_gguf

_TEXT_MODEL = ("embed_tokens.", "layers.", "norm.", "lm_head.")


def write_weights(source: Checkpoint, shape: Shape | None, form: str, folder: Path) -> None:
    """An encoder has no `shape`."""
    head = {}
    if source.head and source.decision.extraction:
        tensors = load_head(source.head_files, source.decision.extraction.head)
        head = {f"span_head.{name}": torch.from_numpy(tensor) for name, tensor in tensors.items()}
    if shape and form == "safetensors":  # the published layout, with the head in the same file
        prefix = "model.language_model." if source.config["model_type"] == "qwen3_5_text" else "model."
        weights = {
            name if name.startswith("lm_head.") else prefix + name: tensor.bfloat16().contiguous()
            for name, tensor in _merged_causal(source)
        }
        save_file(weights | head, folder / "model.safetensors", {"format": "pt"})
        return
    if shape:
        kind = form.removeprefix("gguf-").upper()
        path = folder / f"{folder.name}-{kind}.gguf"
        write_gguf(path, source, shape, _merged_causal(source), quantised=kind == "Q8_0")
    else:
        save_file(dict(_merged_encoder(source)), folder / "model.safetensors", {"format": "pt"})
    if head:
        save_file(head, folder / HEAD_FILE)


def _merged_causal(source: Checkpoint) -> Iterator[tuple[str, Tensor]]:
    """The text model's tensors, by their plain names."""
    adapter = Adapter(source.adapter)
    for saved, tensor in _stored(source):
        if (name := plain_name(saved)).startswith(_TEXT_MODEL) and "rotary_emb" not in name:
            if name.endswith(".weight"):
                tensor = adapter.merge(name, tensor)
            # The output layer must be as tall as the embedding, though only its letters are read.
            tall = name.startswith(("embed_tokens.", "lm_head."))
            yield name, adapter.extend(tensor) if tall else tensor
    adapter.check_used()


def _merged_encoder(source: Checkpoint) -> Iterator[tuple[str, Tensor]]:
    """Its tensors keep their names and types."""
    adapter = Adapter(source.adapter)
    for name, tensor in _stored(source):
        yield name, adapter.merge(name, tensor).to(tensor.dtype) if name.endswith(".weight") else tensor
    adapter.check_used()


def _stored(source: Checkpoint) -> Iterator[tuple[str, Tensor]]:
    for path in source.weights:
        with safe_open(path, "pt") as file:
            yield from ((name, file.get_tensor(name)) for name in filter(source.keeps, file.offset_keys()))
