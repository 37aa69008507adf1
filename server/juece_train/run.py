"""A run's folder: its settings, its records and its saved models."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from juece.errors import InvalidArgumentError
from juece.evaluation.records import Record
from juece.files import recover, replacing
from juece_server.model.learnt import LEARNT, Learnt, write_learnt
from juece_train.corpus import Corpus, Part, digest, write_corpus
from juece_train.settings import Settings

OPTIMIZER_FILE = "optimizer.safetensors"  # only `last` has one


class Manifest(BaseModel):
    format: Literal["juece-training-run"] = "juece-training-run"
    version: Literal[1] = 1
    settings: Settings
    base: str  # a hash of its files
    records: str  # and of these


class Validation(BaseModel):
    step: int
    loss: float
    scores: dict[str, float]  # each source's accuracy and span F1
    decision_shift: float

    @property
    def score(self) -> float:
        return fmean(self.scores.values())


class Progress(BaseModel):
    following: tuple[int, int] = (0, 0)  # where the schedule goes on
    share: float = 0.0  # of the run that is done
    tokens: int = 0
    losses: list[float] = []  # one for each step
    validations: list[Validation] = []  # that of step 0 is the base's
    too_long: set[str] = set()
    unreachable: set[str] = set()


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self._data = folder, folder / "data"

    @classmethod
    def around(cls, model: Path | None) -> Self | None:
        """The run that saved this model, if it still lies there."""
        return cls(model.parent) if model and (model.parent / "data" / "run.json").exists() else None

    def manifest(self) -> Manifest:
        try:
            return Manifest.model_validate_json((self._data / "run.json").read_bytes())
        except ValidationError:
            raise InvalidArgumentError(
                f"{self.folder} is damaged, or from a later release of Juece"
            ) from None

    def corpus(self) -> Corpus:
        self.manifest()
        return Corpus(self._data)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InvalidArgumentError(f"another process is training in {self.folder}") from None
            yield
        finally:
            os.close(descriptor)

    def begin(self, settings: Settings, base: str, records: Iterable[Record], resume: bool) -> None:
        """Start a run in the folder, or check that it holds this one."""
        for name in ("data", "best", "last"):
            recover(self.folder / name)
        begun = (self._data / "run.json").exists()
        if begun and resume:
            self._check(settings, base, digest(records))
            return
        # A run that ended before it saved a model has nothing to lose.
        if any(path != self._data or not begun for path in self.folder.iterdir()):
            advice = "a run; add `resume`, or" if begun else "other files;"
            raise InvalidArgumentError(f"{self.folder} holds {advice} name a new folder")
        with replacing(self._data, folder=True) as draft:
            draft.chmod(0o700)  # it holds a copy of the records
            written = write_corpus(draft, records, settings.hold_out, settings.seed)
            settings.check_sources(Corpus(draft).sources)
            manifest = Manifest(settings=settings, base=base, records=written)
            (draft / "run.json").write_text(manifest.model_dump_json(indent=2), "utf-8")

    def write_learnt(self, base: Learnt) -> Path:
        """Hash the training texts once, for each saved model to copy."""
        write_learnt(self._data, (one.state for one in self.corpus().part(Part.TRAINING) if one.gold), base)
        (self._data / LEARNT).chmod(0o600)
        return self._data / LEARNT

    def progress(self, model: str) -> Progress:
        return Progress.model_validate_json((self.folder / model / "progress.json").read_bytes())

    def _check(self, settings: Settings, base: str, records: str) -> None:
        earlier = self.manifest()
        changes = [
            f"`{name}` was {old}, not {getattr(settings, name)}"
            for name, old in earlier.settings
            if name not in ("base", "revision", "glossary") and old != getattr(settings, name)
        ]
        if [*settings.glossary.items()] != [*earlier.settings.glossary.items()]:  # their order counts too
            changes.append("the glossary has changed")
        if base != earlier.base:
            changes.append("the base model has changed")
        if records != earlier.records:
            changes.append("the records have changed")
        if changes:
            raise InvalidArgumentError(f"{self.folder} cannot be resumed: {'; '.join(changes)}")
