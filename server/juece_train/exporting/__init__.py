"""Merge an adapter into its base, in the published layout or as GGUF."""

import json
import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from juece.errors import InvalidArgumentError
from juece.files import replacing, require_new
from juece_server.engines.torch.shape import Shape
from juece_server.model.checkpoint import NEEDS_SETTINGS, SETTINGS, Checkpoint, read_json
from juece_server.model.errors import LoadError
from juece_server.model.families import family_of
from juece_server.model.learnt import LEARNT
from juece_train.base import is_nli, open_trainable, supported_shape
from juece_train.exporting.card import licence_of, model_card
from juece_train.exporting.check import check_export
from juece_train.exporting.weights import write_weights

_COPIED = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json")


def export_model(
    model: str, output: Path, form: str, threads: int | None, say: Callable[[str], object]
) -> None:
    require_new(output)
    source = open_trainable(model)
    shape = None if is_nli(source) else supported_shape(source)
    if form != "safetensors" and not shape:
        raise InvalidArgumentError(f"{source.name} is an encoder, which is exported only as safetensors")
    if form != "safetensors" and not find_spec("llama_cpp"):
        raise LoadError("a GGUF file is checked with llama.cpp; install Juece with its 'gguf' extra too")
    if shape and source.decision.characters:
        shape = replace(shape, vocabulary=source.decision.characters.end)
    family, licence = family_of(source), licence_of(source)
    with replacing(output, folder=True) as draft:
        for path in [*(source.folder / name for name in _COPIED), source.own / LEARNT, *licence.files]:
            if path.exists():
                shutil.copyfile(path, draft / path.name)
        _write_configs(source, shape, family.version, draft)
        write_weights(source, shape, form, draft)
        verdict = check_export(source, family, draft, form == "gguf-q8_0", threads)
        card = model_card(source, output.name, family.version, licence, verdict)
        (draft / "README.md").write_text(card, "utf-8")
    say(verdict)
    if not licence.files:
        named = f"; its card names {licence.name}" if licence.name else ", and no card that names one"
        say(f"No licence file was found with the base model{named}. Add its terms before you share this.")
    if family.learnt.hashes:
        say(f"{LEARNT} lets anyone test whether a text was trained on. Delete it from a copy that you share.")
    if source.adapter and source.decision.temperature == 1:
        say("The model is not calibrated: its temperature is 1 until juece calibrate finds a better one.")
    say(f"Next: juece serve {shlex.quote(str(output))}")


def _write_configs(source: Checkpoint, shape: Shape | None, version: str, folder: Path) -> None:
    config = source.config | {NEEDS_SETTINGS: True}
    if shape:
        config.pop("torch_dtype", None)
        config |= {"dtype": "bfloat16", "tie_word_embeddings": shape.tied, "vocab_size": shape.vocabulary}
    if "text_config" in read_json(source.config_file):
        config["architectures"] = ["Qwen3_5ForCausalLM"]
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    changes = {"model_name": folder.name, "prompt_version": version, "layers": None}
    settings = source.decision.model_copy(update=changes).model_dump_json(indent=2, exclude_none=True)
    (folder / SETTINGS).write_text(settings, "utf-8")
