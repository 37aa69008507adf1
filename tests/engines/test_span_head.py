"""The served span head gives the same spans on any arrays, however the hidden states are cut."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from juece_server.engines.torch.arrays import TorchArrays
from juece_server.model.extraction import UNIT
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from juece_server.model.span_head import Arrays, SpanHead, decode
from tests.servers import TINY

CHECKPOINT = open_checkpoint(TINY)
FAMILY = family_of(CHECKPOINT)
CONFIG = CHECKPOINT.decision.extraction.model_copy(update={"decision_shift": -99})  # every text has spans
TYPES = (("人", "名字"), ("place", "a city"))


@pytest.fixture(scope="module", params=[Arrays(), TorchArrays(torch.device("cpu"))], ids=["numpy", "torch"])
def heads(request):
    request.param.block = 50
    return SpanHead(CHECKPOINT.weights, CONFIG, request.param), SpanHead(CHECKPOINT.weights, CONFIG)


def states(text, seed=0):
    read = FAMILY.extraction(TYPES).read(UNIT.findall(text))
    return np.random.RandomState(seed).standard_normal((read.length, 96)).astype(np.float32), read.spans


@settings(max_examples=20)
@given(st.text("ab 1字\n", min_size=1, max_size=40), st.sets(st.integers(1, 60)), st.integers(0, 9))
def test_pieces_give_the_spans_of_the_whole(heads, text, cuts, seed):
    hidden, layout = states(text, seed)
    pieces = [hidden[a:b].copy() for a, b in pairwise([0, *sorted(cuts), None]) if a < len(hidden)]
    expected = decode(*heads[1].utilities(hidden, layout), CONFIG)
    for _ in range(2):  # the second time, the types' keys are known
        found = heads[0].find(pieces, layout)
        assert {one[:3]: one.score for one in found} == pytest.approx(
            {one[:3]: one.score for one in expected}, abs=1e-4
        )


def test_a_value_that_is_not_finite_gives_no_spans(heads):
    hidden, layout = states("王小明在北京" * 3)
    assert heads[0].find([hidden], layout)
    hidden[-2, 0] = np.inf
    assert heads[0].find([hidden], layout) is None
