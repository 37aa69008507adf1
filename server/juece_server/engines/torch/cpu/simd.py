"""Vectors and pointers for numba, so that a kernel decides for itself what stays in registers.

A vector is one or more registers of LANES 32-bit numbers. In arithmetic a scalar, or a shorter vector,
repeats to the length of the longer operand. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import cycle, islice
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from juece_server.engines.torch.cpu.compiling import compiler

_features = numba.config.CPU_FEATURES
FEATURES = frozenset((get_host_cpu_features() if _features is None else _features).split(","))

LANES = 16 if "+avx512f" in FEATURES else 8
WIDE = 64 if LANES == 16 else 16
HALF = WIDE // 2
ROWS = 6
TILE = ROWS * WIDE  # a product's sums, which fill three quarters of the registers
# Whether one instruction multiplies all the numbers in a 32-bit word, and adds them to a 32-bit sum.
BFLOAT16_DOT, INT8_DOT = "+avx512bf16" in FEATURES, "+avx512vnni" in FEATURES
RUN = 64 if INT8_DOT else 8  # words of bytes that `dot` may add up before `widen`

# These exist only inside compiled code.
Pointer = Any
Vector = Any
Array = Any

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
FLOATS, INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
SHORTS, _BYTES = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(ir.IntType(8), 4 * LANES)
FUSE = ("contract",)  # and no other liberty, so that NaN stays NaN


entry = compiler()  # called from Python
worker = compiler(no_cpython_wrapper=True)  # called from compiled code
inline = compiler(no_cpython_wrapper=True, forceinline=True)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{lanes} x {dtype}")

    @property
    def layout(self) -> Any:
        return ir.ArrayType(FLOATS if self.dtype == types.float32 else INTS, self.lanes // LANES)


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.layout))


def primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Define an operation by its result type and the code that it emits.

    The emitter gets the builder, the arguments' types and their values. Vectors are lists of registers.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def typer(context: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                return _emit(context, builder, emit, signature.return_type, kinds, values)

            return result(*kinds)(types.StarArgTuple.from_types(kinds)), generate

        typer.__name__ = emit.__name__
        return intrinsic(prefer_literal=True)(typer)

    return define


def _emit(context: Any, builder: Any, emit: Any, result: Any, kinds: Any, values: Any) -> Any:
    operands = []
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, Lanes):
            value = cgutils.unpack_tuple(builder, value)
        elif isinstance(kind, types.Float):
            value = [_repeat(builder, context.cast(builder, value, kind, types.float32))]
        elif isinstance(kind, types.Integer):
            value = context.cast(builder, value, kind, types.intp)
        elif isinstance(kind, types.Array):
            value = context.make_array(kind)(context, builder, value)
        operands.append(value)
    made = emit(builder, kinds, *operands)
    if isinstance(result, Lanes):
        return cgutils.pack_array(builder, made)
    return context.get_dummy_value() if result == types.none else made


def constant(value: float) -> Any:
    return (INTS if isinstance(value, int) else FLOATS)([value] * LANES)


def _repeat(builder: Any, scalar: Any) -> Any:
    register = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT(0))
    return builder.shuffle_vector(register, register, constant(0))


def swap(builder: Any, register: Any, distance: int) -> Any:
    return builder.shuffle_vector(register, register, INTS([lane ^ distance for lane in range(LANES)]))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def aligned(*vectors: Any) -> Any:
    return islice(zip(*map(cycle, vectors), strict=False), max(map(len, vectors)))


def longest(*kinds: Any) -> Any:
    return max((kind for kind in kinds if isinstance(kind, Lanes)), key=lambda kind: kind.lanes)


def _nothing(*kinds: Any) -> Any:
    return types.none


# Pointers


@primitive(lambda array, *index: types.CPointer(array.dtype))
def at(builder: Any, kinds: Any, array: Any, *index: Any) -> Any:
    """at(array, i, j): the address of array[i, j, 0, ...]."""
    strides = cgutils.unpack_tuple(builder, array.strides)
    offset = reduce(builder.add, map(builder.mul, index, strides), cgutils.intp_t(0))
    return builder.bitcast(
        builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset]), array.data.type
    )


@primitive(lambda address: types.CPointer(types.float32))
def floats(builder: Any, kinds: Any, address: Any) -> Any:
    """An address, or another pointer, as a pointer to float32."""
    convert = builder.inttoptr if isinstance(kinds[0], types.Integer) else builder.bitcast
    return convert(address, _FLOAT.as_pointer())


@primitive(lambda pointer: types.CPointer(types.uint16))
def shorts(builder: Any, kinds: Any, pointer: Any) -> Any:
    """The same address, as a pointer to bfloat16."""
    return builder.bitcast(pointer, ir.IntType(16).as_pointer())


@primitive(lambda pointer, other: types.CPointer(other.dtype))
def typed_as(builder: Any, kinds: Any, pointer: Any, other: Any) -> Any:
    """The same address, as a pointer to the type in an array or behind another pointer."""
    return builder.bitcast(pointer, getattr(other, "data", other).type)


@primitive(_nothing)
def prefetch(builder: Any, kinds: Any, pointer: Any, level: Any) -> None:
    """Start to fetch a line into the first or second level of cache. Any address is safe."""
    hints = _INT(0), _INT(4 - kinds[1].literal_value), _INT(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), *hints)


@primitive(_nothing)
def _claim(builder: Any, kinds: Any, pointer: Any) -> None:
    hints = _INT(1), _INT(3), _INT(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), *hints)


@primitive(lambda counter: types.intp)
def next_job(builder: Any, kinds: Any, counter: Any) -> Any:
    """Take a number from a counter that all threads share, so that a slow thread does less."""
    return builder.atomic_rmw("add", counter.data, cgutils.intp_t(1), "monotonic")


# Loads and stores. Memory of type uint16 holds bfloat16.


def _registers(builder: Any, pointer: Any, count: int, element: Any) -> list[Any]:
    first = builder.bitcast(pointer, ir.VectorType(element, LANES).as_pointer())
    return [builder.gep(first, [_INT(n)]) for n in range(count)]


def _loaded(pointer: Any, lanes: Any) -> Any:
    return Lanes(types.float32 if pointer.dtype == types.uint16 else pointer.dtype, lanes.literal_value)


@primitive(_loaded)
def load(builder: Any, kinds: Any, pointer: Any, lanes: Any) -> Any:
    dtype = kinds[0].dtype
    element = _FLOAT if dtype == types.float32 else ir.IntType(dtype.bitwidth)
    places = _registers(builder, pointer, kinds[1].literal_value // LANES, element)
    vector = [builder.load(place, align=1) for place in places]
    if dtype == types.uint16:
        return [builder.bitcast(builder.shl(builder.zext(x, INTS), constant(16)), FLOATS) for x in vector]
    return vector


def _round_to_bfloat16(builder: Any, register: Any) -> Any:
    """The result is in the upper half of each lane."""
    bits = builder.bitcast(register, INTS)
    odd = builder.and_(builder.lshr(bits, constant(16)), constant(1))
    return builder.add(builder.add(bits, constant(0x7FFF)), odd)


@primitive(longest)
def pair(builder: Any, kinds: Any, first: Any, second: Any) -> Any:
    """Lanes whose bits are two bfloat16, good only for storing. For speed, a tie rounds away from zero."""
    first, second = (
        [builder.add(builder.bitcast(x, INTS), constant(0x8000)) for x in one] for one in (first, second)
    )
    low = [builder.lshr(x, constant(16)) for x in first]
    high = [builder.and_(x, constant(-1 << 16)) for x in second]
    return [builder.bitcast(builder.or_(x, y), FLOATS) for x, y in zip(low, high, strict=True)]


@primitive(_nothing)
def store(builder: Any, kinds: Any, pointer: Any, vector: Any) -> None:
    """Store floats, rounded to the nearest value of the pointer's type."""
    dtype = kinds[0].dtype
    element = _FLOAT if dtype == types.float32 else ir.IntType(dtype.bitwidth)
    for place, x in zip(_registers(builder, pointer, len(vector), element), vector, strict=True):
        if dtype == types.uint16 and BFLOAT16_DOT:
            x = call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(element, LANES), x)
        elif dtype == types.uint16:
            x = builder.lshr(_round_to_bfloat16(builder, x), constant(16))
        elif dtype == types.uint8:
            x = builder.bitcast(builder.fadd(x, constant(1.5 * 2**23)), INTS)
        builder.store(
            x if element == _FLOAT else builder.trunc(x, ir.VectorType(element, LANES)), place, align=1
        )


@primitive(lambda pointer, stride: Lanes(types.float32, TILE))
def load_rows(builder: Any, kinds: Any, pointer: Any, stride: Any) -> Any:
    return [builder.load(place, align=1) for place in _rows(builder, pointer, stride)]


@primitive(_nothing)
def store_rows(builder: Any, kinds: Any, pointer: Any, stride: Any, tile: Any) -> None:
    for place, x in zip(_rows(builder, pointer, stride), tile, strict=True):
        builder.store(x, place, align=1)


def _rows(builder: Any, pointer: Any, stride: Any) -> list[Any]:
    starts = (builder.gep(pointer, [builder.mul(stride, stride.type(row))]) for row in range(ROWS))
    return [place for start in starts for place in _registers(builder, start, WIDE // LANES, _FLOAT)]


@primitive(lambda value, lanes: Lanes(getattr(value, "dtype", types.float32), lanes.literal_value))
def fill(builder: Any, kinds: Any, value: Any, lanes: Any) -> Any:
    """A float, or a shorter vector, repeated."""
    return list(islice(cycle(value), kinds[1].literal_value // LANES))


def spreading(rows: int, lanes: int) -> Any:
    @primitive(lambda pointer, step: Lanes(pointer.dtype, rows * lanes))
    def spread(builder: Any, kinds: Any, pointer: Any, step: Any) -> Any:
        """A tile whose row r is filled with pointer[r * step]."""
        values = [builder.load(builder.gep(pointer, [builder.mul(step, step.type(r))])) for r in range(rows)]
        return [register for value in values for register in [_repeat(builder, value)] * (lanes // LANES)]

    return spread


spread = spreading(ROWS, WIDE)


@primitive(lambda pointer, step, rows: Lanes(types.float32, TILE))
def spread_registers(builder: Any, kinds: Any, pointer: Any, step: Any, rows: Any) -> Any:
    """A tile whose row r repeats the register at pointer + r * step. From `rows` on, it repeats the first."""
    numbers = [
        builder.select(builder.icmp_signed(">", rows, rows.type(r)), rows.type(r), rows.type(0))
        for r in range(ROWS)
    ]
    places = [
        _registers(builder, builder.gep(pointer, [builder.mul(step, n)]), 1, _FLOAT)[0] for n in numbers
    ]
    return [register for place in places for register in [builder.load(place, align=1)] * (WIDE // LANES)]


@primitive(_nothing)
def transpose(builder: Any, kinds: Any, target: Any, target_stride: Any, source: Any, stride: Any) -> None:
    """Copy a square of LANES by LANES floats, with its rows as columns."""

    def places(pointer: Any, step: Any) -> list[Any]:
        starts = (builder.gep(pointer, [builder.mul(step, step.type(n))]) for n in range(LANES))
        return [builder.bitcast(start, FLOATS.as_pointer()) for start in starts]

    rows, middle = [builder.load(place, align=1) for place in places(source, stride)], LANES // 2
    zips = [INTS([start + n // 2 + n % 2 * LANES for n in range(LANES)]) for start in (0, middle)]
    for _ in range(LANES.bit_length() - 1):
        rows = [
            builder.shuffle_vector(rows[n], rows[middle + n], mask) for n in range(middle) for mask in zips
        ]
    for place, row in zip(places(target, target_stride), rows, strict=True):
        builder.store(row, place, align=1)


# Arithmetic


def _overload(function: Any, instruction: str) -> None:
    def result(a: Any, b: Any) -> Any:
        if function is operator.add and isinstance(a, types.CPointer) and isinstance(b, types.Integer):
            return a
        vectors = [isinstance(kind, Lanes) for kind in (a, b)]
        if any(vectors) and all(isinstance(kind, Lanes | types.Float) for kind in (a, b)):
            return longest(a, b)
        return None

    def emit(builder: Any, kinds: Any, a: Any, b: Any) -> Any:
        if isinstance(kinds[0], types.CPointer):
            return builder.gep(a, [b])
        return [getattr(builder, instruction)(x, y, flags=FUSE) for x, y in aligned(a, b)]

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit(context, builder, emit, signature.return_type, signature.args, values)

    type_callable(function)(lambda context: result)
    for pair in (
        (Lanes, Lanes),
        (Lanes, types.Float),
        (types.Float, Lanes),
        (types.CPointer, types.Integer),
    ):
        lower_builtin(function, *pair)(lower)


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")


def _in_halves(kind: Any) -> bool:
    return kind.dtype == types.uint32 and not BFLOAT16_DOT


@primitive(lambda pointer: types.boolean)
def in_halves(builder: Any, kinds: Any, pointer: Any) -> Any:
    """A constant: whether `dot` takes these words one `half` at a time."""
    return cgutils.true_bit if _in_halves(kinds[0]) else cgutils.false_bit


def _halved(words: Any, odd: Any) -> Any:
    return Lanes(types.float32, words.lanes) if _in_halves(words) else words


@primitive(_halved)
def half(builder: Any, kinds: Any, words: Any, odd: Any) -> Any:
    """The even or the odd bfloat16, as float32. Or the words as they are, if `dot` takes them whole."""
    if not _in_halves(kinds[0]):
        return words
    odd = kinds[1].literal_value
    bits = [builder.and_(x, constant(-1 << 16)) if odd else builder.shl(x, constant(16)) for x in words]
    return [builder.bitcast(x, FLOATS) for x in bits]


@primitive(longest)
def dot(builder: Any, kinds: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums + a·b in each lane, which holds a float32, two bfloat16 (uint32) or four bytes (int32).

    The bytes of `a` are unsigned, and those of `b` signed. Without INT8_DOT a lane of `sums` holds two
    int16, for a word's first two bytes and its last two, and these wrap around.
    """
    if kinds[2].dtype == types.float32:
        return [
            call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, x, y, s) for s, x, y in aligned(sums, a, b)
        ]
    if kinds[2].dtype == types.int32 and not INT8_DOT:
        name = "llvm.x86.avx512.pmaddubs.w.512" if LANES == 16 else "llvm.x86.avx2.pmadd.ub.sw"
        a, b = ([builder.bitcast(x, _BYTES) for x in vector] for vector in (a, b))
        return [
            builder.bitcast(builder.add(builder.bitcast(s, SHORTS), call(builder, name, SHORTS, x, y)), INTS)
            for s, x, y in aligned(sums, a, b)
        ]
    name = "avx512bf16.dpbf16ps" if kinds[2].dtype == types.uint32 else "avx512.vpdpbusd"
    return [call(builder, f"llvm.x86.{name}.512", s.type, s, x, y) for s, x, y in aligned(sums, a, b)]


@primitive(lambda tile, number: Lanes(tile.dtype, WIDE))
def row_of(builder: Any, kinds: Any, tile: Any, number: Any) -> Any:
    return tile[kinds[1].literal_value * WIDE // LANES :][: WIDE // LANES]


def absolute(builder: Any, x: Any) -> Any:
    return call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, x)


def larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@primitive(longest)
def maximum(builder: Any, kinds: Any, a: Any, b: Any) -> Any:
    return [larger(builder, x, y) for x, y in aligned(a, b)]


@primitive(longest)
def if_less(builder: Any, kinds: Any, *vectors: Any) -> Any:
    """if_less(a, b, x, y): x where a < b, and y elsewhere."""
    return [builder.select(builder.fcmp_ordered("<", a, b), x, y) for a, b, x, y in aligned(*vectors)]


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    x = reduce(combine, vector)
    for power in range(LANES.bit_length() - 1):
        x = combine(x, swap(builder, x, 1 << power))
    return builder.extract_element(x, _INT(0))


@primitive(lambda vector: types.float32)
def total(builder: Any, kinds: Any, vector: Any) -> Any:
    return _fold(builder, vector, builder.fadd)


@primitive(lambda vector: types.float32)
def magnitude(builder: Any, kinds: Any, vector: Any) -> Any:
    """The largest absolute value."""
    return _fold(builder, [absolute(builder, x) for x in vector], partial(larger, builder))


@inline
def copy(target: Pointer, source: Pointer, count: int) -> None:
    for i in range(0, count, LANES):
        store(target + i, load(source + i, LANES))


@worker
def transpose_all(out: Pointer, out_stride: int, x: Pointer, stride: int, rows: int, columns: int) -> None:
    """In whole squares, so it reads and writes up to the next multiple of LANES each way."""
    for i in range(0, rows, LANES):
        for j in range(0, columns, LANES):
            transpose(out + (j * out_stride + i), out_stride, x + (i * stride + j), stride)


@inline
def prefetch_all(source: Pointer, count: int) -> None:
    for i in range(0, count, 16):
        prefetch(source + i, 2)


@inline
def claim_all(target: Pointer, count: int) -> None:
    """Start to take lines from the cores that have read them, so that a store need not wait."""
    for i in range(0, count, 16):
        _claim(target + i)


@inline
def clear(target: Pointer, count: int) -> None:
    for i in range(0, count, LANES):
        store(target + i, fill(0.0, LANES))


@inline
def inner(a: Pointer, b: Pointer, count: int) -> Any:
    sums = fill(0.0, LANES)
    for i in range(0, count, LANES):
        sums = sums + load(a + i, LANES) * load(b + i, LANES)
    return total(sums)
