"""Streams, through both clients and the Pipeline."""

import asyncio
import itertools
import queue
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from juece import (
    AsyncClient,
    Choice,
    Client,
    InternalError,
    InvalidArgumentError,
    Item,
    JueceError,
    Noul,
    UnavailableError,
)
from juece.v1 import decision_pb2 as pb
from juece.v1.decision_pb2_grpc import DecisionServiceStub
from juece.wire import SERVICE
from juece_server import Pipeline
from tests.servers import ROOT, TINY, free_port, until

QUESTIONS = {"q": Noul("坏了吗？")}


class Driven:
    """Lets a test iterate over AsyncClient's streams as over Client's."""

    def __init__(self, target, **options):
        self._runner, self._client = asyncio.Runner(), AsyncClient(target, **options)

    def __getattr__(self, name):
        def stream(*args, **kwargs):
            items = getattr(self._client, name)(*args, **kwargs)

            async def step():
                return await anext(items, None)

            while item := self._runner.run(step()):
                yield item

        return stream

    def close(self):
        self._runner.run(self._client.close())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self._runner.close()


@pytest.fixture(scope="module", params=["client", "async", "pipeline"])
def api(request, server):
    if request.param == "pipeline":
        opened = Pipeline.from_pretrained(TINY, precision="float32", threads=1)
    else:
        opened = (Client if request.param == "client" else Driven)(server.target)
    with opened:
        yield opened


def test_each_item_gets_its_own_outcome_in_order(api, client):
    own = {"other": Noul("好吗？")}
    states = [
        "雨" * 900,
        None,
        "风",
        Item("mine", {"a": 1}, questions=own),
        "7" * 17_000,
        "\ud800",
        "7" * 5_000_000,
        "雪",
    ]
    items = list(api.decide_stream(states, QUESTIONS))
    assert [item.id for item in items] == ["0", "1", "2", "mine", "4", "5", "6", "7"]
    assert [isinstance(item.error, InvalidArgumentError) for item in items] == [0, 1, 0, 0, 1, 1, 1, 0]
    assert "surrogate" in items[5].error.message
    for index in (0, 2, 7):
        expected = client.decide(states[index], QUESTIONS).answers["q"].noul
        assert items[index].unwrap().answers["q"].noul == pytest.approx(expected, abs=2e-4)
    assert list(items[3].result.answers) == ["other"]


def test_tournaments_and_extractions(api, client):
    question, texts = Choice("哪个？", {str(n): "" for n in range(20)}), ["卜云舟在临溪市", "Mira"]
    for text, item in zip(texts, api.tournament_stream(texts, question, group_size=5, seed=3), strict=True):
        assert item.result.ranking == pytest.approx(
            client.tournament(text, question, group_size=5, seed=3).ranking, abs=2e-4
        )
    for text, item in zip(texts, api.extract_stream(texts, ["人名"], threshold=0.2), strict=True):
        expected = client.extract(text, ["人名"], threshold=0.2).entities
        assert [(e.start, e.end) for e in item.result.entities] == [(e.start, e.end) for e in expected]


def test_an_item_with_the_wrong_kind_of_question_is_not_answered(api):
    (item,) = api.decide_stream([Item("a", "x", question=Noul("?"))], QUESTIONS)
    assert "take no question" in item.error.message
    assert item.error.request_id or isinstance(api, Pipeline)


def test_no_input_gives_no_output(api):
    assert list(api.decide_stream([], QUESTIONS)) == []


def test_a_string_is_not_taken_for_a_list_of_states(api):
    with pytest.raises(InvalidArgumentError, match="list or an iterator"):
        list(api.decide_stream("abc", QUESTIONS))


def test_a_failing_input_iterator_loses_no_earlier_result(api):
    def states():
        yield from "ab"
        raise OSError("the disk is gone")

    seen = []
    with pytest.raises(OSError, match="the disk is gone"):
        for item in api.decide_stream(states(), QUESTIONS):
            seen.append(item.id)
    assert seen == ["0", "1"]


def test_a_live_source_gets_each_answer_before_its_next_input(client):
    source = queue.Queue()
    items = client.decide_stream(iter(source.get, "end"), QUESTIONS)
    for state in ("雨", "\ud800", "雪"):
        source.put(state)
        assert (next(items).error is None) == (state != "\ud800")
    source.put("end")
    assert list(items) == []


def test_a_value_that_is_not_finite_fails_its_item_alone(fake):
    with fake.serve().client() as client:
        errors = [item.error for item in client.decide_stream(["a", "NAN", "b"], QUESTIONS)]
    assert [type(error) for error in errors] == [type(None), InternalError, type(None)]


@pytest.mark.parametrize(
    ("kind", "how"),
    [(Client, signal.SIGKILL), (Driven, signal.SIGKILL), (Client, signal.SIGTERM), (Driven, signal.SIGTERM)],
)
def test_a_broken_stream_resumes_and_yields_each_item_once(fake, kind, how):
    port, count = free_port(), 3000
    server, seen = fake.serve("--port", port), []
    with kind(server.target) as client:
        for item in client.decide_stream(map(str, range(count)), QUESTIONS):
            seen.append(item)
            if len(seen) == 1:
                server.process.send_signal(how)
                assert server.process.wait() == (0 if how == signal.SIGTERM else -how)
                server = fake.serve("--port", port)
        assert 0 < server.metric("stream_items_total") < count
        expected = list(client.decide_stream(map(str, range(count)), QUESTIONS))
    assert [(item.id, item.result.answers) for item in seen] == [
        (item.id, item.result.answers) for item in expected
    ]


@pytest.mark.parametrize("kind", [Client, Driven])
def test_a_stream_gives_up_on_a_server_that_is_not_there(kind):
    with kind(f"127.0.0.1:{free_port()}", timeout=0.3) as client, pytest.raises(UnavailableError):
        list(client.decide_stream(["a"], QUESTIONS))


@pytest.mark.parametrize("kind", [Client, Driven])
def test_a_stream_gives_up_on_a_server_that_accepts_it_and_always_fails(kind):
    tries = []

    def fail(_, context):
        tries.append(context.send_initial_metadata([("x-request-id", "1")]))
        context.abort(grpc.StatusCode.UNAVAILABLE, "again")

    methods = {"DecideStream": grpc.stream_stream_rpc_method_handler(fail)}
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(SERVICE, methods)])
    target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    with kind(target, timeout=2) as client, pytest.raises(JueceError):
        list(client.decide_stream(["a"], QUESTIONS))
    server.stop(0)
    assert 2 <= len(tries) <= 41


def settled(count):
    """The value of a counter once it has stopped growing."""

    def still():
        before = count()
        time.sleep(0.5)
        return count() == before and before

    return until(still)


def test_a_slow_reader_slows_the_sdk(fake):
    pulled = []
    with fake.serve().client() as client:
        items = client.decide_stream((pulled.append(n) or "x" for n in itertools.count()), QUESTIONS)
        next(items)
        assert settled(lambda: len(pulled)) <= 4096
        items.close()


def test_a_client_that_never_reads_is_slowed_by_the_server(fake):
    server, sent = fake.serve(), []
    item = pb.DecideStreamRequest.Item(id="i" * 20_000, request=pb.DecideRequest(state=pb.Value(text="x")))
    message = pb.DecideStreamRequest(items=[item] * 10, questions=[pb.Question(name="q", noul=pb.Noul())])
    with grpc.insecure_channel(server.target) as channel:
        call = DecisionServiceStub(channel).DecideStream(sent.append(n) or message for n in range(5000))
        assert settled(lambda: len(sent)) < 1000  # of a gigabyte
        call.cancel()
    until(lambda: server.metric("calls_total", code="CANCELLED") == 1)
    assert server.metric("queued_tokens") == 0


@pytest.mark.parametrize("kind", [Client, Driven])
def test_closing_the_client_ends_its_streams(server, kind):
    with kind(server.target) as client:
        items = client.decide_stream(itertools.repeat("x"), QUESTIONS)
        next(items)
        client.close()
        with pytest.raises(JueceError):
            list(items)


@pytest.mark.parametrize("start", ["threading.Thread(target=outlive).start()", "pool.submit(outlive)"])
def test_a_pipeline_closes_when_the_main_thread_ends(tmp_path, monkeypatch, start):
    program = f"""
import concurrent.futures, itertools, threading, juece, juece_server
pool = concurrent.futures.ThreadPoolExecutor()
pipeline = juece_server.Pipeline.from_pretrained({str(TINY)!r}, engine="tests.fake_engine")
items = pipeline.decide_stream(itertools.repeat("x"), dict(q=juece.Noul("?")))
next(items).unwrap()

def outlive():
    try:
        while True:
            pipeline.decide("x", dict(q=juece.Noul("?")))
    except juece.FailedPreconditionError as error:
        print("the main thread has ended" in error.message)

{start}
"""
    monkeypatch.setenv("FAKE_ENGINE", str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT, timeout=30
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
