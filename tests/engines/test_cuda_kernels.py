"""The tuned CUDA path gives what the portable path gives in float32 on the CPU.

These run on a GPU if there is one. test_cuda.py also runs them on Triton's interpreter.
"""

import itertools
import random
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from juece_server.engines.interface import Plan, Segment
from juece_server.engines.torch import cuda
from juece_server.engines.torch.check import TOLERANCE, difference
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.packed import PackedEngine
from juece_server.engines.torch.shape import read_shape
from juece_server.engines.torch.shared import Base
from juece_server.engines.torch.sites import Sites
from juece_server.model.errors import LoadError
from juece_server.model.opening import open_checkpoint
from tests.engines.test_cuda_stand_in import INTERPRETED, stand_in
from tests.engines.test_shared import write_adapter
from tests.engines.test_torch import HYBRID, LETTERS, PACKED, prompt, random_model

pytestmark = pytest.mark.skipif(not (INTERPRETED or torch.cuda.is_available()), reason="needs a GPU")
on_gpu = pytest.mark.skipif(INTERPRETED, reason="too large for the interpreter")

DEVICE = torch.device("cpu" if INTERPRETED else "cuda:0")
TWO_LAYERS = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
MODELS = {
    # Sizes that fill no block, and heads that share keys in threes.
    "odd": ("qwen3_5_text", HYBRID | {"head_dim": 24, "linear_key_head_dim": 24}),
    "llama": ("llama", PACKED["llama"][1] | {"num_attention_heads": 4, "num_key_value_heads": 2}),
    # Few of the published models' heads.
    "narrow": (
        "qwen3_5_text",
        TWO_LAYERS
        | {"num_attention_heads": 2, "head_dim": 256, "linear_num_key_heads": 2, "linear_num_value_heads": 2},
    ),
    "least": (
        "qwen3_5_text",
        HYBRID | TWO_LAYERS | {"num_attention_heads": 1, "linear_num_value_heads": 1},
    ),
    # A quarter of the 0.8B's depth at its full width.
    "wide": (
        "qwen3_5_text",
        {"hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 6, "head_dim": 256}
        | {"num_attention_heads": 8, "num_key_value_heads": 2, "linear_num_value_heads": 16},
    ),
}
handles = itertools.count()


@pytest.fixture(autouse=True)
def device(checkpoint):  # after the checkpoint, since transformers cannot be imported beside the stand-in
    if not INTERPRETED:
        yield
        return
    from juece_server.engines.torch.cuda.kernels import CudaKernels

    with stand_in(), patch.multiple(CudaKernels, step_tokens=128, step_segments=6):
        yield


@pytest.fixture
def checkpoint(tmp_path, name):
    family, changes = MODELS[name]
    random_model(family, changes | {"max_position_embeddings": 16384}).save_pretrained(tmp_path)
    return open_checkpoint(tmp_path)


def tuned(checkpoint, precision="float32"):
    return cuda.load(checkpoint, LETTERS, Kernels(read_shape(checkpoint), DEVICE, precision, 1), 1 << 29)


def portable(checkpoint):
    kernels = Kernels(read_shape(checkpoint), torch.device("cpu"), "float32", 1)
    kernels.step_tokens = 4096
    return PackedEngine(checkpoint, LETTERS, kernels, 1 << 29)


def forests(seed, sizes, most_segments):
    """For each size a plan of that many tokens, which continues and frees the earlier plans' states."""
    rng, kept = random.Random(seed), {}
    for size in sizes:
        ends, segments = {None: 0} | kept, []
        cuts = rng.sample(range(1, size), rng.randrange(min(size, most_segments)))
        cuts = {cut if rng.random() < 0.6 else min(cuts) + n for n, cut in enumerate(sorted(cuts))}
        for start, end in itertools.pairwise([0, *sorted(cuts), size]):
            parent, tokens = rng.choice(list(ends)), prompt(end - start, rng.randrange(1000))
            keep = len(kept) < 8 and rng.random() < 0.6
            segments.append(
                Segment(next(handles), parent, ends[parent], tokens, keep, True, rng.random() < 0.5)
            )
            ends[segments[-1].handle] = ends[parent] + len(tokens)
            if keep:
                kept[segments[-1].handle] = ends[segments[-1].handle]
        free = [handle for handle in kept if rng.random() < 0.3]
        kept = {handle: end for handle, end in kept.items() if handle not in free}
        yield Plan(segments, free)
    yield Plan([], list(kept))


def check_agreement(engine, reference, plans, precision="float32"):
    plans = list(plans)
    waits = [engine.run(plan) for plan in plans]  # no output may depend on being fetched in time
    for plan, wait in zip(plans, waits, strict=True):
        for ours, theirs in zip(wait(), reference.run(plan)(), strict=True):
            assert list(ours) == list(theirs)
            for handle in theirs:
                if precision == "float32":
                    np.testing.assert_allclose(ours[handle], theirs[handle], atol=1e-3, equal_nan=False)
                else:
                    assert difference([ours[handle]], [theirs[handle]]) < TOLERANCE[torch.bfloat16]


@pytest.mark.parametrize(
    "name, precision", [("odd", "float32"), ("llama", "float32"), ("narrow", "bfloat16")]
)
def test_random_forests(checkpoint, precision):
    engine = tuned(checkpoint, precision)
    assert list(engine.notes) == []
    assert engine.kernels.graphs and engine.capacity.plans_ahead == 1
    plans = forests(1, [45, 1, 7, 100, 4, 32, 9], 6)
    check_agreement(engine, portable(checkpoint), plans, precision)
    assert not engine.store.tokens.references.any() and not engine.store.snapshots.references.any()


@pytest.mark.parametrize("name", ["least"])
def test_an_adapter_and_its_bare_base_take_turns(checkpoint, tmp_path, monkeypatch):
    from juece_server.engines.torch.cuda.kernels import CudaKernels

    monkeypatch.setattr(
        cuda, "probe", lambda _: [np.ones(1)]
    )  # the interpreter is slow, so one bucket must do
    adapted, sites = replace(checkpoint, adapter=tmp_path / "lora"), Sites()
    write_adapter(adapted.adapter, random_model(*MODELS["least"]), 0)
    kernels = Kernels(read_shape(checkpoint), DEVICE, "float32", 1)
    with patch.multiple(CudaKernels, step_tokens=32, step_segments=1):
        adapting = Base(checkpoint, cuda.load(checkpoint, LETTERS, kernels, 1 << 29, sites), sites)
    for one in (adapted, checkpoint):
        engine = adapting(one, LETTERS)
        assert ["without CUDA graphs" in note for note in engine.notes] == [True] * (one is adapted)
        check_agreement(engine, portable(one), forests(4, [9, 3], 1))


@pytest.mark.parametrize("name", ["least"])
def test_no_two_models_record_on_one_stream_however_often_one_is_reloaded(checkpoint):
    from juece_server.engines.torch.cuda.graphs import POOLED_STREAMS, Graphs
    from juece_server.engines.torch.cuda.layout import Layout

    staying = Graphs(Layout(32, 1, 4), 32, DEVICE)
    taken = staying._own_stream()
    assert taken not in [Graphs(Layout(32, 1, 4), 32, DEVICE)._own_stream() for _ in range(POOLED_STREAMS)]


@on_gpu
@pytest.mark.parametrize("name, precision", [("wide", "bfloat16"), ("odd", "float32")])
def test_every_bucket(checkpoint, precision):
    engine = tuned(checkpoint, precision)
    assert list(engine.notes) == []
    buckets = engine.kernels.layout.buckets
    plans = itertools.chain(
        *(forests(rows, [rows - 5], rows // 32) for rows in buckets), forests(0, [999] * 4, 128)
    )
    check_agreement(engine, portable(checkpoint), plans, precision)


@on_gpu
@pytest.mark.parametrize("name", ["wide"])
def test_a_plan_gives_the_same_bits_each_time(checkpoint):
    """An answer that moves is a race."""
    engine = tuned(checkpoint, "bfloat16")
    assert list(engine.notes) == []
    plans = list(forests(2, [3000, 500], 60))
    runs = [[engine.run(plan) for plan in plans] for _ in range(20)]
    for waits in runs[1:]:
        np.testing.assert_equal([wait() for wait in waits], [wait() for wait in runs[0]])


@pytest.mark.parametrize("name", ["least"])
def test_a_prompt_that_overflows_spoils_no_other(checkpoint):
    engine = tuned(checkpoint)
    assert list(engine.notes) == []
    with torch.inference_mode():
        engine.model.embedding[0] = torch.inf  # also the token in unused rows
    bad = Segment(next(handles), None, 0, (0,) * 40, keep=True, logits=True)
    good = Segment(next(handles), None, 0, prompt(5), logits=True)
    logits = engine.run(Plan([bad, good], [bad.handle]))().logits
    assert np.isnan(logits[bad.handle]).all() and np.isfinite(logits[good.handle]).all()
    check_agreement(engine, portable(checkpoint), forests(3, [9, 9], 3))


def fail(*_):
    raise RuntimeError("no C compiler\nwas found")


def faults():
    from juece_server.engines.torch.cuda import delta, layout, rows

    chunk, visit = layout.Chunk.__new__, layout.Visit.__new__
    return {
        "raises": patch.object(delta, "delta_rule", fail),
        "gives NaN": patch.object(rows, "swiglu", lambda both: both.chunk(2, 1)[0] * torch.nan),
        "loses the state": patch.object(layout.Visit, "__new__", lambda *fields: visit(*fields[:-1], -1)),
        "loses the window": patch.object(layout.Chunk, "__new__", lambda *fields: chunk(*fields[:-1], -1)),
        "does not replay": patch.object(torch.cuda.CUDAGraph, "replay", lambda _: None),
    }


@pytest.mark.parametrize("name", ["least"])
@pytest.mark.parametrize(
    "fault, reason",
    [
        ("raises", "RuntimeError: no C compiler was found"),
        ("gives NaN", "differ by nan"),
        ("loses the state", "differ by"),
        ("loses the window", "differ by"),
        ("does not replay", "differ by"),
    ],
)
def test_a_faulty_path_is_named_and_not_used(checkpoint, fault, reason):
    with faults()[fault]:
        engine = tuned(checkpoint, "bfloat16")
        [note] = engine.notes
        assert "The tuned CUDA path is off" in note and reason in note
        check_agreement(engine, portable(checkpoint), forests(4, [40, 40], 4), "bfloat16")
    assert not engine.store.tokens.references.any()


@pytest.mark.parametrize("name", ["least"])
def test_a_fault_that_ruins_the_device_names_the_way_out(checkpoint, monkeypatch):
    from juece_server.engines.torch.cuda import delta

    def ruin(*_):
        monkeypatch.setattr(Kernels, "run", fail)
        raise RuntimeError("an illegal memory access")

    monkeypatch.setattr(delta, "delta_rule", ruin)
    with pytest.raises(LoadError, match=r"illegal memory access.*set JUECE_CUDA_PORTABLE=1"):
        tuned(checkpoint)
