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
    source, gguf, name = _find(
        str(STARTER if model == STARTER.name and not Path(model).exists() else model), revision
    )
    lora = fetch(str(adapter)) if adapter else None
    name += f"+{Path(adapter).name}" if adapter else ""
    layout = _layout(lora or source)
    (lora or source).complete(filter(None, (layout.pointer, layout.heads) if layout else ()))
    heads = None
    for one in (source, lora) if lora else ():
        if (_layout(one) or FolderLayout()).heads:
            raise LoadError(f"{one.folder} holds fitted heads, which take no adapter: serve it by itself")
    if layout and layout.heads:
        heads, source = source, _base(source, layout)
    elif not lora and ADAPTER_FILES[0] in source.names and "config.json" not in source.names:
        lora, source = source, _base(source, layout or FolderLayout())
    layout = layout or _layout(source) or FolderLayout()
    source.complete([layout.config, *fnmatch.filter(source.names, f"{layout.tokenizer}/*.json")])

    # An adapter changes the logits and hidden states, so the base model's temperature and head do not apply.
    own, config_file = heads or lora or source, source.folder / layout.config
    config = (read_optional if layout.gguf else read_json)(config_file)
    weights = [gguf] if gguf else _weights(source, layout)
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
        layout=layout,
        heads=heads and heads.folder,
    ).cut(decision.layers)
    if not checkpoint.is_gguf:
        require(config_file)
    if lora and checkpoint.is_gguf:
        raise LoadError("an adapter needs a safetensors base model, not a GGUF file")
    if source.missing(weights):
        check(checkpoint)
        source.complete(weights)
    own.complete([HEAD_FILE, *(ADAPTER_FILES if lora else ())])
    if lora:
        require(lora.folder / ADAPTER_FILES[0])
        _tensor_names(lora.folder / ADAPTER_FILES[1])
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


def _find(model: str, revision: str | None) -> tuple[Folder, str | None, str]:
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


def _layout(source: Folder) -> FolderLayout | None:
    return next((one.layout for one in FAMILIES if source.names.intersection(one.layout.signs)), None)


def _base(lora: Folder, layout: FolderLayout) -> Folder:
    if layout.base:
        name, revision = layout.base(lora.folder)
    else:
        settings = read_json(lora.folder / ADAPTER_FILES[0])
        name, revision = settings.get("base_model_name_or_path", ""), settings.get("revision")
    if not name:
        raise LoadError(
            f"{lora.folder} names no base model: give the base model, and this folder as `adapter`"
        )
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


def _weights(source: Folder, layout: FolderLayout) -> list[str]:
    folder, index = source.folder, "model.safetensors.index.json"
    if "model.safetensors" in source.names:
        return ["model.safetensors"]
    if index in source.names and (shards := read_json(folder / index).get("weight_map")):
        return sorted(set(shards.values()))
    ggufs, where = sorted(fnmatch.filter(source.names, "*.gguf")), source.repository or folder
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


def _head(checkpoint: Checkpoint, own: Path) -> Path | None:
    """The file with a span head. On the way, this finds any damaged weights."""
    weights = () if checkpoint.is_gguf else checkpoint.weights
    holders = [path for path in weights if "span_head.none_key" in _tensor_names(path)]
    if (own / HEAD_FILE).exists():
        return own / HEAD_FILE
    return holders[0] if holders and not checkpoint.adapter else None
