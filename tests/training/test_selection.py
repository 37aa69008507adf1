"""Thin evidence decides nothing: not the best step, and not the temperature."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from juece.evaluation.records import Record
from juece.requests import Ask
from juece_train.calibration import improves
from juece_train.run import Run, Validation
from juece_train.selection import Selection
from tests.evaluation.cases import decision
from tests.training.conftest import QUICK, juece, rows, write


def selection(count):
    return Selection([Record("", "s", "", "", {Ask("q", "noul", "", ()): {"true": 1.0}})] * count)


def scored(*scores):
    return [
        Validation(step=step, loss=1, scores={"s accuracy": score}, decision_shift=0)
        for step, score in enumerate(scores)
    ]


@pytest.mark.parametrize(
    ("count", "scores", "step"),
    [
        (20, (0.7, 0.85, 0.75, 0.75), 3),
        (1000, (0.7, 0.85, 0.75, 0.75), 1),
        (1000, (0.7, 0.9, 0.88, 0.86, 0.84), 2),  # small falls add up
        (1000, (0.9, 0.5, 0.6), 0),
        (1000, (0.9, 0.5, 0.89), 2),
        (5, (1, 1, 0), 2),
    ],
)
def test_an_earlier_step_must_be_clearly_better(count, scores, step):
    assert selection(count).best(scored(*scores)).step == step


@pytest.mark.parametrize("count", [20, 100, 1000])
def test_luck_seldom_displaces_the_last_step(count):
    draws, chooser = np.random.default_rng(0).binomial(count, 0.7, (500, 5)) / count, selection(count)
    assert np.mean([chooser.best(scored(*scores)).step != 4 for scores in draws]) < 0.1


def test_a_run_on_twenty_rows_claims_nothing_and_calibrates(tmp_path):
    run = tmp_path / "run"
    said = juece("train", *write(tmp_path, rows(20)), *QUICK, "--epochs", 1, "--output", run)
    assert "too few records to score (2)" in said and "untested" in said
    assert "accuracy" not in said and "juece calibrate" not in said
    assert Run(run).progress("best").losses == Run(run).progress("last").losses
    before = (run / "best" / "decision_config.json").read_text()
    assert "stays at 1:" in juece("calibrate", run / "best", *QUICK[2:])
    assert (run / "best" / "decision_config.json").read_text() == before
    juece("calibrate", run / "best", *QUICK[2:], "--output", tmp_path / "copy")
    assert json.loads((tmp_path / "copy" / "decision_config.json").read_text()) == json.loads(before)


def test_the_base_is_kept_if_training_ruins_it(trained, tmp_path):
    base, run = trained[0] / "last", tmp_path / "run"
    options = ("--base", base, "--learning-rate", 0.3, "--head-learning-rate", 0.3, "--no-echo")
    more = ("--epochs", 0.5, "--validations", 1, "--hold-out", 0.25, "--output", run)
    said = juece("train", *write(tmp_path, rows(120, seed=2)), *QUICK, *options, *more)
    assert "Base, before training; held out: loss" in said and "the base is kept" in said
    for name in ("adapter_model.safetensors", "span_head.safetensors"):
        best, last, first = (load_file(folder / name) for folder in (run / "best", run / "last", base))
        torch.testing.assert_close(best, first)
        assert not any(torch.equal(last[key], first[key]) for key in first)


@pytest.mark.parametrize(("sure", "helps"), [(0.75, False), (0.99, True), (0.55, True)])
def test_a_temperature_is_fitted_only_if_that_helps(sure, helps):
    assert improves([decision([sure, 1 - sure], int(n % 4 == 0)) for n in range(40)], 1.0) == helps
