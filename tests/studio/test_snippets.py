"""Copied code makes the call that the page made, whatever its texts hold."""

import json
import os
import shlex
import subprocess

import grpc
import pytest
from google.protobuf.json_format import Parse
from hypothesis import example, given, settings
from hypothesis import strategies as st

from juece.wire import RPCS
from tests.http.calling import BODY, connect

TEXT = st.text(st.sampled_from("'\"\\$`!{}%@ \n\r\0\x7f\u2028a汉😀"), min_size=1, max_size=8)


def calls(text):
    choice = {"type": "choice", "instructions": text, "criteria": {text: None, "2": [1.0], "1": text}}
    questions = {text: choice, "n": {"type": "noul"}, "s": {"type": "score", "criteria": [text, {"b": True}]}}
    more = {
        "t": {"type": "tags", "criteria": {"a": text, "b": ""}, "thresholds": {"b": 0.25}},
        "v": {"type": "score", "criteria": {"-1": text, "2.5": "b"}},
    }
    return {
        "/v1/decide": {"state": {text: [1.0, None, False]}, "questions": questions | more, "orders": 2},
        "/v1/predict": {"state": text, "questions": questions, "types": {text: text}, "threshold": 0.1},
        "/v1/tournament": {"state": text, "question": choice, "group_size": 3, "keep": 1, "seed": 7},
        "/v1/extract": {"text": text, "types": [text]},
        "/v1/slots": {"query": text, "schema": {"intents": {text: {"slots": {text: {}}}, "other": {}}}},
    }


def shell(command):
    env = os.environ | {"no_proxy": "127.0.0.1"}
    return subprocess.run(["sh", "-c", command], capture_output=True, check=True, env=env).stdout


def as_grpcurl_would(command):
    *_, data, target, method = (
        shell(command.replace("grpcurl", r"printf '%s\0'", 1)).decode().split("\0")[:-1]
    )
    (rpc,) = (rpc for rpc in RPCS.values() if method.endswith(f"/{rpc.name}"))
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = channel.unary_unary(f"/{method}")(Parse(data, rpc.message("Request")()).SerializeToString())
    return rpc.read_result(rpc.message("Response").FromString(reply))


@pytest.mark.parametrize("route", calls(""))
@settings(max_examples=5)
@given(text=TEXT)
@example(text='\'; echo $(echo no) `echo no` """ \\')
def test_each_snippet_gets_the_same_answer(steered, route, text):
    call = calls(text)[route]
    code = steered.http.post(
        "/studio/api/code", json={"route": route, "call": call, "url": steered.server.url}
    )
    python, curl, grpcurl = code.json().values()
    exec(python, names := {})
    expected = steered.http.post(route, json=call).json()
    for result in (names["result"].to_json(), as_grpcurl_would(grpcurl).to_json(), json.loads(shell(curl))):
        found = json.loads(json.dumps(result))
        shared = found.keys() & expected.keys() - {"usage", "latency_ms"}
        assert len(shared) > 2 and [found[key] for key in shared] == [expected[key] for key in shared]
        assert found["usage"]["input_tokens"] == expected["usage"]["input_tokens"]


def test_snippets_take_the_key_from_the_environment(bare, monkeypatch):
    with connect(bare, headers={"authorization": "Bearer sesame"}) as http:
        code = http.post(
            "/studio/api/code", json={"route": "/v1/decide", "call": BODY, "url": bare.url}
        ).json()
    monkeypatch.setenv("JUECE_API_KEY", "sesame")
    exec(code["python"], names := {})
    assert json.loads(shell(code["curl"]))["answers"] == names["result"].to_json()["answers"]
    assert "Authorization: Bearer $JUECE_API_KEY" in shlex.split(code["grpcurl"])
