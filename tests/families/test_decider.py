"""decider, against its authors' library."""

import shutil

import pytest
from decider.infer import Decider
from hypothesis import given, settings

from juece_server import Pipeline
from tests.families import published, tiny
from tests.families.published import QUESTIONS, STATES, assert_same, choice
from tests.servers import TINY_GGUF

VARIANTS = {
    "plain": {"temperature": 1.3, "temperature_by_type": {"noul": 2.1, "choice": 0.8}, "schema_first": True},
    "chat": {
        "layout": "chat",
        "isolated_levels": True,
        "neutralize_none": False,
        "temperature_by_options": {"a": 3, "b": -1, "min": 0.9},
    },
}


@pytest.fixture(scope="module", params=VARIANTS)
def pair(request, tmp_path_factory):
    folder = published.decider(tmp_path_factory.mktemp("decider"), **VARIANTS[request.param])
    with Pipeline.from_pretrained(folder, precision="float32", threads=1) as ours:
        yield ours, Decider(str(folder), device="cpu", use_graphs=False)


@settings(max_examples=8)
@given(STATES, QUESTIONS)
def test_answers_are_the_librarys(pair, state, questions):
    ours, theirs = pair
    assert_same(ours.decide(state, questions), theirs.system_one(state, questions)["answers"])


def test_each_form_of_the_prompt(pair):
    ours, theirs = pair
    state = {"items": [{"_index": "own", "a": [1] * 8}, *range(7)]}
    asked = {
        "ten": choice(10),
        "eleven": choice(11),
        "unasked": {"type": "noul", "criteria": {"true": "late"}},
        "nones": choice(2) | {"criteria": {" None ": None, "n/a": "unknown", "none of the above": "x"}},
        "numbered": {"type": "score", "instructions": "How?", "criteria": ["-1: bad", {"a": 1}, None]},
    }
    assert_same(ours.decide(state, asked), theirs.system_one(state, asked)["answers"])


def test_a_tournament_starts_past_255_options(pair):
    ours, theirs = pair
    assert_same(ours.decide("a", {"q": choice(255)}), theirs.system_one("a", {"q": choice(255)})["answers"])
    assert ours.decide("a", {"q": choice(256)}).answers["q"].tournament


def test_questions_share_the_state(pair):
    usage = pair[0].decide("a long state " * 40, {"a": choice(2), "b": choice(3), "c": choice(4)}).usage
    assert usage.computed_tokens < usage.input_tokens / 2


def test_a_gguf_file_needs_no_config_json(tmp_path):
    folder = shutil.copytree(
        TINY_GGUF, tmp_path / "gguf", ignore=shutil.ignore_patterns("config.json", "decision*")
    )
    tiny.edit(folder / "decider_config.json", isolated_levels=True)
    whole = shutil.copytree(published.TINY, tmp_path / "whole")
    (whole / "decision_config.json").write_text("{}")
    shutil.copy(folder / "decider_config.json", whole)
    asked = {"a": choice(20), "b": {"type": "score", "instructions": "How?", "criteria": ["low", "high"]}}
    with (
        Pipeline.from_pretrained(folder) as gguf,
        Pipeline.from_pretrained(whole, precision="float32") as torch,
    ):
        for name, expected in torch.decide("late", asked).answers.items():
            found = gguf.decide("late", asked).answers[name]
            assert found.probabilities == pytest.approx(expected.probabilities, abs=5e-3)
