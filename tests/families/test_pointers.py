"""The families with a pointer head, against stored answers.

pointers.json holds what the authors' prompt builders, masks and heads gave on transformers' Qwen3.5, in
float32: yanqiangmiffy/chinese-decision at c16450b, and jaredpalmer/kev with model.py at 07f5e34 and api.py
at 0268b79.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from juece import InvalidArgumentError
from juece_server import Pipeline
from tests.families import published, tiny
from tests.families.published import choice

JOINT = {
    "joint": {},
    "causal": {"bidirectional": False, "marker": "<|box_end|>", "decide_marker": "<|object_ref_end|>"},
}
NOUL = {"type": "noul", "instructions": "是否紧急？"}
REQUESTS = [
    ("包裹三天没动了。", {"q": NOUL}),
    (
        {
            "user": {"名字": "Li", "tags": [" a", ["b", None], {"c": 1.0, "d": {}}]},
            "paid": True,
            "note": None,
        },
        {
            "noul": NOUL | {"criteria": {"true": {"days": 3}, "false": None}},
            "choice": choice(0)
            | {"criteria": {"a_b": None, "退款": "", "c": "Refunds\n", "d": [0], "e": False}},
            "score": {
                "type": "score",
                "instructions": ["How", {"bad": 2}],
                "criteria": ["low", None, {"a": 1}],
            },
        },
    ),
    ("a <|object_ref_end|> b ", {"half": NOUL | {"criteria": {"false": "no"}}, "many": choice(255)}),
    ([1e-7, "x"], {"q": choice(30) | {"instructions": ""}}),
]


def opened(folder):
    return Pipeline.from_pretrained(folder, precision="float32", threads=1)


def shares(model, state, questions, **options):
    return [
        list(one.probabilities.values()) for one in model.decide(state, questions, **options).answers.values()
    ]


def near(answers, tolerance=2e-4):
    return [pytest.approx(one, abs=tolerance) for one in answers]


def stored(name):
    return json.loads(Path(__file__).with_name("pointers.json").read_text())[name]


@pytest.mark.parametrize("name", [*JOINT, "kev"])
def test_answers_are_the_authors_alone_and_in_a_crowd(tmp_path, name):
    folder = published.joint(tmp_path, **JOINT[name]) if name in JOINT else published.kev(tmp_path)
    expected = list(map(near, stored(name)))
    with opened(folder) as model, ThreadPoolExecutor(8) as pool:
        assert [shares(model, *request) for request in REQUESTS] == expected
        assert list(pool.map(lambda request: shares(model, *request), REQUESTS * 2)) == expected * 2


def test_questions_that_do_not_fit_one_prompt_go_on_in_another(tmp_path):
    tiny.edit(published.joint(tmp_path) / "decision_config.json", max_length=200)
    with opened(tmp_path) as model:
        first, rest = {"a": NOUL, "b": NOUL}, {"c": choice(12)}
        together = shares(model, "x", {"lone": choice(1)} | first | rest)
        assert together == near([[1.0], *shares(model, "x", first), *shares(model, "x", rest)], 1e-5)
        averaged = shares(model, "x", {"a": NOUL, "b": choice(3)}, orders=3)
        assert averaged[0] == near(shares(model, "x", {"a": NOUL, "b": choice(3)}), 1e-5)[0]
        with pytest.raises(InvalidArgumentError, match=r"question 'q': the prompt.* the limit is 200"):
            model.decide("x", {"a": NOUL, "q": choice(40)})


def test_levels_with_values_are_asked_as_any_others(tmp_path):
    listed = {"type": "score", "instructions": "How?", "criteria": ["low", "high"]}
    valued = listed | {"criteria": {"1": "low", "5": "high"}}
    with opened(published.joint(tmp_path)) as model:
        assert shares(model, "x", {"a": valued, "b": NOUL}) == near(
            shares(model, "x", {"a": listed, "b": NOUL}), 1e-5
        )


def test_kev_shares_the_state_and_plays_a_tournament_past_255_options(tmp_path):
    with opened(published.kev(tmp_path)) as model:
        usage = model.decide("a long state " * 40, {"a": NOUL, "b": choice(3), "c": choice(4)}).usage
        assert usage.computed_tokens < usage.input_tokens / 2
        assert model.decide("a", {"q": choice(256)}).answers["q"].tournament
        with pytest.raises(InvalidArgumentError, match="nested deeper than this model's limit of 32"):
            model.decide(json.loads("[" * 33 + "]" * 33), {"q": NOUL})
