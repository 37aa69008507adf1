"""Find a model's files and read its settings. Nothing here loads weights."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic
import xxhash
from safetensors import SafetensorError, safe_open

from juece_server.model.config import Characters, DecisionConfig
from juece_server.model.errors import LoadError
from juece_server.model.hub import fetch

DEFAULT_MODEL = "quincyqiang/chinese-decision-unified-0.8b"
STARTER = Path(__file__).parent.parent / "starter"
HEAD_FILE = "span_head.safetensors"
CHARACTER_ROWS = "characters"  # an adapter's tensor of rows to append to the embedding


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path  # holds config.json and the tokenizer
    weights: tuple[Path, ...]  # safetensors files, or one GGUF file
    adapter: Path | None  # a folder with a LoRA adapter
    head: Path | None  # the safetensors file that holds `span_head.*`, if the model extracts
    config: dict[str, Any]  # config.json; of a multimodal model, the part for text
    decision: DecisionConfig

    @property
    def is_gguf(self) -> bool:
        return self.weights[0].suffix == ".gguf"

    @property
    def max_length(self) -> int:
        """The longest prompt, in tokens."""
        positions = self.config.get("max_position_embeddings") or self.config.get("n_positions")
        return min(self.decision.max_length, positions or self.decision.max_length)

    @property
    def files(self) -> list[Path]:
        """Every file that an engine or the span head reads."""
        adapter = [self.adapter / name for name in _ADAPTER_FILES] if self.adapter else []
        head = [self.head] if self.head else []
        return list(dict.fromkeys([self.folder / "config.json", *self.weights, *adapter, *head]))

    @property
    def head_files(self) -> Sequence[Path]:
        """A head among sharded weights may lie in several of them."""
        return self.weights if self.head in self.weights else [self.head] if self.head else []

    def stamp(self) -> list[tuple[int, int]]:
        """Changes when one of the files does."""
        return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, filter(Path.exists, self.files))]

    def digest(self) -> str:
        """A hash of the files' contents and of the settings that shape an answer."""
        digest = xxhash.xxh3_128(self.decision.digested())
        for path in [*self.files, self.folder / "tokenizer.json"]:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        return digest.hexdigest()


_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")


def open_checkpoint(
    model: str | Path, adapter: str | Path | None = None, revision: str | None = None
) -> Checkpoint:
    """Open a hub id, a folder, a `.gguf` file or `starter`. A folder with only an adapter names its base."""
    if model == STARTER.name and not Path(model).exists():
        model = STARTER
    path = Path(model).expanduser()
    gguf = require(path).absolute() if path.suffix == ".gguf" and not path.is_dir() else None
    folder = gguf.parent if gguf else fetch(str(model), revision)
    name = gguf.stem if gguf else folder.name if path.is_dir() else str(model)
    lora = fetch(str(adapter)) if adapter else None
    name += f"+{Path(adapter).name}" if adapter else ""
    if not lora and (folder / _ADAPTER_FILES[0]).exists() and not (folder / "config.json").exists():
        lora, settings = folder, read_json(folder / _ADAPTER_FILES[0])
        if not settings.get("base_model_name_or_path"):
            raise LoadError(f"{lora} names no base model: give the base model, and this folder as `adapter`")
        folder = fetch(settings["base_model_name_or_path"], settings.get("revision"))

    config = read_json(folder / "config.json")
    weights = (gguf,) if gguf else _weights(folder)
    if lora:
        if weights[0].suffix == ".gguf":
            raise LoadError("an adapter needs a safetensors base model, not a GGUF file")
        require(lora / _ADAPTER_FILES[0])
        _tensor_names(lora / _ADAPTER_FILES[1])
    # An adapter changes the logits and hidden states, so the base model's temperature and head do not apply.
    decision = _decision_config((lora or folder) / "decision_config.json")
    config = config.get("text_config", config)
    if decision.characters:
        _check_characters(decision.characters, config, lora)
    return Checkpoint(
        name=decision.model_name or name,
        folder=folder,
        weights=weights,
        adapter=lora,
        head=_head(lora or folder, () if lora else weights) if decision.extraction else None,
        config=config,
        decision=decision,
    )


def require(path: Path) -> Path:
    if not path.is_file():
        raise LoadError(f"{path} is missing")
    return path


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(require(path).read_bytes())
    except ValueError as error:
        raise LoadError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise LoadError(f"{path} must hold a JSON object")
    return value


def read_optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _decision_config(path: Path) -> DecisionConfig:
    try:
        return DecisionConfig.model_validate(read_optional(path))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise LoadError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def _check_characters(characters: Characters, config: dict[str, Any], adapter: Path | None) -> None:
    rows = config.get("vocab_size", 0)
    if adapter:
        with safe_open(adapter / _ADAPTER_FILES[1], "numpy") as file:
            if CHARACTER_ROWS in file.offset_keys():
                rows += file.get_slice(CHARACTER_ROWS).get_shape()[0]
    if characters.end != rows:
        raise LoadError(
            f"the characters in decision_config.json call for {characters.end:,} tokens, not {rows:,}"
        )


def _weights(folder: Path) -> tuple[Path, ...]:
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists() or index.exists():
        single = (folder / "model.safetensors").exists()
        names = {"model.safetensors"} if single else set(read_json(index).get("weight_map", {}).values())
        files = tuple(folder / name for name in sorted(names))
        if any([_tensor_names(file) for file in files]):  # noqa: C419 (every file is checked)
            return files
    ggufs = tuple(sorted(folder.glob("*.gguf")))
    if len(ggufs) > 1:
        raise LoadError(
            f"{folder} holds several models; name one of {', '.join(file.name for file in ggufs)}"
        )
    if not ggufs:
        raise LoadError(
            f"{folder} has no model.safetensors and no .gguf file (pickled weights are not loaded)"
        )
    return ggufs


def _tensor_names(path: Path) -> list[str]:
    try:
        with safe_open(require(path), "numpy") as file:
            return list(file.keys())
    except SafetensorError as error:
        raise LoadError(f"{path} is damaged: {error}") from error


def _head(folder: Path, weights: tuple[Path, ...]) -> Path | None:
    if (folder / HEAD_FILE).exists():
        return folder / HEAD_FILE
    if weights and weights[0].suffix == ".gguf":
        return None  # a unified model converted without its head still decides
    for path in weights:
        if "span_head.none_key" in _tensor_names(path):
            return path
    raise LoadError(f"{folder}: decision_config.json describes a span head, but no file holds one")
