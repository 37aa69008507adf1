"""Sentence embedding models, in the sentence-transformers layout. The nearest option is the likeliest."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import xxhash
from pydantic import TypeAdapter
from safetensors.numpy import load_file

from juece.questions import QuestionType
from juece.requests import Ask, Described
from juece_server.model.checkpoint import Checkpoint, FolderLayout, read_json, read_optional, require
from juece_server.model.encoders import EncoderFamily, Vectors, unit_length, windows
from juece_server.model.errors import LoadError
from juece_server.model.family import Decision, place
from juece_server.model.limits import too_long
from juece_server.model.nearness import Nearness
from juece_server.model.reads import Encoder, Floats, Read, Task, Tokens, Whole
from juece_server.model.wording import option_text

SCALE = 20.0  # of the cosines; most of these models were trained with it
_POOLS: dict[str, Literal["mean", "max", "first", "last"]] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "cls": "first",
    "cls_token": "first",
    "lasttoken": "last",
}
_ACTIVATIONS = {"Tanh": np.tanh, "Identity": np.positive}


class _Module(NamedTuple):
    kind: str
    folder: Path


class Embedding(EncoderFamily):
    version = "embedding-v1"
    layout = FolderLayout(("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"))
    question_types: tuple[QuestionType, ...] = ("choice", "score")  # on nouls such models are near chance
    network = Encoder(classifies=False)

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        folder = checkpoint.folder
        pooling, *later = _modules(folder)
        self._take, self._with_prefix = _pooling(pooling.folder / "config.json")
        self._later = [_dense(one.folder) if one.kind == "Dense" else unit_length for one in later]
        settings = read_optional(folder / "sentence_bert_config.json")
        self.positions = min(self.positions, settings.get("max_seq_length") or self.positions)
        self._lower = bool(settings.get("do_lower_case"))
        self.query, self.document = _prefixes(read_optional(folder / "config_sentence_transformers.json"))
        files = [
            path
            for one in later
            if one.kind == "Dense"
            for path in (one.folder / "config.json", one.folder / "model.safetensors")
        ]
        self.identity = (
            (
                Embedding.version,
                self.positions,
                self._take,
                self._with_prefix,
                self._lower,
                self.query,
                self.document,
            ),
            [one.kind for one in later],
            [xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in files],
        )
        self.vectors = Vectors(self.finish)
        self.nearness = Nearness(self.state_reads, partial(self._reads, self.document), self.finish)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return (checkpoint.folder / "modules.json").exists()

    def decision(self, state: str, scope: str = "") -> Decision:
        return _Decision(self, state, scope)

    def finish(self, pooled: Any) -> Floats:
        vectors = np.asarray(pooled, np.float32)
        for module in self._later:
            vectors = module(vectors)
        return unit_length(vectors)

    def state_reads(self, state: str) -> list[Read]:
        return self._reads(self.query, "state", state)

    def _reads(self, prefix: str, field: str, text: str) -> list[Read]:
        whole = self.state_tokens(self._prepared(prefix + text), field)
        if len(whole) <= self._room:
            return [self._read(prefix, whole)]
        start = self.encode(self._prepared(prefix), "")
        parts = windows(self.state_tokens(self._prepared(text), field), max(self._room - len(start), 1))
        return [self._read(prefix, start + part) for part in parts]

    def option_read(self, where: str, text: str) -> Read:
        field = f"{where}: the instructions with an option"
        tokens = self.encode(self._prepared(self.document + text), field, self._room)
        if len(tokens) > self._room:
            raise too_long(field, len(tokens), self._room)
        return self._read(self.document, tokens)

    @property
    def _room(self) -> int:
        return self.positions - len(self.tokenizer.opening) - len(self.tokenizer.closing)

    def _prepared(self, text: str) -> str:
        return text.lower() if self._lower else text

    def _read(self, prefix: str, tokens: Tokens) -> Read:
        skip = 0
        if prefix and not self._with_prefix:
            skip = len(self.tokenizer.opening) + min(
                len(self.encode(self._prepared(prefix), "")), len(tokens)
            )
        return self.single(tokens, Whole(self._take, skip=skip))


class _Decision(Decision):
    def __init__(self, family: Embedding, state: str, scope: str) -> None:
        self._family, self._scope, self._reads = family, scope, family.state_reads(state)
        self._state: Floats | None = None  # [windows, size]
        self._logits: dict[str, dict[str, float]] = {}  # by question and key

    def windows(self, ask: Ask) -> int:
        return len(self._reads) if len(self._reads) > 1 else 0

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        if ask.name not in self._logits:
            family = self._family
            options = yield from self._options(ask)
            if self._state is None:
                self._state = family.finish((yield from self.run(ask, self._reads)))
            nearness = SCALE * (options @ self._state.T).max(1)
            self._logits[ask.name] = dict(
                zip((key for key, _ in ask.options), nearness.tolist(), strict=True)
            )
        known = self._logits[ask.name]
        return [[known[key] for key, _ in options] for options in groups]

    def _options(self, ask: Ask) -> Task[Floats]:
        """An option lies midway between its own words and those words after the instructions.

        The instructions alone would make all options alike, but they do tell which sense of a word is meant.
        """
        vectors, question = self._family.vectors, (self._scope, *ask[1:])
        if (kept := vectors.get(question)) is not None:
            return kept
        texts = [option_text(ask, key, about) for key, about in ask.options]
        asked = [f"{ask.instructions} {text}" for text in texts] if ask.instructions else texts
        read = partial(self._family.option_read, place(ask))
        found = yield from vectors.of(texts + asked, read, self, place(ask), self._scope)
        return vectors.put(question, unit_length(found[: len(texts)] + found[len(texts) :]), asked)


def _modules(folder: Path) -> list[_Module]:
    """Those after the network, of which the first is the pooling."""
    listed = TypeAdapter(list[dict[str, Any]]).validate_json(require(folder / "modules.json").read_bytes())
    kinds = [
        one["type"].rpartition(".")[2] if one["type"].startswith("sentence_transformers.") else one["type"]
        for one in listed
    ]
    paths = [one.get("path", "") for one in listed]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"} or paths[0]:
        raise LoadError(
            f"{folder / 'modules.json'} lists {', '.join(kinds)}. Juece takes a Transformer "
            "in the top folder and a Pooling, and after them Dense and Normalize"
        )
    return [_Module(kind, folder / Path(path).name) for kind, path in zip(kinds[1:], paths[1:], strict=True)]


def _pooling(path: Path) -> tuple[Literal["mean", "max", "first", "last"], bool]:
    """How to pool, and whether a prefix counts."""
    config = read_json(path)
    flags = [
        key.removeprefix("pooling_mode_")
        for key, on in config.items()
        if key.startswith("pooling_mode_") and on
    ]
    modes = config.get("pooling_mode") or flags or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if mode not in _POOLS:
        raise LoadError(f"{path} pools by {mode}; Juece takes one of mean, max, cls and lasttoken")
    return _POOLS[mode], config.get("include_prompt", True)


def _dense(folder: Path) -> Any:
    config, tensors = read_json(folder / "config.json"), load_file(require(folder / "model.safetensors"))
    name = config.get("activation_function", "Tanh").rpartition(".")[2]
    if name not in _ACTIVATIONS or config.get("use_residual"):
        raise LoadError(f"{folder}: Juece takes a Dense module with Tanh or Identity, and without a residual")
    weight, bias = tensors["linear.weight"].astype(np.float32), tensors.get("linear.bias", np.float32(0))
    return lambda vectors: _ACTIVATIONS[name](vectors @ weight.T + bias)


def _prefixes(config: dict[str, Any]) -> tuple[str, str]:
    """For the state, which is the query, and for the options, which are the documents."""
    prompts = config.get("prompts") or {}
    default = prompts.get(config.get("default_prompt_name")) or ""
    document = next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), default)
    return prompts.get("query") or default, document
