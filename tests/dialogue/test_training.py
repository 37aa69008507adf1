import json
import math

import pytest
import torch
from safetensors.torch import load_file

from sudenmind import training
from sudenmind.config import DEFAULT, read_config
from sudenmind.errors import DialogueError
from sudenmind.examples import Examples
from sudenmind.folder import load
from sudenmind.sources import load_dialogues
from tests.dialogue.conftest import DIALOGUES, dialogue, train


def files(folder):
    return {file.name: file.read_bytes() for file in (folder / "run").iterdir()}


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_it_learns_and_uses_every_expert(run):
    last = metrics(run)[-1]
    assert last["dev_loss"] < 0.1
    assert [[share > 0.05 for share in layer] for layer in last["expert_shares"]] == [[True] * 4] * 3


def test_the_schedule():
    rates = [training.learning_rate(step, 200, DEFAULT.training) / 3e-4 for step in (0, 9, 10, 105, 199)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("method", "calls"), [("_step", 0), ("_step", 3), ("_step", 5), ("_publish", 0), ("_publish", 2)]
)
def test_a_resumed_run_is_the_same_as_an_unbroken_one(tmp_path, monkeypatch, method, calls):
    options = {"batch_size": 2}  # three steps an epoch, and an evaluation every two
    assert train(tmp_path / "whole", **options).exit_code == 0
    original, left = getattr(training.Trainer, method), iter(range(calls))

    def interrupted(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(training.Trainer, method, interrupted)
        assert "--resume" in train(tmp_path, **options).stderr
    assert dialogue("train", tmp_path / "data", "--output", tmp_path / "run", "--resume").exit_code == 0
    assert files(tmp_path) == files(tmp_path / "whole")


def test_a_finished_run_can_be_lengthened(tmp_path):
    train(tmp_path, "--max-steps", 3)
    assert "at step 3 of 5" in train(tmp_path, "--max-steps", 5, "--resume").stderr
    assert [evaluation["step"] for evaluation in metrics(tmp_path / "run")] == [2, 3, 4, 5]


def test_early_stopping_keeps_the_best_weights(tmp_path):
    result = train(tmp_path, dev=[["hello", "nothing like the training data"]], max_steps=500, patience=3)
    losses = [evaluation["dev_loss"] for evaluation in metrics(tmp_path / "run")]
    assert "Stopping early" in result.stderr and losses[-4] == min(losses) < losses[-1]
    config, tokenizer, model = load(tmp_path / "run")
    dev = Examples(load_dialogues(str(tmp_path / "data"))[1], tokenizer, config.data)
    assert training.score(model, dev, 4).loss == pytest.approx(min(losses))


def test_mixed_precision_keeps_float32_weights(tmp_path):
    for precision in "float32", "bfloat16":
        assert train(tmp_path / precision, precision=precision).exit_code == 0
    full, mixed = (metrics(tmp_path / name / "run")[-1]["dev_loss"] for name in ("float32", "bfloat16"))
    assert full != mixed and math.isclose(full, mixed, rel_tol=0.05)
    assert {w.dtype for w in load_file(tmp_path / "bfloat16/run/model.safetensors").values()} == {
        torch.float32
    }


def test_a_run_is_never_spoiled(tmp_path):
    train(tmp_path)
    before, wider = files(tmp_path), tmp_path / "wider.yaml"
    wider.write_text("model: {width: 64}")
    assert "is not empty" in train(tmp_path).stderr
    assert "other data" in train(tmp_path, "--resume", dialogues=DIALOGUES[1:]).stderr
    assert "cannot change" in train(tmp_path, "--resume", "--config", wider).stderr
    assert files(tmp_path) == before
    assert "diverged" in train(tmp_path, "--resume", max_steps=9, learning_rate=1e30).stderr
    assert files(tmp_path) | {"config.json": 0} == before | {"config.json": 0}


def test_bad_data_leaves_no_folder(tmp_path):
    assert "no training dialogue has a reply" in train(tmp_path, dialogues=[["你好"]]).stderr
    assert not (tmp_path / "run").exists()


def test_damaged_files_are_named(tmp_path):
    train(tmp_path)
    for name in "model", "state":
        file = tmp_path / "run" / f"{name}.safetensors"
        file.write_bytes(file.read_bytes()[:-100])
    assert "model.safetensors is damaged" in dialogue("chat", tmp_path / "run").stderr
    assert "state.safetensors is damaged" in train(tmp_path, "--resume").stderr
    assert "has no config.json" in dialogue("export", tmp_path).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {widht: 64}", "model.widht: Extra inputs"),
        ("model: {heads: 7}", "multiple of heads"),
        ("model: {experts: 1}", "must not exceed"),
        ("training: {learning_rate: .nan}", "training.learning_rate"),
        ("format: 2", "has format 2"),
        ("- model", "must hold sections"),
        ("model: {", "cannot be read"),
    ],
)
def test_bad_settings(tmp_path, text, message):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(DialogueError, match=message):
        read_config(tmp_path / "settings.yaml")


def test_a_preset_changes_only_what_it_names():
    small = read_config("small")
    assert small.model.width < DEFAULT.model.width and small.model.experts == DEFAULT.model.experts
