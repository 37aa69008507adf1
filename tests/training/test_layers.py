"""`--layers`: a model of its base's first layers."""

import json
import shutil
from importlib.util import find_spec

import pytest
from safetensors.torch import load_file

from juece import Noul
from juece_server import LoadError, Pipeline
from juece_server.engines.torch.shape import read_shape
from juece_server.model.opening import open_checkpoint
from juece_train.exporting.gguf_file import write_gguf
from tests.families import tiny
from tests.servers import TINY
from tests.training.conftest import QUICK, juece, rows, write


def answer(model):
    with Pipeline.from_pretrained(model, precision="float32", threads=1) as pipeline:
        return pipeline.decide("杭州故障", {"q": Noul("紧急？")}).answers["q"].probabilities["true"]


def train(folder, base, *options, fails=False):
    data = write(folder, rows(24))
    short = ("--epochs", 1, "--head-width", 32, "--validations", 1)
    return juece("train", *data, *QUICK[2:], *short, "--base", base, *options, fails=fails)


def test_a_run_is_shortened_and_exported(trained, tmp_path):
    """It ends in a recurrent layer, and the base's adapter has more layers than are kept."""
    base, run = trained[0] / "best", tmp_path / "run"
    train(tmp_path, base, "--layers", 5, "--output", run)
    assert "--layers was 5" in train(tmp_path, base, "--output", run, "--resume", fails=True)
    juece("export", run / "best", "--output", tmp_path / "out", "--threads", 1)
    names = load_file(tmp_path / "out" / "model.safetensors")
    assert {name.split(".")[3] for name in names if ".layers." in name} == set("01234")
    assert answer(tmp_path / "out") == pytest.approx(answer(run / "best"), abs=0.02)
    if find_spec("llama_cpp"):  # the command checks its answers
        juece("export", run / "best", "--output", tmp_path / "gguf", "--format", "gguf-bf16", "--threads", 1)
    train(tmp_path, run / "best", "--output", tmp_path / "more")
    assert open_checkpoint(tmp_path / "more" / "best").config["num_hidden_layers"] == 5


@pytest.mark.parametrize("architecture", ["deberta-v3", "modernbert"])
def test_an_encoder_is_shortened(tmp_path, architecture):
    train(tmp_path, tiny.write(tmp_path / "base", architecture), "--layers", 1, "--output", tmp_path / "run")
    juece("export", tmp_path / "run" / "best", "--output", tmp_path / "out", "--threads", 1)
    assert json.loads((tmp_path / "out" / "config.json").read_text())["num_hidden_layers"] == 1
    names = " ".join(load_file(tmp_path / "out" / "model.safetensors")).replace("layers.", "layer.")
    assert "layer.0." in names and "layer.1." not in names


def test_a_model_without_attention_is_served_but_not_as_gguf(tmp_path):
    model = shutil.copytree(TINY, tmp_path / "model")
    tiny.edit(model / "decision_config.json", layers=3)
    assert answer(model) != pytest.approx(answer(TINY), abs=1e-3)
    with pytest.raises(LoadError, match="too few layers"):
        write_gguf(tmp_path / "out.gguf", cut := open_checkpoint(model), read_shape(cut), [], False)


def test_layers_are_in_the_fingerprint_and_cannot_be_added(tmp_path):
    whole = open_checkpoint(TINY)
    assert len({whole.cut(layers).digest() for layers in (None, 1, 2)}) == 3
    assert "--layers is 99, but" in train(
        tmp_path, TINY, "--layers", 99, "--output", tmp_path / "run", fails=True
    )
    assert not (tmp_path / "run").exists()
