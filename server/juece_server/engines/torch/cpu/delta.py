"""The convolution, the gated delta rule and the gated norm, in one pass over the forest for each head.

For each token the rule is: S *= decay; d = strength * (v - k S); S += kᵀ d; output q S. Here S changes once a
chunk, so that nearly all the work is matrix products. A token takes k S and q S from the state before its
chunk, and adds each earlier d of the chunk, times the overlap with that token's key and the decay since.
"""

import numpy as np

from juece_server.engines.torch.batch import Span
from juece_server.engines.torch.cpu.curves import exp, sigmoid_times, softplus
from juece_server.engines.torch.cpu.simd import (
    LANES,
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
    inner,
    load,
    next_job,
    pair,
    prefetch,
    prefetch_all,
    row_of,
    shorts,
    spreading,
    store,
    transpose_all,
    typed_as,
    worker,
)
from juece_server.engines.torch.cpu.threads import fork
from juece_server.engines.torch.shape import DeltaShape

_CHUNK = 2 * LANES
_TILE, _spread = 4 * WIDE, spreading(4, WIDE)  # two tokens' queries and keys, or four rows of the state
_spread_twice = spreading(2, 2 * WIDE)
_TALL = LANES // 2  # rows in a tile of overlaps
_TALL_TILE, _tall_spread = _TALL * _CHUNK, spreading(_TALL, _CHUNK)
_GROUP = 8  # tokens that stay in the first level of cache from the convolution to the norm
_BROAD = 2 * WIDE  # so many lanes hide the latency of a sigmoid
_PACE = 8  # floats that a step of a product fetches
_SOURCE = Span._fields.index("source")
_FAINT = 1e-18  # a smaller decay is 0, which keeps slow denormal numbers away


def scratch_size(shape: DeltaShape) -> int:
    keys, values = shape.key_size, shape.value_size + WIDE
    state = keys * (values + WIDE) + 2 * (shape.taps + _GROUP) * shape.channels + _BROAD
    return state + _CHUNK * (4 * keys + values + WIDE + 2 * _CHUNK + LANES + 4)


@entry
def delta_rule(threads: int, *arguments: object) -> None:
    fork(_delta_rule, threads, arguments)


@worker
def _delta_rule(
    thread: int,
    threads: int,
    x: int,
    stride: int,
    controls: int,
    control_stride: int,
    key_heads: int,
    convolution: Array,
    rates: Array,
    rate_biases: Array,
    norm: Array,
    epsilon: float,
    spans: Array,
    snapshots: Array,
    layer: int,
    out: Array,
    counter: Array,
    finals: Array,
    paired: bool,
    scratch: Array,
) -> None:
    """`finals` is [threads, spans, state size]. It passes a state from a span to its children.

    If `paired`, the products take words of two bfloat16, and `scratch` has the type uint32 to say so.
    """
    heads, taps, channels = convolution.shape
    values = len(norm)
    keys = (channels - values) // 2
    width, history, words = -(-values // WIDE) * WIDE, (taps - 1) * channels, keys // 2 if paired else keys
    state = floats(at(scratch, thread))  # [strips, keys, WIDE]
    window = state + keys * width  # [taps - 1 + _GROUP, channels]: the convolution's inputs
    filters = window + (history + _GROUP * channels)  # [taps, channels]
    fresh = filters + taps * channels  # [_GROUP, channels]: its results, or the gates
    rounded = fresh + (_GROUP * channels + _BROAD)  # [words, WIDE]: a strip of the state
    asking = rounded + keys * WIDE  # [_CHUNK, query or key, words]
    writing = asking + 2 * _CHUNK * keys  # [_CHUNK or its pairs, keys]
    across = writing + _CHUNK * keys  # [words, _CHUNK]: the keys again
    mixed = across + (keys + LANES) * _CHUNK  # [_CHUNK, width]: v, which becomes the output
    changes = mixed + _CHUNK * width  # [_CHUNK, WIDE]: d
    overlaps = changes + _CHUNK * WIDE  # [_CHUNK, query or key, _CHUNK]
    decays = overlaps + 2 * _CHUNK * _CHUNK  # [3, _CHUNK], as `_fade` leaves them
    scales = decays + 3 * _CHUNK  # [_GROUP, 2]
    asked, written = typed_as(asking, scratch), typed_as(writing, scratch)

    for _ in range(heads):
        head = next_job(counter)
        if head >= heads:
            break
        q = floats(x) + head // (heads // key_heads) * keys
        v = floats(x) + (2 * key_heads * keys + head * values)
        parts = (q, 0 * keys, keys), (q + key_heads * keys, keys, keys), (v, 2 * keys, values)
        gates = v + heads * values
        copy(filters, at(convolution, head), taps * channels)
        for number in range(len(spans)):
            first, rows, _, _, _, _, parent, source, target, children = spans[number]
            if max(parent, source) < 0 or values < width:
                clear(state, keys * width + history)
            if max(parent, source) >= 0:
                saved = at(finals, thread, parent) if parent >= 0 else at(snapshots, source, layer, head)
                _transfer(state, saved, keys, values, history, False)

            # Memory is idle during the products, so they fetch later rows, and the likely next snapshot.
            soon, left = state, 0 * rows
            if target >= 0:
                soon, left = at(snapshots, target, layer, head), snapshots.shape[3]
            elif number == len(spans) - 1 and spans[0, _SOURCE] >= 0:
                soon, left = at(snapshots, spans[0, _SOURCE], layer, head + threads), snapshots.shape[3]
            for start in range(first, first + rows, _CHUNK):
                count = min(_CHUNK, first + rows - start)
                even, ending = count + count % 2, start + count == first + rows
                for t in range(0, count, _GROUP):
                    group = min(_GROUP, count - t)
                    _convolve(fresh, window, filters, taps, channels, parts, start + t, stride, group)
                    _normalise(fresh, channels, keys, group, scales, asking + 2 * t * words, words)
                    _in_words(writing + t * words, fresh + keys, channels, group, keys, paired)
                    for row in range(group + group % 2):
                        copy(mixed + (t + row) * width, fresh + (row * channels + 2 * keys), values)

                control = floats(controls) + (start * control_stride + head)
                _controls(decays, control, control_stride, heads, count, rates[head], rate_biases[head])
                transpose_all(across, _CHUNK, asking + words, 2 * words, even, words)
                _overlap(overlaps, asked, typed_as(across, scratch), words, even)
                _fade(overlaps, decays, even)

                for column in range(0, width, WIDE):
                    strip = state + column * keys
                    if paired:
                        _in_words(rounded, strip, WIDE, keys, WIDE, paired)
                    before = typed_as(rounded if paired else strip, scratch)
                    for t in range(0, even, 2):
                        now, later = (start + t) * stride + column, (start + t + count) * stride + column
                        rows_soon = (
                            (parts[0][0] + later, stride),
                            (parts[1][0] + later, stride),
                            (v + later, stride),
                            (gates + now, stride),
                            (at(out, start + t, head * values + column), out.shape[1]),
                        )
                        sums = _look_up(asked + 2 * t * words, before, words, rows_soon, soon)
                        soon, left = soon + _PACE * words if left > 0 else state, left - _PACE * words
                        _recall(sums, mixed + (t * width + column), width, changes, overlaps, decays, t)
                    if not ending or children or target >= 0:
                        _update(strip, written, changes, decays, keys, even, paired)

                for t in range(0, count, _GROUP):
                    group, gate = min(_GROUP, count - t), gates + (start + t) * stride
                    for row in range(group):
                        copy(fresh + row * values, gate + row * stride, values)
                        y = mixed + (t + row) * width
                        scales[row] = 1 / np.sqrt(
                            inner(y, y, values) / np.float32(values) + np.float32(epsilon)
                        )
                    for i in range(0, group * values, _BROAD):
                        store(fresh + i, sigmoid_times(load(fresh + i, _BROAD), load(fresh + i, _BROAD)))
                    for row in range(group):
                        y, result = mixed + (t + row) * width, at(out, start + t + row, head * values)
                        for i in range(0, values, LANES):
                            normed = load(y + i, LANES) * scales[row] * load(at(norm, i), LANES)
                            store(result + i, normed * load(fresh + (row * values + i), LANES))

            if children:
                _transfer(state, at(finals, thread, number), keys, values, history, True)
            if target >= 0:
                _transfer(state, at(snapshots, target, layer, head), keys, values, history, True)


@worker
def _convolve(
    out: Pointer,
    window: Pointer,
    filters: Pointer,
    taps: int,
    channels: int,
    parts: tuple[tuple[Pointer, int, int], ...],
    first: int,
    stride: int,
    count: int,
) -> None:
    """With silu. A token of zeros, which changes nothing, completes the last pair."""
    history = (taps - 1) * channels
    for t in range(count):
        for source, place, size in parts:
            copy(window + (history + t * channels + place), source + (first + t) * stride, size)
            if first < _CHUNK:  # later rows are fetched during the products
                prefetch_all(source + (first + t + _GROUP) * stride, size)
    for t in range(count):
        for i in range(0, channels, _BROAD):  # what spills into the next row is overwritten
            sums = fill(0.0, _BROAD)
            for tap in range(taps):
                j = tap * channels + i
                sums = sums + load(window + (t * channels + j), _BROAD) * load(filters + j, _BROAD)
            store(out + (t * channels + i), sigmoid_times(sums, sums))
    clear(out + count * channels, count % 2 * channels)
    copy(window, window + count * channels, history)


@worker
def _normalise(
    x: Pointer, stride: int, keys: int, count: int, scales: Pointer, out: Pointer, words: int
) -> None:
    """Scale each query and key to its length, in place and into `out`."""
    for n in range(2 * (count + count % 2)):
        one = x + (n // 2 * stride + n % 2 * keys)
        squares = (inner(one, one, keys) + np.float32(1e-6)) * np.float32(1 if n % 2 else keys)
        scales[n] = np.float32(1) / np.sqrt(squares)
    for n in range(2 * (count + count % 2)):
        one, scale = x + (n // 2 * stride + n % 2 * keys), scales[n]
        for i in range(0, keys, LANES):
            scaled = load(one + i, LANES) * scale
            store(one + i, scaled)
            if words < keys:
                store(shorts(out + n * words) + i, scaled)
            else:
                store(out + (n * words + i), scaled)


@inline
def _in_words(out: Pointer, x: Pointer, stride: int, rows: int, width: int, paired: bool) -> None:
    """Copy pairs of rows, so that a product can run down their columns."""
    for row in range(0, rows, 2):
        for i in range(0, width, LANES):
            one, other = load(x + (row * stride + i), LANES), load(x + ((row + 1) * stride + i), LANES)
            if paired:
                store(out + (row // 2 * width + i), pair(one, other))
            else:
                store(out + (row * width + i), one)
                store(out + ((row + 1) * width + i), other)


@worker
def _controls(
    decays: Pointer, b: Pointer, stride: int, heads: int, count: int, rate: float, bias: float
) -> None:
    """Fill `decays`, and the strengths after them."""
    clear(decays, 2 * _CHUNK)
    for t in range(count):
        decays[t], decays[_CHUNK + t] = b[t * stride + heads], b[t * stride]
        prefetch(b + (t + count) * stride, 2)
        prefetch(b + ((t + count) * stride + heads), 2)
    store(decays, exp(softplus(load(decays, _CHUNK) + bias) * -rate))
    store(decays + _CHUNK, sigmoid_times(load(decays + _CHUNK, _CHUNK), fill(1.0, _CHUNK)))
    if count % 2:
        decays[count], decays[_CHUNK + count] = 1, 0


@worker
def _overlap(out: Pointer, asking: Pointer, across: Pointer, words: int, count: int) -> None:
    for row in range(0, 2 * count, _TALL):
        sums = fill(0.0, _TALL_TILE)
        for i in range(words):
            sums = dot(
                sums, _tall_spread(asking + (row * words + i), words), load(across + i * _CHUNK, _CHUNK)
            )
        store(out + row * _CHUNK, sums)


@worker
def _fade(overlaps: Pointer, decays: Pointer, count: int) -> None:
    """Multiply each overlap by the decay between its two tokens.

    `decays` then holds each token's decay since the chunk's start, its strength, and its decay until the end.
    """
    lasting = decays + 2 * _CHUNK
    for t in range(_CHUNK):
        lasting[t] = t
    tokens, since, whole = load(lasting, _CHUNK), fill(1.0, _CHUNK), np.float32(1)
    for t in range(count):
        since, whole = if_less(tokens, float(t), since * decays[t], 1.0), whole * decays[t]
        since, whole = if_less(since, _FAINT, 0.0, since), np.float32(0) if whole < _FAINT else whole
        for row in overlaps + 2 * t * _CHUNK, overlaps + (2 * t + 1) * _CHUNK:
            store(row, load(row, _CHUNK) * since)
        decays[t] = whole
    store(lasting, since)


@inline
def _look_up(
    asking: Pointer, strip: Pointer, words: int, rows: tuple[tuple[Pointer, int], ...], soon: Pointer
) -> Vector:
    """q S and k S for two tokens. It fetches from `soon` on, and WIDE floats of two of each of `rows`."""
    sums = fill(0.0, _TILE)
    for turn in range(words // 8):
        for row, stride in rows:
            prefetch(row + (turn % 2 * stride + turn // 2 * 16 % WIDE), 2)
        for i in range(8 * turn, 8 * turn + 8):
            prefetch(soon + _PACE * i, 2)
            sums = dot(sums, _spread(asking + i, words), load(strip + i * WIDE, WIDE))
    return sums


@inline
def _recall(
    sums: Vector, v: Pointer, width: int, changes: Pointer, overlaps: Pointer, decays: Pointer, t: int
) -> None:
    """From q S and k S of tokens t and t + 1, make their d, and in the place of v their outputs."""
    overlap, strengths = overlaps + 2 * t * _CHUNK, decays + _CHUNK
    sums = sums * _spread_twice(decays + t, 1)
    for s in range(t):
        sums = dot(sums, _spread(overlap + s, _CHUNK), load(changes + s * WIDE, WIDE))
    d0 = (load(v, WIDE) - row_of(sums, 1)) * strengths[t]
    sums = dot(sums, _spread(overlap + t, _CHUNK), d0)
    d1 = (load(v + width, WIDE) - row_of(sums, 3)) * strengths[t + 1]
    store(changes + t * WIDE, d0)
    store(changes + (t + 1) * WIDE, d1)
    store(v, row_of(sums, 0))
    store(v + width, row_of(sums, 2) + d1 * overlap[2 * _CHUNK + t + 1])


@worker
def _update(
    strip: Pointer, writing: Pointer, changes: Pointer, decays: Pointer, keys: int, count: int, paired: bool
) -> None:
    for t in range(count):
        store(changes + t * WIDE, load(changes + t * WIDE, WIDE) * decays[2 * _CHUNK + t])
    if paired:
        _in_words(changes, changes, WIDE, count, WIDE, paired)
    for i in range(0, keys, 4):
        sums = load(strip + i * WIDE, _TILE) * decays[count - 1]
        for t in range(count // 2 if paired else count):
            change = load(typed_as(changes, writing) + t * WIDE, WIDE)
            sums = dot(sums, _spread(writing + (t * keys + i), 1), change)
        store(strip + i * WIDE, sums)


@worker
def _transfer(state: Pointer, saved: Pointer, keys: int, values: int, history: int, saving: bool) -> None:
    """Copy between a snapshot and the working state, which is cut into strips and followed by the window."""
    for i in range(keys):
        for column in range(0, values, LANES):
            here = state + ((column // WIDE * keys + i) * WIDE + column % WIDE)
            there = saved + (i * values + column)
            store(there if saving else here, load(here if saving else there, LANES))
    here, there = state + -(-values // WIDE) * keys * WIDE, saved + keys * values
    copy(there if saving else here, here if saving else there, history)
