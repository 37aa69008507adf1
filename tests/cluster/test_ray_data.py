"""The callables for Ray Data."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from juece import Choice, InvalidArgumentError, Noul
from juece.labelling.routes import Routes
from juece.task_file import Task
from juece_server import ray_data
from juece_server.ray_data import Apply, Label
from tests.cases import FLOAT32, cases, check
from tests.servers import ROOT, TINY, python_path

TASK = {"questions": {"moved": {"type": "noul", "instructions": "有人搬家吗？"}}, "types": ["人名"]}


def test_golden_cases_and_a_task_through_ray_data(client, tmp_path):
    (tmp_path / "task.json").write_text(json.dumps(TASK))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command = [sys.executable, "-m", "tests.cluster.label_on_ray", tmp_path]
        subprocess.run(command, check=True, env={**os.environ, **python_path(), "RAY_TMPDIR": folder})
    rows = pq.read_table(tmp_path / "rows").to_pylist()
    assert sorted(json.loads(row["case"])["id"] for row in rows) == sorted(param.id for param in cases())
    for row in rows:
        check(json.loads(row["result"]), json.loads(row["case"]))
        if row["text"].strip():
            expected = client.decide(row["text"], **TASK)
            assert row["moved_p_true"] == pytest.approx(expected.answers["moved"].noul, abs=FLOAT32)
            assert [span["text"] for span in row["entities"]] == [span.text for span in expected.entities]
            assert (row["error"], row["fingerprint"]) == (None, expected.fingerprint)
        else:
            assert (row["moved"], row["error"]) == (None, "there is no text in 'text'")
    assert {row["error"] is None for row in rows} == {True, False}


@pytest.fixture
def label(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_ENGINE", str(tmp_path))
    load = ray_data._load
    with ExitStack() as pipelines:  # on Ray they end with their actors
        monkeypatch.setattr(ray_data, "_load", lambda *args: pipelines.enter_context(load(*args)))
        yield lambda task=None, **options: Label(
            task or Task({"q": Noul("?")}), TINY, engine="tests.fake_engine", **options
        )


def test_a_bad_row_fails_alone_and_every_batch_has_one_schema(label):
    labelled = label(routes=Routes(min_confidence=0))
    mixed = labelled(pa.table({"Text": ["a", None, "NAN", "7" * 17_000, "a"], "n": range(5)}))
    assert [error is None for error in mixed["error"].to_pylist()] == [True, False, False, False, True]
    assert mixed["q_route"].to_pylist() == ["accept", "review", "review", "review", "accept"]
    assert mixed["q_p_true"][0] == mixed["q_p_true"][4]
    for texts in (["a"], [" "], []):
        batch = pa.table({"Text": pa.array(texts, pa.string()), "n": pa.array(range(len(texts)), pa.int64())})
        assert labelled(batch).schema == mixed.schema


def test_a_tournament_on_rays_default_batches(label):
    task = Task({"q": Choice("?", {str(n): "" for n in range(9)})}, tournament={"group_size": 4})
    (row,) = label(task, text=["a", "b"])({"a": np.array(["x"], object), "b": np.array([1])}).to_pylist()
    assert sum(row[f"q_p_{n}"] for n in range(9)) == pytest.approx(1, abs=1e-4)


def test_a_nested_field_and_an_error_value(label):
    batch = pa.table({"data": [{"text": "a"}, {"text": "#N/A"}, None]})
    first, *errors = label(text="data.text")(batch)["error"].to_pylist()
    assert first is None and errors == [
        "'data.text' holds the error value #N/A",
        "there is no text in 'data.text'",
    ]


def test_a_schema_types_a_batch_that_has_no_values(label):
    schema = pa.schema({"slot": pa.string()})
    apply = Apply(lambda pipeline, row: {"slot": None}, TINY, schema=schema, engine="tests.fake_engine")
    assert apply(pa.table({"n": [1]})).schema.field("slot").type == pa.string()


def test_faults_of_the_job_stop_it(label):
    with pytest.raises(InvalidArgumentError, match="name the column to read with `text`"):
        label()(pa.table({"a": ["x"], "b": ["y"]}))
    with pytest.raises(InvalidArgumentError, match=r"the column 'q' exists.*prefix="):
        label()(pa.table({"text": ["x"], "q": ["y"]}))
    with pytest.raises(InvalidArgumentError, match="limit"):
        label(Task({"q": Noul("7" * 17_000)}))


def test_the_manuals_example_ends_on_two_cores(tmp_path):
    manual = (ROOT / "docs/deployment.md").read_text().partition("## Ray Data")[2]
    example = manual.partition("```python")[2].partition("```")[0].replace('"starter"', repr(str(TINY)))
    (tmp_path / "triage.yaml").write_text(json.dumps(TASK))
    (tmp_path / "tickets").mkdir()
    pq.write_table(pa.table({"text": ["雨", "雪"]}), tmp_path / "tickets/0.parquet")
    program = f"from juece_server.workers.ray.session import join\njoin('local', cores=2)\n{example}"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        env = {**os.environ, "RAY_TMPDIR": folder}
        subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, env=env, timeout=200)
    assert pq.read_table(tmp_path / "labelled")["error"].to_pylist() == [None, None]
