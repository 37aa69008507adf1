"""Sentence embedding models, in the sentence-transformers layout. The nearest option is the likeliest."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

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
from juece_server.model.nearness import Nearness
from juece_server.model.reads import Encoder, Floats, Read, Take, Task, Tokens, Whole
from juece_server.model.wording import option_text

SCALE = 20.0  # of the cosines; most of these models were trained with it
_POOLS: dict[str, Take] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "cls": "first",
    "cls_token": "first",
    "lasttoken": "last",
}
_DENSE_FILES = "config.json", "model.safetensors"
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
        reading = self.positions, self._take, self._with_prefix, self._lower, self.query, self.document
        files = [one.folder / name for one in later if one.kind == "Dense" for name in _DENSE_FILES]
        hashes = [xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in files]
        self.identity = (Embedding.version, *reading), [one.kind for one in later], hashes
        self.vectors = Vectors(self.finish)
        self.nearness = Nearness(self.state_reads, partial(self._reads, self.document), self.finish)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return (checkpoint.folder / "modules.json").exists()

    def decision(self, state: str, scope: str = "") -> Decision:
        return EmbeddingDecision(self, state, scope)

    def finish(self, pooled: Any) -> Floats:
        vectors = np.asarray(pooled, np.float32)
        for module in self._later:
            vectors = module(vectors)
        return unit_length(vectors)

    def state_reads(self, state: str) -> list[Read]:
        return self._reads(self.query, "state", state)

    def _reads(self, prefix: str, field: str, text: str) -> list[Read]:
        whole = self.state_tokens(self._prepared(prefix + text), field)
        if len(whole) <= self.room:
            return [self._read(prefix, whole)]
        start = self.encode(self._prepared(prefix), "")
        parts = windows(self.state_tokens(self._prepared(text), field), max(self.room - len(start), 1))
        return [self._read(prefix, start + part) for part in parts]

    def vector_read(self, field: str, text: str) -> Read:
        tokens = self.encode_within(self._prepared(self.document + text), field, self.room)
        return self._read(self.document, tokens)

    def _prepared(self, text: str) -> str:
        return text.lower() if self._lower else text

    def _read(self, prefix: str, tokens: Tokens) -> Read:
        if not prefix or self._with_prefix:
            return self.single(tokens, Whole(self._take))
        left_out = min(len(self.encode(self._prepared(prefix), "")), len(tokens))
        return self.single(tokens, Whole(self._take, skip=len(self.tokenizer.opening) + left_out))


class EmbeddingDecision(Decision):
    def __init__(self, family: Embedding, state: str, scope: str) -> None:
        self._family, self._state, self._scope = family, state, scope
        self._reads = family.state_reads(state)
        self._vectors: Floats | None = None  # of the state: [windows, size]
        self._logits: dict[str, dict[str, float]] = {}  # by question and key

    def windows(self, ask: Ask) -> int:
        return len(self._reads) if len(self._reads) > 1 else 0

    def logits(self, ask: Ask, groups: Sequence[Described], recurs: bool) -> Task[list[list[float]]]:
        if ask.name not in self._logits:
            self._logits[ask.name] = yield from self._score(ask)
        return [[self._logits[ask.name][key] for key, _ in options] for options in groups]

    def _score(self, ask: Ask) -> Task[dict[str, float]]:
        """All of its options at once, by their keys."""
        options = yield from self._options(ask)
        if self._vectors is None:
            self._vectors = self._family.finish((yield from self.run(ask, self._reads)))
        nearness = SCALE * (options @ self._vectors.T).max(1)
        return dict(zip(dict(ask.options), nearness.tolist(), strict=True))

    def _options(self, ask: Ask) -> Task[Floats]:
        """An option lies midway between its own words and those words after the instructions.

        The instructions alone would make all options alike, but they do tell which sense of a word is meant.
        """
        vectors, question = self._family.vectors, (self._scope, *ask[1:])
        if (kept := vectors.get(question)) is not None:
            return kept
        texts = [option_text(ask, key, about) for key, about in ask.options]
        asked = [f"{ask.instructions} {text}" for text in texts] if ask.instructions else texts
        read = partial(self._family.vector_read, f"{place(ask)}: the instructions with an option")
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


def _pooling(path: Path) -> tuple[Take, bool]:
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
