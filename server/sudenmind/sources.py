"""From a file, a folder or a hub id to the dialogues to train on and those to evaluate on."""

import fnmatch
import heapq
import logging
import re
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePath

import huggingface_hub

from sudenmind import hub
from sudenmind.chatml import Dialogue
from sudenmind.errors import DialogueError
from sudenmind.formats import SPLITS, SUFFIXES, read_dialogues

log = logging.getLogger(__name__)

HELD_OUT_SHARE, MOST_HELD_OUT = 0.05, 2000
_METADATA = {"dataset_info.json", "dataset_infos.json"}


def load_dialogues(
    source: str, dev: Path | None = None, limit: int | None = None
) -> tuple[list[Dialogue], list[Dialogue]]:
    """The training and dev dialogues, at most `limit` of each. Without a dev split, some are held out."""
    files = _find(source, with_dev=dev is None)
    if dev:
        files = {path: split for path, split in files.items() if not path.samefile(dev)} | {dev: "dev"}
    found: dict[str, list[Dialogue]] = {"train": [], "dev": [], "test": []}
    for path, split in files.items():
        log.info("Reading %s", path)
        for own_split, dialogue in read_dialogues(path):
            if dev and own_split and (own_split == "dev") != (split == "dev"):
                continue
            if len(kept := found[own_split or split]) != limit:
                kept.append(dialogue)
            elif not own_split:
                break
    for name, split in (source, "train"), (dev, "dev"):
        if name and not any(found[split]):
            raise DialogueError(f"{name} has no dialogues")
    return (found["train"], found["dev"]) if found["dev"] else _hold_out(found["train"])


def _find(source: str, with_dev: bool) -> dict[Path, str]:
    """Local files, each with its split."""
    path = Path(source)
    if path.is_file():
        return {path: "train"}
    if path.is_dir():
        names = (str(file.relative_to(path)) for file in path.rglob("*") if file.is_file())
        return {path / name: split for name, split in _choose(source, names, with_dev).items()}
    repository, _, pattern = source.partition(":")
    with hub.downloading(repository):
        listed = huggingface_hub.list_repo_files(repository, repo_type="dataset")
    chosen = _choose(source, fnmatch.filter(listed, pattern or "*"), with_dev)
    with hub.downloading(repository):
        return {
            Path(huggingface_hub.hf_hub_download(repository, name, repo_type="dataset")): split
            for name, split in chosen.items()
        }


def _choose(source: str, names: Iterable[str], with_dev: bool) -> dict[str, str]:
    """Split files by the words of their names. Those that name no split stand in for a missing `train`."""
    files: dict[str | None, list[str]] = {"train": [], "dev": [], "test": [], None: []}
    for name in sorted(names):
        parts = PurePath(name.lower()).parts
        if parts[-1].endswith(SUFFIXES) and parts[-1] not in _METADATA and all(p[0] != "." for p in parts):
            words = re.findall("[a-z]+", name.lower())
            files[next((SPLITS[word] for word in reversed(words) if word in SPLITS), None)].append(name)
    if not (train := files["train"] or files[None]):
        raise DialogueError(f"{source} has no file to train on ({', '.join(SUFFIXES)})")
    return dict.fromkeys(train, "train") | dict.fromkeys(files["dev"] if with_dev else [], "dev")


def _hold_out(dialogues: list[Dialogue]) -> tuple[list[Dialogue], list[Dialogue]]:
    """By content, so that the choice is the same each time and no copy of a dev dialogue is trained on."""
    distinct = set(dialogues)
    if len(distinct) < 2:
        raise DialogueError("there is one dialogue, so none can be held out. Add more, or give `dev`")
    count = min(max(1, round(HELD_OUT_SHARE * len(distinct))), MOST_HELD_OUT)
    dev = heapq.nsmallest(count, distinct, key=lambda d: (zlib.crc32("".join(m.text for m in d).encode()), d))
    held = set(dev)
    return [dialogue for dialogue in dialogues if dialogue not in held], dev
