"""Linear layers on `products`: dense(x) or gelu(dense(x)), or dense(x) times the SiLU or GELU of gate(x)."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from juece_server.engines.torch.cpu import lowrank, products
from juece_server.engines.torch.cpu.products import BLOCK, INT8_WORDS
from juece_server.engines.torch.cpu.simd import BFLOAT16_DOT, HALF, INT8_DOT, ROWS, RUN, WIDE, Array
from juece_server.engines.torch.cpu.workspace import Workspace, address
from juece_server.engines.torch.kernels import Dense
from juece_server.engines.torch.memory import zeros
from juece_server.engines.torch.sites import product_site

# The types by which the kernels know each precision: of an input, and of a word of inputs and of weights.
_TYPES: dict[torch.dtype, tuple[type[np.generic], ...]] = {
    torch.float32: (np.float32, np.float32, np.float32),
    torch.bfloat16: (np.uint16, np.uint32, np.uint32)
    if BFLOAT16_DOT
    else (np.float32, np.float32, np.uint32),
    torch.int8: (np.uint8, np.int32, np.int32),
}


class _Product:
    def __init__(
        self, space: Workspace, role: str, dtype: torch.dtype, dense: Dense, gate: Dense | None, gelu: bool
    ) -> None:
        self._space, self._role, self._dtype, self._gated = space, role, dtype, gate is not None
        plain, curved = (products.SWIGLU, products.GEGLU) if gate else (products.PLAIN, products.GELU)
        self._ending = curved if gelu else plain
        number, _, self._weight_word = _TYPES[dtype]
        self._size = np.dtype(number).itemsize
        self._outputs, self._inputs = dense.weight.shape
        self._blocks = -(-self._inputs // BLOCK)
        self._parts = [gate, dense] if gate else [dense]  # until they are arranged
        sources = [source for part in self._parts for source in part.sources]
        self._change = product_site(sources, partial(lowrank.arrange, self._outputs, self._gated, dtype))
        if sources:
            lowrank.compile_lower()

    def _arrange(self, height: int) -> None:
        lanes = HALF if self._gated else WIDE  # of each panel, for each part
        panels = -(-self._outputs // lanes)
        weights = zeros([panels, self._blocks, height, len(self._parts), lanes], torch.int32)
        bias = torch.zeros(panels, len(self._parts), lanes)
        for n, part in enumerate(self._parts):
            words = self._words_of(_padded(part.weight, lanes, 1))
            weights[:, :, :, n] = words.unflatten(1, (panels, lanes)).permute(1, 0, 3, 2)
            if part.bias is not None:
                bias[:, n] = F.pad(part.bias, (0, -self._outputs % lanes)).view(panels, lanes)
        self._weights, self._bias = weights.flatten(3).numpy().view(self._weight_word), bias.flatten().numpy()
        self._parts = []

    def _words_of(self, weight: Tensor) -> Tensor:
        """[blocks, outputs, height]"""
        raise NotImplementedError

    def _multiply(self, x: Tensor, factors: Array, words: int) -> Tensor:
        space, rows = self._space, x.shape[0]
        result, room = space.once(_room, self._role, rows, self._outputs, self._blocks, self._dtype)
        if rows:
            products.multiply(
                space.threads, *address(x), rows, self._inputs, factors, words, self._weights, self._bias,
                self._ending, *lowrank.lowered(space, x, self._change()), *room,
            )  # fmt: skip
        return result  # type: ignore[no-any-return]


def _room(
    space: Workspace, role: str, rows: int, outputs: int, blocks: int, dtype: torch.dtype
) -> tuple[Tensor, tuple[Array, ...]]:
    """A product's result, and the last arguments of `multiply`."""
    (number, word, _), (out, result) = _TYPES[dtype], space.result(role, rows, outputs)
    padded = -(-rows // ROWS) * ROWS
    packed = space.array("packed", blocks, padded, BLOCK, dtype=number)
    scales = space.array("scales", blocks, padded) if dtype == torch.int8 else None
    scratch = space.scratch(max(padded * WIDE, blocks * BLOCK))
    return result, (scales is None or None, packed, packed.view(word), scales, out, space.counter(), scratch)


class Linear(_Product):
    def __init__(
        self,
        space: Workspace,
        role: str,
        dtype: torch.dtype,
        dense: Dense,
        gate: Dense | None = None,
        gelu: bool = False,
    ) -> None:
        super().__init__(space, role, dtype, dense, gate, gelu)
        self._arrange(BLOCK * dtype.itemsize // 4)

    def __call__(self, x: Tensor) -> Tensor:
        return self._multiply(x, None, self._inputs * self._size // 4)

    def _words_of(self, weight: Tensor) -> Tensor:
        blocks = _padded(weight.to(self._dtype), 1, BLOCK).view(len(weight), self._blocks, BLOCK)
        if self._size > self._dtype.itemsize:
            blocks = torch.stack(blocks.chunk(2, dim=-1), dim=-1).flatten(-2)
        return blocks.view(torch.int32).transpose(0, 1)


class Int8Linear(_Product):
    """Quantises itself when it is first called, to suit the inputs that it sees then.

    Inputs are multiplied by a factor for each channel and weights divided by it. Then both are rotated
    alike. Neither changes the product, and both leave less to lose in rounding.
    """

    def __init__(
        self, space: Workspace, role: str, dense: Dense, gate: Dense | None = None, gelu: bool = False
    ) -> None:
        super().__init__(space, role, torch.int8, dense, gate, gelu)
        # The rotation of a block that is mostly padding repeats itself, so only its start is multiplied.
        self._last = max(64, 1 << ((self._inputs - 1) % BLOCK).bit_length())

    def __call__(self, x: Tensor) -> Tensor:
        if self._parts:
            self._factors = self._balance(x)
            self._arrange(1 + INT8_WORDS // RUN + INT8_WORDS)
        return self._multiply(x, self._factors, ((self._blocks - 1) * BLOCK + self._last) // 4)

    def _balance(self, x: Tensor) -> Array:
        """The rounding error is least when a channel is as large in the inputs as in the weights."""
        inputs = _energy(x[1:])  # a prompt's first token is unlike the others
        weights = _energy(torch.cat([part.weight[::4] for part in self._parts]))
        factors = np.pad((weights / inputs) ** 0.25, (0, -self._inputs % BLOCK), constant_values=1)
        # Without random signs, the rotation would gather a block's mean into one channel.
        return (factors * np.random.RandomState(0).choice([-1, 1], len(factors))).astype(np.float32)

    def _words_of(self, weight: Tensor) -> Tensor:
        shape = self._blocks, len(weight), BLOCK
        space, weight = self._space, weight.float()
        steps = None if INT8_DOT else space.array("steps", *shape, dtype=np.uint8)
        room = space.array("packed", *shape, dtype=np.uint8), space.array("scales", *shape[:2])
        given = *address(weight), *weight.shape, 1 / (BLOCK * self._factors)
        products.pack(space.threads, *given, *room, steps, space.scratch(self._blocks * BLOCK))
        numbers, scales = map(torch.from_numpy, room)
        numbers = numbers.view(torch.int8).bitwise_xor_(-128)
        numbers[-1, :, self._last :] = 0
        scales[-1] *= BLOCK // self._last
        runs = numbers.unflatten(2, (-1, 4 * RUN))
        if steps is None:
            headers = -128 * runs.sum(3, keepdim=True, dtype=torch.int32)
        else:
            sums = runs.unflatten(3, (RUN, 4)).sum(3, dtype=torch.int16)
            strands = torch.from_numpy(steps).view(runs.shape)[..., 0:3:2]
            headers = (-128 * (sums[..., ::2] + sums[..., 1::2]) + strands).view(torch.int32)
        words = torch.cat([headers, runs.view(torch.int32)], dim=3)
        return torch.cat([scales.view(torch.int32)[..., None], words.flatten(2)], dim=2)


def _padded(weight: Tensor, rows: int, columns: int) -> Tensor:
    """Contiguous, with zeros up to a multiple of `rows` and of `columns`."""
    margins = 0, -weight.shape[1] % columns, 0, -weight.shape[0] % rows
    return (F.pad(weight, margins) if any(margins) else weight).contiguous()


def _energy(rows: Tensor) -> Array:
    """Each column's share of the squares, with a floor for those that a small sample leaves idle."""
    values = rows.float().numpy()
    squares = np.nan_to_num(np.einsum("ij,ij->j", values, values), posinf=0).astype(np.float64)
    return squares / (squares.mean() or 1) + 0.1
