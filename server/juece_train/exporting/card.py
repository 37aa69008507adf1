"""An export's model card, and the terms of its base."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
import yaml

from juece_server.model.checkpoint import Checkpoint
from juece_train.base import base_of
from juece_train.corpus import Part
from juece_train.run import Run
from juece_train.selection import Selection

_TERMS = ("LICEN[CS]E*", "NOTICE*")


class Licence(NamedTuple):
    name: str | None  # as the base's card gives it
    files: list[Path]


def licence_of(source: Checkpoint) -> Licence:
    (base, commit), card = base_of(source), source.folder / "README.md"
    if commit:
        with suppress(Exception):  # offline, say; the caller reports what is missing
            hub.snapshot_download(base, revision=commit, allow_patterns=[card.name, *_TERMS])
    name = (hub.metadata_load(card) or {}).get("license") if card.exists() else None
    files = [path for pattern in _TERMS for path in sorted(source.folder.glob(pattern)) if path.is_file()]
    return Licence(name, files)


def model_card(source: Checkpoint, name: str, version: str, licence: Licence, verdict: str) -> str:
    base, commit = base_of(source)
    front = {"license": licence.name, "base_model": commit and base, "tags": ["juece", "decision-model"]}
    links = [f"[{path.name}]({path.name})" for path in licence.files]
    facts = {
        "Base model": f"{base}, commit {commit}" if commit else Path(base).name,
        "Its licence": ", ".join(filter(None, [licence.name, *links])) or "not found",
        "Prompt version": version,
        "Temperature": source.decision.temperature,
        "Extracts spans": "yes" if source.head else "no",
    }
    if source.adapter and (run := Run.around(source.adapter)):
        facts |= _training(run, source.adapter.name)
    return "\n".join(
        [
            f"---\n{yaml.safe_dump({key: value for key, value in front.items() if value})}---\n",
            f"# {name}\n",
            "A decision model: it gives probabilities for the options of a question, and generates no text. "
            "Serve its folder with `juece serve`.\n",
            *(f"- {key}: {value}" for key, value in facts.items()),
            f"\n{verdict}\n",
        ]
    )


def _training(run: Run, model: str) -> dict[str, str]:
    progress = run.progress(model)
    settings = run.manifest().settings.model_dump_json(exclude={"base", "revision", "glossary"})
    facts = {"Training": f"{len(progress.losses):,} steps, {progress.tokens:,} tokens"}
    facts["Settings"] = f"`{settings}`"
    if progress.validations:
        latest = progress.validations[-1]
        selection = Selection(run.corpus().part(Part.SELECTION), progress.too_long)
        facts[f"On the records for selection, at step {latest.step:,}"] = selection.describe(latest)
    return facts
