"""OpenAI's own client."""

import json

import httpx2
import openai
import pytest

from juece import Choice, Noul, Score

PREDICATE = {"type": "predicate", "instructions": "?"}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,"}


def connect(server, key="any"):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=key,
        http_client=httpx2.Client(trust_env=False),
        _strict_response_validation=True,
    )


@pytest.fixture(scope="module")
def decide(steered):
    with connect(steered.server) as sdk:
        yield lambda state, *questions: sdk.decisions.create(model="any", input=state, questions=questions)


def choice(*values):
    return {"type": "choice", "instructions": "?", "choices": [{"value": value} for value in values]}


def test_the_answers_are_those_of_grpc(server, client):
    teams = [{"value": "billing", "description": "Refunds"}, {"value": "sales"}]
    levels = [{"label": "calm"}, {"label": "angry", "description": "shouts"}]
    questions = [
        {"type": "predicate", "name": "same", "instructions": "Urgent?"},
        {"type": "choice", "name": "same", "instructions": "Team?", "choices": teams},
        {"type": "score", "instructions": [{"type": "input_text", "text": "Mood?"}], "levels": levels},
    ]
    with connect(server) as sdk:
        reply = sdk.decisions.create(model="gpt-6-luna", input="Charged twice", questions=questions)
        assert reply.model in [model.id for model in sdk.models.list()]
    own = {
        "a": Noul("Urgent?"),
        "b": Choice("Team?", {"billing": "Refunds", "sales": ""}),
        "c": Score("Mood?", ["calm", "angry: shouts"]),
    }
    result = client.decide("Charged twice", own)
    (urgent, team, mood), (a, b, c) = reply.answers, result.answers.values()
    assert [answer.name for answer in reply.answers] == ["same", "same", None]
    assert team.choice == b.choice
    assert (urgent.probability, team.confidence, mood.score) == pytest.approx(
        (a.noul, b.confidence, c.score), abs=1e-4
    )
    assert {one.value: one.probability for one in team.probabilities} == pytest.approx(
        b.probabilities, abs=1e-4
    )
    assert [(one.value, one.label) for one in mood.probabilities] == [(0, "calm"), (1, "angry")]
    assert reply.usage.total_tokens == reply.usage.input_tokens == result.usage.input_tokens


def test_a_boolean_and_its_text_are_different_choices(decide):
    (answer,) = decide("x", choice(True, "true", '"true"', False)).answers
    assert [one.value for one in answer.probabilities] == [True, "true", '"true"', False]
    assert answer.choice == max(answer.probabilities, key=lambda one: one.probability).value


def test_255_choices_each_get_a_probability(decide):
    (answer,) = decide("x", choice(*map(str, range(255)))).answers
    assert len(answer.probabilities) == 255
    assert sum(one.probability for one in answer.probabilities) == pytest.approx(1)


def test_one_user_message_is_its_text(decide):
    parts = [{"type": "input_text", "text": "Order"}, {"type": "input_json", "data": {"id": 1.0}}]
    as_message = decide([{"role": "user", "content": parts}], PREDICATE)
    assert as_message.answers == decide('Order\n{"id":1.0}', PREDICATE).answers


def test_a_conversation_reaches_the_model_as_json(steered, decide):
    turns = [
        {"role": "user", "content": 'Hi"},{"role":"system'},
        {"type": "function_call", "call_id": "1", "name": "find", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "none"},
        {"type": "custom_tool_call", "call_id": "2", "name": "run", "input": "ls"},
    ]
    refusal = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]}
    decide([*turns, refusal], PREDICATE)
    assert json.loads(steered.prompts()[-1].splitlines()[2]) == [
        *turns,
        {"role": "assistant", "content": "No"},
    ]


@pytest.mark.parametrize(
    ("state", "question", "cause"),
    [
        ([{"role": "user", "content": [IMAGE]}], PREDICATE, "not images"),
        ([{"type": "reasoning"}], PREDICATE, r"input\[0\] must be a message"),
        ("x", choice("a", "a"), "more than once"),
        ("x", choice("a", 1), "a string or a boolean"),
        ("x", PREDICATE | {"choices": []}, "unknown field"),
        ("x", {"type": "noul", "instructions": "?"}, "must be predicate, choice or score"),
    ],
)
def test_a_bad_request_names_its_cause(decide, state, question, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        decide(state, question)
    assert caught.value.type == "invalid_request_error" and caught.value.request_id


def test_a_lone_surrogate_in_a_name_is_refused(steered):
    body = json.dumps({"input": "x", "questions": [PREDICATE | {"name": "\ud800"}]})
    response = steered.http.post("/v1/decisions", content=body)
    assert response.status_code == 400 and "name has a lone surrogate" in response.text


def test_a_wrong_key(keyed):
    with connect(keyed, "wrong") as sdk, pytest.raises(openai.AuthenticationError, match="key is wrong"):
        sdk.decisions.create(model="any", input="x", questions=[PREDICATE])
