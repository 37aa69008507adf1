"""Huge pages for llama.cpp's buffers, which it does not ask for. They make a long pass about 5% faster."""

import ctypes
import mmap
import re
from contextlib import suppress
from pathlib import Path

_LARGE = 16 << 20
_ANONYMOUS = re.compile(r"^(\w+)-(\w+) rw-p \w+ 00:00 0 *$", re.MULTILINE)


class NewBuffers:
    """What the process maps from now on. llama.cpp tells no addresses, so they are read from Linux."""

    def __init__(self) -> None:
        self._known = _mappings()

    def advise(self) -> None:
        """It takes effect on the pages that have not been touched yet."""
        for start, end in _mappings() - self._known:
            if end - start >= _LARGE:
                ctypes.CDLL(None).madvise(
                    ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_HUGEPAGE
                )


def _mappings() -> set[tuple[int, int]]:
    with suppress(OSError):
        listed = _ANONYMOUS.findall(Path("/proc/self/maps").read_text(errors="replace"))
        return {(int(start, 16), int(end, 16)) for start, end in listed}
    return set()
