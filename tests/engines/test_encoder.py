"""The encoder engine, against transformers on each sequence alone."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from juece_server.engines.interface import EngineOptions, Plan, Segment
from juece_server.engines.loading import load_engine
from juece_server.engines.torch.encoder import EncoderEngine
from juece_server.model.opening import open_checkpoint
from juece_server.model.reads import Encoder, Whole
from tests.families import tiny

UNPACKED = ("deberta-convolved", "distilbert")


class Subject:
    def __init__(self, folder, name):
        self.name, self.checkpoint = name, open_checkpoint(tiny.write(folder, name))
        self.stock = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
        self.tuned, self.portable = self.load("float32"), self.load_portable("float32")

    def load(self, precision):
        return load_engine(self.checkpoint, Encoder(True), EngineOptions(precision=precision, threads=2))

    def load_portable(self, precision):
        """As on a GPU."""
        return EncoderEngine(self.checkpoint, Encoder(True), torch.device("cpu"), precision, None)

    @torch.inference_mode()
    def expected(self, segment):
        ids, whole = torch.tensor([segment.tokens]), segment.whole
        inputs = {"input_ids": ids}
        if self.stock.config.model_type == "bert":
            inputs["token_type_ids"] = (torch.arange(ids.shape[1])[None] >= whole.second).long()
        if whole.take == "logits":
            return self.stock(**inputs).logits[0].numpy()
        states = self.stock.base_model(**inputs)[0][0].numpy()
        kept = states[whole.skip :]
        pooled = {"mean": kept.mean(0), "max": kept.max(0), "first": kept[0], "last": kept[-1]}
        return states if segment.hidden else pooled[whole.take]


@pytest.fixture(scope="module", params=tiny.ARCHITECTURES)
def subject(request, tmp_path_factory):
    return Subject(tmp_path_factory.mktemp("encoder"), request.param)


def segments(shapes):
    random = np.random.RandomState(len(shapes))
    for handle, (length, take) in enumerate(shapes):
        tokens, hidden = (0, *random.randint(5, 300, length - 2).tolist(), 2), take == "hidden"
        whole = Whole("mean" if hidden else take, length // 2, skip=handle % 2)
        yield Segment(handle, None, 0, tokens, logits=not hidden, hidden=hidden, whole=whole)


def run(engine, batch):
    outputs = engine.run(Plan(batch))()
    return [(outputs.hidden if one.hidden else outputs.logits)[one.handle] for one in batch]


takes = st.sampled_from(["logits", "logits", "mean", "max", "first", "last", "hidden"])
EDGES = [(length, take) for length in (2, 59, 60, 65, tiny.POSITIONS) for take in ("logits", "hidden")]


@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(2, tiny.POSITIONS), takes), min_size=1, max_size=6))
@example(EDGES)
def test_float32_equals_transformers_whatever_the_batch(subject, shapes):
    batch = list(segments(shapes))
    expected = list(map(subject.expected, batch))
    for engine in (subject.tuned, subject.portable):
        for found, wanted in zip(run(engine, batch), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=2e-4)


def test_only_a_model_that_cannot_be_packed_has_a_note(subject):
    assert bool(subject.tuned.notes) == (subject.name in UNPACKED)


def test_lower_precisions_lose_no_more_than_rounding(subject):
    batch = list(segments([(length, "hidden") for length in (5, 31, 64, 150)]))
    wanted = np.concatenate(list(map(subject.expected, batch)))
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        inputs = [torch.tensor([one.tokens]) for one in batch]
        rounded = [subject.stock.base_model(ids)[0].float() for ids in inputs]
    with torch.inference_mode():
        exact = [subject.stock.base_model(ids)[0] for ids in inputs]
    unit = float((torch.cat(rounded, 1) - torch.cat(exact, 1)).norm())  # what transformers loses in bfloat16

    def error(engine):
        return np.linalg.norm(np.concatenate(run(engine, batch)) - wanted) / unit

    assert error(subject.load("bfloat16")) < 1.2
    assert error(subject.load_portable("bfloat16")) < 3  # it also rounds the residual stream
    assert error(subject.load("int8")) < 6  # eight bits round about four times as coarsely
