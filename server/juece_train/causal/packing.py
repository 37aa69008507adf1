"""Bundles laid end to end as one sequence, without padding, and the two layers that must know of it.

Every other layer treats each token alone, so a bundle's head is computed once for all of its tails.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

from juece_train.examples import Bundle


class _Run(NamedTuple):
    bundle: int
    rows: range


class Pack:
    def __init__(self, bundles: Sequence[Bundle], device: torch.device) -> None:
        self.device = device
        self.heads: list[_Run] = []
        self.tails: list[_Run] = []
        # Attention takes each bundle's head, and then a few tails at a time with a mask of what they see.
        self.parts: list[tuple[int, Tensor | None]] = []
        tokens: list[int] = []
        positions: list[int] = []
        for number, bundle in enumerate(bundles):
            pieces = [bundle.head, *(example.tail for example in bundle.examples)]
            lengths, shared = list(map(len, pieces)), len(bundle.head)
            starts = accumulate(lengths, initial=len(tokens))
            head, *tails = (_Run(number, range(at, at + n)) for at, n in zip(starts, lengths, strict=False))
            self.heads.append(head)
            self.tails += tails
            tokens += chain.from_iterable(pieces)
            positions += chain(range(shared), *(range(shared, shared + length) for length in lengths[1:]))
            self.parts += _parts(lengths, device)
        self.sizes = [bundle.tokens for bundle in bundles]
        self.tokens, self.positions = (torch.tensor([row], device=device) for row in (tokens, positions))

    @cached_property
    def previous(self) -> Tensor:
        """Each row's predecessor. One row more stands for padding, and for what precedes a prompt."""
        count = sum(self.sizes)
        rows = [*range(-1, count - 1), count]
        for head in self.heads:
            rows[head.rows[0]] = count
        for tail in self.tails:
            rows[tail.rows[0]] = self.heads[tail.bundle].rows[-1]
        return torch.tensor(rows, device=self.device)

    @cached_property
    def batches(self) -> list[tuple[bool, list[int], Tensor]]:
        """Heads, then tails, batched by similar length: whether they are heads, their bundles, their rows."""
        alike = defaultdict(list)
        for is_head, runs in ((True, self.heads), (False, self.tails)):
            for run in runs:
                alike[is_head, ((len(run.rows) - 1) // 64).bit_length()].append(run)
        batches = []
        for (is_head, _), runs in alike.items():
            rows = pad_sequence([torch.tensor(run.rows) for run in runs], True, sum(self.sizes))
            batches.append((is_head, [run.bundle for run in runs], rows.to(self.device)))
        return batches


def _parts(lengths: list[int], device: torch.device) -> Iterator[tuple[int, Tensor | None]]:
    """A CPU pays for all that a mask hides, and a GPU more for each call."""
    head, *tails = lengths
    if len(tails) == 1:
        yield sum(lengths), None
        return
    yield head, None
    starts, first = list(accumulate(tails, initial=0)), 0
    while first < len(tails):
        end = bisect_left(starts, starts[first] + 48) if device.type == "cpu" else len(tails)
        owners = torch.repeat_interleave(torch.tensor([head, *tails[first:end]])).to(device)
        yield len(owners) - head, ((owners[head:, None] == owners) | (owners == 0)).tril(head)
        first = end


def attention(
    _: object, query: Tensor, key: Tensor, value: Tensor, *__: Any, scaling: float, pack: Pack, **___: Any
) -> tuple[Tensor, None]:
    """For transformers' attention interface. Tensors are [1, heads, rows, size]."""
    attend = partial(F.scaled_dot_product_attention, scale=scaling, enable_gqa=True)
    sizes, parts = [size for size, _ in pack.parts], []
    for (_, mask), q, k, v in zip(pack.parts, *(x.split(sizes, 2) for x in (query, key, value)), strict=True):
        if mask is None:
            head_keys, head_values = k, v
            parts.append(attend(q, k, v, is_causal=True))
        else:
            parts.append(attend(q, torch.cat([head_keys, k], 2), torch.cat([head_values, v], 2), mask))
    return torch.cat([part.transpose(1, 2) for part in parts], dim=1), None


class GatedDelta(qwen.Qwen3_5GatedDeltaNet):
    """Qwen3.5's recurrent layer, where each tail starts from the state that its head leaves."""

    def forward(self: Any, hidden_states: Tensor, *, pack: Pack, **_: Any) -> Tensor:
        x = hidden_states[0]
        inputs, taps = F.pad(self.in_proj_qkv(x), (0, 0, 0, 1)), self.conv1d.weight[:, 0].T
        mixed = inputs * taps[-1]
        for tap in taps[:-1].flip(0):
            inputs = inputs.index_select(0, pack.previous)
            mixed = mixed + inputs * tap
        q, k, v = F.silu(mixed).split([self.key_dim, self.key_dim, self.value_dim], dim=1)
        repeats = self.num_v_heads // self.num_k_heads
        q, k = (part.unflatten(1, (self.num_k_heads, -1)).repeat_interleave(repeats, 1) for part in (q, k))
        v = v.unflatten(1, (self.num_v_heads, -1))
        # The padding row writes nothing and decays nothing.
        decay = -self.A_log.float().exp() * F.softplus(self.in_proj_a(x).float() + self.dt_bias)
        decay, strength = (F.pad(part, (0, 0, 0, 1)) for part in (decay, self.in_proj_b(x).sigmoid()))

        states: dict[int, Tensor] = {}
        output = torch.zeros_like(v)
        for is_head, bundles, rows in pack.batches:
            *qkv, g, beta = (
                part.index_select(0, rows.flatten()).unflatten(0, rows.shape)
                for part in (q, k, v, decay, strength)
            )
            start = None if is_head else torch.stack([states[bundle] for bundle in bundles])
            with torch.autocast(x.device.type, enabled=False):
                # With flash-linear-attention installed, this is that library's kernel.
                result, final = qwen.torch_chunk_gated_delta_rule(
                    *qkv,
                    g=g,
                    beta=beta,
                    initial_state=start,
                    output_final_state=is_head,
                    use_qk_l2norm_in_kernel=True,
                )
            output = output.index_add(0, rows.flatten(), result.flatten(0, 1))
            if is_head:
                states.update(zip(bundles, final, strict=True))
        gates = self.in_proj_z(x).view(-1, self.head_v_dim)
        projected: Tensor = self.out_proj(self.norm(output[:-1].flatten(0, 1), gates).view(1, len(x), -1))
        return projected
