"""Run a kernel on several threads, in a way that a busy machine slows by no more than its fair share.

OpenMP makes every thread meet the others after each kernel, so one that has lost its core stops them all for
a time slice, hundreds of times in a pass. Here the caller only offers each helper a share, and computes what
is not taken. If a helper loses its core in the middle of a share, the caller lends it its own.

Two sets of threads would spin against each other. So where torch has several, kernels run on those instead.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from juece_server.engines.torch.cpu.simd import call, entry, primitive, worker

_SPIN, _PATIENCE = 500_000, 50_000  # nanoseconds until an idle helper sleeps, and a late one is looked at
_ASLEEP, _IDLE, _OFFERED, _TAKEN = range(4)
_STATE, _KERNEL, _ARGUMENTS, _THREADS, _GUEST = range(5)  # a guest runs on the caller's core
_MOST, _BOX = 1024, 16

# Each helper has a box, two cache lines from the next. The first box's state is 1 while a caller has them.
_boxes = np.zeros((_MOST, _BOX), np.int64)
_libc = ctypes.CDLL(None)
_INT, _WORD = ir.IntType(32), cgutils.intp_t
_SHARE = ir.FunctionType(ir.VoidType(), [_WORD] * 3)  # of the arguments' address, its number, and how many


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class _Helper:
    def __init__(self, number: int) -> None:
        self._box, (alarm, self._bell) = _boxes[number], os.pipe()
        _help.compile((types.intp, types.intp))  # type: ignore[attr-defined]
        self._thread = threading.Thread(None, _help, "juece-kernels", (number, alarm), daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._place(guest=False)  # if no core is idle, Linux would choose the caller's
        os.write(self._bell, b"!")

    def look(self) -> None:
        """If it has lost its core, let it finish on this one."""
        if hasattr(time, "pthread_getcpuclockid"):
            clock = time.pthread_getcpuclockid(self._thread.ident or 0)
            if time.clock_gettime_ns(clock) < time.clock_gettime_ns(clock):
                return
        self._place(guest=True)
        while self._box[_STATE] == _TAKEN:
            time.sleep(20e-6)

    def _place(self, guest: bool) -> None:
        self._box[_GUEST] = guest
        with suppress(AttributeError, OSError):  # only Linux has these calls
            here = {_libc.sched_getcpu()}
            os.sched_setaffinity(
                self._thread.native_id or 0, here if guest else os.sched_getaffinity(0) - here
            )


_helpers: dict[int, _Helper] = {}
os.register_at_fork(after_in_child=_helpers.clear)
os.register_at_fork(after_in_child=lambda: _boxes.fill(0))


def _wake(number: int) -> None:
    if number not in _helpers:
        _helpers[number] = _Helper(number)
    _helpers[number].wake()


def _look(number: int) -> None:
    _helpers[number].look()


# Compiled code reaches all these by name, since addresses would keep it out of the cache.
_torch = ctypes.CDLL(torch._C.__file__)  # a lookup also searches the libraries that it links
_OPENMP = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads", "omp_get_max_threads"
HAS_THREADS = all(hasattr(_torch, name) for name in _OPENMP)
_SYMBOLS: dict[str, Any] = {
    name: getattr(_torch, name) for name in (*_OPENMP, "clock_gettime", "read") if HAS_THREADS
}
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_SYMBOLS |= {"wake": _CALLBACK(_wake), "look": _CALLBACK(_look), "boxes": _boxes.ctypes.data}
for _name, _symbol in _SYMBOLS.items():
    binding.add_symbol(f"juece_{_name}", ctypes.cast(_symbol, ctypes.c_void_p).value)


@primitive(lambda number: types.CPointer(types.int64))
def _box(builder: Any, kinds: Any, number: Any) -> Any:
    first = builder.module.globals.get("juece_boxes") or ir.GlobalVariable(
        builder.module, _WORD, "juece_boxes"
    )
    return builder.gep(first, [builder.mul(number, _WORD(_BOX))])


@primitive(lambda pointer: types.int64)
def _peek(builder: Any, kinds: Any, pointer: Any) -> Any:
    return builder.load_atomic(pointer, "acquire", 8)


@primitive(lambda *_: types.boolean)
def _change(builder: Any, kinds: Any, box: Any, old: Any, new: Any) -> Any:
    """Set the state, if it is still `old`."""
    return builder.extract_value(builder.cmpxchg(box, old, new, "seq_cst"), 1)


@primitive(lambda: types.int64)
def _now(builder: Any, kinds: Any) -> Any:
    moment = cgutils.alloca_once(builder, _WORD, 2)
    call(builder, "juece_clock_gettime", _INT, _INT(time.CLOCK_MONOTONIC), moment)
    seconds, rest = (builder.load(builder.gep(moment, [_INT(n)])) for n in range(2))
    return builder.add(builder.mul(seconds, _WORD(10**9)), rest)


@primitive(lambda alarm: types.none)
def _sleep(builder: Any, kinds: Any, alarm: Any) -> None:
    call(
        builder,
        "juece_read",
        _WORD,
        builder.trunc(alarm, _INT),
        cgutils.alloca_once(builder, _WORD),
        _WORD(1),
    )


@primitive(lambda name, number: types.none)
def _in_python(builder: Any, kinds: Any, name: Any, number: Any) -> None:
    call(builder, f"juece_{kinds[0].literal_value}", ir.VoidType(), number)


@primitive(lambda *_: types.none)
def _compute(builder: Any, kinds: Any, kernel: Any, *arguments: Any) -> None:
    builder.call(builder.inttoptr(kernel, _SHARE.as_pointer()), arguments)


@entry
def _help(number: int, alarm: int) -> None:
    """A helper's whole life, without Python's lock."""
    box, since = _box(number), _now()
    while True:
        state = _peek(box)
        if state == _ASLEEP:
            _sleep(alarm)
            since = _now()
        elif state == _OFFERED and _change(box, _OFFERED, _TAKEN):
            _compute(box[_KERNEL], box[_ARGUMENTS], number, box[_THREADS])
            _change(box, _TAKEN, _IDLE)
            since = _now()
        elif _peek(box + _GUEST) or _now() - since > _SPIN:
            _change(box, _IDLE, _ASLEEP)


@worker
def _share(kernel: int, arguments: int, threads: int) -> None:
    if not (1 < threads <= _MOST and _change(_box(0), 0, 1)):
        _compute(kernel, arguments, 0, 1)
        return
    for number in range(1, threads):
        box = _box(number)
        box[_KERNEL], box[_ARGUMENTS], box[_THREADS] = kernel, arguments, threads
        if not _change(box, _IDLE, _OFFERED):
            _change(box, _ASLEEP, _OFFERED)
            _in_python("wake", number)
    _compute(kernel, arguments, 0, threads)
    for number in range(1, threads):
        if _change(_box(number), _OFFERED, _IDLE):
            _compute(kernel, arguments, number, threads)
    since = _now()
    for number in range(1, threads):
        while _peek(_box(number)) == _TAKEN:
            if _now() - since > _PATIENCE:
                _in_python("look", number)
                since = _now()
    _change(_box(0), 1, 0)


def _fork(typing: Any, kernel: Any, threads: Any, arguments: Any) -> Any:
    """Call kernel(share, shares, *arguments) for up to `threads` shares, and wait.

    It must not raise, nor wait for another share: that may come later, on the same thread.
    """
    kinds = kernel.get_call_type(typing, (types.intp, types.intp, *arguments), {}).args
    compiled = kernel.dispatcher.overloads[kinds]
    sharing = _share.get_compile_result(types.none(types.intp, types.intp, types.intp))  # type: ignore[attr-defined]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shared = cgutils.alloca_once_value(builder, values[2])
        context.add_linking_libs([compiled.library, sharing.library])
        share, inner = _function(builder, "share", _SHARE)
        given = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(share.args[0], shared.type)))
        context.call_internal_no_propagate(
            inner, compiled.fndesc, compiled.signature, [*share.args[1:], *given]
        )
        inner.ret_void()
        start, inner = _function(builder, "start", ir.FunctionType(ir.VoidType(), [_WORD]))
        team = [inner.sext(call(inner, f"juece_{name}", _INT), _WORD) for name in _OPENMP[1:3]]
        inner.call(share, [*start.args, *team])
        inner.ret_void()

        address, count = builder.ptrtoint(shared, _WORD), values[1]
        theirs = builder.icmp_signed(">", call(builder, "juece_omp_get_max_threads", _INT), _INT(1))
        with builder.if_else(theirs) as (on_torchs, on_ours):
            with on_torchs:
                call(
                    builder,
                    "juece_GOMP_parallel",
                    ir.VoidType(),
                    start,
                    address,
                    builder.trunc(count, _INT),
                    _INT(0),
                )
            with on_ours:
                passed = [builder.ptrtoint(share, _WORD), address, count]
                context.call_internal_no_propagate(builder, sharing.fndesc, sharing.signature, passed)
        return context.get_dummy_value()

    return types.none(kernel, types.intp, arguments), generate


def _function(builder: Any, name: str, kind: Any) -> tuple[Any, Any]:
    function = ir.Function(builder.module, kind, builder.module.get_unique_name(name))
    function.linkage = "internal"
    return function, ir.IRBuilder(function.append_basic_block())


fork: Any = intrinsic(_fork)
