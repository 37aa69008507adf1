import contextlib
import ctypes


def release_heap() -> None:
    """Have glibc give back what has been freed. Other C libraries lack the call, and need it less."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
