"""A well-behaved caller and a health probe, beside each kind of caller that could stall them."""

import multiprocessing
import resource
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from itertools import repeat
from types import SimpleNamespace

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.serving.common import QUESTIONS, comments
from juece import Client, JueceError
from tests import crowds
from tests.servers import Server

HEALTH_MS, FRONT_MB = 250, 400
TYPES = {"人名": "人物的姓名", "地点": "城市或地区"}
CROWDED = "[" + ",".join(["[[[[]]]]"] * 52_000) + "]"  # just under the limit on values, so it is parsed


def equal_extractions(server):
    with Client(server.target) as client:
        list(client.extract_stream([next(comments(1, 380))] * 2000, TYPES))


def equal_windows(server):
    with Client(server.target) as client:
        client.extract("-" * 70_000, TYPES)


def long_extraction(server):
    with Client(server.target) as client:
        client.extract(next(comments(time.time(), 24_000)), TYPES)


def bad_shared_question(server):
    with crowds.channel(server) as channel:
        list(crowds.stream(channel, repeat(crowds.batch_with_a_bad_last_question(), 20)))


def nested_json(server, document=crowds.NESTED):
    """Four callers, on both ports."""

    def by_grpc():
        with crowds.channel(server) as channel, suppress(grpc.RpcError):
            crowds.decide(channel, crowds.nested_call(document))

    def by_http():
        with closing(HTTPConnection(server.url.removeprefix("http://"))) as connection:
            connection.request("POST", "/v1/decide", f'{{"state":{document},"question":{{"type":"noul"}}}}')
            connection.getresponse().read()

    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda call: call(), [by_grpc, by_http] * 2))


def crowded_json(server):
    nested_json(server, CROWDED)


def deaf_streams(server):
    with crowds.deaf_streams(server, 30):
        time.sleep(60)


def idle_sockets(server):
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with crowds.idle_sockets(server.url, 1100):
        time.sleep(60)


def many_log_lines(server):
    with Client(server.target) as client:
        for _ in range(1000):
            client.info()


NEIGHBOURS = {
    "2,000 equal extractions": equal_extractions,
    "an extraction of 70,000 dashes": equal_windows,
    "an extraction of 24,000 characters": long_extraction,
    "batches with a bad shared question": bad_shared_question,
    "3.7 MB of nested JSON": nested_json,
    "JSON just under the limit": crowded_json,
    "30 streams that never read": deaf_streams,
    "1,100 idle sockets": idle_sockets,
    "a log that nobody reads": many_log_lines,
}


def misbehave(neighbour, server, started, seconds):
    """In a process of its own, so that it does not slow the probes' interpreter."""
    started.set()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        neighbour(server)


def timed(call, seconds, pause):
    """Each call's milliseconds. A call that fails counts as endless."""
    times, deadline = [], time.monotonic() + seconds
    while (start := time.monotonic()) < deadline:
        try:
            call()
            times.append(1000 * (time.monotonic() - start))
        except (JueceError, grpc.RpcError):
            times.append(float("inf"))
        time.sleep(pause)
    return times


class Watch:
    def __init__(self, server):
        self._server, self._texts, self._steps = server, comments(2, 10), (0, 0)
        self.step_ms = 0  # the longest mean between two looks, so no more than the longest step

    def during(self, seconds):
        """The times of calls and of health checks, and the front's greatest size."""
        front, sizes = psutil.Process(self._server.process.pid), []
        with (
            self._server.client(retry=False, timeout=30) as client,  # on a new connection
            crowds.channel(self._server) as channel,
            ThreadPoolExecutor() as threads,
        ):
            health = health_pb2_grpc.HealthStub(channel)

            def probe():
                health.Check(health_pb2.HealthCheckRequest(), timeout=30)
                sizes.append(front.memory_info().rss / 1e6)

            probes = threads.submit(timed, probe, seconds, 0.02)
            looks = threads.submit(timed, self._look, seconds, 0.2)
            calls = timed(lambda: client.decide(next(self._texts), QUESTIONS), seconds, 0.05)
            looks.result()
            return calls, probes.result(), max(sizes)

    def _look(self):
        samples = {sample.name: sample.value for sample in self._server.samples()}
        now = samples["juece_step_seconds_sum"], samples["juece_step_seconds_count"]
        if now[1] > self._steps[1]:
            self.step_ms = max(self.step_ms, 1000 * (now[0] - self._steps[0]) / (now[1] - self._steps[1]))
        self._steps = now


def measure(model, seconds, only=""):
    """Lines to judge. The server has 1,024 descriptors, and nobody reads its log."""
    spawn, found = multiprocessing.get_context("spawn"), {}
    options = {"command": crowds.with_few_files(1024), "stderr": subprocess.PIPE}
    with Server(model, "--precision", "float32", "--threads", 1, **options) as server:
        watch, address = Watch(server), SimpleNamespace(target=server.target, url=server.url)
        alone = statistics.median(watch.during(1)[0])
        for name, neighbour in NEIGHBOURS.items():
            if only in name:
                process = spawn.Process(
                    target=misbehave, args=(neighbour, address, started := spawn.Event(), seconds)
                )
                process.start()
                try:
                    assert started.wait(60)
                    found[name] = watch.during(seconds)
                finally:
                    process.kill()
                    process.join()
                assert process.exitcode <= 0, f"{name}: the neighbour failed"
    lines = [(f"alone, a call takes {alone:.0f} ms; the longest step seen took {watch.step_ms:.0f} ms", True)]
    for name, (calls, probes, megabytes) in found.items():
        wait, health = max(max(calls) - alone, 0), max(probes)
        lines.append(
            (
                f"beside {name}: the slowest of {len(calls)} calls waits {wait:.0f} ms (target: two steps), "
                f"health {health:.0f} ms ({HEALTH_MS}), the front has {megabytes:.0f} MB ({FRONT_MB})",
                wait <= 2 * watch.step_ms and health < HEALTH_MS and megabytes < FRONT_MB,
            )
        )
    return lines
