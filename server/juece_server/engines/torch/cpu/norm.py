"""The residual connection and the norms."""

import numpy as np

from juece_server.engines.torch.cpu.simd import (
    LANES,
    Array,
    Pointer,
    at,
    entry,
    fill,
    floats,
    inline,
    inner,
    load,
    store,
    total,
    worker,
)
from juece_server.engines.torch.cpu.threads import fork


@entry
def add_norm(threads: int, *arguments: object) -> None:
    fork(_add_norm, threads, arguments)


@worker
def _add_norm(
    thread: int,
    threads: int,
    stream: int,
    update: int,
    stride: int,
    rows: int,
    weight: Array,
    epsilon: float,
    out: Array,
) -> None:
    """Add the update, unless its address is 0, to the contiguous stream. `out` gets the stream's norm."""
    for row in range(rows * thread // threads, rows * (thread + 1) // threads):
        x = floats(stream) + row * len(weight)
        if update:
            change = floats(update) + row * stride
            for i in range(0, len(weight), LANES):
                store(x + i, load(x + i, LANES) + load(change + i, LANES))
        rms_norm(at(out, row), x, at(weight), len(weight), epsilon)


@entry
def add_layer_norm(threads: int, *arguments: object) -> None:
    fork(_add_layer_norm, threads, arguments)


@worker
def _add_layer_norm(
    thread: int,
    threads: int,
    stream: int,
    stream_stride: int,
    update: int,
    stride: int,
    weight: Array,
    bias: Array,
    epsilon: float,
    out: Array,
) -> None:
    """Add the update to the stream. `out` gets the stream's norm."""
    size = len(weight)
    for row in range(len(out) * thread // threads, len(out) * (thread + 1) // threads):
        x, change, y = floats(stream) + row * stream_stride, floats(update) + row * stride, at(out, row)
        sums = squares = fill(0.0, LANES)
        for i in range(0, size, LANES):
            store(x + i, load(x + i, LANES) + load(change + i, LANES))
            sums = sums + load(x + i, LANES)
        mean = total(sums) / size
        for i in range(0, size, LANES):
            centred = load(x + i, LANES) - mean
            squares = squares + centred * centred
        scale = 1 / np.sqrt(total(squares) / size + epsilon)
        for i in range(0, size, LANES):
            normed = (load(x + i, LANES) - mean) * scale
            store(y + i, normed * load(at(weight, i), LANES) + load(at(bias, i), LANES))


@inline
def rms_norm(out: Pointer, x: Pointer, weight: Pointer, size: int, epsilon: float) -> None:
    scale = 1 / np.sqrt(inner(x, x, size) / size + epsilon)
    for i in range(0, size, LANES):
        store(out + i, load(x + i, LANES) * scale * load(weight + i, LANES))
