from collections.abc import Iterator
from contextlib import contextmanager


class LoadError(Exception):
    """A model or a server cannot start. The message is one line that names the cause."""


@contextmanager
def load_errors(name: object) -> Iterator[None]:
    """Whatever goes wrong with a model's files becomes a LoadError."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:
        raise LoadError(f"cannot load {name}: {type(error).__name__}: {error}") from error
