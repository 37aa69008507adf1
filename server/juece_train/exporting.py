"""Merge an adapter into its base, in the published layout or as GGUF."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
import yaml
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from juece.errors import InvalidArgumentError
from juece.files import replacing, require_new
from juece_server.engines.torch.adapter import Adapter, plain_name
from juece_server.engines.torch.shape import Shape
from juece_server.model.checkpoint import HEAD_FILE, NEEDS_SETTINGS, Checkpoint, read_json
from juece_server.model.errors import LoadError
from juece_server.model.families import check_trainable, family_of
from juece_server.model.opening import open_checkpoint
from juece_server.model.span_head import load_head
from juece_train.agreement import check_agreement
from juece_train.base import base_of, is_nli, licence_of, supported_shape
from juece_train.gguf_file import write_gguf
from juece_train.run import Progress, Run

_COPIED = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json")
_TEXT_MODEL = ("embed_tokens.", "layers.", "norm.", "lm_head.")


def export_model(
    model: str, output: Path, form: str, threads: int | None, say: Callable[[str], object]
) -> None:
    require_new(output)
    source = open_checkpoint(model, check=check_trainable)
    check_trainable(source)
    shape, quantised = None if is_nli(source) else supported_shape(source), form == "gguf-q8_0"
    if form != "safetensors" and not shape:
        raise InvalidArgumentError(f"{source.name} is an encoder, which is exported only as safetensors")
    if form != "safetensors" and not find_spec("llama_cpp"):
        raise LoadError("a GGUF file is checked with llama.cpp; install Juece with its 'gguf' extra too")
    if shape and source.decision.characters:
        shape = replace(shape, vocabulary=source.decision.characters.end)
    licence, terms = licence_of(source)
    with replacing(output, folder=True) as draft:
        for path in [*(source.folder / name for name in _COPIED), *terms]:
            if path.exists():
                shutil.copyfile(path, draft / path.name)
        _write_configs(source, shape, draft, output.name)
        head = {}
        if source.head and source.decision.extraction:
            tensors = load_head(source.head_files, source.decision.extraction.head)
            head = {f"span_head.{name}": torch.from_numpy(tensor) for name, tensor in tensors.items()}
        if not shape:
            save_file(dict(_merged_encoder(source)), draft / "model.safetensors", {"format": "pt"})
        elif form == "safetensors":
            prefix = "model.language_model." if source.config["model_type"] == "qwen3_5_text" else "model."
            weights = {
                name if name.startswith("lm_head.") else prefix + name: tensor.bfloat16().contiguous()
                for name, tensor in _merged(source)
            }
            save_file(weights | head, draft / "model.safetensors", {"format": "pt"})
            del weights
            head = {}
        else:
            path = draft / f"{output.name}-{'Q8_0' if quantised else 'BF16'}.gguf"
            write_gguf(path, source, shape, _merged(source), quantised)
        if head:
            save_file(head, draft / HEAD_FILE)
        verdict = check_agreement(model, draft, Run.around(source.adapter), quantised, threads)
        (draft / "README.md").write_text(_card(source, output.name, licence, terms, verdict), "utf-8")
    say(verdict)
    if not terms:
        named = f"; its card names {licence}" if licence else ", and no card that names one"
        say(f"No licence file was found with the base model{named}. Add its terms before you share this.")
    if source.adapter and source.decision.temperature == 1:
        say("The model is not calibrated; juece calibrate does that.")
    say(f"Next: juece serve {output}")


def _merged(source: Checkpoint) -> Iterator[tuple[str, Tensor]]:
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


def _write_configs(source: Checkpoint, shape: Shape | None, folder: Path, name: str) -> None:
    config = source.config | {NEEDS_SETTINGS: True}
    if shape:
        config.pop("torch_dtype", None)
        config |= {"dtype": "bfloat16", "tie_word_embeddings": shape.tied, "vocab_size": shape.vocabulary}
    if "text_config" in read_json(source.folder / "config.json"):
        config["architectures"] = ["Qwen3_5ForCausalLM"]
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    version = family_of(source).version
    decision = source.decision.model_copy(
        update={"model_name": name, "prompt_version": version, "layers": None}
    )
    (folder / "decision_config.json").write_text(
        decision.model_dump_json(indent=2, exclude_none=True), "utf-8"
    )


def _card(source: Checkpoint, name: str, licence: str | None, terms: list[Path], verdict: str) -> str:
    base, commit = base_of(source)
    front = {"license": licence, "base_model": commit and base, "tags": ["juece", "decision-model"]}
    files = ", ".join(f"[{path.name}]({path.name})" for path in terms)
    facts = {
        "Base model": f"{base}, commit {commit}" if commit else Path(base).name,
        "Its licence": ", ".join(filter(None, [licence, files])) or "not found",
        "Prompt version": family_of(source).version,
        "Temperature": source.decision.temperature,
        "Extracts spans": "yes" if source.head else "no",
    }
    if (run := Run.around(source.adapter)) and source.adapter:
        progress = Progress.model_validate_json((source.adapter / "progress.json").read_bytes())
        facts["Training"] = f"{len(progress.losses):,} steps, {progress.tokens:,} tokens"
        facts["Settings"] = (
            f"`{run.manifest().settings.model_dump_json(exclude={'base', 'revision', 'glossary'})}`"
        )
        for scored in progress.validations[-1:]:
            for metric, score in scored.scores.items():
                facts[f"{metric}, on the records for model selection at step {scored.step:,}"] = (
                    f"{score:.1%}"
                )
    return "\n".join(
        [
            f"---\n{yaml.safe_dump({key: value for key, value in front.items() if value})}---\n",
            f"# {name}\n",
            "A decision model: it gives probabilities for the options of a question, and generates no text. "
            "Serve its folder with `juece serve`.\n",
            *(f"- {key}: {value}" for key, value in facts.items()),
            f"\n{verdict}\n",
        ]
    )
