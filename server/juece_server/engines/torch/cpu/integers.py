"""The vector operations that only int8 needs. `products` says what runs, headers and strands are."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from numba.core import types

from juece_server.engines.torch.cpu.simd import (
    FLOATS,
    FUSE,
    INT8_DOT,
    INTS,
    LANES,
    RUN,
    SHORTS,
    Lanes,
    absolute,
    aligned,
    call,
    constant,
    larger,
    longest,
    primitive,
    swap,
)


@primitive(longest)
def offsets_of(builder: Any, kinds: Any, header: Any) -> Any:
    """Without INT8_DOT, each int16 of a run's header is an offset, and in its last seven bits a step."""
    return header if INT8_DOT else [builder.and_(x, constant(~0x7F007F)) for x in header]


@primitive(longest)
def widen(builder: Any, kinds: Any, sums: Any, header: Any) -> Any:
    """What `dot` made of bytes as one int32 in each lane: each int16 times its step."""
    if INT8_DOT:
        return sums
    name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    steps = [builder.and_(x, constant(0x7F007F)) for x in header]
    return [
        call(builder, name, INTS, *(builder.bitcast(x, SHORTS) for x in both))
        for both in aligned(sums, steps)
    ]


@primitive(longest)
def add_integers(builder: Any, kinds: Any, a: Any, b: Any) -> Any:
    return list(map(builder.add, a, b))


@primitive(lambda integers: Lanes(types.float32, integers.lanes))
def to_float(builder: Any, kinds: Any, integers: Any) -> Any:
    return [builder.sitofp(x, FLOATS) for x in integers]


def _in_strands(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Each lane gets its strand's result. A strand is the numbers whose products meet in one int16."""
    size, results = 4 * RUN // LANES, []
    for start in range(0, len(vector), size):
        x = reduce(combine, vector[start : start + size])
        for distance in (1, 4, 8)[: LANES.bit_length() - 2]:
            x = combine(x, swap(builder, x, distance))
        results += [x] * size
    return results


@primitive(longest)
def strand_length(builder: Any, kinds: Any, vector: Any) -> Any:
    squares = _in_strands(builder, [builder.fmul(x, x) for x in vector], builder.fadd)
    return [call(builder, f"llvm.sqrt.v{LANES}f32", FLOATS, x) for x in squares]


@primitive(longest)
def strand_peak(builder: Any, kinds: Any, vector: Any) -> Any:
    """The largest absolute value of a number, or of the sum of a pair."""
    higher, size = partial(larger, builder), partial(absolute, builder)
    peaks = [higher(size(x), size(builder.fadd(x, swap(builder, x, 1)))) for x in vector]
    return _in_strands(builder, peaks, higher)


@primitive(longest)
def hadamard(builder: Any, kinds: Any, vector: Any) -> Any:
    """The Walsh-Hadamard transform, which multiplies the length by the root of the number of lanes."""
    for power in range(kinds[0].lanes.bit_length() - 1):
        distance = 1 << power
        if distance < LANES:
            signs = FLOATS([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
            vector = [
                builder.fadd(builder.fmul(x, signs, flags=FUSE), swap(builder, x, distance), flags=FUSE)
                for x in vector
            ]
        else:
            step = distance // LANES
            vector = [
                (builder.fsub if n & step else builder.fadd)(vector[n ^ step], x)
                for n, x in enumerate(vector)
            ]
    return vector
