"""What a model's base is, where it came from, and on what terms."""

from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import huggingface_hub as hub

from juece_server.engines.torch.shape import Shape, Unsupported, read_shape
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.families import family_of
from juece_server.model.families.nli import Nli
from juece_server.model.families.reread import Reread
from juece_server.model.letters import LetterFamily

Trainable: TypeAlias = LetterFamily | Reread


def is_nli(checkpoint: Checkpoint) -> bool:
    """If not, it must be a causal model of a supported shape."""
    if Nli.recognises(checkpoint):
        return True
    supported_shape(checkpoint)
    return False


def supported_shape(checkpoint: Checkpoint) -> Shape:
    if checkpoint.is_gguf:
        raise LoadError(f"{checkpoint.name} is a GGUF file; this needs the model's safetensors")
    try:
        return read_shape(checkpoint)
    except Unsupported as reason:
        raise LoadError(
            f"{checkpoint.name} has {reason}; this needs a Qwen3.5, Qwen3, Qwen2, Llama or Mistral model, "
            "or an NLI model"
        ) from None


def letter_family(checkpoint: Checkpoint) -> LetterFamily:
    family = family_of(checkpoint)
    if not isinstance(family, LetterFamily):
        raise LoadError(f"{checkpoint.name} does not answer with letters, as this needs")
    return family


def base_of(checkpoint: Checkpoint) -> tuple[str, str | None]:
    """A hub id and its commit, or else a folder. An adapter fits only the very weights it was trained on."""
    folder = checkpoint.folder
    kind, _, name = folder.parent.parent.name.partition("--")
    if folder.parent.name == "snapshots" and kind == "models":
        return name.replace("--", "/"), folder.name
    return str(folder), None


def licence_of(checkpoint: Checkpoint) -> tuple[str | None, list[Path]]:
    """The licence that the base model's card names, and its files of terms."""
    (name, commit), folder = base_of(checkpoint), checkpoint.folder
    patterns = ["LICEN[CS]E*", "NOTICE*"]
    if commit:
        with suppress(Exception):  # offline, say; the caller reports what is missing
            hub.snapshot_download(name, revision=commit, allow_patterns=["README.md", *patterns])
    card = folder / "README.md"
    named = (hub.metadata_load(card) or {}).get("license") if card.exists() else None
    return named, [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]
