"""Callers that cost the front much, for tests and the soak."""

import socket
import sys
from contextlib import ExitStack, contextmanager
from itertools import repeat

import grpc

from juece.v1 import decision_pb2 as pb
from juece.wire import SERVICE

NOUL = pb.Question(name="q", noul={})
NESTED = "[" + ",".join(["[" * 50 + "]" * 50] * 36_600) + "]"  # 3.7 MB


def with_few_files(limit):
    """The `juece` command with a limit on open files that it cannot raise."""
    return ("sh", "-c", f'ulimit -n {limit} && exec "$@"', "sh", sys.executable, "-m", "juece")


def channel(server, **options):
    """On a connection of its own."""
    options = {"use_local_subchannel_pool": 1, "enable_http_proxy": 0, **options}
    return grpc.insecure_channel(server.target, [(f"grpc.{name}", value) for name, value in options.items()])


def stream(opened, messages):
    """The replies to messages that are bytes already."""
    method = opened.stream_stream(f"/{SERVICE}/DecideStream", None, pb.DecideStreamResponse.FromString)
    return method(iter(messages), timeout=60)


def decide(opened, message):
    return opened.unary_unary(f"/{SERVICE}/Decide")(message, timeout=60)


def batch(states, questions=(NOUL,), id_length=1):
    items = [{"id": "i" * id_length, "request": {"state": state}} for state in states]
    return pb.DecideStreamRequest(items=items, questions=questions).SerializeToString()


def nested_call(document=NESTED):
    return pb.DecideRequest(state={"json": document}, questions=[NOUL]).SerializeToString()


def batch_with_a_bad_last_question():
    options = [{"key": str(number), "description": {"text": "x"}} for number in range(100)]
    good = [pb.Question(name=str(number), choice={"options": options}) for number in range(511)]
    return batch([{"text": "x"}] * 256, [*good, pb.Question(name="last")])


@contextmanager
def deaf_streams(server, count, megabytes=2):
    """Streams that keep sending batches and read no reply. Long ids make the replies large."""
    message = batch([{"text": "x"}] * 256, id_length=megabytes * 4000)
    with ExitStack() as stack:
        opened = [stack.enter_context(channel(server, **{"http2.bdp_probe": 0})) for _ in range(count)]
        yield [stream(one, repeat(message, 40)) for one in opened]


@contextmanager
def idle_sockets(address, count):
    host, _, port = address.rpartition("/")[2].rpartition(":")
    with ExitStack() as stack:
        yield [stack.enter_context(socket.create_connection((host, int(port)), 10)) for _ in range(count)]
