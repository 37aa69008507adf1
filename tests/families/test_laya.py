"""laya, against its authors' library."""

import json

import pytest
from hypothesis import given, settings
from laya import Agent
from laya.common import build_head

from juece import InvalidArgumentError, Noul
from juece.labelling.run import Job, Run
from juece_server import Pipeline
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from tests.families import published, tiny
from tests.families.published import QUESTIONS, STATES, assert_same, choice

pytestmark = pytest.mark.filterwarnings("ignore:laya")  # of the temperatures that it clamps

ROOMY = {"max_len": 2048, "head_max_len": 1536}
BY_OPTIONS = {"choice:2": 9, "choice:3-5": 0.7, "choice:11+": 0.1, "score:6-10": 2.2, "noul:2": 1.9}
VARIANTS = {
    "english": ROOMY | {"temperature": [1.6, 1.2, 3], "temperature_by_options": BY_OPTIONS},
    "multilingual": ROOMY | {"words": "unigram", "width": 48, "head_layers": 0, "local_training": {}},
}


def opened(folder):
    return Pipeline.from_pretrained(folder, precision="float32", threads=1)


@pytest.fixture(scope="module", params=VARIANTS)
def pair(request, tmp_path_factory):
    folder = published.laya(tmp_path_factory.mktemp("laya"), **VARIANTS[request.param])
    with opened(folder) as ours:
        yield ours, Agent(str(folder), device="cpu")


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    folder = published.laya(tmp_path_factory.mktemp("laya"), max_len=160, head_max_len=96)
    with opened(folder) as ours:
        yield ours, Agent(str(folder), device="cpu")


def uncut(agent, question):
    """The library cuts an option at 48 tokens."""
    head, marks, _ = build_head(agent.tok, agent._to_internal(question), 10**6)
    return all(end - start <= 48 for start, end in zip(marks, [*marks[1:], len(head) - 1], strict=True))


@settings(max_examples=25)
@given(STATES, QUESTIONS)
def test_answers_are_the_librarys(pair, state, questions):
    ours, agent = pair
    asked = {name: one for name, one in questions.items() if uncut(agent, one)} | {"many": choice(12)}
    assert_same(ours.decide(state, asked), agent.system_one(state, asked)["answers"])


def test_options_pass_their_share_of_a_row_uncut_and_then_play_a_tournament(narrow):
    ours, agent = narrow
    asked = {"q": choice(32)}
    assert_same(ours.decide("a", asked), agent.system_one("a", asked, head_max_len=160)["answers"])
    played = ours.decide("a", {"q": choice(300)}).answers["q"]
    assert played.tournament and len(played.probabilities) == 300
    ends = [ours.decide("a", {"q": Noul("Is it?", {"true": "z" * 60 + end})}) for end in "xy"]
    assert ends[0].answers != ends[1].answers
    with pytest.raises(
        InvalidArgumentError, match="instructions with 2 options has 205 tokens; the limit is 158"
    ):
        ours.decide("a", {"q": Noul("z" * 120)})


def test_a_long_state_is_answered_by_its_best_window(narrow):
    ours, agent = narrow
    asked = {"noul": {"type": "noul", "instructions": "Is it?"}, "choice": choice(3)}
    for name, question in asked.items():
        room = 159 - len(build_head(agent.tok, agent._to_internal(question), 96)[0])
        state = "".join(char * (room // 2) for char in "#%&")  # a token each
        overlap = room // 4
        middle = (len(state) - overlap) // 2
        parts = [
            agent.system_one(part, asked)["answers"][name]
            for part in (state[: middle + overlap], state[middle:])
        ]
        best = max(parts, key=lambda one: one.get("noul", one["answer_confidence"]))
        answer = ours.decide(state, {name: question}).answers[name]
        assert answer.windows == 2
        expected = best.get("probabilities") or {"false": 1 - best["noul"], "true": best["noul"]}
        assert answer.probabilities == pytest.approx(expected, abs=2e-4)


def test_labelling_keeps_a_json_cell_json(narrow, tmp_path):
    (ours, agent), state = narrow, {"a": [1, 2]}
    asked = {"q": {"type": "noul", "instructions": "Is it?"}}
    job = Job((tmp_path / "in.jsonl",), tmp_path / "task.json", tmp_path / "out.jsonl")
    job.inputs[0].write_text(json.dumps({"state": state}))
    job.task.write_text(json.dumps({"questions": asked}))
    Run(ours, job).finish()
    expected = agent.system_one(state, asked)["answers"]["q"]["noul"]
    assert json.loads(job.output.read_text())["q_p_true"] == pytest.approx(expected, abs=2e-4)


def test_a_row_on_roberta_leaves_out_the_positions_that_it_does_not_use(tmp_path):
    config = published.laya(tmp_path, max_len=1024) / "encoder" / "config.json"
    tiny.edit(config, model_type="xlm-roberta", max_position_embeddings=514)
    assert family_of(open_checkpoint(tmp_path)).positions == 512
