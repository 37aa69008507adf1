"""Attention of each span to its own prompt, a block of keys at a time, with a running softmax.

The lanes of a vector are queries: consecutive tokens, times the heads that share a key head. So keys are
read from wherever their slots lie, and the softmax never has to look across lanes.
"""

import numpy as np
from numpy.typing import NDArray

from juece_server.engines.torch.batch import Batch
from juece_server.engines.torch.cpu.curves import exp, rough_power, sigmoid_times
from juece_server.engines.torch.cpu.norm import rms_norm
from juece_server.engines.torch.cpu.simd import (
    LANES,
    ROWS,
    TILE,
    WIDE,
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
    row_of,
    spread,
    store,
    transpose_all,
    typed_as,
    worker,
)
from juece_server.engines.torch.cpu.threads import fork

_KEYS = 16 * ROWS
_TWO_KEYS = 2 * WIDE


def scratch_size(size: int) -> int:
    return 2 * (size + ROWS) * WIDE + 2 * (_KEYS + 1) * size + (_KEYS + 2) * WIDE + LANES * size


def plan_jobs(batch: Batch, group: int, last: bool) -> NDArray[np.int64]:
    """A job is one vector of queries. Those that see the most keys come first."""
    jobs = []
    for number, span in enumerate(batch.spans):
        query, count = (span.read, span.reads) if last else (span.row, span.rows)
        row, position = span.row + span.rows - count, span.length - count
        causal = batch.causal_rows[number] if batch.causal_rows else count
        for first in range(0, count * group, WIDE):
            end = min(first + WIDE, count * group)
            last_token = (end - 1) // group
            seen = position + last_token + 1 if last_token < causal else span.length
            jobs.append((seen, query, row, position, causal, first, end, span.context))
    return np.array(sorted(jobs, reverse=True), np.int64).reshape(-1, 8)


@entry
def store_keys(threads: int, *arguments: object) -> None:
    fork(_store_keys, threads, arguments)


@worker
def _store_keys(
    thread: int,
    threads: int,
    x: int,
    stride: int,
    angles: Array,
    norm: Array,
    epsilon: float,
    slots: Array,
    cache: Array,
    layer: int,
    scratch: Array,
) -> None:
    """An empty `norm` means none."""
    heads, size = cache.shape[3:]
    key, pairs = at(scratch, thread), angles.shape[2]
    for row in range(len(slots) * thread // threads, len(slots) * (thread + 1) // threads):
        source = floats(x) + row * stride
        for head in range(heads):
            _place(key, source + head * size, size, at(norm), len(norm) > 0, epsilon, at(angles, row), pairs)
            copy(at(cache, slots[row], layer, 0, head), key, size)
        copy(at(cache, slots[row], layer, 1), source + heads * size, heads * size)


@entry
def attend(threads: int, *arguments: object) -> None:
    fork(_attend, threads, arguments)


@worker
def _attend(
    thread: int,
    threads: int,
    x: int,
    stride: int,
    heads: int,
    gated: bool,
    angles: Array,
    norm: Array,
    epsilon: float,
    jobs: Array,
    context: Array,
    cache: Array,
    layer: int,
    out: Array,
    counter: Array,
    paired: bool,
    scratch: Array,
) -> None:
    """If `paired`, the products take words of two bfloat16, and `scratch` has the type uint32 to say so."""
    key_heads, size = cache.shape[3:]
    group, head_stride = heads // key_heads, 2 * size if gated else size
    words = size // 2 if paired else size
    queries = floats(at(scratch, thread))  # [words, WIDE]
    mixed = queries + (size + ROWS) * WIDE  # [size, WIDE]
    keys = mixed + (size + ROWS) * WIDE  # [_KEYS, words]
    values = keys + (_KEYS + 1) * size  # [_KEYS or its pairs, size]
    scores = values + (_KEYS + 1) * size  # [_KEYS or its pairs, WIDE]
    positions = scores + _KEYS * WIDE  # [WIDE]: of the last key that each query sees
    plain = positions + WIDE  # [LANES, size]: queries before they are transposed, and results after
    scale, pairs = np.float32(1 / np.sqrt(size)), angles.shape[2]
    clear(plain, LANES * size)

    for _ in range(len(jobs) * key_heads):
        number, key_head = divmod(next_job(counter), key_heads)
        if number >= len(jobs):
            break
        # `query`, `row` and `position` are of the span's first query. The job has lanes `first` to `end`.
        length, query, row, position, causal, first, end, first_slot = jobs[number]
        slots = at(context, first_slot)
        clear(queries, words * WIDE)  # idle lanes could hold slow denormal numbers
        for lane in range(end - first):
            token, member = divmod(first + lane, group)
            source = floats(x) + ((query + token) * stride + (key_head * group + member) * head_stride)
            one = plain + lane % LANES * size
            _place(one, source, size, at(norm), len(norm) > 0, epsilon, at(angles, row + token), pairs)
            prefetch_all(source + 2 * stride, head_stride)
            if paired:
                copy(typed_as(one, cache), one, size)
            if lane % LANES == LANES - 1 or lane == end - first - 1:
                transpose_all(queries + lane // LANES * LANES, WIDE, plain, size, LANES, words)
            positions[lane] = position + token if token < causal else length - 1

        clear(mixed, (size + ROWS) * WIDE)
        peak, weight = fill(-np.inf, WIDE), fill(0.0, WIDE)
        for start in range(0, length, _KEYS):
            count = min(_KEYS, length - start)
            _gather(keys, values, cache, slots + start, count, layer, key_head, paired)
            for j in range(0, count, ROWS):
                a, b = typed_as(keys + j * words, scratch), typed_as(queries, scratch)
                store(scores + j * WIDE, _tile(fill(0.0, TILE), a, words, 1, b, words) * scale)

            before, even = peak, count + count % 2  # a key past the end is masked like any later one
            for j in range(max(int(positions[0]) - start, 0), even):
                score = load(scores + j * WIDE, WIDE)
                store(scores + j * WIDE, if_less(load(positions, WIDE), float(start + j), -np.inf, score))
            for j in range(even):
                peak = maximum(peak, load(scores + j * WIDE, WIDE))
            fade = exp(before - peak)
            weight = weight * fade
            for j in range(0, even, 2):
                if paired:
                    shares = rough_power((load(scores + j * WIDE, _TWO_KEYS) - peak) * 1.4426950408889634)
                else:
                    shares = exp(load(scores + j * WIDE, _TWO_KEYS) - peak)
                weight = weight + (row_of(shares, 0) + row_of(shares, 1))
                if paired:
                    store(scores + j // 2 * WIDE, pair(row_of(shares, 0), row_of(shares, 1)))
                else:
                    store(scores + j * WIDE, shares)
            for i in range(0, size, ROWS):
                a, b = typed_as(values + i, scratch), typed_as(scores, scratch)
                sums, later = load(mixed + i * WIDE, TILE) * fade, start + _KEYS
                for n in range(later + i * _KEYS // size, min(later + (i + ROWS) * _KEYS // size, length)):
                    for part in range(2):
                        prefetch_all(floats(at(cache, slots[n], layer, part, key_head)), words)
                store(mixed + i * WIDE, _tile(sums, a, 1, size, b, even // 2 if paired else count))

        store(scores, 1.0 / weight)
        for lane in range(end - first):
            token, member = divmod(first + lane, group)
            head = key_head * group + member
            if lane % LANES == 0:
                transpose_all(plain, size, mixed + lane, WIDE, size, LANES)
            target, one = at(out, query + token, head * size), plain + lane % LANES * size
            gates = floats(x) + ((query + token) * stride + head * head_stride + size)
            for i in range(0, size, LANES):
                result = load(one + i, LANES) * scores[lane]
                store(target + i, sigmoid_times(load(gates + i, LANES), result) if gated else result)


@worker
def _gather(
    keys: Pointer,
    values: Pointer,
    cache: Array,
    slots: Pointer,
    count: int,
    layer: int,
    head: int,
    paired: bool,
) -> None:
    size = cache.shape[4]
    for j in range(count):
        key, value = at(cache, slots[j], layer, 0, head), at(cache, slots[j], layer, 1, head)
        if not paired:
            copy(keys + j * size, key, size)
            copy(values + j * size, value, size)
            continue
        copy(keys + j * size // 2, floats(key), size // 2)
        if j % 2 == 0:
            second = at(cache, slots[min(j + 1, count - 1)], layer, 1, head)
            for i in range(0, size, LANES):
                store(values + (j // 2 * size + i), pair(load(value + i, LANES), load(second + i, LANES)))


@inline
def _tile(sums: Vector, a: Pointer, stride: int, step: int, b: Pointer, count: int) -> Vector:
    for k in range(count):
        sums = dot(sums, spread(a + k * step, stride), load(b + k * WIDE, WIDE))
    return sums


@worker
def _place(
    out: Pointer,
    x: Pointer,
    size: int,
    norm: Pointer,
    normed: bool,
    epsilon: float,
    angles: Pointer,
    pairs: int,
) -> None:
    """Normalise a query or key, and rotate it to its position."""
    if normed:
        rms_norm(out, x, norm, size, epsilon)
    else:
        copy(out, x, size)
    whole = pairs - pairs % LANES
    for i in range(0, whole, LANES):
        first, second = load(out + i, LANES), load(out + (pairs + i), LANES)
        cosines, sines = load(angles + i, LANES), load(angles + (pairs + i), LANES)
        store(out + i, first * cosines - second * sines)
        store(out + (pairs + i), second * cosines + first * sines)
    for i in range(whole, pairs):
        a, b, cos, sin = out[i], out[pairs + i], angles[i], angles[pairs + i]
        out[i], out[pairs + i] = a * cos - b * sin, b * cos + a * sin
