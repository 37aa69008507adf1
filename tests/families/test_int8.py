"""How far int8 moves the answers of the families that have a pass of their own.

These models are narrow and random, so one prompt may move five times as far as the next. Only many tell.
"""

import random

import numpy as np
import pytest
import torch.nn.functional as F

from juece import Choice
from juece_server import Pipeline
from juece_server.engines.torch import cpu
from tests.engines.test_torch import q8_0
from tests.families import published

PROMPTS = 150
SENTENCE = "the quick brown fox jumps over lazy dog 包裹 什么 时候 到 urgent 0 12 345 yes no"


def answers(model):
    """[prompts, options]"""
    draw = random.Random(0)

    def text(most):
        return " ".join(draw.choices(SENTENCE.split(), k=draw.randint(1, most)))

    requests = [(text(12), {"q": Choice(text(4), {key: text(3) for key in "abcde"})}) for _ in range(PROMPTS)]
    return np.array([[*model.decide(*one).answers["q"].probabilities.values()] for one in requests])


@pytest.mark.skipif(not cpu.HAS_INT8, reason="needs AVX2")
@pytest.mark.parametrize(("name", "typical"), [("laya", 0.03), ("joint", 0.05)])
def test_int8_moves_answers_about_as_q8_0_does(tmp_path, monkeypatch, name, typical):
    folder, linear = getattr(published, name)(tmp_path), F.linear
    with Pipeline.from_pretrained(folder, precision="int8", threads=2) as model:
        found = answers(model)
    monkeypatch.setattr(cpu, "HAS_THREADS", False)  # so that every product is torch's
    with Pipeline.from_pretrained(folder, precision="float32", threads=1) as model:
        exact = answers(model)
        monkeypatch.setattr(F, "linear", lambda x, weight, bias=None: linear(q8_0(x), q8_0(weight), bias))
        rounded = answers(model)
    ours, theirs = (abs(one - exact).max(1) for one in (found, rounded))
    figures = f"mean {ours.mean():.4f} against {theirs.mean():.4f}, median {np.median(ours):.4f}"
    assert ours.mean() < 1.5 * theirs.mean(), figures
    assert np.median(ours) < typical, figures
