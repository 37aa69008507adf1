"""The torch engine gives what stock transformers gives on each prompt alone."""

import functools
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from juece_server.engines.interface import EngineOptions, Plan, Segment
from juece_server.engines.torch import cpu, load
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.packed import PackedEngine
from juece_server.engines.torch.shape import read_shape
from juece_server.model.opening import open_checkpoint

GOLDEN = Path(__file__).parent.parent / "golden"
LETTERS = list(range(32, 58))
VOCABULARY = 128
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "pad_token_id": 0,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
HYBRID = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 3,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 80,
    "linear_conv_kernel_dim": 3,
    "attention_bias": True,
}
PACKED = {
    "llama": ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    "mistral": (
        "mistral",
        {"sliding_window": None, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ),
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "num_key_value_heads": 3}),
    "qwen3": ("qwen3", {"head_dim": 32, "hidden_size": 576, "intermediate_size": 1040}),
    "hybrid": ("qwen3_5_text", HYBRID),
}
STOCK = {
    "window": ("mistral", {"sliding_window": 8}),
    "gemma2": ("gemma2", {"sliding_window": 8, "final_logit_softcapping": 2.0}),
    "gelu-hybrid": ("qwen3_5_text", HYBRID | {"hidden_act": "gelu"}),
    "gpt2": ("gpt2", {"bos_token_id": 0, "eos_token_id": 0}),
    "mamba": ("mamba", {}),
    "dynamic-rope": ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
}
PRECISIONS = ["float32", "bfloat16", *["int8"] * cpu.HAS_INT8]
handles = itertools.count()


def random_model(family, changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if tensor.ndim > 1:
                tensor.normal_(0, tensor.shape[-1] ** -0.5)
            elif name.endswith("dt_bias"):
                tensor.copy_(torch.linspace(-6, 3, len(tensor)))  # from a long memory to none
            else:
                tensor.add_(torch.randn_like(tensor) * 0.2)
    return model


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    @functools.cache
    def folder(name):
        if name == "golden":
            return GOLDEN / "tiny-unified"
        path = tmp_path_factory.mktemp(name)
        random_model(*(PACKED | STOCK)[name]).save_pretrained(path)
        return path

    return folder


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny tensors gain nothing from more, and an engine sets the number for the whole process."""
    torch.set_num_threads(1)


def start(folder, precision="float32", adapter=None, **options):
    options = EngineOptions(**{"device": "cpu", "precision": precision} | options)
    return load(open_checkpoint(folder, adapter), LETTERS, options)


def start_portable(folder, precision="float32"):
    checkpoint = open_checkpoint(folder)
    kernels = Kernels(read_shape(checkpoint), torch.device("cpu"), precision, 1)
    return PackedEngine(checkpoint, LETTERS, kernels, 1 << 26)


def reference(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


@torch.inference_mode()
def alone(model, tokens):
    result = model(torch.tensor([tokens]), output_hidden_states=True, use_cache=False)
    return result.logits[0, -1, LETTERS].float().numpy(), result.hidden_states[-1][0].float().numpy()


def ask(engine, tokens):
    handle = next(handles)
    return engine.run(Plan([Segment(handle, None, 0, tuple(tokens), logits=True)]))().logits[handle]


def prompt(length, seed=0):
    return tuple(np.random.default_rng(seed).integers(1, VOCABULARY, length).tolist())


def check_forests(engine, model, examples):
    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(st.randoms(use_true_random=True))
    def check(random):
        kept = {}
        for _ in range(random.randint(1, 4)):
            prompts, segments = {None: ()} | kept, []
            for _ in range(random.randint(0, 6)):
                parent = random.choice(list(prompts))
                tokens = prompt(random.choice([1, 1, 2, 3, 7, 17, 33, 70]), random.randrange(3))
                flags = [random.random() < odds for odds in (0.5, 0.6, 0.25)]
                segments.append(Segment(next(handles), parent, len(prompts[parent]), tokens, *flags))
                prompts[segments[-1].handle] = prompts[parent] + tokens
            kept |= {s.handle: prompts[s.handle] for s in segments if s.keep}
            free = [handle for handle in kept if random.random() < 0.3]
            kept = {handle: tokens for handle, tokens in kept.items() if handle not in free}

            outputs = engine.run(Plan(segments, [*free, -7]))()
            assert set(outputs.logits) == {s.handle for s in segments if s.logits}
            assert set(outputs.hidden) == {s.handle for s in segments if s.hidden}
            for s in segments:
                if s.logits or s.hidden:
                    logits, hidden = alone(model, prompts[s.handle])
                if s.logits:
                    np.testing.assert_allclose(outputs.logits[s.handle], logits, atol=1e-3)
                if s.hidden:
                    np.testing.assert_allclose(outputs.hidden[s.handle], hidden[s.start :], atol=1e-3)
        engine.run(Plan([], list(kept)))()

    check()


@pytest.mark.parametrize("launch", [start, start_portable])
@pytest.mark.parametrize("name", ["golden", *PACKED])
def test_forests_equal_each_prompt_alone(folders, name, launch):
    engine = launch(folders(name))
    assert (engine.name, list(engine.notes)) == ("torch", [])
    check_forests(engine, reference(folders(name)), 12)
    assert not engine.store.tokens.references.any()
    assert not engine.store.snapshots.references.any()


@pytest.mark.parametrize("name", STOCK)
def test_other_architectures_run_on_transformers(folders, name):
    engine = start(folders(name))
    assert engine.name == "transformers"
    assert len(engine.notes) == 1 + (
        name in ("mamba", "dynamic-rope")
    )  # the second says that it cannot resume
    check_forests(engine, reference(folders(name)), 8)


def test_golden_logits():
    folder = GOLDEN / "tiny-unified"
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    letters = [vocabulary[chr(ord("A") + n)] for n in range(26)]
    engine = load(open_checkpoint(folder), letters, EngineOptions(precision="float32"))
    for line in (GOLDEN / "cases" / "decide.jsonl").read_bytes().splitlines():
        for trace in json.loads(line)["expected"]["trace"].values():
            logits = ask(engine, trace["token_ids"])[: len(trace["logits"])]
            np.testing.assert_allclose(logits, trace["logits"], atol=2e-4)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def hidden_of(engine, tokens, cut):
    """In two plans, so that kept state is used."""
    first, second = next(handles), next(handles)
    head = engine.run(Plan([Segment(first, None, 0, tokens[:cut], keep=True, hidden=True)]))()
    tail = engine.run(Plan([Segment(second, first, cut, tokens[cut:], hidden=True)], [first]))()
    return np.concatenate([head.hidden[first], tail.hidden[second]])


def q8_0(x):
    """Rounded to bytes, in blocks of 32."""
    blocks = torch.nn.functional.pad(x, (0, -x.shape[-1] % 32)).unflatten(-1, (-1, 32))
    step = blocks.abs().amax(-1, keepdim=True).clamp(1e-30) / 127
    return ((blocks / step).round() * step).flatten(-2)[..., : x.shape[-1]]


def q8_0_error(folder, tokens):
    """How far the hidden states move if each product rounds both sides so."""
    model = reference(folder)
    exact = alone(model, tokens)[1]
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data = q8_0(module.weight.data)
            module.register_forward_pre_hook(lambda _, inputs: q8_0(*inputs))
    return relative_error(alone(model, tokens)[1], exact)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["llama", "qwen3", "hybrid"])
def test_a_long_prompt_at_each_precision(folders, name, precision):
    folder, tokens = folders(name), prompt(333)
    hidden, on_two = (hidden_of(start(folder, precision, threads=n), tokens, 201) for n in (1, 2))
    np.testing.assert_array_equal(hidden, on_two)
    exact = alone(reference(folder), tokens)[1]
    if precision == "float32":
        limit = 1e-5
    elif precision == "bfloat16":
        limit = relative_error(alone(reference(folder, torch.bfloat16), tokens)[1], exact)
    else:  # random weights have no outliers, and the largest of 256 is about 1.3 times the largest of 32
        limit = 1.5 * q8_0_error(folder, tokens)
    assert relative_error(hidden, exact) < limit


def test_bfloat16_through_onednn(folders, monkeypatch):
    monkeypatch.setattr(cpu, "OWN_BFLOAT16", False)  # as on a CPU with AMX, or on Arm
    engine, tokens = start(folders("llama"), "bfloat16"), prompt(60)
    engine.run(Plan([Segment(next(handles), None, 0, tokens, keep=True)]))()  # no row reaches the last layer
    assert relative_error(hidden_of(engine, tokens, 9), alone(reference(folders("llama")), tokens)[1]) < 0.02


@pytest.mark.skipif(not cpu.HAS_INT8, reason="needs AVX2")
def test_int8_bears_outlier_channels_better_than_q8_0(tmp_path):
    model = random_model(*PACKED["qwen3"])
    with torch.no_grad():  # the same function, with a few inputs 100 times as large
        for layer in model.model.layers:
            layer.post_attention_layernorm.weight[::100] *= 100
            layer.mlp.gate_proj.weight[:, ::100] /= 100
            layer.mlp.up_proj.weight[:, ::100] /= 100
    model.save_pretrained(tmp_path)
    tokens = prompt(200)
    error = relative_error(hidden_of(start(tmp_path, "int8"), tokens, 9), alone(model, tokens)[1])
    assert error < q8_0_error(tmp_path, tokens) / 2


@pytest.mark.parametrize("precision", [*PRECISIONS, "portable"])
def test_a_value_that_is_not_finite_stays_in_its_branch(tmp_path, precision):
    model = random_model(*PACKED["hybrid"])
    model.model.embed_tokens.weight.data[0] = torch.nan
    model.save_pretrained(tmp_path)
    engine = start_portable(tmp_path) if precision == "portable" else start(tmp_path, precision)
    stem, twig = prompt(11), prompt(5, seed=1)

    def branches(token, first):
        segments = [
            Segment(first, None, 0, stem, logits=True),
            Segment(first + 1, first, 11, (1, token, 2) * 30, keep=True),
            Segment(first + 2, first, 11, twig, logits=True),
            Segment(first + 3, first + 1, 101, twig, logits=True),
            Segment(first + 4, None, 0, twig, logits=True),
        ]
        return list(engine.run(Plan(segments, [first + 1]))().logits.values())

    clean, poisoned, after = branches(3, 10), branches(0, 20), branches(3, 30)
    assert np.isfinite(clean).all()
    assert np.isnan(poisoned[2]).all()
    np.testing.assert_array_equal(np.delete(poisoned, 2, axis=0), np.delete(clean, 2, axis=0))
    np.testing.assert_array_equal(after, clean)


def test_a_full_store_raises_memory_error_and_recovers(folders):
    engine = start(folders("hybrid"), cache_bytes=0)
    before = ask(engine, prompt(9))
    kept = [next(handles) for _ in range(3 * engine.capacity.max_states)]
    with pytest.raises(MemoryError):
        engine.run(Plan([Segment(handle, None, 0, prompt(2), keep=True) for handle in kept]))
    engine.run(Plan([], kept))()
    np.testing.assert_array_equal(ask(engine, prompt(9)), before)


def test_giving_pages_back_spares_kept_state(folders, monkeypatch):
    monkeypatch.setattr("juece_server.engines.torch.memory._SPARE_BYTES", 0)
    check_forests(start(folders("hybrid")), reference(folders("hybrid")), 12)


def test_odd_sizes_run_on_the_portable_kernels(tmp_path):
    model = random_model("llama", {"head_dim": 6, "hidden_size": 18})
    model.save_pretrained(tmp_path)
    engine = start(tmp_path)
    assert "fast CPU kernels are off" in engine.notes[0]
    check_forests(engine, model, 3)
