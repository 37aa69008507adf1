import json
import random
import resource
import sqlite3
import subprocess
import threading
import time
from contextlib import closing

import pytest

from juece import FailedPreconditionError
from tests.labelling.conftest import QUESTIONS
from tests.servers import JUECE, free_port, until


def start(desk, **names):
    return subprocess.Popen(
        [*JUECE, *desk.arguments(**names)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def stop_at(stub, last):
    def before(text):
        if text == last:
            stub.before = lambda text: None
            raise FailedPreconditionError("stopped")

    stub.before = before


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_run_killed_at_random_points_gives_the_same_file(desk, stub, output):
    desk.put_texts(f"text {n % 3000}" for n in range(20_000))
    desk.label(output=f"whole-{output}")
    chosen, killed = random.Random(0), 0
    stub.asked.clear()
    stub.before = lambda text: time.sleep(0.0002)
    stages = [
        (desk / f"{output}.juece").exists,
        lambda: len(stub.asked) > 500,
        lambda: len(set(stub.asked)) > 2500,
        lambda: any(desk.folder.glob(".*.juece-*")),
        (desk / output).exists,
    ]
    for reached in stages:
        with start(desk, output=output) as process:
            until(reached)
            time.sleep(chosen.uniform(0, 0.05))
            process.kill()
        killed += process.returncode < 0
    assert killed >= 4
    stub.asked.clear()
    assert "rows: 20,000" in desk.label(output=output)
    assert (desk / output).read_bytes() == (desk / f"whole-{output}").read_bytes()
    assert not stub.asked and len(desk.files()) == 6


@pytest.mark.parametrize("limit", [100_000, 400_000], ids=["while asking", "while writing"])
def test_a_full_disk(desk, limit):
    desk.put_texts(f"text {n % 1000}" for n in range(20_000))
    desk.label(output="whole.csv")
    with start(desk) as full:  # a preexec_fn would fork, which a process with gRPC may not survive
        resource.prlimit(full.pid, resource.RLIMIT_FSIZE, (limit, limit))
        said = full.communicate()[0].decode()
    assert full.returncode == 1 and "Traceback" not in said and not (desk / "out.csv").exists()
    assert ("File too large" if limit > 100_000 else "disk I/O error") in said
    desk.label()
    assert desk.rows() == desk.rows("whole.csv")


def test_a_server_restart(desk, fake):
    port = free_port()
    first = fake.serve("--port", port)
    desk.target = first.target
    desk.put_texts(range(100))
    fake.hold()
    with start(desk) as process:
        fake.until_held()
        first.stop()
        fake.release()
        fake.serve("--port", port)
        assert process.wait() == 0
    desk.label(output="whole.csv")
    assert desk.rows() == desk.rows("whole.csv")


def test_a_change_between_runs_stops_it(desk, stub):
    desk.put_texts("abcd")
    stop_at(stub, "c")
    desk.label(status=1)
    desk.put_texts("abcx")
    assert "the input has changed" in desk.label(status=1)
    desk.put_texts("abcd")
    desk.set_task(questions=QUESTIONS, orders=2)
    assert "the task has changed" in desk.label(status=1)
    desk.put(json.dumps({"questions": QUESTIONS}, indent=4), "task.json")
    assert "an option of the command has changed" in desk.label("--text", "id", status=1)
    stub.fingerprint = "two"
    assert "fingerprint has changed" in desk.label(status=1)
    stub.fingerprint, stub.asked = "one", []
    desk.label()
    assert stub.asked[-2:] == ["c", "d"] and "a" not in stub.asked and len(desk.rows()) == 4


@pytest.mark.parametrize("what", ["in.csv", "task.json", "fingerprint"])
def test_a_change_during_a_run_stops_it(desk, stub, what):
    def change(text):
        if text == "c" and what == "fingerprint":
            stub.fingerprint = "two"
        elif text == "c":
            desk.put((desk / what).read_text().replace("i", "I"), what)

    desk.put_texts("abcd")
    stub.before = change
    assert f"{what} changed during the run" in desk.label(status=1)
    assert not (desk / "out.csv").exists()


def test_no_file_of_another_is_overwritten(desk, stub):
    desk.put_texts("ab")
    desk.put("mine", "a.csv")
    desk.put("mine too", "b.csv.juece")
    assert "exists" in desk.label(output="in.csv", status=1)
    assert "exists" in desk.label(output="a.csv", status=1)
    assert "in the way" in desk.label(output="b.csv", status=1)
    stub.before = lambda text: desk.put("made meanwhile", "c.csv")
    assert "exists" in desk.label(output="c.csv", status=1)
    kept = [(desk / name).read_text() for name in ("a.csv", "b.csv.juece", "c.csv")]
    assert kept == ["mine", "mine too", "made meanwhile"]


def test_after_the_end(desk, stub):
    desk.put_texts(["a", ""])
    summary = desk.label(status=3).partition("is complete")[2]
    assert desk.label(status=3).endswith(summary) and stub.asked == ["a"]
    desk.put("edited", "out.csv")
    assert "not as juece label wrote it" in desk.label(status=1)
    (desk / "out.csv").unlink()
    desk.put_texts("xyz")
    desk.label()
    assert len(desk.rows()) == 3


def test_two_runs_do_not_share_an_output(desk, stub):
    asked, go = threading.Event(), threading.Event()
    stub.before = lambda text: (asked.set(), go.wait())
    desk.put_texts("ab")
    with start(desk) as process:
        try:
            assert asked.wait(60) and "another run" in desk.label(status=1)
        finally:
            go.set()
        assert process.wait() == 0


# Written out in full: every release must go on from this, so it is never regenerated.
VERSION_1 = """
PRAGMA application_id = 1249207651;
PRAGMA user_version = 1;
CREATE TABLE run (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE texts (id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, text TEXT, answer TEXT);
INSERT INTO run VALUES
    ('input', '"1731be047902a5a877989a8c167bdd864545c600dc03d21e470f32fd46839dc4"'),
    ('task', '"ac194169406b42cc6b7c55b00e2d3819ed6c7123def610a70a822dc8aa517e1e"'),
    ('options', '{"text": [], "encoding": null, "sheet": null, "header_row": null, "prefix": "",
                  "verbatim": false, "band": [], "min_confidence": null}'),
    ('thresholds', 'null'), ('fingerprint', '"one"'), ('model', '"stub"'), ('scratch', '"0123456789abcdef"'),
    ('columns', '["spam", "spam_confidence", "spam_p_false", "spam_p_true", "error"]');
INSERT INTO texts VALUES
    (1, x'ca978112ca1bbdcafac231b39a23dc4d', NULL, '[true,0.5,0.25,0.75,null]'),
    (2, x'3e23e8160039594a33894f6564e1b134', 'b', NULL);
"""


def test_the_first_state_format_still_opens(desk, stub):
    desk.put_texts("ab")
    with closing(sqlite3.connect(desk / "out.csv.juece")) as state:
        state.executescript(VERSION_1)
        desk.label()
        assert stub.asked == ["b"] and desk.rows()[0]["spam_p_true"] == "0.75"
        state.execute("PRAGMA user_version = 1000")
    assert "newer release" in desk.label(status=1)
