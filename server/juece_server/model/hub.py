"""Turn a hub id into a local folder."""

from functools import partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from juece_server.model.errors import LoadError
from juece_server.threads import in_daemon_thread

PUBLISHED = "quincyqiang/chinese-decision"
PATIENCE = 8  # seconds for the hub's first answer
# No pickles and no code: only these are fetched, and only from the top folder.
_snapshot = partial(
    hub.snapshot_download,
    allow_patterns=["*.json", "*.jinja", "*.safetensors", "*.gguf"],
    ignore_patterns="*/*",
)


def fetch(name: str, revision: str | None = None) -> Path:
    """The folder that `name` names, downloaded if need be.

    A model that is already downloaded is used without asking the hub, so it starts offline and does not
    change between restarts. Name a revision to get a newer one.
    """
    if Path(name).expanduser().is_dir():
        if revision:
            raise LoadError(f"{name} is a folder, so it has no revision {revision!r}")
        return Path(name).expanduser().resolve()
    if name.count("/") != 1 or name.startswith(("/", ".", "~")):
        raise LoadError(f"{name} is not a folder, a .gguf file, starter or a hub id such as owner/model")
    try:
        return _download(name, revision)
    except errors.HFValidationError as error:
        raise LoadError(f"{name} is not a folder or a valid hub id") from error
    except errors.RevisionNotFoundError as error:
        raise LoadError(f"{name} has no revision {revision!r}") from error
    except errors.RepositoryNotFoundError as error:
        raise LoadError(f"{name} is not a folder or a model on the hub (if private, set HF_TOKEN)") from error
    except Exception as error:  # the hub's client passes on whatever its HTTP library raises
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise LoadError(
            f"cannot download {name} from {hub.constants.ENDPOINT} ({cause}). Set HF_ENDPOINT to a mirror, "
            "or download the model from ModelScope and give its folder"
        ) from error


def _download(name: str, revision: str | None) -> Path:
    cached = _cached(name, revision)
    if cached and _is_known_whole(name, revision):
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


def _is_known_whole(name: str, revision: str | None) -> bool:
    """A cached snapshot has been checked against the model's list of files, if that list is cached too."""
    try:
        return bool(hub.get_cached_repo_tree(name, revision=revision))
    except errors.CachedRepoTreeNotFoundError:
        return False


def _ask_hub(name: str, revision: str | None) -> None:
    """On a thread that can be abandoned: a dropped packet or a slow DNS outlasts the client's timeout."""
    try:
        in_daemon_thread(lambda: hub.model_info(name, revision=revision, timeout=PATIENCE)).result(PATIENCE)
    except TimeoutError:
        raise TimeoutError(f"no answer in {PATIENCE} s") from None
