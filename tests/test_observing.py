"""Traces and the mix of answers."""

import os
import re
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from juece import Choice, Noul, Tags
from juece_server.model.errors import LoadError
from juece_server.service.config import configure
from juece_server.service.trace import MAX_ROUNDS
from juece_server.workers.source import Source
from tests.servers import ROOT, TINY, Server, until

PARENT = "b7ad6b7169203331"


class Collector(ThreadingHTTPServer):
    def __init__(self):
        self.bodies = bodies = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                bodies.append(self.rfile.read(int(self.headers["content-length"])))
                self.send_response_only(200)
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
            "no_proxy": "127.0.0.1",
        }

    def spans(self, trace):
        """Each with the name of the service that sent it."""
        return [
            (attributes(sent.resource)["service.name"], span)
            for body in list(self.bodies)
            for sent in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in sent.scope_spans
            for span in scope.spans
            if span.trace_id.hex() == trace
        ]

    def named(self, trace, count):
        until(lambda: len(self.spans(trace)) >= count)
        return {(service, span.name.rpartition("/")[2]): span for service, span in self.spans(trace)}


def attributes(message):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in message.attributes}


def traceparent(trace, sampled=True):
    return {"traceparent": f"00-{trace}-{PARENT}-0{int(sampled)}"}


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=[0.01], daemon=True).start()
        yield collector
        collector.shutdown()


@pytest.fixture(scope="module")
def watching(collector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    (folder / "juece.yaml").write_text(f"models: {{other: {TINY}}}\nwatch:\n  urgent:\n  mood: [joy, fear]\n")
    options = (
        "--engine",
        "tests.fake_engine",
        "--config",
        folder / "juece.yaml",
        "--watch",
        "team=billing, sales",
    )
    with Server(TINY, *options, env={"FAKE_ENGINE": str(folder), **collector.env}) as server:
        server.folder = folder
        yield server


def python(code, *arguments, **env):
    usual = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    return subprocess.check_output(
        [sys.executable, "-c", code, *arguments], env=usual | env, text=True
    ).split()


PROGRAM = """
import sys
from opentelemetry import trace
from juece import Client, JueceError, Noul

client, questions = Client(sys.argv[1]), {"secret": Noul("secret?")}
for number, call in enumerate([
    lambda: client.decide("secret", questions, request_id="mine", metadata={"note": "secret"}),
    lambda: list(client.decide_stream(["secret"] * 110, questions)),
    lambda: client.decide("secret", questions, model="secret"),
], 1):
    outer = trace.SpanContext(number, int(sys.argv[2], 16), False, trace.TraceFlags(1))
    with trace.use_span(trace.NonRecordingSpan(outer)):
        try:
            call()
        except JueceError:
            pass
"""


def test_one_trace_runs_from_the_client_to_the_worker_without_the_callers_text(collector, watching):
    python(PROGRAM, watching.target, PARENT, OTEL_SERVICE_NAME="shop", **collector.env)
    called, streamed, refused = (f"{number:032}" for number in (1, 2, 3))

    spans = collector.named(called, 4)
    client, server = spans.pop(("shop", "Decide")), spans.pop(("juece", "Decide"))
    wait, compute = spans.pop(("juece", "wait")), spans.pop(("juece", "compute"))
    assert not spans and client.parent_span_id.hex() == PARENT and server.parent_span_id == client.span_id
    assert wait.parent_span_id == compute.parent_span_id == server.span_id
    assert attributes(server).items() >= {"juece.request_id": "mine", "juece.model": "tiny-unified"}.items()
    assert attributes(compute)["juece.worker"] == 0 < attributes(compute)["juece.computed_tokens"]

    assert (
        attributes(collector.named(streamed, 2 + 2 * MAX_ROUNDS)["juece", "DecideStream"])["juece.rounds"]
        == 110
    )
    assert Counter(span.name for _, span in collector.spans(streamed))["compute"] == MAX_ROUNDS
    assert [span.status.message for span in collector.named(refused, 2).values()] == ["NOT_FOUND"] * 2
    assert not any(b"secret" in body for body in collector.bodies)


def test_waiting_and_computing_are_told_apart_over_http(collector, watching):
    def ask(trace, state, **options):
        body = {"state": state, "questions": {"q": {"type": "noul", "instructions": "?"}}}
        headers = traceparent(trace, **options)
        httpx2.post(
            f"{watching.url}/v1/systemone", json=body, headers=headers, trust_env=False
        ).raise_for_status()

    first, second, unsampled = (f"{number:032}" for number in (4, 5, 6))
    ask(unsampled, "x", sampled=False)
    (watching.folder / "hold").touch()
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(ask, first, "rain")]
        until((watching.folder / "held").exists)
        queued = watching.metric("queued_tokens")
        calls.append(pool.submit(ask, second, "snow"))
        until(lambda: watching.metric("queued_tokens") > queued)
        (watching.folder / "hold").unlink()
        assert [call.result() for call in calls] == [None, None]
    held, behind = collector.named(first, 3), collector.named(second, 3)
    assert held["juece", "systemone"].parent_span_id.hex() == PARENT and not collector.spans(unsampled)
    began, waited = held["juece", "compute"].start_time_unix_nano, behind["juece", "wait"]
    assert began < waited.start_time_unix_nano < waited.end_time_unix_nano
    assert waited.end_time_unix_nano == behind["juece", "compute"].start_time_unix_nano


@pytest.mark.parametrize(
    "env", [{"OTEL_SERVICE_NAME": "shop"}, {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_SDK_DISABLED": "true"}]
)
def test_unless_traces_are_asked_for_nothing_is_imported_or_sent(replica, env):
    code = "import sys, juece; juece.Client(sys.argv[1]).info(); print('opentelemetry' in sys.modules)"
    server = replica("a")
    assert python(code, server.target, **env) == ["False"] and "traceparent" not in server.metadata[0]


def test_the_mix_of_answers_is_counted_by_model_under_the_operators_labels(watching):
    questions = {
        "team": Choice("?", {"billing": "", "sales": "", "secret": ""}),
        "urgent": Noul("?"),
        "mood": Tags("?", {"joy": "", "fear": "", "secret": ""}),
        "secret": Noul("?"),
    }
    with watching.client(model="other") as client:
        results = [item.unwrap() for item in client.decide_stream(map(str, range(30)), questions)]
        results.append(client.decide("x", questions))
    expected = Counter()
    for team, urgent, mood, _ in (result.answers.values() for result in results):
        expected.update([("team", team.choice), ("urgent", urgent.best)])
        expected.update(("mood", tag) for tag in mood.tags or ["none"])
    samples = watching.samples()
    counted = {
        (one.labels["question"], one.labels["answer"].replace("(unlisted)", "secret")): one.value
        for one in samples
        if one.name == "juece_answers_total" and one.labels["model"] == "other"
    }
    assert {key: count for key, count in counted.items() if count} == expected
    assert counted["team", "secret"] > 0 == counted["urgent", "secret"] and "secret" not in repr(samples)
    total = sum(result.answers["team"].confidence for result in results)
    assert watching.metric("answer_confidence_sum", question="team", model="other") == pytest.approx(total)
    alerted = set(re.findall(r"juece_\w+", (ROOT / "deploy/alerts.yaml").read_text()))
    assert len(alerted) == 3 and alerted <= {one.name for one in samples}


def test_a_question_is_watched_from_one_place(tmp_path):
    (tmp_path / "juece.yaml").write_text("watch: {stars: [1, 0.5, true]}")
    assert configure(Source(), {}, tmp_path / "juece.yaml").watched == {"stars": {"1", "0.5", "true"}}
    with pytest.raises(LoadError, match="stars"):
        configure(Source(), {}, tmp_path / "juece.yaml", watch={"stars": []})
