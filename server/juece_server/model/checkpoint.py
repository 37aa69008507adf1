"""Find a model's files and read its settings. Nothing here loads weights."""

import fnmatch
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import xxhash
from safetensors import SafetensorError, safe_open

from juece_server.model.config import Characters, DecisionConfig, validating
from juece_server.model.errors import LoadError
from juece_server.model.head_file import POINTER_FILE, read_head_file
from juece_server.model.hub import Source, fetch, is_hub_id

M = TypeVar("M", bound=pydantic.BaseModel)

DEFAULT_MODEL = "quincyqiang/chinese-decision-unified-0.8b"
STARTER = Path(__file__).parent.parent / "starter"
HEAD_FILE, SETTINGS = "span_head.safetensors", "decision_config.json"
NEEDS_SETTINGS = "needs_decision_config"  # in the config.json of an export
CHARACTER_ROWS = "characters"  # an adapter's tensor of rows to append to the embedding
AGENT_SETTINGS, DECIDER_SETTINGS = "rl_agent_config.json", "decider_config.json"
UNMERGED_POINTER = "pointer_head.pt"  # beside the adapter of a Chinese Decision training run
# Beside AGENT_SETTINGS, these lie in folders of their own.
_NESTED_CONFIG, _NESTED_TOKENIZER = "encoder/config.json", "tokenizer"


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path  # holds config.json and the tokenizer
    weights: tuple[Path, ...]  # safetensors files, or one GGUF file
    adapter: Path | None  # a folder with a LoRA adapter
    head: Path | None  # the safetensors file that holds `span_head.*`, if the model extracts
    config: dict[str, Any]  # config.json; of a multimodal model, the part for text
    decision: DecisionConfig
    present: frozenset[str] = frozenset()  # the files that it has of those that a model may lack

    @property
    def is_gguf(self) -> bool:
        return self.weights[0].suffix == ".gguf"

    @property
    def config_file(self) -> Path:
        return _config_file(self.folder)

    @property
    def tokenizer_folder(self) -> Path:
        return self.folder / _NESTED_TOKENIZER if (self.folder / AGENT_SETTINGS).exists() else self.folder

    @property
    def pointer_file(self) -> Path | None:
        return (self.adapter or self.folder) / POINTER_FILE if POINTER_FILE in self.present else None

    @property
    def architectures(self) -> list[str]:
        return self.config.get("architectures") or []

    @property
    def max_length(self) -> int:
        """The longest prompt, in tokens."""
        positions = self.config.get("max_position_embeddings") or self.config.get("n_positions")
        return min(self.decision.max_length, positions or self.decision.max_length)

    @property
    def files(self) -> list[Path]:
        """Every file that an engine or a head reads."""
        adapter = [self.adapter / name for name in _ADAPTER_FILES] if self.adapter else []
        files = [self.config_file if self.config else None, *self.weights, *adapter]
        return list(dict.fromkeys(filter(None, [*files, self.head, self.pointer_file])))

    @property
    def head_files(self) -> Sequence[Path]:
        """A head among sharded weights may lie in several of them."""
        return self.weights if self.head in self.weights else [self.head] if self.head else []

    def cut(self, layers: int | None) -> "Checkpoint":
        """With only its first layers."""
        if not layers or layers == (depth := self.config.get("num_hidden_layers", 0)):
            return self
        if self.is_gguf or not depth or self.config.get("is_encoder_decoder"):
            raise LoadError(f"`layers` cannot shorten {self.name}")
        if layers > depth:
            raise LoadError(f"`layers` is {layers}, but {self.name} has only {depth}")
        config = self.config | {"num_hidden_layers": layers}
        if kinds := config.get("layer_types"):
            config["layer_types"] = kinds[:layers]
        return replace(self, config=config, decision=self.decision.model_copy(update={"layers": layers}))

    def keeps(self, tensor: str) -> bool:
        """False for a tensor of a layer that has been cut."""
        layer = re.search(r"\blayers?\.(\d+)\.", tensor)
        return not (self.decision.layers and layer and int(layer[1]) >= self.decision.layers)

    def check_succeeds(self, old: "Checkpoint") -> None:
        """A copy that is not finished may still load, and then answer wrongly."""
        same = (self.adapter or self.folder) == (old.adapter or old.folder)
        for name in sorted(old.present - self.present):
            if same or name == SETTINGS:
                raise LoadError(
                    f"{name} has vanished from {self.adapter or self.folder}. If that is meant, restart"
                )

    def stamp(self) -> list[tuple[int, int]]:
        """Changes when one of the files does."""
        return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, filter(Path.exists, self.files))]

    def digest(self) -> str:
        """A hash of the files' contents and of the settings that shape an answer."""
        digest = xxhash.xxh3_128(self.decision.digested())
        for path in [*self.files, self.tokenizer_folder / "tokenizer.json"]:
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        return digest.hexdigest()


_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
_DESCRIPTIONS = frozenset(
    [
        SETTINGS,
        HEAD_FILE,
        AGENT_SETTINGS,
        DECIDER_SETTINGS,
        POINTER_FILE,
        UNMERGED_POINTER,
        "tokenizer_config.json",
        "modules.json",
        "sentence_bert_config.json",
        "config_sentence_transformers.json",
    ]
)


def open_checkpoint(
    model: str | Path,
    adapter: str | Path | None = None,
    revision: str | None = None,
    check: Callable[[Checkpoint], object] = lambda _: None,
) -> Checkpoint:
    """Open a hub id, a folder, a `.gguf` file or `starter`. A folder with only an adapter names its base.

    Before weights are downloaded, `check` sees the checkpoint without them, and may refuse it.
    """
    source, gguf, name = _find(
        str(STARTER if model == STARTER.name and not Path(model).exists() else model), revision
    )
    lora = fetch(str(adapter)) if adapter else None
    name += f"+{Path(adapter).name}" if adapter else ""
    (lora or source).complete([POINTER_FILE])
    if not lora and _ADAPTER_FILES[0] in source.names and "config.json" not in source.names:
        lora, source = source, _base(source)
    if AGENT_SETTINGS in source.names:
        source.complete([_NESTED_CONFIG, *fnmatch.filter(source.names, f"{_NESTED_TOKENIZER}/*.json")])

    # An adapter changes the logits and hidden states, so the base model's temperature and head do not apply.
    own, config_file = lora or source, _config_file(source.folder)
    config = (read_optional if DECIDER_SETTINGS in source.names else read_json)(config_file)
    weights = [gguf] if gguf else _weights(source)
    decision = read_settings(own.folder / SETTINGS, DecisionConfig)
    checkpoint = Checkpoint(
        name=decision.model_name or name,
        folder=source.folder,
        weights=tuple(source.folder / one for one in weights),
        adapter=lora and lora.folder,
        head=None,
        config=config.get("text_config", config),
        decision=decision,
        present=_DESCRIPTIONS & own.names,
    ).cut(decision.layers)
    if not checkpoint.is_gguf:
        require(config_file)
    if lora and checkpoint.is_gguf:
        raise LoadError("an adapter needs a safetensors base model, not a GGUF file")
    if source.missing(weights):
        check(checkpoint)
        source.complete(weights)
    own.complete([HEAD_FILE, *(_ADAPTER_FILES if lora else ())])
    if lora:
        require(lora.folder / _ADAPTER_FILES[0])
        _tensor_names(lora.folder / _ADAPTER_FILES[1])
    if decision.characters:
        _check_characters(decision.characters, checkpoint.config, checkpoint.adapter)
    head = _head(checkpoint, own.folder)
    if SETTINGS not in own.names and (
        head or "progress.json" in own.names or (config.get(NEEDS_SETTINGS) and not lora)
    ):
        raise LoadError(f"{own.folder / SETTINGS} is missing, and this model would answer wrongly without it")
    if decision.extraction and not head and not checkpoint.is_gguf:  # a GGUF without its head still decides
        raise LoadError(f"{own.folder}: {SETTINGS} describes a span head, but no file holds one")
    return replace(checkpoint, head=head if decision.extraction else None)


def _find(model: str, revision: str | None) -> tuple[Source, str | None, str]:
    """The model's folder, its GGUF file if one is named, and a name for it."""
    path = Path(model).expanduser()
    if path.suffix != ".gguf" or path.is_dir():
        source = fetch(model, revision)
        return source, None, source.folder.name if path.is_dir() else model
    parent = model.rpartition("/")[0]
    on_hub = is_hub_id(parent) and not path.parent.parent.exists()
    source = fetch(parent, revision) if on_hub else fetch(str(require(path).parent))
    if path.name not in source.names:
        raise LoadError(f"{parent} has no file {path.name}")
    return source, path.name, path.stem


def _base(lora: Source) -> Source:
    if POINTER_FILE in lora.names:
        head = read_head_file(lora.folder / POINTER_FILE)
        name, revision = head.base, head.base_revision
    else:
        settings = read_json(lora.folder / _ADAPTER_FILES[0])
        name, revision = settings.get("base_model_name_or_path", ""), settings.get("revision")
    if not name:
        raise LoadError(
            f"{lora.folder} names no base model: give the base model, and this folder as `adapter`"
        )
    return fetch(name, revision)


def _config_file(folder: Path) -> Path:
    return folder / (_NESTED_CONFIG if (folder / AGENT_SETTINGS).exists() else "config.json")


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


def read_settings(path: Path, kind: type[M], notes: Sequence[str] = ()) -> M:
    """The keys in `notes` change no answer, and are left out."""
    with validating(path):
        return kind.model_validate(
            {key: value for key, value in read_optional(path).items() if key not in notes}
        )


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


def _weights(source: Source) -> list[str]:
    folder, index = source.folder, "model.safetensors.index.json"
    if "model.safetensors" in source.names:
        return ["model.safetensors"]
    if index in source.names and (shards := read_json(folder / index).get("weight_map")):
        return sorted(set(shards.values()))
    ggufs, where = sorted(fnmatch.filter(source.names, "*.gguf")), source.repository or folder
    if DECIDER_SETTINGS in source.names:  # one model at several precisions
        ggufs = fnmatch.filter(ggufs, "*Q8_0.gguf") or ggufs
    if len(ggufs) > 1:
        raise LoadError(f"{where} holds several models: {', '.join(ggufs)}. Name one, as {where}/{ggufs[0]}")
    if not ggufs:
        raise LoadError(
            f"{where} has no model.safetensors and no .gguf file (pickled weights are not loaded)"
        )
    return ggufs


def _tensor_names(path: Path) -> list[str]:
    try:
        with safe_open(require(path), "numpy") as file:
            return list(file.keys())
    except SafetensorError as error:
        raise LoadError(f"{path} is damaged: {error}") from error


def _head(checkpoint: Checkpoint, own: Path) -> Path | None:
    """The file with a span head. On the way, this finds any damaged weights."""
    weights = () if checkpoint.is_gguf else checkpoint.weights
    holders = [path for path in weights if "span_head.none_key" in _tensor_names(path)]
    if (own / HEAD_FILE).exists():
        return own / HEAD_FILE
    return holders[0] if holders and not checkpoint.adapter else None
