"""Matrix products in float32, bfloat16 and int8, on weights laid out in the order in which they are read.

Weights are [panels of WIDE outputs, blocks of BLOCK inputs, words, WIDE], where a word is 32 bits of
consecutive inputs. A thread keeps one block in cache while every tile of ROWS rows passes it, and fetches
the next block meanwhile. So the weights stream from memory once, behind the arithmetic.

A CPU that cannot multiply words of bfloat16 takes their even numbers and then their odd ones. There the
weights interleave the two halves of each block, and the inputs are twice as wide.

An int8 block is a row of scales, and then runs of RUN words, each after a header that cancels the inputs'
offset. Without VNNI, a run is summed in 16 bits, which nearly halves the multiplications. No such sum can
overflow: it is at most the product of the lengths of its two strands of 16 numbers, and those are bounded.
To lose little by that, each strand of weights has its own step, a whole multiple of the block's scale.
"""

import numpy as np

from juece_server.engines.torch.cpu.curves import gelu, sigmoid_times
from juece_server.engines.torch.cpu.integers import (
    add_integers,
    hadamard,
    offsets_of,
    strand_length,
    strand_peak,
    to_float,
    widen,
)
from juece_server.engines.torch.cpu.lowrank import add_change, fetch_change
from juece_server.engines.torch.cpu.simd import (
    HALF,
    INT8_DOT,
    ROWS,
    RUN,
    TILE,
    WIDE,
    Array,
    Pointer,
    Vector,
    at,
    claim_all,
    clear,
    copy,
    dot,
    entry,
    fill,
    floats,
    half,
    in_halves,
    inline,
    load,
    load_rows,
    magnitude,
    maximum,
    next_job,
    prefetch,
    prefetch_all,
    spread,
    spreading,
    store,
    store_rows,
    worker,
)
from juece_server.engines.torch.cpu.threads import fork

BLOCK = 256
PLAIN, GELU, SWIGLU, GEGLU = range(4)  # what is done to a product before it is stored
INT8_WORDS = BLOCK // 4
_LOW_TILE, _low_spread = TILE // 2, spreading(ROWS // 2, WIDE)
_INPUT_LENGTH, _WEIGHT_LENGTH = 205, 156  # rounding adds at most 2 to each, and 207 * 158 < 2**15


@entry
def pack(threads: int, *arguments: object) -> None:
    fork(_pack, threads, arguments)


@worker
def _pack(
    thread: int,
    threads: int,
    x: int,
    stride: int,
    rows: int,
    width: int,
    factors: Array,
    packed: Array,
    scales: Array,
    steps: Array,
    scratch: Array,
) -> None:
    """Round float32 rows into `packed`, which is [blocks, rows, BLOCK].

    For int8 each block is multiplied by `factors` and rotated, so that no channel stands out, and gets its
    own scale. Its bytes are offset by 128. Weights that will be summed in 16 bits also get `steps`.
    """
    for row in range(rows * thread // threads, rows * (thread + 1) // threads):
        for block in range(len(packed)):
            source, spare = floats(x) + (row * stride + block * BLOCK), at(scratch, thread, block * BLOCK)
            prefetch_all(source + stride, BLOCK)
            claim_all(floats(at(packed, block, row + 1)), BLOCK * packed.itemsize // 4)
            if width < (block + 1) * BLOCK:
                clear(spare, BLOCK)
                copy(spare, source, width - block * BLOCK)
                source = spare
            if factors is None:
                copy(at(packed, block, row), source, BLOCK)
            else:
                rotated = hadamard(load(source, BLOCK) * load(at(factors, block * BLOCK), BLOCK))
                store(spare, rotated)
                scales[block, row] = magnitude(rotated) / np.float32(127) + np.float32(1e-18)
        if factors is not None:  # in one loop, each block would wait for its scale
            for block in range(len(packed)):
                scale = scales[block, row]
                numbers = load(at(scratch, thread, block * BLOCK), BLOCK) * (np.float32(1) / scale)
                if steps is not None:
                    # Two weights times 255 must fit an int16 too.
                    least = maximum(
                        strand_length(numbers) / float(_WEIGHT_LENGTH), strand_peak(numbers) / 127.0
                    )
                    unit = magnitude(least) / np.float32(126) + np.float32(1e-18)
                    step = least / unit + 0.51 + 1.5 * 2**23 - 1.5 * 2**23  # rounded up
                    store(at(steps, block, row), step)
                    numbers, scale = numbers / (step * unit), scale * unit
                elif not INT8_DOT:
                    excess = max(magnitude(strand_length(numbers)) / np.float32(_INPUT_LENGTH), np.float32(1))
                    numbers, scale = numbers * (np.float32(1) / excess), scale * excess
                scales[block, row] = scale
                store(at(packed, block, row), numbers + 128.0)


@entry
def multiply(
    threads: int,
    x: int,
    stride: int,
    rows: int,
    width: int,
    factors: Array,
    words: int,
    weights: Array,
    bias: Array,
    ending: int,
    low: Array,
    up: Array,
    reach: Array,
    floating: bool | None,
    packed: Array,
    inputs: Array,
    scales: Array,
    out: Array,
    counter: Array,
    scratch: Array,
) -> None:
    """Pack x and multiply it, in one call from Python. `inputs` is `packed` as words."""
    fork(_pack, threads, (x, stride, rows, width, factors, packed, scales, None, scratch))
    counter[0] = 0
    given = (
        inputs,
        scales,
        rows,
        words,
        floating,
        weights,
        bias,
        ending,
        low,
        up,
        reach,
        out,
        counter,
        scratch,
    )
    fork(_multiply, threads, given)


@worker
def _multiply(
    thread: int,
    threads: int,
    inputs: Array,
    scales: Array,
    rows: int,
    words: int,
    floating: bool | None,
    weights: Array,
    bias: Array,
    ending: int,
    low: Array,
    up: Array,
    reach: Array,
    out: Array,
    counter: Array,
    scratch: Array,
) -> None:
    """out = inputs · weights + bias, and any adapter's change, from the three arrays of `lowrank.lowered`.

    A row has `words` words. Either `floating` or, for int8, `scales` is given. The other is None, which keeps
    its branch from being compiled.

    For SWIGLU and GEGLU, half of each panel holds gates for the other half.
    """
    panels, blocks, height, _ = weights.shape
    depth = inputs.shape[2]
    # The last panels are cut by rows, so that all threads end together.
    tiles, whole = -(-rows // ROWS), max(panels - threads, 0)
    parts = max(min(tiles // 4, -(-4 * threads // (panels - whole))), 1) if threads > 1 else 1
    job = next_job(counter)
    while job < whole + (panels - whole) * parts:
        panel, first, end = job, 0 * tiles, tiles
        if job >= whole:
            part, panel = divmod(job - whole, panels - whole)
            panel, first, end = whole + panel, tiles * part // parts, tiles * (part + 1) // parts
        for block in range(blocks):
            count = min(depth, words - block * depth)
            pace = min(16, -(-height * WIDE // (count * (end - first))))  # at most a cache line a step
            b = at(weights, panel, block)
            ahead = at(weights, panel, block + 1)
            if block == blocks - 1:
                job = next_job(counter)
                following = job if job < whole else whole + (job - whole) % (panels - whole)
                ahead = at(weights, following)
                fetch_change(up, reach, following)
            for row in range(first * ROWS, end * ROWS, ROWS):
                a, kept = at(inputs, block, row), at(scratch, thread, row * WIDE)
                source, step = (kept, WIDE) if block else (at(bias, panel * WIDE), 0)
                if block == 0 and len(reach):
                    _change(kept, source, low, up, reach, panel, row, ending >= SWIGLU)
                    source, step = kept, WIDE
                if floating is not None:
                    sums = _tile(load_rows(source, step), a, depth, b, count, ahead, pace)
                if scales is not None:
                    if INT8_DOT and rows - row <= ROWS // 2:
                        bytewise = _low_tile(a, b, count, ahead, pace)
                    else:
                        bytewise = _int8_tile(a, b, count, ahead, pace)
                    scaled = to_float(bytewise) * load(floats(b), WIDE)
                    sums = load_rows(source, step) + scaled * spread(at(scales, block, row), 1)
                ahead = ahead + pace * count
                # With one place to store, the compiler keeps the whole tile in registers.
                done = block == blocks - 1
                plain = done and ending == PLAIN
                target, step = (at(out, row, panel * WIDE), out.shape[1]) if plain else (kept, WIDE)
                store_rows(target, step, sums)
                if done and not plain:
                    _activate(out, row, panel, kept, ending)


@worker
def _change(
    out: Pointer, bias: Pointer, low: Array, up: Array, reach: Array, panel: int, row: int, gated: bool
) -> None:
    store(out, add_change(load_rows(bias, 0), low, up, reach, panel, row, gated))


@inline
def _activate(out: Array, first: int, panel: int, tile: Pointer, ending: int) -> None:
    for row in range(ROWS):
        sums = tile + row * WIDE
        if ending == GELU:
            store(at(out, first + row, panel * WIDE), gelu(load(sums, WIDE)))
        else:
            gates, values = load(sums, HALF), load(sums + HALF, HALF)
            gated = sigmoid_times(gates, gates * values) if ending == SWIGLU else gelu(gates) * values
            store(at(out, first + row, panel * HALF), gated)


@inline
def _tile(sums: Vector, a: Pointer, stride: int, b: Pointer, count: int, ahead: Pointer, pace: int) -> Vector:
    middle = min(count, stride // 2) if in_halves(b) else count
    for k in range(middle):
        sums = _step(sums, a, stride, k, half(load(b + k * WIDE, WIDE), 0), ahead + k * pace)
    for k in range(middle, count):
        sums = _step(sums, a, stride, k, half(load(b + (k - middle) * WIDE, WIDE), 1), ahead + k * pace)
    return sums


@inline
def _int8_tile(a: Pointer, b: Pointer, count: int, ahead: Pointer, pace: int) -> Vector:
    sums = _run(a, b + WIDE, 0, min(count, RUN), ahead, pace)
    if RUN < INT8_WORDS:
        for run in range(1, count // RUN):
            sums = add_integers(sums, _run(a, b + (1 + run * (RUN + 1)) * WIDE, run * RUN, RUN, ahead, pace))
    return sums


@inline
def _low_tile(a: Pointer, b: Pointer, count: int, ahead: Pointer, pace: int) -> Vector:
    """With VNNI, for the last few rows: half a tile, twice over."""
    sums = fill(load(b + WIDE, WIDE), _LOW_TILE)
    for k in range(count):
        prefetch(ahead + k * pace, 2)
        sums = dot(sums, _low_spread(a + k, INT8_WORDS), load(b + (k + 2) * WIDE, WIDE))
    return fill(sums, TILE)


@inline
def _run(a: Pointer, b: Pointer, first: int, count: int, ahead: Pointer, pace: int) -> Vector:
    sums = fill(offsets_of(load(b, WIDE)), TILE)
    for k in range(first, first + count):
        sums = _step(sums, a, INT8_WORDS, k, load(b + (k - first + 1) * WIDE, WIDE), ahead + k * pace)
    return widen(sums, load(b, WIDE))


@inline
def _step(sums: Vector, a: Pointer, stride: int, k: int, weights: Vector, ahead: Pointer) -> Vector:
    prefetch(ahead, 2)
    prefetch(a + ROWS * (stride + k), 1)
    return dot(sums, spread(a + k, stride), weights)
