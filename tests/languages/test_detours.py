"""The streams of all three clients behind a default nginx, behind a TCP balancer, and on a busy server."""

import socket
import socketserver
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import pytest

from juece.v1 import decision_pb2 as pb
from juece.v1 import decision_pb2_grpc as rpc
from juece.wire import REQUEST_ID
from tests.cluster.test_proxies import nginx  # noqa: F401 (a fixture)
from tests.conftest import Fake
from tests.languages.programs import QUESTIONS, Program
from tests.servers import ROOT, free_port, until

PYTHON = """
import json, sys, juece
for item in juece.Client(sys.argv[1]).decide_stream(sys.stdin, {"q": juece.Noul("?")}):
    print(json.dumps({"urgent": item.unwrap().answers["q"].noul}), flush=True)
"""
TYPESCRIPT = """
import { createInterface } from "node:readline";
const lines = createInterface({ input: process.stdin });
for await (const { result } of new Client(input.target).decideStream(lines, questions)) {
  print({ urgent: result.answers.q.noul });
}
"""


@pytest.fixture(params=["python", "node", "go"])
def start(request):
    """Starts a program that streams its lines to a target, and prints an answer for each."""
    if request.param == "python":
        return Program([sys.executable, "-c", PYTHON], ROOT)
    program = request.getfixturevalue(request.param)
    if request.param == "go":
        return lambda target: program("-target", target, "-spans=false")
    return lambda target: program(TYPESCRIPT, target=target)


@pytest.fixture
def measuring():
    """A server that answers each text with its length. A real one would take long over so many bytes."""

    class Service(rpc.DecisionServiceServicer):
        def DecideStream(self, messages, context):
            context.send_initial_metadata([(REQUEST_ID, "0")])
            for item in (item for message in messages for item in message.items):
                length = len(item.request.state.text.strip())
                answer = {
                    "name": "q",
                    "noul": length,
                    "probabilities": [{"key": "true", "probability": length}],
                }
                result = {"answers": [answer, answer], "usage": {}, "model": {}}
                yield pb.DecideStreamResponse(items=[{"id": item.id, "result": result}])

    server = grpc.server(ThreadPoolExecutor(4))
    rpc.add_DecisionServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(0)


def test_a_stream_gets_through_a_default_nginx_or_names_the_cause(start, measuring, nginx):  # noqa: F811
    port, lengths = free_port(), [*range(7000, 7500), 900_000, 1]
    nginx(f"server {{ listen 127.0.0.1:{port} http2; location / {{ grpc_pass {measuring}; }} }}", port)
    printed = start(f"127.0.0.1:{port}").finish(b"".join(b"x" * length + b"\n" for length in lengths))
    assert [line["urgent"] for line in printed] == lengths
    too_large = start(f"127.0.0.1:{port}")
    assert len(too_large.finish(b"a\n" + b"7" * 2_000_000 + b"\n", status=1)) == 1
    assert "client_max_body_size" in too_large.complaint


def test_a_stream_goes_on_after_a_pushback(start, scripted):
    scripted.script = [("RESOURCE_EXHAUSTED", 1), ("INVALID_ARGUMENT", None)]
    start(scripted.target).finish(b"x\n", status=1)
    assert len(scripted.tries) == 2


def test_a_negative_pushback_ends_a_stream(start, scripted):
    scripted.script = [("RESOURCE_EXHAUSTED", -1), ("INVALID_ARGUMENT", None)]
    start(scripted.target).finish(b"x\n", status=1)
    assert len(scripted.tries) == 1


def connect(target):
    host, _, port = target.rpartition(":")
    with suppress(OSError):
        return socket.create_connection((host, int(port)))


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def balancer():
    """Gives each connection to the first of its `targets` that takes it."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with next(filter(None, map(connect, server.targets))) as upstream:
                threading.Thread(target=copy, args=(self.request, upstream), daemon=True).start()
                copy(upstream, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, server.target = True, f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_a_stream_leaves_a_draining_server_behind_a_balancer(start, fake, balancer, tmp_path):
    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        draining, healthy = fake.serve(), Fake(tmp_path, stack).serve()
        balancer.targets = draining.target, healthy.target
        program = stack.enter_context(start(balancer.target))
        program.send(["first"])
        program.receive()
        fake.hold()
        accepted = thread.submit(stack.enter_context(draining.client()).decide, "held", QUESTIONS)
        try:
            fake.until_held()
            draining.process.terminate()
            until(lambda: draining.events("draining"))
            assert len(program.finish(b"second\n")) == 1
            assert healthy.metric("stream_items_total") == 1 and not accepted.done()
        finally:
            fake.release()
        assert accepted.result()
