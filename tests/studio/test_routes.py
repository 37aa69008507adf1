"""The Studio's routes: their guards, their bounds, and what happens when a caller leaves."""

import asyncio
import base64
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection

import psutil
import pytest

from juece.errors import FailedPreconditionError, ResourceExhaustedError
from juece_server.studio import evaluation
from juece_server.studio.upload import read_upload
from tests.http.calling import BODY, QUESTIONS, connect, message
from tests.servers import until

CALL = {"route": "/v1/decide", "call": BODY}
LOAD = CALL | {"callers": 64, "seconds": 60}
POSTS = ["code", "robustness", "evaluation", "task", "load"]


def upload(rows, name="rows.csv", **options):
    def file(name, text):
        return {"name": name, "base64": base64.b64encode(text.encode()).decode()}

    task = file("task.json", json.dumps({"questions": QUESTIONS}))
    return {"data": file(name, "text,q\n" + "a text,yes\n" * rows), "task": task, "options": options}


def begin(server, name, body):
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", f"/studio/api/{name}", json.dumps(body))
    return closing(connection)


def test_only_the_files_need_no_key(bare):
    with connect(bare) as http:
        for path in ("/", "/studio/app.js", "/studio/index.html", "/studio/scenarios.json"):
            response = http.get(path)
            policy = response.headers["content-security-policy"]
            assert response.status_code == 200 and "unsafe" not in policy and "trusted-types 'none'" in policy
        assert http.get("/studio/api/info").status_code == 401
        assert [http.post(f"/studio/api/{name}").status_code for name in POSTS] == [401] * len(POSTS)
        for path in ("load.py", "..%2Fload.py", "%2E%2E", "%00"):
            assert http.get(f"/studio/{path}").status_code == 404


@pytest.mark.parametrize("name", POSTS)
def test_the_guards_of_other_routes_apply(steered, name):
    path = f"/studio/api/{name}"
    assert steered.http.post(path, json=LOAD, headers={"origin": "https://site.test"}).status_code == 403
    assert steered.http.post(path, content=b" " * (4 << 20) + b"{}").status_code == 413


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("load", LOAD | {"callers": 65}, "callers is 65"),
        ("load", LOAD | {"seconds": 61}, "seconds is 61"),
        ("load", LOAD | {"seconds": None}, "seconds must be an integer"),
        ("load", LOAD | {"route": ["/metrics"]}, "route must be one of"),
        ("load", LOAD | {"call": BODY | {"state": "x" * 100_000}}, "limit for this is 100,000"),
        ("load", LOAD | {"call": BODY | {"orders": 27}}, "orders is 27"),
        ("robustness", CALL | {"trials": 11, "seed": 0}, "trials is 11"),
        ("code", CALL | {"url": "http://["}, "not a valid URL"),
        ("code", CALL | {"url": "", "call": BODY | {"other": "\ud800"}}, "lone surrogate"),
        ("evaluation", {}, "data must be an object"),
        ("evaluation", {"data": {"name": "a.csv", "base64": "汉"}}, "not valid base64"),
        ("evaluation", upload(1, run=["run.json"]), "unknown field 'run'"),
        ("evaluation", upload(1, header_row="two"), "header_row must be an integer"),
        ("evaluation", upload(1, flips=4), "flips must be less than or equal to 3"),
        ("evaluation", upload(1, models=["a", "b", "c"]), "models has more than 2 entries"),
        ("task", {"task": upload(1)["data"]}, "rows.csv is not valid JSON"),
        ("evaluation", upload(1, encoding="hex"), "no text encoding"),
        ("evaluation", upload(10_001, "../../a\0.csv"), "more than 10,000 rows"),
    ],
)
def test_what_is_malformed_or_past_a_bound_is_refused(steered, name, body, cause):
    response = steered.http.post(f"/studio/api/{name}", content=json.dumps(body))
    assert response.status_code == 422 and cause in message(response)
    assert not list(steered.scratch.glob("*.csv"))


@pytest.mark.parametrize(
    ("name", "body"),
    [("load", LOAD), ("evaluation", upload(2000)), ("robustness", CALL | {"trials": 10, "seed": 0})],
)
def test_a_run_gives_way_to_other_callers_and_ends_when_its_own_leaves(held, name, body):
    server, ended = held.server, {"method": f"/studio/api/{name}", "code": "CANCELLED"}
    left = server.metric("calls_total", **ended)
    with ThreadPoolExecutor() as threads:
        with begin(server, name, body):
            held.until_held()
            other = threads.submit(held.http.post, "/v1/decide", json=BODY)
            until(lambda: server.metric("queued_tokens", lane="short"))
            assert server.metric("queued_tokens", lane="stream")
            if name == "evaluation":
                assert len(server.workers()) == 2 and not list(held.scratch.glob("juece-*"))
                second = held.http.post("/studio/api/load", json=LOAD)
                assert second.status_code == 429 and "one at a time" in message(second)
        until(lambda: server.metric("calls_total", **ended) > left)
        until(lambda: len(server.workers()) == 1 and not list(held.scratch.glob("juece-*")))
        until(lambda: not server.metric("queued_tokens", lane="stream"))  # though the engine is still held
        held.release()
        assert other.result().status_code == 200
    assert "Traceback" not in server.log()


def test_stopping_the_server_ends_a_load_test_with_an_error(fake):
    server = fake.serve()
    with begin(server, "load", LOAD) as connection:
        response = connection.getresponse()
        server.process.terminate()
        assert json.loads(response.readlines()[-1]) == {"error": "the server is stopping"}
    assert server.process.wait() == 0 and "Traceback" not in server.log()


@pytest.mark.parametrize("stage", ["starting", "reading", "asking"])
def test_a_killed_server_leaves_no_upload_and_no_process(fake, tmp_path, stage):
    server = fake.serve(env={"TMPDIR": str(tmp_path)})
    (worker,) = server.workers()
    fake.hold()
    with begin(server, "evaluation", upload(10_000)):
        (process,) = until(lambda: set(server.workers()) - {worker})
        if stage == "reading":
            until(lambda: list(tmp_path.glob("juece-*/data/rows.csv")) or (fake.folder / "held").exists())
        elif stage == "asking":
            fake.until_held()
        server.process.kill()
    until(lambda: has_ended(process), 20)
    assert not list(tmp_path.glob("juece-*"))


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def evaluate():
    asyncio.run(evaluation.run(None, read_upload(upload(1)), None, None))


@pytest.mark.parametrize(("limit", "cause"), [("MAX_MEMORY", "MiB of memory"), ("MAX_SECONDS", "minutes")])
def test_an_evaluation_is_killed_at_its_limits(monkeypatch, limit, cause):
    monkeypatch.setattr(evaluation, limit, 0)
    with pytest.raises(ResourceExhaustedError, match=cause):
        evaluate()


def test_a_server_with_no_temporary_folder_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(FailedPreconditionError, match="set TMPDIR"):
        evaluate()
