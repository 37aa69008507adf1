"""A model on a shared base answers as it does with its adapter merged."""

import gc
import json
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers.pytorch_utils import Conv1D

from juece_server.engines.interface import EngineOptions, Plan, Segment
from juece_server.engines.torch import cpu, load, load_base
from juece_server.engines.torch.cpu import lowrank
from juece_server.engines.torch.sites import Sites
from juece_server.model.errors import LoadError
from juece_server.model.opening import open_checkpoint
from juece_server.model.reads import Encoder, Pointer, Whole
from tests.engines import test_encoder
from tests.engines.test_torch import (
    LETTERS,
    PACKED,
    PRECISIONS,
    STOCK,
    VOCABULARY,
    ask,
    handles,
    hidden_of,
    prompt,
    random_model,
    relative_error,
)
from tests.families import tiny

ENCODERS = [name for name in tiny.ARCHITECTURES if name not in ("roberta", "xlm-roberta", "modernbert-mean")]
RANKS = [1, 2, 3, 8, 16, 17, 64, 256]


def write_adapter(folder, model, seed, share=None, dtype=None):
    """With seed 0 it is on every linear layer. Other seeds leave some out, and give some another rank."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    share, dtype = (
        share or (rng.choice([0.2, 0.6, 1]) if seed else 1),
        dtype or rng.choice([torch.float32, torch.bfloat16]),
    )
    layers = [(name, one) for name, one in model.named_modules() if isinstance(one, torch.nn.Linear | Conv1D)]
    flipped = any(isinstance(one, Conv1D) for _, one in layers)
    layers = [(name, one) for name, one in layers if isinstance(one, Conv1D) == flipped]
    config = {
        "r": rng.choice(RANKS),
        "lora_alpha": 3,
        "use_rslora": rng.random() < 0.5,
        "fan_in_fan_out": flipped,
    }
    ranks, alphas, tensors = {}, {}, {}
    for name, layer in rng.sample(layers, max(round(share * len(layers)), 1)):
        if rng.random() < 0.4:
            ranks[name], alphas[name] = rng.choice(RANKS), rng.choice([1, 7.5])
        rank, (outputs, inputs) = (
            ranks.get(name, config["r"]),
            (layer.weight.T if flipped else layer.weight).shape,
        )
        size = 0.3 * (1 if config["use_rslora"] else rank**0.5) / alphas.get(name, 3)
        for half, shape, scale in ("A", (rank, inputs), inputs**-0.5), ("B", (outputs, rank), size):
            tensors[f"base_model.model.{name}.lora_{half}.weight"] = (
                torch.randn(shape, generator=generator) * scale
            )
    if seed % 2 and model.config.model_type != "bart":
        tensors["characters"] = torch.randn(
            3, model.get_input_embeddings().embedding_dim, generator=generator
        )
    folder.mkdir(exist_ok=True)
    save_file(
        {name: tensor.to(dtype) for name, tensor in tensors.items()}, folder / "adapter_model.safetensors"
    )
    (folder / "adapter_config.json").write_text(
        json.dumps(config | {"rank_pattern": ranks, "alpha_pattern": alphas})
    )
    return "characters" in tensors


class Subject:
    def __init__(self, folder, name):
        self.folder, self.encoder = folder, name in tiny.ARCHITECTURES
        if self.encoder:
            self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
                tiny.write(folder / "base", name)
            )
        else:
            self.model = random_model(*(PACKED | STOCK)[name])
            self.model.save_pretrained(folder / "base")
        self.network, self.bare = Encoder(True) if self.encoder else LETTERS, open_checkpoint(folder / "base")

    def adapter(self, seed):
        """Its checkpoint, its network, and tokens that only it has."""
        characters = write_adapter(self.folder / str(seed), self.model, seed)
        network = (
            self.network
            if self.encoder or seed % 3 == 0
            else random.Random(seed).sample(range(VOCABULARY), 5)
        )
        own = (self.model.config.vocab_size, self.model.config.vocab_size + 2) * characters
        return open_checkpoint(self.folder / "base", self.folder / str(seed)), network, own

    def answers(self, engine, own=()):
        """Steps of many rows and of few, and for a causal model from a kept state."""
        if self.encoder:
            batch = test_encoder.segments([(70, "logits"), (61, "logits"), (3, "hidden"), (37, "hidden")])
            batch = [one._replace(tokens=(0, *own, *one.tokens[1:])) for one in batch]
            found = [*test_encoder.run(engine, batch), *test_encoder.run(engine, batch[2:3])]
        else:
            found = [hidden_of(engine, own + prompt(26), 19), ask(engine, own + prompt(1))]
        return np.concatenate([one.ravel() for one in found])


def options(precision="float32"):
    return EngineOptions(device="cpu", precision=precision, threads=2, cache_bytes=0)


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """These tests load many models. The kernels' check has tests of its own."""
    monkeypatch.setattr("juece_server.engines.torch.check_in_miniature", lambda *_, **__: None)


def check_against_merging(subject, examples):
    adapting, bare = (one(subject.bare, subject.network, options()) for one in (load_base, load))
    plain, earlier = subject.answers(bare), []

    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(st.integers(1, 10_000))
    @example(0)
    @example(1)
    def check(seed):
        checkpoint, network, own = subject.adapter(seed)
        engine = adapting(checkpoint, network)
        found = subject.answers(engine, own)
        np.testing.assert_allclose(
            found, subject.answers(load(checkpoint, network, options()), own), atol=2e-4
        )
        assert seed or relative_error(found, plain) > 0.05
        earlier.append((engine, own, found))

    check()
    for engine, own, found in earlier:
        np.testing.assert_array_equal(subject.answers(engine, own), found)
    np.testing.assert_array_equal(subject.answers(adapting(subject.bare, subject.network)), plain)


@pytest.mark.parametrize("name", ["llama", "qwen2", "hybrid", *ENCODERS])
def test_adapters_side_by_side_equal_each_one_merged(tmp_path, name):
    check_against_merging(Subject(tmp_path, name), 1 if name in ENCODERS else 6)


@pytest.mark.parametrize("name", ["hybrid", "deberta-v3", "bart", "modernbert", "mpnet"])
def test_on_the_portable_kernels_too(tmp_path, monkeypatch, name):
    monkeypatch.setattr(cpu, "HAS_THREADS", False)
    check_against_merging(Subject(tmp_path, name), 1)


@pytest.mark.parametrize("name", ["gemma2", "gpt2", "mamba"])
def test_on_stock_transformers_too(tmp_path, name):
    check_against_merging(Subject(tmp_path, name), 1)


@pytest.mark.parametrize("precision", [*PRECISIONS[1:], "oneDNN"])
@pytest.mark.parametrize("name", ["qwen3", "hybrid", "deberta-v3", "modernbert"])
def test_lower_precisions_round_about_as_merging_does(tmp_path, monkeypatch, name, precision):
    if precision == "oneDNN":
        monkeypatch.setattr(cpu, "OWN_BFLOAT16", False)
    subject, rounding = Subject(tmp_path, name), options(precision.replace("oneDNN", "bfloat16"))
    adapting, (checkpoint, network, _) = (
        load_base(subject.bare, subject.network, rounding),
        subject.adapter(0),
    )
    exact, merged = (subject.answers(load(checkpoint, network, one)) for one in (options(), rounding))
    assert relative_error(subject.answers(adapting(checkpoint, network)), exact) < 1.5 * relative_error(
        merged, exact
    )
    bare = adapting(subject.bare, network), load(subject.bare, network, rounding)
    np.testing.assert_array_equal(*map(subject.answers, bare))


def test_a_faulty_low_rank_kernel_is_caught_at_start_up(tmp_path, monkeypatch):
    monkeypatch.undo()
    subject, arrange = Subject(tmp_path, "hybrid"), lowrank.arrange
    assert not load_base(subject.bare, LETTERS, options())(subject.bare, LETTERS).notes
    monkeypatch.setattr(
        lowrank, "arrange", lambda *given: (one := arrange(*given))._replace(scales=-one.scales)
    )
    [note] = load_base(subject.bare, LETTERS, options())(subject.bare, LETTERS).notes
    assert "failed their check" in note


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_pointer_model(tmp_path, both_ways):
    subject, network = Subject(tmp_path, "hybrid"), Pointer(both_ways)
    checkpoint = subject.adapter(0)[0]
    plan = Plan(
        [Segment(1, None, 0, prompt(20), hidden=True, whole=Whole("mean", skip=4) if both_ways else None)]
    )
    engines = (
        load_base(subject.bare, network, options())(checkpoint, network),
        load(checkpoint, network, options()),
    )
    np.testing.assert_allclose(*(engine.run(plan)().hidden[1] for engine in engines), atol=2e-4)


@pytest.mark.parametrize("name", ["hybrid", "window"])
def test_the_models_have_one_store(tmp_path, name):
    subject = Subject(tmp_path, name)
    adapting = load_base(subject.bare, LETTERS, options())
    one, other = (adapting(*subject.adapter(seed)[:2]) for seed in (0, 2))
    assert one.capacity == other.capacity
    first, second, third = next(handles), next(handles), next(handles)
    one.run(Plan([Segment(first, None, 0, prompt(9), keep=True)]))()
    subject.answers(other)
    resumed = one.run(Plan([Segment(second, first, 9, (5,), logits=True)]))().logits[second]
    np.testing.assert_allclose(resumed, ask(one, (*prompt(9), 5)), atol=2e-4)
    other.run(Plan([], [first]))()
    with pytest.raises(KeyError):
        one.run(Plan([Segment(third, first, 9, (5,), logits=True)]))


@pytest.mark.parametrize("name", ["hybrid", "window", "deberta-v3"])
def test_adapters_load_and_fail_beside_a_model_that_serves(tmp_path, name):
    subject = Subject(tmp_path, name)
    adapting = load_base(subject.bare, subject.network, options())
    good, narrow, wide, damaged = (subject.adapter(seed)[0] for seed in (0, 2, 4, 6))
    write_adapter(narrow.adapter, random_model("llama", {"hidden_size": 96}), 0)
    tensors = {**load_file(good.files[-1]), "characters": torch.ones(2, 7)}
    save_file(tensors, wide.files[-1])
    wide.files[-2].write_bytes(good.files[-2].read_bytes())
    damaged.files[-1].write_bytes(b"cut short")
    engine = adapting(good, subject.network)
    expected = subject.answers(engine)
    with ThreadPoolExecutor(1) as pool:
        *bad, again = [pool.submit(adapting, one, subject.network) for one in (narrow, wide, damaged, good)]
        while not again.done():
            np.testing.assert_array_equal(subject.answers(engine), expected)
    assert [type(future.exception()) for future in bad] == [LoadError] * 3
    np.testing.assert_array_equal(subject.answers(again.result()), expected)


@pytest.mark.parametrize("name", ["hybrid", "window", "deberta-v3"])
def test_dropping_frees_an_adapter_and_then_its_base(tmp_path, monkeypatch, name):
    subject, made, prepare = Subject(tmp_path, name), [], Sites.prepare

    def watched(sites, taken):
        parts = prepare(sites, taken)
        leaves = torch.utils._pytree.tree_leaves(parts)
        made.extend(weakref.ref(leaf) for leaf in leaves if not isinstance(leaf, int | float | None))
        return parts

    monkeypatch.setattr(Sites, "prepare", watched)
    adapting = load_base(subject.bare, subject.network, options())
    gc.disable()
    try:
        engine = adapting(*subject.adapter(0)[:2])
        subject.answers(engine)
        assert made and all(one() is not None for one in made)
        del engine
        assert all(one() is None for one in made)
        sites = weakref.ref(adapting.sites)
        del adapting
        assert sites() is None
    finally:
        gc.enable()
