from collections.abc import Iterator
from contextlib import contextmanager

import pydantic


class LoadError(Exception):
    """A model or a server cannot start. The message is one line that names the cause."""


@contextmanager
def validating(file: object) -> Iterator[None]:
    """A bad setting becomes a LoadError that names it."""
    try:
        yield
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = "Juece does not know this setting" if first["type"] == "extra_forbidden" else first["msg"]
        where = ": ".join(filter(None, [str(file), ".".join(map(str, first["loc"]))]))
        raise LoadError(f"{where}: {cause.removeprefix('Value error, ')}") from error


@contextmanager
def loading(name: object) -> Iterator[None]:
    """Whatever goes wrong with a model's files becomes a LoadError."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:
        raise LoadError(f"cannot load {name}: {type(error).__name__}: {error}") from error
