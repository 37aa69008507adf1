"""What the torch engine loads, and how it refuses the rest."""

import json
import os
import subprocess
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from juece_server.engines.interface import EngineOptions
from juece_server.engines.loading import Setup
from juece_server.model.errors import LoadError
from juece_server.model.opening import open_checkpoint
from juece_server.workers.memory import worker_memory
from juece_train.causal.network import CausalNetwork
from tests.engines.test_torch import (
    GOLDEN,
    HYBRID,
    LETTERS,
    PACKED,
    SMALL,
    STOCK,
    alone,
    ask,
    prompt,
    random_model,
    start,
)

TOKENS = prompt(40)
DOWN = "model.layers.1.mlp.down_proj.weight"
either_engine = pytest.mark.parametrize("name", ["llama", "window"])


def save(name, folder):
    model = random_model(*(PACKED | STOCK)[name])
    model.save_pretrained(folder)
    return model


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path, {"format": "pt"})


def refusal(*arguments, **options):
    with pytest.raises(LoadError) as caught:
        start(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def adapt(model, folder, **settings):
    config = peft.LoraConfig(
        **{"r": 4, "target_modules": "all-linear", "init_lora_weights": False} | settings
    )
    adapted = peft.get_peft_model(model, config).eval()
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted


def save_multimodal(folder):
    text = random_model("qwen3_5_text", HYBRID)
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 48}
    config = transformers.Qwen3_5Config(text_config=SMALL | HYBRID, vision_config=vision)
    model = transformers.Qwen3_5ForConditionalGeneration(config)
    model.model.language_model, model.lm_head = text.model, text.lm_head
    model.save_pretrained(folder, max_shard_size="200KB")
    return model, text


def test_the_text_part_of_a_sharded_multimodal_model(tmp_path):
    _, text = save_multimodal(tmp_path)
    engine = start(tmp_path)
    assert engine.name == "torch"
    np.testing.assert_allclose(ask(engine, TOKENS), alone(text, TOKENS)[0], atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"target_modules": r".*language_model.*\.(q_proj|in_proj_qkv|up_proj)"},
        {"use_rslora": True, "rank_pattern": {"language_model.layers.0.mlp.up_proj": 2}},
    ],
)
def test_an_adapter_made_on_the_multimodal_class_is_served_and_trained_on_from(tmp_path, settings):
    base, lora, next_lora = tmp_path / "base", tmp_path / "lora", tmp_path / "next"
    model, text = save_multimodal(base)
    plain = alone(text, TOKENS)[0]
    adapt(model, lora, **settings)
    expected = alone(text, TOKENS)[0]  # it shares the adapted layers
    assert np.abs(expected - plain).max() > 0.05
    checkpoint = open_checkpoint(base, lora)
    network = CausalNetwork(
        checkpoint, checkpoint.decision, LETTERS, (), 8, torch.device("cpu"), torch.float32
    )
    network.save(next_lora, checkpoint.decision)
    for adapter in (lora, next_lora):
        np.testing.assert_allclose(ask(start(base, adapter=adapter), TOKENS), expected, atol=2e-4)


def test_an_adapter_of_the_vision_tower_alone_is_refused(tmp_path):
    adapt(save_multimodal(tmp_path / "base")[0], tmp_path / "lora", target_modules=["qkv"])
    assert "no tensors for the text model" in refusal(tmp_path / "base", adapter=tmp_path / "lora")


def test_rope_settings_as_older_configs_have_them(tmp_path):
    model = save("llama", tmp_path)
    scaling = dict(model.config.rope_parameters)
    theta = scaling.pop("rope_theta")
    edit_json(tmp_path / "config.json", rope_parameters=None, rope_theta=theta, rope_scaling=scaling)
    engine = start(tmp_path)
    assert engine.name == "torch"
    np.testing.assert_allclose(ask(engine, TOKENS), alone(model, TOKENS)[0], atol=1e-4)


@either_engine
def test_the_files_may_change_after_loading(tmp_path, name):
    save(name, tmp_path)
    engine = start(tmp_path)
    before = ask(engine, TOKENS)
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.write(bytes(os.fstat(file.fileno()).st_size))
    np.testing.assert_array_equal(ask(engine, TOKENS), before)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("hybrid", {}),
        ("llama", {"use_rslora": True, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"1.mlp.up_proj": 3}}),
        ("qwen2", {"target_modules": ["lm_head", "q_proj"]}),  # a tied embedding must stay as it is
        ("gemma2", {"target_modules": ["lm_head", "q_proj"]}),
        ("gpt2", {"target_modules": ["c_attn"], "fan_in_fan_out": True}),
    ],
)
def test_an_adapter_is_merged(tmp_path, name, settings):
    model = save(name, tmp_path / "base")
    plain = alone(model, TOKENS)[0]
    expected = alone(adapt(model, tmp_path / "lora", **settings), TOKENS)[0]
    assert np.abs(expected - plain).max() > 0.05
    engine = start(tmp_path / "base", adapter=tmp_path / "lora")
    np.testing.assert_allclose(ask(engine, TOKENS), expected, atol=2e-4)


@either_engine
@pytest.mark.parametrize(
    ("changes", "settings", "cause"),
    [
        ({"num_hidden_layers": 3}, {}, "layers.2"),
        ({"intermediate_size": 96}, {}, "do not fit"),
        ({}, {"use_dora": True}, "use_dora"),
        ({}, {"modules_to_save": ["input_layernorm"]}, "input_layernorm"),
    ],
)
def test_an_adapter_that_does_not_apply_is_refused(tmp_path, name, changes, settings, cause):
    save(name, tmp_path / "base")
    adapt(random_model("llama", changes), tmp_path / "lora", **settings)
    assert cause in refusal(tmp_path / "base", adapter=tmp_path / "lora")


@either_engine
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors: tensors.pop(DOWN), "down_proj.weight is missing"),
        (lambda tensors: tensors.pop("lm_head.weight"), "lm_head.weight is missing"),
        (
            lambda tensors: tensors.update({DOWN: torch.zeros(48, 7)}),
            "[48, 7], but config.json implies [48, 80]",
        ),
    ],
)
def test_a_bad_tensor_is_named(tmp_path, name, change, cause):
    save(name, tmp_path)
    edit_tensors(tmp_path / "model.safetensors", change)
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "tpu"}, "unknown device 'tpu'"),
        ({"device": "cuda:x"}, "unknown device"),
        ({"device": "cuda:99"}, "cuda:99 is not available"),
        ({"precision": "float16"}, "unknown precision 'float16'"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    assert cause in refusal(GOLDEN / "tiny-unified", **options)


def test_int8_is_refused_where_it_cannot_run(tmp_path, monkeypatch):
    save("window", tmp_path)
    assert "sliding window" in refusal(tmp_path, "int8")
    monkeypatch.setattr("juece_server.engines.torch.cpu.HAS_INT8", False)
    assert "AVX2" in refusal(GOLDEN / "tiny-unified", "int8")


def test_code_in_a_model_folder_is_not_run(tmp_path):
    save("llama", tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_json(tmp_path / "config.json", model_type="own", auto_map=classes)
    assert "transformers cannot load" in refusal(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("processor", "expected", "bytes_each"),
    [
        ("flags\t\t: fpu avx2 avx512f avx512_vnni", "float32", 4),
        ("flags\t\t: fpu avx2 avx512f avx512_bf16 clzero", "bfloat16", 2),
        ("Features\t: fp asimd sve svebf16 i8mm bf16 dgh", "bfloat16", 2),
        ("Features\t: fp asimd asimddp", "float32", 4),
    ],
)
def test_the_engine_and_the_memory_check_agree_on_auto(
    tmp_path, monkeypatch, processor, expected, bytes_each
):
    (tmp_path / "cpuinfo").write_text(processor + "\n")
    monkeypatch.setattr("juece_server.engines.precision.PROCESSOR", tmp_path / "cpuinfo")
    parameters = save("llama", tmp_path / "model").num_parameters()
    assert start(tmp_path / "model", "auto").precision == expected
    model = Setup("key", None, open_checkpoint(tmp_path / "model"), [], (), EngineOptions())
    assert worker_memory([model], 0, False)[0] == parameters * bytes_each


def test_layers_that_are_cut_need_no_memory(tmp_path):
    model = save("llama", tmp_path)
    setup = Setup("key", None, open_checkpoint(tmp_path).cut(1), [], (), EngineOptions(precision="float32"))
    cut = sum(tensor.numel() for tensor in model.model.layers[1].parameters())
    assert worker_memory([setup], 0, False)[0] == 4 * (model.num_parameters() - cut)


def test_a_cpu_without_bfloat16_defaults_to_float32_and_needs_no_transformers():
    script = (
        "import sys, pathlib\n"
        "from juece_server.engines import precision\n"
        "from juece_server.engines.interface import EngineOptions\n"
        "from juece_server.engines.loading import load_engine\n"
        "from juece_server.model.opening import open_checkpoint\n"
        "precision.PROCESSOR = pathlib.Path('/dev/null')\n"
        "engine = load_engine(open_checkpoint(sys.argv[1]), range(26), EngineOptions(device='cpu'))\n"
        "print(engine.precision, 'transformers' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, GOLDEN / "tiny-unified"], text=True)
    assert printed.split() == ["float32", "False"]
