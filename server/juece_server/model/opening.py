"""Find a model's files, and download those that it needs."""

import fnmatch
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from juece_server.model.checkpoint import (
    ADAPTER_FILES,
    CHARACTER_ROWS,
    HEAD_FILE,
    NEEDS_SETTINGS,
    SETTINGS,
    STARTER,
    Checkpoint,
    FolderLayout,
    read_json,
    read_optional,
    read_settings,
    require,
)
from juece_server.model.config import Characters, DecisionConfig
from juece_server.model.errors import LoadError
from juece_server.model.families import FAMILIES
from juece_server.model.hub import Folder, fetch, is_hub_id

_DESCRIPTIONS = frozenset([SETTINGS, HEAD_FILE, "tokenizer_config.json"]).union(
    *(one.layout.signs for one in FAMILIES)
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
    named, gguf, name = _find(
        STARTER if model == STARTER.name and not Path(model).exists() else model, revision
    )
    base, lora, heads, layout = _parts(named, fetch(str(adapter)) if adapter else None)
    base.complete([layout.config, *fnmatch.filter(base.names, f"{layout.tokenizer}/*.json")])

    # An adapter changes the logits and hidden states, so the base model's temperature and head do not apply.
    own, config_file = heads or lora or base, base.path / layout.config
    config = (read_optional if layout.gguf else read_json)(config_file)
    weights = [gguf] if gguf else _weights(base, layout)
    decision = read_settings(own.path / SETTINGS, DecisionConfig)
    checkpoint = Checkpoint(
        name=decision.model_name or (f"{name}+{Path(adapter).name}" if adapter else name),
        folder=base.path,
        weights=tuple(base.path / one for one in weights),
        adapter=lora and lora.path,
        head=None,
        config=config.get("text_config", config),
        decision=decision,
        present=_DESCRIPTIONS & own.names,
        layout=layout,
        heads=heads and heads.path,
    ).cut(decision.layers)
    if not checkpoint.is_gguf:
        require(config_file)
    elif lora:
        raise LoadError("an adapter needs a safetensors base model, not a GGUF file")
    if base.missing(weights):
        check(checkpoint)
        base.complete(weights)
    own.complete([HEAD_FILE, *(ADAPTER_FILES if lora else ())])
    if lora:
        require(lora.path / ADAPTER_FILES[0])
        _tensor_names(lora.path / ADAPTER_FILES[1])
    if decision.characters:
        _check_characters(decision.characters, checkpoint.config, checkpoint.adapter)
    head = _head(checkpoint)
    trained = head or "progress.json" in own.names or (config.get(NEEDS_SETTINGS) and not lora)
    if trained and SETTINGS not in own.names:
        raise LoadError(f"{own.path / SETTINGS} is missing, and this model would answer wrongly without it")
    if decision.extraction and not head and not checkpoint.is_gguf:  # a GGUF without its head still decides
        raise LoadError(f"{own.path}: {SETTINGS} describes a span head, but no file holds one")
    return replace(checkpoint, head=head if decision.extraction else None)


def _parts(named: Folder, lora: Folder | None) -> tuple[Folder, Folder | None, Folder | None, FolderLayout]:
    """The base, any adapter, any fitted heads, and how their files lie."""
    for one in (named, lora) if lora else ():
        if _layout(one).heads:
            raise LoadError(f"{one.path} holds fitted heads, which take no adapter: serve it by itself")
    layout = _layout(lora or named)
    (lora or named).complete(filter(None, (layout.pointer, layout.heads)))
    base, heads = named, None
    if layout.heads:
        base, heads = _base(named, layout), named
    elif not lora and ADAPTER_FILES[0] in named.names and "config.json" not in named.names:
        base, lora = _base(named, layout), named
    return base, lora, heads, layout if layout.signs else _layout(base)


def _find(model: str | Path, revision: str | None) -> tuple[Folder, str | None, str]:
    """The model's folder, its GGUF file if one is named, and a name for it."""
    model, path = str(model), Path(model).expanduser()
    if path.suffix != ".gguf" or path.is_dir():
        folder = fetch(model, revision)
        return folder, None, folder.path.name if path.is_dir() else model
    parent = model.rpartition("/")[0]
    on_hub = is_hub_id(parent) and not path.parent.parent.exists()
    folder = fetch(parent, revision) if on_hub else fetch(str(require(path).parent))
    if path.name not in folder.names:
        raise LoadError(f"{parent} has no file {path.name}")
    return folder, path.name, path.stem


def _layout(folder: Folder) -> FolderLayout:
    fitting = (one.layout for one in FAMILIES if folder.names.intersection(one.layout.signs))
    return next(fitting, FolderLayout())


def _base(lora: Folder, layout: FolderLayout) -> Folder:
    if layout.base:
        name, revision = layout.base(lora.path)
    else:
        settings = read_json(lora.path / ADAPTER_FILES[0])
        name, revision = settings.get("base_model_name_or_path", ""), settings.get("revision")
    if not name:
        raise LoadError(f"{lora.path} names no base model: give the base model, and this folder as `adapter`")
    return fetch(name, revision)


def _check_characters(characters: Characters, config: dict[str, Any], adapter: Path | None) -> None:
    rows = config.get("vocab_size", 0)
    if adapter:
        with safe_open(adapter / ADAPTER_FILES[1], "numpy") as file:
            if CHARACTER_ROWS in file.offset_keys():
                rows += file.get_slice(CHARACTER_ROWS).get_shape()[0]
    if characters.end != rows:
        raise LoadError(
            f"the characters in decision_config.json call for {characters.end:,} tokens, not {rows:,}"
        )


def _weights(folder: Folder, layout: FolderLayout) -> list[str]:
    index = "model.safetensors.index.json"
    if "model.safetensors" in folder.names:
        return ["model.safetensors"]
    if index in folder.names and (shards := read_json(folder.path / index).get("weight_map")):
        return sorted(set(shards.values()))
    ggufs, where = sorted(fnmatch.filter(folder.names, "*.gguf")), folder.repository or folder.path
    ggufs = fnmatch.filter(ggufs, layout.gguf or "*") or ggufs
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


def _head(checkpoint: Checkpoint) -> Path | None:
    """The file with a span head. On the way, this finds any damaged weights."""
    weights = () if checkpoint.is_gguf else checkpoint.weights
    holders = [path for path in weights if "span_head.none_key" in _tensor_names(path)]
    if (own := checkpoint.own / HEAD_FILE).exists():
        return own
    return holders[0] if holders and not checkpoint.adapter else None
