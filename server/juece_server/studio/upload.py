"""What the page sends to be evaluated."""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from juece import values
from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece_server.fields import Fields

Columns = Annotated[list[str], Field(max_length=512, default_factory=list)]
Share = Annotated[float, Field(ge=1e-9, le=1 - 1e-9)]


class Options(Fields):
    """Those of `juece eval` and `juece thresholds` that name no file and no host."""

    text: Columns
    gold: Columns
    sheet: str | None = None
    header_row: int | None = Field(None, ge=1)
    no_header: bool = False
    separator: str | None = None
    encoding: str | None = None
    flips: int = Field(0, ge=0, le=3)
    max_error: Share = 0.02
    level: Share = 0.95
    models: list[str] = Field([""], min_length=1, max_length=2)  # a second is compared with the first


class File(NamedTuple):
    name: str
    content: bytes

    def save(self, folder: Path) -> Path:
        with using_temporary_folder():
            folder.mkdir()
            (folder / self.name).write_bytes(self.content)
        return folder / self.name


class Upload(NamedTuple):
    data: File
    task: File | None
    options: Options


def read_upload(body: Mapping[str, Any]) -> Upload:
    task = None if body.get("task") is None else read_file(body["task"], "task")
    return Upload(read_file(body.get("data"), "data"), task, Options.read(body.get("options", {}), "options"))


@contextmanager
def using_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FailedPreconditionError(
            f"the server cannot work in its temporary folder ({error.strerror or error}); set TMPDIR"
        ) from None


def read_file(given: object, field: str) -> File:
    fields = values.mapping(given, field, ("name", "base64"))
    name = re.sub(r"[^\w .-]", "_", values.text(fields.get("name"), f"{field}: name"))[-60:]
    try:
        content = base64.b64decode(values.text(fields.get("base64"), f"{field}: base64"), validate=True)
    except ValueError:
        raise InvalidArgumentError(f"{field} is not valid base64") from None
    return File(name.strip(". ") or field, content)
