"""What one caller can take from the others: memory, descriptors and the event loop. The soak times it."""

import asyncio
import json
import ssl
import subprocess
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import psutil
import pytest

from juece import InvalidArgumentError, Noul, ResourceExhaustedError, Tls
from juece.requests import MAX_MESSAGE_BYTES
from juece.v1 import decision_pb2 as pb
from juece.wire import PUSHBACK, inputs
from juece_server.service.teams import Caller
from juece_server.transport.streams import Streams
from tests import crowds
from tests.http.calling import BODY, begin, connect, message
from tests.servers import until
from tests.test_operations import pems  # noqa: F401 (a fixture)

QUESTIONS = {"q": Noul("?")}
TWO_TEAMS = "--api-key", "none", "--api-key", "other"
OURS, OTHER = {"authorization": "Bearer none"}, {"authorization": "Bearer other"}


def test_a_mistake_in_what_items_share_is_found_once(monkeypatch):
    read, calls = inputs._read_question, []
    monkeypatch.setattr(inputs, "_read_question", lambda one: calls.append(one) or read(one))
    batch = pb.DecideStreamRequest.FromString(crowds.batch_with_a_bad_last_question())
    shared = inputs.Shared(batch)
    for item in batch.items:
        with pytest.raises(InvalidArgumentError, match="question 'last'"):
            inputs.read_decide(item.request, shared)
    assert len(calls) == len(batch.questions)


def test_too_many_json_values_are_refused_unparsed(server):
    broken, cause = crowds.NESTED[:-1], "commas and opening brackets"  # a parser would name another cause
    with crowds.channel(server) as channel, connect(server) as http:
        assert cause in message(http.post("/v1/systemone", content=broken))
        with pytest.raises(grpc.RpcError, match=cause):
            crowds.decide(channel, crowds.nested_call(broken))
        own = crowds.batch([{"json": broken}, {"json": "[1]"}])
        shared = crowds.batch(
            [{"text": "x"}], [pb.Question(name="q", noul={}, instructions={"json": broken})]
        )
        items = [item for reply in crowds.stream(channel, [own, shared]) for item in reply.items]
    assert [cause in item.error.message for item in items] == [True, False, True]
    assert items[1].HasField("result")


def test_refused_calls_are_not_kept(fake):
    server, call = fake.serve(), crowds.nested_call()
    front = psutil.Process(server.process.pid)
    before = front.memory_info().rss
    with crowds.channel(server) as channel:
        for _ in range(40):
            with pytest.raises(grpc.RpcError):
                crowds.decide(channel, call)
    assert front.memory_info().rss - before < 50 << 20


def test_the_limit_on_json_values_is_for_each_item(fake):
    with fake.serve().client() as client:
        items = client.decide_stream([[0] * 1500] * 200, QUESTIONS)
        assert all(item.result for item in items)


def test_streams_that_never_read_are_ended_and_others_go_on(fake):
    server = fake.serve()
    front = psutil.Process(server.process.pid)
    before = front.memory_info().rss
    with crowds.deaf_streams(server, 30) as deaf, server.client() as client:
        until(lambda: server.metric("evictions_total", kind="stream") >= 10)
        assert all(item.result for item in client.decide_stream(["y" * 400] * 200, QUESTIONS))
        assert front.memory_info().rss - before < 250 << 20

        for call in deaf[:9]:  # these leave without ever reading why they were ended
            call.cancel()
        ended = []
        with ThreadPoolExecutor(len(deaf)) as threads:
            for call in deaf[9:]:
                call.add_done_callback(lambda done: ended.append((done.code(), done.trailing_metadata())))
                threads.submit(list, call)
            code, trailers = until(lambda: ended)[0]
            for call in deaf:
                call.cancel()
        assert (code, dict(trailers)[PUSHBACK]) == (grpc.StatusCode.RESOURCE_EXHAUSTED, "1000")
    assert "Traceback" not in server.log()


def test_a_team_s_many_small_streams_do_not_push_out_another_s_large_one():
    async def ended(streams, team, size):
        try:
            async with streams.holding(Caller(team)) as holding:
                holding.holds(size, 0)
                await asyncio.sleep(0.01)
        except ResourceExhaustedError:
            return team

    async def crowd(streams):
        sizes = [("many", 1 << 20)] * 64 + [("one", 4 << 20)]
        return await asyncio.gather(*(ended(streams, *one) for one in sizes))

    assert list(filter(None, asyncio.run(crowd(Streams())))) == ["many"] * 4


def test_batches_that_wait_are_within_the_streams_budget(fake):
    server, batch = fake.serve(), {"requests": [BODY, BODY | {"state": "x" * 4_000_000}]}
    fake.hold()
    with ExitStack() as stack:

        def is_full_after_another():
            queued = server.metric("queued_tokens")
            stack.enter_context(begin(server, batch, path="/v1/batch"))
            until(lambda: server.metric("queued_tokens") > queued or server.metric("evictions_total"))
            return server.metric("evictions_total", kind="stream")

        assert [is_full_after_another() for _ in range(17)] == [0] * 16 + [1]


def test_an_abandoned_stream_leaves_no_batch_behind(fake):
    server, batch = fake.serve(), crowds.batch([{"text": "x"}] * 256, id_length=15_000)
    front = psutil.Process(server.process.pid)
    before = front.memory_info().rss
    with crowds.channel(server) as channel:
        for _ in range(30):
            next(call := crowds.stream(channel, [batch] * 3))
            call.cancel()
    assert front.memory_info().rss - before < 80 << 20


def test_a_team_s_waiting_calls_leave_connections_for_others(fake):
    server = fake.serve(*TWO_TEAMS, command=crowds.with_few_files(256))  # so 64 connections
    fake.hold()
    with ExitStack() as stack:
        calls = [stack.enter_context(begin(server, BODY, OURS)) for _ in range(60)]
        until(lambda: server.metric("calls_total", code="RESOURCE_EXHAUSTED") == 12)
        queued = server.metric("queued_tokens")
        other = stack.enter_context(begin(server, BODY, OTHER))
        until(lambda: server.metric("queued_tokens") > queued)
        fake.release()
        assert other.getresponse().status == 200
        assert Counter(call.getresponse().status for call in calls) == {200: 48, 429: 12}


def test_large_uploads_share_a_budget_that_small_ones_and_other_teams_do_not_need(fake):
    server, large = fake.serve(*TWO_TEAMS), json.dumps(BODY).ljust(1 << 20)
    with connect(server, headers=OURS) as http:
        with ExitStack() as stack:

            def is_refused_after_another():
                """An upload may itself be refused while the probe holds its part, and so leave room."""
                unfinished = stack.enter_context(
                    begin(server, None, OURS | {"content-length": MAX_MESSAGE_BYTES})
                )
                with suppress(ConnectionError):
                    unfinished.send(b" " * (MAX_MESSAGE_BYTES - 1))
                return http.post("/v1/systemone", content=large).status_code == 429

            assert not any(is_refused_after_another() for _ in range(7))
            until(is_refused_after_another, 10)
            assert http.post("/v1/systemone", json=BODY).status_code == 200
            assert http.post("/v1/systemone", content=large, headers=OTHER).status_code == 200
        until(lambda: http.post("/v1/systemone", content=large).status_code == 200)


@pytest.mark.parametrize("secure", [False, True])
def test_idle_http_sockets_keep_out_no_client_and_no_worker(fake, pems, secure):  # noqa: F811
    server = fake.serve(*pems.options * secure, command=crowds.with_few_files(256))
    context = ssl.create_default_context(cafile=pems.ca)

    def post():
        return urllib.request.urlopen(
            f"{server.url}/v1/decide", json.dumps(BODY).encode(), context=context
        ).status

    fake.hold()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(post)
        fake.until_held()
        with crowds.idle_sockets(server.url, 400):
            assert urllib.request.urlopen(f"{server.url}/healthz", context=context).status == 200
            server.workers()[0].kill()
            fake.release()
            assert waiting.result() == post() == 200
            with server.client(tls=secure and Tls(pems.ca), retry=False) as client:
                assert client.decide("x", QUESTIONS).answers
    assert "Traceback" not in server.log()


def test_idle_grpc_sockets_leave_room_for_http_and_a_new_worker(fake):
    server = fake.serve(command=crowds.with_few_files(256))
    with crowds.idle_sockets(server.target, 400), connect(server) as http:
        server.workers()[0].kill()
        assert http.post("/v1/decide", json=BODY).status_code == 200


def test_an_unread_log_stops_neither_calls_nor_a_worker_nor_the_exit(fake):
    server = fake.serve(stderr=subprocess.PIPE)
    with server.client(timeout=30) as client, server.process.stderr:
        while not server.metric("dropped_log_lines_total"):
            for _ in range(1000):
                client.info()
        (failed,) = client.decide_stream(["RAISE"], QUESTIONS)  # its worker writes a traceback
        assert failed.error and client.decide("x", QUESTIONS).answers
        server.process.terminate()
        assert server.process.wait(20) == 0


def test_a_log_that_is_read_late_is_whole(fake):
    server = fake.serve(stderr=subprocess.PIPE)
    with server.client() as client:
        for _ in range(1000):
            client.info()
    server.process.terminate()
    with server.process.stderr as log:
        said = [json.loads(line)["message"] for line in log]
    assert said.count("call") == 1000 and said[-1] == "draining"
