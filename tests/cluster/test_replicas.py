"""One client, and several plain servers."""

import asyncio
import signal
import socket
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from juece import (
    AsyncClient,
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    Tls,
    UnauthenticatedError,
    UnavailableError,
    calls,
)
from juece._client import replicas
from juece._client.patience import Patience
from juece._client.spread import FEW, Spread
from juece._client.window import Window
from juece.v1 import decision_pb2 as pb
from tests.conftest import Fake
from tests.servers import free_port, run, until
from tests.test_streams import QUESTIONS, Driven

STATES = [str(number) for number in range(1500)]
each_client = pytest.mark.parametrize("kind", [Client, Driven])


def outcomes(items):
    return [(item.id, item.unwrap().answers) for item in items]


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    with ExitStack() as stack:
        yield Fake(tmp_path_factory.mktemp("engine"), stack).serve()


@pytest.fixture(scope="module")
def expected(steady):
    with steady.client() as client:
        return outcomes(client.decide_stream(STATES, QUESTIONS))


@each_client
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_losing_a_server_during_a_stream_loses_and_doubles_nothing(fake, steady, expected, kind, how):
    doomed, before = fake.serve(), steady.metric("stream_items_total")

    def states():
        """Slowly until both servers have some, however long one takes to connect."""
        for state in STATES:
            if not (fake.folder / "held").exists():
                time.sleep(0.01)
            yield state

    with kind([doomed.target, steady.target], retry=False) as client, ThreadPoolExecutor(1) as thread:
        fake.hold()
        seen = thread.submit(outcomes, client.decide_stream(states(), QUESTIONS))
        fake.until_held()
        until(lambda: steady.metric("stream_items_total") >= before + len(STATES) - FEW)  # all the others
        doomed.process.send_signal(how)
        fake.release()
        assert seen.result() == expected


def test_calls_take_turns_and_pass_over_a_server_that_is_gone(fake, steady):
    other, before = fake.serve(), steady.metric("calls_total", method="Decide")

    async def ask(count):
        async with AsyncClient(f"{other.target}, {steady.target}", retry=False) as client:
            for _ in range(count):
                await client.decide("x", QUESTIONS)

    with Client([other.target, steady.target], retry=False) as client:
        for _ in range(4):
            client.decide("x", QUESTIONS)
        asyncio.run(ask(4))
        assert other.metric("calls_total", method="Decide") == 4
        other.stop()
        for _ in range(4):
            client.decide("x", QUESTIONS)
        asyncio.run(ask(4))
    assert steady.metric("calls_total", method="Decide") == before + 12
    assert run("decide", "x", "-q", "?", "--target", f"{other.target},{steady.target}").returncode == 0


def test_a_name_leads_to_all_its_addresses_as_they_change(fake, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("replicas.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    port, hosts, resolve = free_port(), ["127.0.0.2"], socket.getaddrinfo
    secure = "--tls-cert", tmp_path / "pem", "--tls-key", tmp_path / "pem", "--api-key", "k"
    first, second = (
        fake.serve("--host", host, "--port", port, *secure) for host in ("127.0.0.2", "127.0.0.3")
    )

    def look_up(name, *args, **kwargs):
        return [
            entry
            for host in (hosts if name == "replicas.test" else [name])
            for entry in resolve(host, *args, **kwargs)
        ]

    def streams(server):
        return [call["code"] for call in server.events("call") if call["method"] == "DecideStream"]

    def states():
        yield "a"
        until(fake.prompts)
        hosts[:] = ["127.0.0.3"]
        until(lambda: streams(first))
        yield "b"

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(replicas, "LOOK_UP_EVERY", 0.05)
    monkeypatch.setenv("no_proxy", "*")
    options = {"tls": Tls(tmp_path / "ca"), "api_key": "k", "retry": False}
    with Client(f"replicas.test:{port}", **options) as client:
        assert len(outcomes(client.decide_stream(states(), QUESTIONS))) == 2
    until(lambda: streams(first) == streams(second) == ["OK"])

    hosts.append("127.0.0.2")
    with Client(f"dns:///replicas.test:{port}", **options) as client:
        for _ in range(2):
            client.info()
    until(lambda: all(server.events("call")[-1]["method"] == "Info" for server in (first, second)))
    with (
        Driven(f"replicas.test:{port}", **options | {"api_key": "wrong"}) as client,
        pytest.raises(UnauthenticatedError),
    ):
        list(client.decide_stream(["a"], QUESTIONS))


@each_client
def test_a_stream_passes_over_servers_that_refuse_or_never_answer(steady, expected, kind):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        targets = [f"127.0.0.1:{port}" for port in (silent.getsockname()[1], free_port())]
        with kind([*targets, steady.target], retry=False) as client:
            assert outcomes(client.decide_stream(STATES[:50], QUESTIONS)) == expected[:50]


@each_client
def test_a_stream_gives_up_when_every_server_is_gone(kind):
    targets = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    with kind(targets, timeout=0.3) as client, pytest.raises(UnavailableError):
        list(client.decide_stream(["a"], QUESTIONS))


def test_targets_are_checked_one_by_one():
    with pytest.raises(FailedPreconditionError, match=r"travel to juece\.invalid:1 in clear"):
        Client("juece.invalid:1,localhost:2", api_key="k")
    for target in ([], " , ", ["localhost:1", "http://localhost:2"], 50051, [None]):
        with pytest.raises(InvalidArgumentError, match="target"):
            Client(target)


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.sampled_from(["read", "send", "answer", "break", "take"]), st.integers(0, 2)),
        max_size=80,
    )
)
def test_any_history_yields_each_item_once_in_order(events):
    window = Window(calls.decide_stream([], QUESTIONS))
    spread = Spread(window, Patience(1000, lambda: 1000))
    legs = spread.adopt([replicas.Replica(name, name) for name in "abc"])
    held, inputs, seen = [deque() for _ in legs], deque(enumerate(STATES[:30])), []
    ending = [(event, 0) for event in ("read", "send", "answer", "take")] * 40
    for event, number in [*events, ("break", 1), ("break", 2), *ending]:
        leg = legs[number]
        if event == "read" and inputs:
            window.add(window.entry(*inputs.popleft()))
            window.ended = not inputs
        elif event == "send":
            if not leg.request_id:
                spread.accepted(leg, "id")
            if spread.can_send(leg, leg.ends) and (message := spread.next_message(leg, leg.ends)):
                held[number] += message.items
        elif event == "answer" and held[number]:
            item = held[number].popleft()
            leg.receive(
                pb.DecideStreamResponse(
                    items=[{"id": item.id, "result": {"model": {"name": item.request.state.text}}}]
                )
            )
        elif event == "break":
            held[number].clear()
            spread.ended(leg, UnavailableError("gone"))
        elif event == "take":
            seen += map(window.outcome, window.take())
    assert spread.is_done()
    assert [(item.id, item.result.model) for item in seen] == [(state, state) for state in STATES[:30]]
