"""Compile kernels with numba, and keep their machine code on disk.

numba's own cache watches only the file that defines a kernel, though the code of others is compiled into it,
and it trusts whatever it reads back. This one is named after all the source, and checks each file.
"""

import os
import pickle
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from juece.errors import JueceError
from juece.files import replacing

_Function = TypeVar("_Function", bound=Callable[..., Any])
_KEPT = 8
# No kernel allocates, so without numba's runtime the threads need not count references to shared arrays.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def cache_folder(source: Path) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    files = [path.read_bytes() for path in sorted(source.rglob("*.py"))]
    key = repr((files, numba.__version__, llvmlite.__version__, sys.implementation.cache_tag))
    return Path(numba.config.CACHE_DIR or home, "juece", "kernels", xxh3_64_hexdigest(key.encode()))


FOLDER = cache_folder(Path(__file__).parent)


class _Cache(NullCache):  # type: ignore[misc]
    """A file that is damaged counts as missing. One that cannot be written is compiled again next time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(OSError):
            stored = self._path(signature, context).read_bytes()
            if stored[:8] == xxh3_64_digest(stored[8:]):
                return CompileResult._rebuild(context, *pickle.loads(stored[8:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses in this process
            data = numba.core.serialize.dumps(result._reduce())
            with suppress(OSError, JueceError):
                if not FOLDER.exists():
                    FOLDER.mkdir(parents=True, exist_ok=True)
                    _prune()
                with replacing(self._path(signature, result.target_context)) as draft:
                    draft.write_bytes(xxh3_64_digest(data) + data)

    def _path(self, signature: Any, context: Any) -> Path:
        key = repr((signature, context.codegen().magic_tuple()))  # the second names the processor
        return FOLDER / f"{self._name}-{xxh3_64_hexdigest(key.encode())}"


def _prune() -> None:
    """Each version of the source has a folder. Only the newest few are likely to be read again."""
    for folder in sorted(FOLDER.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
        shutil.rmtree(folder, ignore_errors=True)


def compiler(**options: bool) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        kernel = numba.njit(function, **_OPTIONS, **options)
        if Path(function.__code__.co_filename).is_relative_to(Path(__file__).parent):
            kernel._cache = _Cache(function)
        return cast(_Function, kernel)

    return decorate
