"""What a model's base is, and where it came from."""

from pathlib import Path
from typing import TypeAlias

from juece_server.engines.torch.shape import Shape, Unsupported, read_shape
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.families import check_trainable, family_of
from juece_server.model.families.nli import Nli
from juece_server.model.families.reread import Reread
from juece_server.model.letters import LetterFamily
from juece_server.model.opening import open_checkpoint

Trainable: TypeAlias = LetterFamily | Reread


def open_trainable(model: str, revision: str | None = None) -> Checkpoint:
    checkpoint = open_checkpoint(model, revision=revision, check=check_trainable)
    check_trainable(checkpoint)  # `check` sees only one whose weights are still to be downloaded
    return checkpoint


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


def on_hub(folder: Path) -> tuple[str, str] | None:
    """The hub id and commit of a folder in the hub's cache."""
    kind, _, name = folder.parent.parent.name.partition("--")
    if folder.parent.name == "snapshots" and kind == "models":
        return name.replace("--", "/"), folder.name
    return None


def base_of(checkpoint: Checkpoint) -> tuple[str, str | None]:
    """A hub id and its commit, or else a folder. An adapter fits only the very weights it was trained on."""
    return on_hub(checkpoint.folder) or (str(checkpoint.folder), None)
