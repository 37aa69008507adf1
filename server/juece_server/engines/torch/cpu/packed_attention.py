"""An encoder's attention, within each of the sequences that lie end to end in a batch.

A job is one head of one sequence. The lanes of a vector are queries, so the softmax never looks across lanes.
"""

import numpy as np

from juece_server.engines.torch.cpu.curves import exp, rough_power
from juece_server.engines.torch.cpu.simd import (
    LANES,
    Array,
    Pointer,
    Vector,
    at,
    clear,
    copy,
    dot,
    entry,
    fill,
    floats,
    if_less,
    inline,
    load,
    maximum,
    next_job,
    pair,
    prefetch_all,
    shorts,
    spreading,
    store,
    transpose_all,
    typed_as,
    worker,
)
from juece_server.engines.torch.cpu.threads import fork

# A tile is narrower than a product's, since few short sequences would fill that.
ROWS, WIDE = 8 if LANES == 16 else 6, 2 * LANES
TILE, spread = ROWS * WIDE, spreading(ROWS, WIDE)
MARGIN = 2 * WIDE  # tables by distance are read this far past either end


def scratch_size(size: int, longest: int) -> int:
    return (4 * size + 3 * ROWS) * WIDE + 2 * (longest + MARGIN) * (size + WIDE)


@entry
def attend(threads: int, *arguments: object) -> None:
    fork(_attend, threads, arguments)


@worker
def _attend(
    thread: int,
    threads: int,
    sources: tuple[tuple[int, int, int], ...],
    heads: int,
    size: int,
    starts: Array,
    query_starts: Array,
    scale: float,
    back: int,
    ahead: int,
    distance_keys: Array,
    distance_queries: Array,
    biases: Array,
    out: Array,
    counter: Array,
    paired: bool,
    scratch: Array,
) -> None:
    """`sources` has the queries', keys' and values' address, and their strides for a row and for a head.

    A query sees `back` keys before its own and `ahead` after it. Unless they are empty, DeBERTa's tables are
    [heads, distances, words] and [heads, words, distances], and MPNet's biases [heads, distances]. The
    distance 0 is in the middle.

    If `paired`, the products take words of two bfloat16, and `scratch` has the type uint32 to say so.
    """
    words, relative = size // 2 if paired else size, distance_keys.size > 0
    middle = distance_keys.shape[1] // 2
    # The keys of a tile meet its queries at ROWS - 1 more distances than there are queries.
    block = WIDE - ROWS + 1 if relative else WIDE
    plain = floats(at(scratch, thread))  # [WIDE, words]
    queries = plain + size * WIDE  # [words, WIDE]
    mixed = queries + size * WIDE  # [size, WIDE]
    results = mixed + (size + ROWS) * WIDE  # [WIDE, size]
    positions = results + size * WIDE  # [WIDE]
    skewed = positions + WIDE  # [ROWS, WIDE]
    keys = skewed + (ROWS + 1) * WIDE  # [length, words]
    clear(plain, 2 * size * WIDE)  # idle lanes could hold slow denormal numbers
    for lane in range(WIDE):
        positions[lane] = lane

    for _ in range((len(starts) - 1) * heads):
        sequence, head = divmod(next_job(counter), heads)
        if sequence >= len(starts) - 1:
            break
        start, length = starts[sequence], starts[sequence + 1] - starts[sequence]
        values = keys + (length + ROWS) * size  # [length or its pairs, size]
        scores = values + (length + ROWS) * size  # [length or its pairs, WIDE]
        by_distance = scores + (length + ROWS) * WIDE  # [distances, WIDE]
        _gather(keys, sources[1], start, length, head, size, paired)
        _gather_values(values, sources[2], start, length, head, size, paired)
        first_query, asked = query_starts[sequence], query_starts[sequence + 1] - query_starts[sequence]
        for first in range(0, asked, block):
            count = min(block, asked - first)
            _gather(plain, sources[0], first_query + first, count, head, size, paired)
            transpose_all(queries, WIDE, plain, words, count, words)
            low, high = max(first - back, 0) // 2 * 2, min(first + count + ahead, length)
            lanes = typed_as(queries, scratch)
            for j in range(low, high, ROWS):
                rows, target = typed_as(keys + j * words, scratch), scores + (j - low) * WIDE
                store(target, _tile(rows, words, 1, lanes, WIDE, words))
                if relative:
                    table = at(distance_queries, head, 0, middle + first - j - ROWS + 1)
                    store(skewed, _tile(rows, words, 1, table, distance_queries.shape[2], words))
                    for row in range(ROWS):
                        part = load(skewed + (row * WIDE + ROWS - 1 - row), WIDE)
                        store(target + row * WIDE, load(target + row * WIDE, WIDE) + part)
            if relative:
                for far in range(0, high - low + count - 1, ROWS):
                    rows = at(distance_keys, head, middle + first - high + 1 + far)
                    store(by_distance + far * WIDE, _tile(rows, words, 1, lanes, WIDE, words))
                _add_diagonals(scores, by_distance, high - low, count)
            for j in range(high - low if biases.size else 0):
                bias = load(at(biases, head, biases.shape[1] // 2 + first - low - j), WIDE)
                store(scores + j * WIDE, load(scores + j * WIDE, WIDE) + bias)
            if min(back, ahead) < length:
                _mask(scores, positions, first - low, high - low, back, ahead)

            weight = _exponentiate(scores, high - low, scale, paired)
            shares, steps = typed_as(scores, scratch), (high - low + 1) // 2 if paired else high - low
            for i in range(0, size, ROWS):
                columns = typed_as(values + ((low // 2 if paired else low) * size + i), scratch)
                store(mixed + i * WIDE, _tile(columns, 1, size, shares, WIDE, steps) * weight)
            transpose_all(results, size, mixed, WIDE, size, count)
            for lane in range(count):
                copy(at(out, first_query + first + lane, head * size), results + lane * size, size)


@inline
def _tile(a: Pointer, stride: int, step: int, b: Pointer, b_step: int, count: int) -> Vector:
    sums = fill(0.0, TILE)
    for k in range(count):
        sums = dot(sums, spread(a + k * step, stride), load(b + k * b_step, WIDE))
    return sums


@inline
def _row(source: tuple[int, int, int], row: int, head: int) -> Pointer:
    return floats(source[0]) + (row * source[1] + head * source[2])


@worker
def _gather(
    out: Pointer, source: tuple[int, int, int], start: int, count: int, head: int, size: int, paired: bool
) -> None:
    for j in range(count):
        prefetch_all(_row(source, start + j, head + 1), size)  # likely the next job's
        if paired:
            copy(shorts(out) + j * size, _row(source, start + j, head), size)
        else:
            copy(out + j * size, _row(source, start + j, head), size)


@worker
def _gather_values(
    out: Pointer, source: tuple[int, int, int], start: int, count: int, head: int, size: int, paired: bool
) -> None:
    if not paired:
        _gather(out, source, start, count, head, size, paired)
        return
    for j in range(0, count, 2):
        one, other = _row(source, start + j, head), _row(source, start + min(j + 1, count - 1), head)
        prefetch_all(one + source[2], size)
        prefetch_all(other + source[2], size)
        for i in range(0, size, LANES):
            store(out + (j // 2 * size + i), pair(load(one + i, LANES), load(other + i, LANES)))


@worker
def _add_diagonals(scores: Pointer, by_distance: Pointer, keys: int, queries: int) -> None:
    for j in range(keys):
        target, source = scores + j * WIDE, by_distance + (keys - 1 - j) * WIDE
        for lane in range(queries):
            target[lane] += source[lane * (WIDE + 1)]


@worker
def _mask(scores: Pointer, positions: Pointer, first: int, keys: int, back: int, ahead: int) -> None:
    for j in range(keys):
        distance = load(positions, WIDE) + float(first - j)
        score = if_less(float(back), distance, -np.inf, load(scores + j * WIDE, WIDE))
        store(scores + j * WIDE, if_less(distance, float(-ahead), -np.inf, score))


@inline
def _exponentiate(scores: Pointer, keys: int, scale: float, paired: bool) -> Vector:
    """Turn the scores into shares, in place. Returns what makes each lane's sum 1."""
    store(scores + keys * WIDE, fill(-np.inf, WIDE))  # completes the last pair
    peak, total = fill(-np.inf, WIDE), fill(0.0, WIDE)
    for j in range(keys):
        peak = maximum(peak, load(scores + j * WIDE, WIDE))
    if paired:
        scale *= 1.4426950408889634  # to powers of two
        peak = peak * scale
        for j in range(0, keys, 2):
            one = rough_power(load(scores + j * WIDE, WIDE) * scale - peak)
            other = rough_power(load(scores + (j + 1) * WIDE, WIDE) * scale - peak)
            total = total + (one + other)
            store(scores + j // 2 * WIDE, pair(one, other))
    else:
        for j in range(keys):
            share = exp((load(scores + j * WIDE, WIDE) - peak) * scale)
            total = total + share
            store(scores + j * WIDE, share)
    return 1.0 / total
