"""A small batch that takes every way through the kernels, and how closely two paths must agree on it."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch

from juece_server.engines.interface import Plan, Segment
from juece_server.engines.torch.adapter import Factors
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.packed import PackedEngine
from juece_server.engines.torch.sites import Sites, Taken
from juece_server.engines.torch.weights import RandomWeights
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.reads import Floats

# Relative to the norm of a segment's hidden states. Over 24 layers, bfloat16's rounding alone gives 0.04.
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1, torch.int8: 0.25}

_NARROW = 272  # more than one block of a product, and no multiple of it
_RANK = 5

# For each plan: handle, parent, tokens, keep. The scheduler's handles are never negative.
_PLANS = (
    [(-1, None, 70, False), (-2, -1, 1, True), (-3, None, 1, False), (-4, -1, 9, False), (-5, -3, 35, True)],
    [(-6, -2, 1, False), (-7, -5, 4, False), (-8, -6, 4, False)],
)


def probe(engine: PackedEngine) -> list[Floats]:
    """The hidden states of each segment but the lone tokens, whose rounding is too erratic to judge.

    The second plan starts before the first is awaited.
    """
    random, vocabulary = np.random.default_rng(0), min(engine.kernels.shape.vocabulary, 1000)
    ends: dict[int | None, int] = {None: 0}
    waits = []
    try:
        for plan in _PLANS:
            segments = []
            for handle, parent, length, keep in plan:
                tokens = tuple(random.integers(vocabulary, size=length).tolist())
                segments.append(Segment(handle, parent, ends[parent], tokens, keep, hidden=length > 1))
                ends[handle] = ends[parent] + length
            waits.append(engine.run(Plan(segments)))
        return [hidden for wait in waits for hidden in wait().hidden.values()]
    finally:
        engine.run(Plan([], [handle for plan in _PLANS for handle, *_ in plan]))()


def difference(tuned: list[Floats], portable: list[Floats]) -> float:
    """The largest of the segments' relative differences, or NaN."""
    pairs = zip(tuned, portable, strict=True)
    with np.errstate(all="ignore"):
        return float(
            np.max([np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in pairs])
        )


def check_in_miniature(checkpoint: Checkpoint, kernels: Kernels, adapted: bool = False) -> None:
    """Compare their class with plain torch, on a narrow model with their heads.

    The real one would take a CPU as long again to load, and twice the memory.
    """
    real = kernels.shape
    hidden, mlp = min(real.hidden, _NARROW), min(real.mlp, _NARROW)
    shape = replace(real, vocabulary=1000, hidden=hidden, mlp=mlp, recurrent=(any(real.recurrent), False))

    def states(kind: type[Kernels], precision: str) -> list[Floats]:
        small = kind(shape, kernels.device, precision, kernels.threads)
        sites = Sites()
        engine = PackedEngine(checkpoint, [0], small, 0, RandomWeights, sites if adapted else None)
        sites.at_work = sites.prepare(_random_adapter(checkpoint, sites))
        return probe(engine)

    dtype = getattr(torch, kernels.precision)
    compare(states(type(kernels), kernels.precision), states(Kernels, "float32"), dtype)


def _random_adapter(checkpoint: Checkpoint, sites: Sites) -> Taken:
    read = RandomWeights(checkpoint, ExitStack()).read
    factors = {
        name: Factors(read(name, _RANK, inputs), read(name, outputs, _RANK), _RANK / 2)
        for name, ((outputs, inputs), _) in sites.layers.items()
    }
    return Taken(factors, None)


def compare(tuned: list[Floats], portable: list[Floats], dtype: torch.dtype) -> None:
    found = difference(tuned, portable)
    if not found <= TOLERANCE[dtype]:
        raise ArithmeticError(f"the two paths differ by {found:.2g}, and {TOLERANCE[dtype]:g} is allowed")


def describe(error: BaseException) -> str:
    while error.__cause__:  # Triton wraps an error in a listing of each function around it
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
