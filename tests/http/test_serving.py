"""The queue, faults, logs and metrics, as an HTTP caller meets them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.http.calling import BODY, QUESTIONS, begin, connect, message
from tests.servers import until


def calls(server, code):
    return server.metric("calls_total", method="/v1/systemone", code=code)


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_caller_who_leaves_cancels_the_work(held, padding):
    server, before = held.server, calls(held.server, "CANCELLED")
    with begin(server) as first:
        held.until_held()
        with begin(server, BODY | {"state": "ABANDONED" * 200, "ignored": " " * padding}):
            until(lambda: server.metric("queued_tokens", lane="long"))
        until(lambda: calls(server, "CANCELLED") == before + 1)
        assert not server.metric("queued_tokens", lane="long")
        held.release()
        assert first.getresponse().status == 200
    assert held.http.post("/v1/systemone", json=BODY | {"state": "later" * 400}).status_code == 200
    assert not [prompt for prompt in held.prompts() if "ABANDONED" in prompt]


def test_a_caller_who_leaves_mid_upload_is_no_fault(steered):
    before = calls(steered.server, "CANCELLED")
    with begin(steered.server, BODY, {"content-length": 1000}):
        pass
    until(lambda: calls(steered.server, "CANCELLED") == before + 1)
    assert "Traceback" not in steered.server.log()


def test_a_queue_that_grpc_filled_refuses_with_a_time_to_wait(held):
    with held.server.client() as client, ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.decide, "x", QUESTIONS)
        held.until_held()
        response = held.http.post("/v1/systemone", json=BODY)
        held.release()
        assert waiting.result().answers
    assert (response.status_code, response.json()["detail"]["error_type"]) == (429, "rate_limit_error")
    assert 0 < int(response.headers["retry-after-ms"]) <= 1000 * int(response.headers["retry-after"])


def test_a_value_that_is_not_finite_is_an_error(steered):
    response = steered.http.post("/v1/systemone", json=BODY | {"state": "NAN"})
    assert response.status_code == 500 and "not finite" in message(response)


@pytest.mark.parametrize(("released", "status"), [(True, 200), (False, 503)])
def test_stopping_answers_accepted_calls_until_a_second_signal(fake, released, status):
    server = fake.serve()
    fake.hold()
    with begin(server) as accepted, connect(server) as http:
        fake.until_held()
        server.process.terminate()
        until(lambda: http.get("/healthz").status_code == 503)
        assert http.post("/v1/systemone", json=BODY).status_code == 503
        fake.release() if released else server.process.terminate()
        assert accepted.getresponse().status == status
    assert "Traceback" not in server.log()


def test_every_response_has_a_request_id(steered):
    for path, headers, status in [
        ("/v1/models", {}, 200),
        ("/v1/models", {"origin": "null"}, 403),
        ("/nowhere", {"x-request-id": "not an id"}, 404),
        ("/v1/systemone", {}, 405),
    ]:
        response = steered.http.get(path, headers=headers)
        assert response.status_code == status and (status == 200 or message(response))
        assert response.headers["x-request-id"] == response.headers["x-typesafe-request-id"] != "not an id"


def test_the_log_has_the_request_id_and_none_of_the_caller_s_text(steered):
    http, secret = steered.http, "hunter2"
    http.post(f"/{secret}?{secret}", headers={"host": secret})
    http.post(f"/{secret}?{secret}")
    http.post(f"/v1/systemone?{secret}", content=secret, headers={"content-encoding": secret})
    http.post("/v1/systemone", json=BODY | {"state": secret}, headers={"authorization": f"Bearer {secret}"})
    body = json.dumps(BODY | {"questions": {secret: {"type": secret}}})
    assert secret in message(http.post("/v1/systemone", content=body, headers={"x-request-id": "mine"}))
    line = steered.server.logged_call("mine")
    assert (line["method"], line["code"]) == ("/v1/systemone", "INVALID_ARGUMENT")
    assert secret not in steered.server.log() + http.get("/metrics").text
