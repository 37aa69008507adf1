"""A model's files and settings, as `opening` finds them. Nothing here loads weights."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pydantic
import xxhash

from juece_server.model.config import DecisionConfig, validating
from juece_server.model.errors import LoadError

M = TypeVar("M", bound=pydantic.BaseModel)

DEFAULT_MODEL = "quincyqiang/chinese-decision-unified-0.8b"
STARTER = Path(__file__).parent.parent / "starter"
HEAD_FILE, SETTINGS = "span_head.safetensors", "decision_config.json"
NEEDS_SETTINGS = "needs_decision_config"  # in the config.json of an export
CHARACTER_ROWS = "characters"  # an adapter's tensor of rows to append to the embedding
ADAPTER_FILES = "adapter_config.json", "adapter_model.safetensors"


class FolderLayout(NamedTuple):
    """Where a family's folder departs from the usual."""

    signs: tuple[str, ...] = ()  # what follows holds for a folder with one of these, and none may vanish
    config: str = "config.json"
    tokenizer: str = ""  # its folder
    pointer: str | None = None  # a head in a file of its own, which is fetched before the weights
    heads: str | None = None  # a file of heads that the family applies, in a folder that only names its base
    base: Callable[[Path], tuple[str, str | None]] | None = None  # of an adapter or heads, with a revision
    gguf: str | None = None  # the pattern of the one to take among several; it needs no config beside it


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
    layout: FolderLayout = FolderLayout()  # noqa: RUF009
    heads: Path | None = None  # a folder of heads that the family applies; no engine needs it

    @property
    def own(self) -> Path:
        """The folder that holds its settings."""
        return self.heads or self.adapter or self.folder

    @property
    def is_gguf(self) -> bool:
        return self.weights[0].suffix == ".gguf"

    @property
    def config_file(self) -> Path:
        return self.folder / self.layout.config

    @property
    def tokenizer_folder(self) -> Path:
        return self.folder / self.layout.tokenizer

    @property
    def pointer_file(self) -> Path | None:
        name = self.layout.pointer
        return self.own / name if name and name in self.present else None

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
        adapter = [self.adapter / name for name in ADAPTER_FILES] if self.adapter else []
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
        config: dict[str, Any] = self.config | {"num_hidden_layers": layers}
        if kinds := config.get("layer_types"):
            config["layer_types"] = kinds[:layers]
        return replace(self, config=config, decision=self.decision.model_copy(update={"layers": layers}))

    def keeps(self, tensor: str) -> bool:
        """False for a tensor of a layer that has been cut."""
        layer = re.search(r"\blayers?\.(\d+)\.", tensor)
        return not (self.decision.layers and layer and int(layer[1]) >= self.decision.layers)

    def check_succeeds(self, old: "Checkpoint") -> None:
        """A copy that is not finished may still load, and then answer wrongly."""
        same = self.own == old.own
        for name in sorted(old.present - self.present):
            if same or name == SETTINGS:
                raise LoadError(f"{name} has vanished from {self.own}. If that is meant, restart")

    def stamp(self) -> list[tuple[int, int, int]]:
        """Changes when one of the files does, or another takes its place. Images give all files one date."""
        found = map(Path.stat, filter(Path.exists, self.files))
        return [(one.st_ino, one.st_size, one.st_mtime_ns) for one in found]

    def digest(self) -> str:
        """A hash of the files' contents and of the settings that shape an answer.

        The settings come first in the fingerprints that users hold, so a base is read again for each adapter.
        """
        digest: Any = xxhash.xxh3_128(self.decision.digested())
        for path in [*self.files, self.tokenizer_folder / "tokenizer.json"]:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return str(digest.hexdigest())


def file_ids(paths: Iterable[Path]) -> tuple[tuple[int, ...], ...]:
    """Equal only for the very same files, untouched since."""
    found = map(Path.stat, filter(Path.exists, paths))
    return tuple((one.st_dev, one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in found)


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
