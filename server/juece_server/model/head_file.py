"""`head.pt`, a torch file beside an adapter: a pointer head, and the model that it belongs to."""

import fnmatch
import pickle
from pathlib import Path
from typing import Any, Literal
from zipfile import ZipFile

from pydantic import BaseModel

from juece_server.model.config import Temperature, validating
from juece_server.model.errors import LoadError

NOT_PLAIN = "is damaged, or holds more than tensors and plain values"


class HeadFile(BaseModel, frozen=True, extra="allow"):
    """Its other keys record how it was trained."""

    base: str
    base_revision: str | None = None
    head: dict[str, Any]  # the tensors, by name
    temperature: Temperature = 1.0
    weights: Literal["lora"] = "lora"
    option_isolation: bool = False
    special_embeddings: bool = False


class _Skipped(dict[Any, Any]):
    """Stands for a tensor, or a container of torch's."""

    def __init__(self, *_: object) -> None:
        pass


class _Settings(pickle.Unpickler):
    """Imports and calls nothing that the file names, so the front needs no torch."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in ("torch", "collections") and name not in ("set", "encode"):
            raise pickle.UnpicklingError(name)
        return _Skipped

    def persistent_load(self, _: object) -> None:
        pass


def read_head_file(path: Path) -> HeadFile:
    """Its settings. A worker reads the tensors."""
    try:
        with ZipFile(path) as archive:
            (pickled,) = fnmatch.filter(archive.namelist(), "*/data.pkl")
            content = _Settings(archive.open(pickled)).load()
    except Exception as error:  # a bad pickle may raise anything
        raise LoadError(f"{path} {NOT_PLAIN}") from error
    with validating(path):
        head = HeadFile.model_validate(content)
    for name, value in head:
        if value is True:
            raise LoadError(f"{path}: {name}: Juece does not implement this setting")
    return head
