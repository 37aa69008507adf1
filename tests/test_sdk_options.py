"""A call's model, request id and metadata."""

import asyncio
import json
import math
import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from juece import AsyncClient, Client, FailedPreconditionError, InvalidArgumentError, NotFoundError, Noul
from juece._client import spread
from juece_cli import main
from juece_server import Pipeline
from tests.servers import TINY, free_port, until

QUESTIONS = {"q": Noul("?")}


def call(target, settings, **options):
    with Client(target, **settings) as client:
        return [client.decide("x", QUESTIONS, **options) for _ in range(2)]  # each replica is first once


def stream(target, settings, **options):
    with Client(target, **settings) as client:
        return [item.unwrap() for item in client.decide_stream(["x"] * 20, QUESTIONS, **options)]


def awaited(target, settings, **options):
    async def run():
        async with AsyncClient(target, **settings) as client:
            items = [item.unwrap() async for item in client.decide_stream(["x"], QUESTIONS, **options)]
            return [*items, await client.decide("x", QUESTIONS, **options)]

    return asyncio.run(run())


every_way = pytest.mark.parametrize("ask", [call, stream, awaited])


def models(results):
    return {result.model for result in results}


@every_way
def test_a_call_names_its_model_or_takes_the_clients(ask, replica):
    target = replica("a", "b", "c").target
    assert models(ask(target, {})) == {"a"}
    assert models(ask(target, {"model": "b"})) == models(ask(target, {"model": "b"}, model="")) == {"b"}
    assert models(ask(target, {"model": "b"}, model="c")) == {"c"}
    with pytest.raises(NotFoundError, match="there are") as caught:
        ask(target, {"model": "d"})
    assert caught.value.request_id == "chosen"


@every_way
def test_an_older_servers_answer_is_refused(ask, replica):
    target = replica("a", old=True).target
    assert models(ask(target, {})) == {"a"}
    with pytest.raises(FailedPreconditionError, match=r"too old.*'a' answered a call for 'b'"):
        ask(target, {"model": "b"})


@every_way
def test_in_a_rollout_the_replica_with_the_model_answers(ask, replica):
    others = [replica("a").target, replica("a", old=True).target, f"127.0.0.1:{free_port()}"]
    assert models(ask([*others, replica("a", "b").target], {"model": "b"})) == {"b"}
    with pytest.raises(NotFoundError):  # at once, though one replica is down
        ask([others[0], others[2]], {"model": "b"})


def test_a_busy_replica_with_the_model_is_waited_for(replica):
    busy = replica("b")
    busy.busy = 3
    assert models(call([busy.target, replica("a").target], {"model": "b"})) == {"b"}


def test_slow_old_replicas_do_not_pass_an_item_round_for_ever(replica, monkeypatch):
    monkeypatch.setattr(spread, "SHUN_SECONDS", 0.01)
    with Client([replica("a", old=True, seconds=0.1).target for _ in range(2)], model="b") as client:
        items = client.decide_stream(["x"], QUESTIONS)
        with pytest.raises(FailedPreconditionError):
            next(items)


def test_a_stream_ends_when_its_model_is_removed(replica):
    server, source = replica("a", "b"), queue.Queue()
    with Client(server.target, model="b") as client:
        items = client.decide_stream(iter(source.get, None), QUESTIONS)
        source.put("x")
        assert next(items).result.model == "b"
        server.models.remove("b")
        source.put("x")
        with pytest.raises(NotFoundError):
            next(items)
    source.put(None)


@every_way
def test_metadata_and_the_id_reach_the_server(ask, replica):
    server, settings = replica("a"), {"metadata": {"Team": "red", "zone": "1"}, "api_key": "secret"}
    results = ask(server.target, settings, request_id="job:7", metadata={"zone": "2", "mark-bin": b"\xff"})
    assert {result.request_id for result in results} == {"job:7"}
    expected = {"team": "red", "zone": "2", "mark-bin": b"\xff", "authorization": "Bearer secret"}
    assert server.metadata and all(expected.items() <= seen.items() for seen in server.metadata)


def test_a_pickled_client_keeps_its_model_and_metadata(replica):
    server = replica("a", "b")
    with pickle.loads(pickle.dumps(Client(server.target, model="b", metadata={"team": "red"}))) as copy:
        assert (copy.info().model, server.metadata[0]["team"]) == ("b", "red")


def test_the_id_finds_the_call_in_the_log_and_is_no_part_of_the_answer(server, client):
    client.decide("x", QUESTIONS)  # so that the next two find the same in the cache
    one, other = client.decide("x", QUESTIONS), client.decide("x", QUESTIONS, request_id="mine")
    assert one == other and one.to_json() == other.to_json() and "request_id" not in one.to_json()
    assert other.request_id == "mine" != one.request_id
    until(lambda: {one.request_id, "mine"} <= {line["request_id"] for line in server.events("call")})


def test_the_most_metadata_passes_a_real_server(server):
    with server.client(metadata={"a": "x" * 3039}) as client:
        assert all(client.info(metadata={"b": "x" * 3039}).models for _ in range(20))


def test_a_pipeline_takes_the_same_options(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_ENGINE", str(tmp_path))
    with Pipeline.from_pretrained(TINY, models={"b": TINY}, engine="tests.fake_engine") as pipeline:
        [item] = pipeline.decide_stream(["x"], QUESTIONS, model="b", request_id="mine")
        for result in item.result, pipeline.decide("x", QUESTIONS, model="b", request_id="mine"):
            assert (result.model, result.request_id) == ("b", "mine")
        with pytest.raises(NotFoundError):
            next(pipeline.decide_stream(["x"], QUESTIONS, model="c"))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model": 7}, "model must be a string"),
        ({"timeout": "5"}, "timeout must be a number"),
        ({"timeout": math.nan}, "timeout must be a number"),
        ({"request_id": "two words"}, "1 to 64"),
        ({"request_id": ""}, "1 to 64"),
        ({"metadata": {"X-Request-Id": "x" * 65}}, "1 to 64"),
        ({"metadata": {"x-request-id": "a"}, "request_id": "b"}, "given twice"),
        ({"metadata": [("a", "b")]}, "must be an object"),
        ({"metadata": {"a b": "secret"}}, "'a b': a key has only"),
        ({"metadata": {"\u212a": "secret"}}, "a key has only"),
        ({"metadata": {"Authorization": "secret"}}, "give api_key"),
        ({"metadata": {"grpc-timeout": "1S"}}, "reserved"),
        ({"metadata": {"team": "secret\r\n"}}, "printable ASCII"),
        ({"metadata": {"team": "红"}}, "printable ASCII"),
        ({"metadata": {"team": 7}}, "must be a string"),
        ({"metadata": {"team-bin": "secret"}}, "must be bytes"),
        ({"metadata": {"team": "x" * 5000}}, "the limit is 3,072"),
    ],
)
def test_bad_options_are_refused_before_anything_is_sent(options, named):
    for method in Client().decide, Client().decide_stream:
        with pytest.raises(InvalidArgumentError, match=named) as caught:
            method(["x"], QUESTIONS, **options)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize("settings", [{"tls": "ca.pem"}, {"api_key": 7}, {"timeout": "5"}])
def test_a_client_names_a_setting_of_the_wrong_type(settings):
    with pytest.raises(InvalidArgumentError, match=f"{next(iter(settings))} must be"):
        Client(**settings)


@every_way
def test_a_timeout_may_be_endless(ask, replica):
    assert models(ask(replica("a").target, {"timeout": math.inf})) == {"a"}


def test_closing_a_client_ends_its_calls_with_that_cause(replica):
    server = replica("a", seconds=5)
    with ThreadPoolExecutor(1) as thread, Client(server.target) as client:
        waiting = thread.submit(client.info)
        until(lambda: server.metadata)
    with pytest.raises(FailedPreconditionError, match="closed"):
        waiting.result()


def test_commands_name_a_model(replica, server):
    def run(*words):
        return CliRunner().invoke(main, [*words, "--target", target], catch_exceptions=False)

    target = replica("a", "b").target
    assert json.loads(run("decide", "x", "-q", "?", "--json", "--model", "b").output)["model"] == "b"
    assert "  b  of-b" in run("info", "--model", "b").output
    refused = run("decide", "x", "-q", "?", "--model", "c")
    assert refused.exit_code == 1 and "there are ['a', 'b']" in refused.output
    target = server.target
    assert list(json.loads(run("info", "--json").output)["models"]) == ["tiny-unified"]
