"""Turn a hub id into a local folder. The small files come first, so that a model can be refused cheaply."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub import errors

from juece_server.model.errors import LoadError
from juece_server.threads import in_daemon_thread

PUBLISHED = "quincyqiang/chinese-decision"
PATIENCE = 8  # seconds for the hub's first answer
_OTHERS = ". Other models may still download: try starter, or facebook/bart-large-mnli for English"
# No pickles and no code. The only folders are those of an embedding model's modules, such as 1_Pooling.
_snapshot = partial(
    hub.snapshot_download,
    allow_patterns=["*.json", "*.jinja", "[0-9]_*/model.safetensors"],
    ignore_patterns="?[!_]*/*",
)


class Folder(NamedTuple):
    """A model's folder. One from the hub has its small files, and gets others when they are wanted."""

    path: Path
    names: frozenset[str]  # of all its files
    repository: str | None = None

    def missing(self, names: Iterable[str]) -> list[str]:
        """Those of these files that are still to be downloaded."""
        listed = self.names.intersection(names) if self.repository else ()
        return [name for name in listed if not (self.path / name).exists()]

    def complete(self, names: Iterable[str]) -> None:
        if self.repository and (patterns := list(map(glob.escape, self.missing(names)))):
            with _downloading(self.repository, self.path.name):
                hub.snapshot_download(self.repository, revision=self.path.name, allow_patterns=patterns)


def fetch(name: str, revision: str | None = None) -> Folder:
    """A model that is already downloaded is used without asking the hub.

    So it starts offline, and does not change between restarts. Name a revision to get a newer one.
    """
    if Path(name).expanduser().is_dir():
        if revision:
            raise LoadError(f"{name} is a folder, so it has no revision {revision!r}")
        folder = Path(name).expanduser().resolve()
        return Folder(folder, frozenset(path.name for path in folder.iterdir()))
    if not is_hub_id(name):
        raise LoadError(f"{name} is not a folder, a .gguf file, starter or a hub id such as owner/model")
    with _downloading(name, revision):
        folder = _download(name, revision)
    return Folder(folder, _listed(name, revision) or frozenset(path.name for path in folder.iterdir()), name)


def is_hub_id(name: str) -> bool:
    return name.count("/") == 1 and not name.startswith(("/", ".", "~"))


def keep_to_mirror() -> None:
    """If HF_ENDPOINT names a mirror, large files must come from there too, and not from Xet's host."""
    if hub.constants.ENDPOINT != "https://huggingface.co":
        hub.constants.HF_HUB_DISABLE_XET = True


@contextmanager
def _downloading(name: str, revision: str | None) -> Iterator[None]:
    keep_to_mirror()
    others = _OTHERS if name.startswith(PUBLISHED) else ""
    try:
        yield
    except errors.HFValidationError as error:
        raise LoadError(f"{name} is not a folder or a valid hub id") from error
    except errors.RevisionNotFoundError as error:
        raise LoadError(f"{name} has no revision {revision!r}") from error
    except errors.RepositoryNotFoundError as error:
        raise LoadError(
            f"{name} is not a folder or a model on the hub (if private, set HF_TOKEN){others}"
        ) from error
    except Exception as error:  # the hub's client passes on whatever its HTTP library raises
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        if isinstance(error, errors.HfHubHTTPError):
            cause = f"HTTP {error.response.status_code} {error.response.reason_phrase}"
        raise LoadError(
            f"cannot download {name} from {hub.constants.ENDPOINT} ({cause}). Set HF_ENDPOINT to a mirror, "
            f"or download the model from ModelScope and give its folder{others}"
        ) from error


def _download(name: str, revision: str | None) -> Path:
    cached = _cached(name, revision)
    if cached and _listed(name, revision):
        return cached
    try:
        _ask_hub(name, revision)
    except Exception:
        # Another library's copy. transformers leaves out the file with a published model's temperature.
        if cached and ((cached / "decision_config.json").exists() or not name.startswith(PUBLISHED)):
            return cached
        raise
    return Path(_snapshot(name, revision=revision))


def _cached(name: str, revision: str | None) -> Path | None:
    try:
        return Path(_snapshot(name, revision=revision, local_files_only=True))
    except errors.LocalEntryNotFoundError:
        return None


def _listed(name: str, revision: str | None) -> frozenset[str]:
    """The model's files, if their list is cached. A cached snapshot has then been checked against it."""
    try:
        return frozenset(file.path for file in hub.get_cached_repo_tree(name, revision=revision))
    except errors.CachedRepoTreeNotFoundError:
        return frozenset()


def _ask_hub(name: str, revision: str | None) -> None:
    """On a thread that can be abandoned: a dropped packet or a slow DNS outlasts the client's timeout."""
    try:
        in_daemon_thread(lambda: hub.model_info(name, revision=revision, timeout=PATIENCE)).result(PATIENCE)
    except TimeoutError:
        raise TimeoutError(f"no answer in {PATIENCE} s") from None
