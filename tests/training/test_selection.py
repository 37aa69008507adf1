"""Thin evidence decides nothing: not the best step, and not the temperature."""

import json
import shutil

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
from tests.families import tiny
from tests.training.conftest import QUICK, juece, rows, write


def selection(count):
    return Selection([Record("", "s", "", "", {Ask("q", "noul", "", ()): {"true": 1.0}})] * count)


def scored(*scores, losses=None):
    """The base and then each step. Unless told, the loss falls."""
    losses = losses or [1 / (step + 1) for step in range(len(scores))]
    return [
        Validation(step=step, loss=loss, scores={"s accuracy": score}, decision_shift=0)
        for step, (score, loss) in enumerate(zip(scores, losses, strict=True))
    ]


@pytest.mark.parametrize(
    ("count", "scores", "step"),
    [
        (20, (0.7, 0.85, 0.75, 0.75), 3),
        (1000, (0.7, 0.85, 0.75, 0.75), 1),
        (1000, (0.7, 0.9, 0.88, 0.86, 0.84), 2),  # small falls add up
        (1000, (0.9, 0.5, 0.6), 0),
        (5, (1, 1, 0), 2),
    ],
)
def test_an_earlier_step_must_be_clearly_better(count, scores, step):
    assert selection(count).best(scored(*scores)).step == step


@pytest.mark.parametrize(
    ("count", "scores", "losses", "step"),
    [
        (125, (0.68, 0.672), (0.94, 1.33), 0),
        (125, (0.68, 0.672), (0.94, 0.9), 0),
        (125, (0.68, 0.68), (0.94, 1.33), 0),
        (125, (0.68, 0.68), (0.94, 0.9), 1),
        (20, (0.7, 0.8, 0.65), (1, 0.8, 0.9), 0),
        (20, (0.675, 0.625, 0.825, 0.75, 0.75), (0.77, 1.02, 0.54, 0.88, 0.91), 4),  # only too sure
    ],
)
def test_a_step_must_score_above_the_base(count, scores, losses, step):
    chooser, validations = selection(count), scored(*scores, losses=losses)
    assert (kept := chooser.best(validations)).step == step
    assert ("the base is kept" in chooser.verdict(validations, kept)) == (step == 0)


@pytest.mark.parametrize("count", [20, 100, 1000])
def test_luck_seldom_displaces_the_last_step(count):
    draws, chooser = np.random.default_rng(0).binomial(count, 0.7, (500, 4)) / count, selection(count)
    assert np.mean([chooser.best(scored(0.2, *scores)).step != 4 for scores in draws]) < 0.1


def test_the_best_step_is_never_below_the_base_nor_one_that_was_not_saved():
    generator, chooser = np.random.default_rng(0), selection(40)
    for scores, losses in generator.random((500, 2, 5)).tolist():
        validations, saved = scored(*scores, losses=losses), 0
        for step in range(1, 5):
            kept = chooser.best(validations[: step + 1])
            assert kept.step in (0, saved, step) and kept.score >= scores[0]
            saved = kept.step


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
    juece("export", run / "best", "--output", tmp_path / "export", "--threads", 1)
    card = (tmp_path / "export" / "README.md").read_text()
    assert "too few records to score (2)" in card and "accuracy" not in card


def test_the_base_is_kept_if_training_ruins_it(trained, tmp_path):
    base, run = shutil.copytree(trained[0] / "last", tmp_path / "base"), tmp_path / "run"
    tiny.edit(base / "decision_config.json", temperature=1.7)
    options = ("--base", base, "--learning-rate", 0.3, "--head-learning-rate", 0.3, "--no-echo")
    more = ("--epochs", 0.5, "--validations", 1, "--hold-out", 0.25, "--rank", 4, "--output", run)
    said = juece("train", *write(tmp_path, rows(120, seed=2)), *QUICK, *options, *more)
    assert "Base, before training; held out: loss" in said and "the base is kept" in said
    assert "keeps its rank" in said
    settings = (json.loads((run / name / "decision_config.json").read_text()) for name in ("best", "last"))
    assert [one["temperature"] for one in settings] == [1.7, 1.7]
    for name in ("adapter_model.safetensors", "span_head.safetensors"):
        best, last, first = (load_file(folder / name) for folder in (run / "best", run / "last", base))
        torch.testing.assert_close(best, first)
        assert not any(torch.equal(last[key], first[key]) for key in first)


@pytest.mark.parametrize(("sure", "helps"), [(0.75, False), (0.99, True), (0.55, True)])
def test_a_temperature_is_fitted_only_if_that_helps(sure, helps):
    assert improves([decision([sure, 1 - sure], int(n % 4 == 0)) for n in range(40)], 1.0) == helps
