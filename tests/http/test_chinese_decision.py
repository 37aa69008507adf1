"""The Chinese Decision server's /v1/batch, /health and /v1/info."""

import pytest

from tests.http.calling import BODY, QUESTIONS, connect, message


@pytest.fixture(scope="module")
def http(server):
    with connect(server) as http:
        yield http


def test_a_batch_answers_in_order_with_errors_in_their_places(http):
    other = {"state": {"a": 1}, "questions": QUESTIONS | {"s": {"type": "score", "criteria": ["a", ["b"]]}}}
    too_long = BODY | {"state": "长 " * 20_000}
    reply = http.post("/v1/batch", json={"requests": [BODY, {"state": "x"}, 7, too_long, other]}).json()
    first, *failed, last = reply["results"]
    assert [list(one) for one in failed] == [["error"]] * 3
    assert "questions" in failed[0]["error"] and "the limit is 16,384" in failed[2]["error"]
    for found, body in (first, BODY), (last, other):
        alone = http.post("/v1/decide", json=body).json()
        for name, answer in alone["answers"].items():
            assert found["answers"][name]["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-4)
        assert found["usage"]["input_tokens"] == alone["usage"]["input_tokens"] and "latency_ms" not in found
    assert last["answers"]["s"]["legend"] == {"0": "a", "1": '["b"]'}
    assert reply["usage"]["input_tokens"] == first["usage"]["input_tokens"] + last["usage"]["input_tokens"]
    assert (reply["model"], reply["decisions"], reply["usage"]["output_tokens"]) == ("tiny-unified", 3, 0)


def test_the_largest_batch_waits_for_room(http):
    assert http.post("/v1/batch", json={"requests": [BODY] * 512}).json()["decisions"] == 512


@pytest.mark.parametrize(
    ("requests", "cause"),
    [
        (None, "requests is required"),
        ([], "must not be empty"),
        ([BODY] * 513, "the limit is 512"),
        ([BODY | {"questions": {str(n): QUESTIONS["q"] for n in range(64)}}] * 65, "the limit of 4,096"),
    ],
)
def test_a_bad_batch_is_refused_whole(http, requests, cause):
    response = http.post("/v1/batch", json={"requests": requests})
    assert response.status_code == 422 and cause in message(response)


def test_health_and_info_describe_the_model(http):
    model = {"model": "tiny-unified", "temperature": 1.37, "calibrated": True, "max_length": 16384}
    assert http.get("/health").json().items() >= (model | {"status": "ok"}).items()
    before = http.get("/v1/info").json()
    assert before["checkpoint"].items() >= model.items()
    assert (before["prompt_version"], before["readout"]) == ("hmm-zh-v1", "letters")
    assert (before["limits"]["max_candidates"], before["limits"]["max_batch_requests"]) == (26, 512)
    used = http.post("/v1/decide", json=BODY).json()["usage"]["input_tokens"]
    assert http.get("/v1/info").json()["stats"]["input_tokens"] == before["stats"]["input_tokens"] + used


def test_without_the_key_only_the_status_is_told(fake):
    with connect(fake.serve("--api-key", "a-long-enough-secret")) as http:
        assert http.get("/health").json() == {"status": "ok"}
        assert "model" in http.get("/health", headers={"authorization": "Bearer a-long-enough-secret"}).json()
        assert http.get("/v1/info").status_code == http.post("/v1/batch", json={}).status_code == 401
