"""An adapter's change to a product, (x downᵀ) upᵀ, in float32 at every precision.

`lower` computes the few columns of x downᵀ. The product then starts each tile's sums from their product with
`up`, so that the change comes before any gate or GELU, and costs no pass over the outputs.

Both factors are rows of WIDE numbers in the order in which they are read: bfloat16, or float32 in rows of
twice the length. Each panel of outputs has rows only for the columns that reach it.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from juece_server.engines.torch.cpu.simd import (
    HALF,
    LANES,
    ROWS,
    TILE,
    WIDE,
    Array,
    Pointer,
    Vector,
    at,
    dot,
    entry,
    fill,
    floats,
    inline,
    load,
    prefetch_all,
    spread,
    spread_registers,
    spreading,
    store,
    total,
    worker,
)
from juece_server.engines.torch.cpu.threads import fork
from juece_server.engines.torch.cpu.workspace import Workspace, address
from juece_server.engines.torch.sites import Piece, narrowest

GROUP = WIDE // LANES  # columns that `lower` computes together
_FEW_TILES = 4
_AHEAD = 2048  # numbers of bfloat16
_spread_halves = spreading(2 * ROWS, HALF)
_NO_CHANGE = np.empty((0, 0), np.float32), np.empty((0, 0), np.uint16), np.empty((0, 0), np.int64)


class Change(NamedTuple):
    down: Array  # for each GROUP of columns, for each LANES inputs, the columns' factors side by side
    scales: Array  # [columns]
    up: Array
    panels: Array  # for each: its first column, how many it has, and its first row of `up`


def arrange(outputs: int, gated: bool, dtype: torch.dtype, pieces: list[Piece]) -> Change:
    """If gated, the first `outputs` are gates. They get the first half of the columns, and of each panel."""
    dtype, inputs = narrowest(pieces, dtype), pieces[0].down.shape[1]
    sides = [[one for one in pieces if one.first // outputs == side] for side in range(1 + gated)]
    columns = -(-max(sum(len(one.down) for one in side) for side in sides) // GROUP) * GROUP
    lanes = WIDE // len(sides)
    panels, depth = -(-outputs // lanes), -(-inputs // LANES)
    down = torch.zeros(len(sides), columns, depth * LANES, dtype=dtype)
    up = torch.zeros(len(sides), panels * lanes, columns, dtype=dtype)
    scales, reached = torch.zeros(len(sides), columns), torch.zeros(panels, columns, dtype=torch.bool)
    for number, side in enumerate(sides):
        start = 0
        for one in side:
            own = slice(start, start := start + len(one.down))
            first = one.first % outputs
            down[number, own, :inputs], scales[number, own] = one.down, one.scale
            up[number, first : first + len(one.up), own] = one.up
            reached[first // lanes : -(-(first + len(one.up)) // lanes), own] = True
    counts = reached.sum(1)
    return Change(
        _rows(down.view(-1, GROUP, depth, LANES).transpose(1, 2)),
        scales.flatten().numpy(),
        _rows(up.view(-1, panels, lanes, columns).permute(1, 3, 0, 2)[reached]),
        torch.stack([reached.int().argmax(1), counts, counts.cumsum(0) - counts], dim=1).numpy(),
    )


def _rows(factor: Tensor) -> Array:
    return factor.contiguous().view(-1, WIDE).view(torch.uint16).numpy()


def lowered(space: Workspace, x: Tensor, change: Change | None) -> tuple[Array, Array, Array]:
    """The arguments for `add_change`."""
    if change is None:
        return _NO_CHANGE
    rows = x.shape[0]
    low = space.array("low", -(-rows // ROWS) * ROWS, len(change.scales))
    lower(space.threads, *address(x), rows, change.down, change.scales, low, space.scratch(TILE))
    return low, change.up, change.panels


@cache
def compile_lower() -> None:
    """While the base loads, so that no step waits for it."""
    x = torch.ones(1, LANES)
    lowered(Workspace(1), x, arrange(1, False, torch.float32, [Piece(0, x, x[:, :1], 1)]))


@entry
def lower(threads: int, *arguments: object) -> None:
    fork(_lower, threads, arguments)


@worker
def _lower(
    thread: int,
    threads: int,
    x: int,
    stride: int,
    rows: int,
    down: Array,
    scales: Array,
    low: Array,
    scratch: Array,
) -> None:
    """Here the inputs lie in the lanes, so that a low rank wastes none."""
    groups = len(scales) // GROUP
    depth, tiles = len(down) // groups, len(low) // ROWS
    for job in range(tiles * groups * thread // threads, tiles * groups * (thread + 1) // threads):
        # With few rows the wait is for the factors, so the threads share those out.
        tile, group = (job % tiles, job // tiles) if tiles <= _FEW_TILES else divmod(job, groups)
        row = tile * ROWS
        source, factors, sums = floats(x) + row * stride, at(down, group * depth), fill(0.0, TILE)
        for k in range(depth):
            prefetch_all(floats(factors + (k * down.shape[1] + _AHEAD)), WIDE // 2)
            inputs = spread_registers(source + k * LANES, stride, rows - row)
            sums = dot(sums, inputs, _row(factors, k, down.shape[1]))
        store(at(scratch, thread), sums)
        for n in range(ROWS * GROUP):
            column = group * GROUP + n % GROUP
            low[row + n // GROUP, column] = (
                total(load(at(scratch, thread, n * LANES), LANES)) * scales[column]
            )


@inline
def add_change(
    sums: Vector, low: Array, up: Array, panels: Array, panel: int, row: int, gated: bool
) -> Vector:
    """To the tile of this panel that starts at this row."""
    if len(panels):
        start, factors, columns = at(low, row, panels[panel, 0]), at(up, panels[panel, 2]), low.shape[1]
        if gated:
            for k in range(panels[panel, 1]):
                sums = dot(sums, _spread_halves(start + k, columns // 2), _row(factors, k, up.shape[1]))
        else:
            for k in range(panels[panel, 1]):
                sums = dot(sums, spread(start + k, columns), _row(factors, k, up.shape[1]))
    return sums


@inline
def fetch_change(up: Array, panels: Array, panel: int) -> None:
    if panel < len(panels):
        prefetch_all(floats(at(up, panels[panel, 2])), panels[panel, 1] * up.shape[1] // 2)


@inline
def _row(factors: Pointer, row: int, length: int) -> Vector:
    return load(factors + row * WIDE, WIDE) if length == WIDE else load(floats(factors) + row * WIDE, WIDE)
