"""The System One and Chinese Decision routes."""

import json

import pytest

from juece.values import show
from tests.cases import cases, check
from tests.http.calling import BODY, QUESTIONS, message

CHOICE = {"type": "choice", "criteria": {"a": "", "b": ""}}


def answer(http, path, case):
    response = http.post(path, content=json.dumps(case["request"]))
    assert response.status_code == 200, response.text
    reply = response.json()
    for one in reply["answers"].values() if path == "/v1/systemone" else ():
        if "legend" in one:  # the cases have each level as the model reads it
            one["legend"] = {level: show(given, "legend") for level, given in one["legend"].items()}
    check(reply, case)
    for name in {"task", "text", "candidates", "group_size", "keep"} & set(case["expected"]):
        assert reply[name] == case["expected"][name]
    assert reply["usage"]["output_tokens"] == 0 and reply["model"] and reply["latency_ms"] >= 0
    return reply


@pytest.mark.parametrize("case", cases("decide"))
def test_golden_decisions(http, case):
    assert not {"task", "entities"} & set(answer(http, "/v1/systemone", case))
    for path in ("/v1/decide", "/v1/predict"):
        assert answer(http, path, case)["task"] == "decision"


@pytest.mark.parametrize("case", cases("extract"))
def test_golden_extractions(http, case):
    answer(http, "/v1/predict", case)
    if case["expected"]["task"] == "extraction":
        answer(http, "/v1/extract", case)


@pytest.mark.parametrize("case", cases("tournament"))
def test_golden_tournaments(http, case):
    answer(http, "/v1/tournament", case)


@pytest.mark.parametrize("case", cases("slots"))
def test_golden_slots(http, case):
    answer(http, "/v1/slots", case)


def test_the_order_of_keys_and_the_form_of_numbers_reach_the_prompt(steered):
    state = '{"z":1.0,"a":1,"2":12345678901234567890123,"1":1e-07}'
    steered.http.post("/v1/systemone", content=f'{{"state": {state}, "questions": {json.dumps(QUESTIONS)}}}')
    assert f"\n{state}\n" in steered.prompts()[-1]


def test_orders_give_what_grpc_gives(steered):
    reply = steered.http.post("/v1/systemone", json={"state": "x", "question": CHOICE, "orders": 2}).json()
    with steered.server.client() as client:
        once, twice = (client.decide("x", {"q": CHOICE}, orders=orders) for orders in (1, 2))
    assert reply["answers"]["q"] == twice.answers["q"].to_json() != once.answers["q"].to_json()
    assert reply["fingerprint"] == twice.fingerprint


def test_a_field_that_is_no_misspelling_is_ignored(steered):
    others = dict.fromkeys(["user", "metadata", "question_id", "order_id", "stats", "mode", "x_trace"], 1)
    replies = [steered.http.post("/v1/systemone", json=body).json() for body in (BODY, BODY | others)]
    assert replies[0]["answers"] == replies[1]["answers"]


def test_the_legend_repeats_the_levels_as_they_were_sent(steered):
    levels = [{"when": "calm", "n": 1.0}, ["a", "b"], '{"only": "text"}', None]
    body = {"state": "x", "question": {"type": "score", "criteria": levels}}
    legend = steered.http.post("/v1/systemone", json=body).json()["answers"]["q"]["legend"]
    assert legend == dict(zip("0123", [*levels[:3], "null"], strict=True))  # System One allows no null


def test_a_null_setting_has_its_default(steered):
    body = {"state": "x", "question": CHOICE, "group_size": None, "keep": None, "seed": None}
    reply = steered.http.post("/v1/tournament", json=body).json()
    assert (reply["group_size"], reply["keep"]) == (16, 2)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("systemone", [], 422, "the body must be an object"),
        ("systemone", {"state": "x"}, 422, "questions is required"),
        ("systemone", BODY | {"state": "7" * 20_000}, 422, "the limit is 16,384"),
        ("systemone", BODY | {"state": "\ud800"}, 422, "lone surrogate"),
        ("systemone", BODY | {"state": [float("nan")]}, 422, "not a JSON value"),
        ("systemone", BODY | {"questions": {"q": {"type": "\ud800"}}}, 422, "type must be"),
        ("systemone", BODY | {"assets": {"a": {"type": "image"}}}, 422, "not images"),
        ("systemone", BODY | {"order": 2}, 422, "unknown field 'order'; did you mean orders?"),
        ("decide", BODY | {"Orders": 2}, 400, "did you mean orders?"),
        ("tournament", {"state": "x", "question": CHOICE, "groupSize": 4}, 422, "did you mean group_size?"),
        ("tournament", {"state": "x", "question": CHOICE, "sede": 4}, 422, "did you mean seed?"),
        ("extract", {"text": "x", "types": ["a"], "treshold": 0.5}, 400, "did you mean threshold?"),
        ("predict", BODY | {"type": ["a"]}, 400, "did you mean types?"),
        ("slots", {"query": "x", "shema": {}}, 422, "did you mean schema?"),
        ("tournament", {"state": "x", "question": CHOICE, "keep": True}, 422, "keep must be an integer"),
        ("slots", {"query": "x"}, 422, "schema is required"),
        ("decide", {"questions": QUESTIONS}, 400, "state is required"),
        ("decide", BODY | {"question": CHOICE}, 400, "not both"),
        ("extract", {"text": "x", "types": []}, 400, "types has 0 entries"),
        ("extract", {"text": "x", "types": ["a"], "threshold": float("nan")}, 400, "threshold is nan"),
        ("predict", {"text": "x"}, 400, "give questions, types or both"),
        ("predict", {"text": "x", "types": []}, 400, "types has 0 entries"),
        ("predict", BODY | {"state": {}, "types": ["a"]}, 400, "give text as well"),
    ],
)
def test_a_bad_request_gets_its_route_s_status_and_a_cause(steered, path, body, status, cause):
    response = steered.http.post(f"/v1/{path}", content=json.dumps(body))
    assert response.status_code == status and cause in message(response)
    assert isinstance(response.json()["detail"], list if path == "systemone" else str)


def test_levels_have_values_of_their_own(http):
    levels = {"plain": ["bad", "good"], "valued": {"5": "good", "1": "bad"}}
    questions = {name: {"type": "score", "criteria": criteria} for name, criteria in levels.items()}
    body = {"state": "x", "questions": questions}
    assert "must be an array here" in http.post("/v1/systemone", json=body).text
    plain, valued = http.post("/v1/decide", json=body).json()["answers"].values()
    assert valued["legend"] == {"1": "bad", "5": "good"}
    assert valued["score"] == pytest.approx(1 + 4 * plain["score"], abs=1e-3)


def test_tags(http):
    question = {"type": "tags", "criteria": {"a": "", "b": None}, "thresholds": {"a": 0.999999, "b": 1e-9}}
    found = http.post("/v1/decide", json={"state": "x", "question": question}).json()["answers"]["q"]
    assert (found["type"], found["tags"], found["thresholds"]) == ("tags", ["b"], question["thresholds"])
    assert list(found["probabilities"]) == ["a", "b"]
