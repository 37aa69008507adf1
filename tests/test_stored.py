"""What release 0.1.0 stored still works. tests/stored/README.md describes the files."""

import json
import shutil
import sqlite3
from contextlib import chdir, closing
from pathlib import Path

import pytest
from accelerate.state import AcceleratorState
from click.testing import CliRunner

from juece.routing import load_thresholds
from juece.task_file import load_task
from juece_cli import main
from juece_server import Pipeline
from juece_server.engines.torch import cpu
from tests.servers import ROOT, TINY, TINY_GGUF, Server

STORED = ROOT / "tests" / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_bytes())
FLOAT32 = ("--precision", "float32", "--threads", 1)
TASK = ("--task", "task.yaml")


def juece(*arguments, input=None):
    AcceleratorState._reset_state(reset_partial_state=True)
    result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
    AcceleratorState._reset_state(reset_partial_state=True)
    assert result.exit_code == 0, result.output
    return result.stdout


def lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path):
    """The adapters name their base by a relative path."""
    with chdir(shutil.copytree(STORED, tmp_path / "stored")):
        yield


@pytest.fixture(scope="module", params=["state-first", "question-first"])
def prompt(request):
    return request.param


@pytest.fixture(scope="module")
def exported(prompt):
    with Server(STORED / prompt / "export", *FLOAT32) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "precision", "fingerprint"),
    [
        (TINY, "float32", "8f1c21cc2c095b6a"),
        (TINY, "bfloat16", "ce6d98a832171dce"),
        pytest.param(
            TINY, "int8", "1cc9a969a0a02734", marks=pytest.mark.skipif(not cpu.HAS_INT8, reason="no int8")
        ),
        (TINY_GGUF, "auto", "748ef6968a4f8db4"),
    ],
    ids=["float32", "bfloat16", "int8", "gguf"],
)
def test_a_checkpoint_keeps_its_fingerprint(model, precision, fingerprint):
    with Pipeline.from_pretrained(model, precision=precision, threads=1) as pipeline:
        assert pipeline.info().fingerprint == fingerprint


def check_answers(api, expected):
    task = load_task("task.yaml")
    result = api.decide(lines("train.jsonl")[0]["text"], task.questions, types=task.types)
    assert result.fingerprint == expected["fingerprint"]
    for name, probabilities in expected["answers"].items():
        assert result.answers[name].probabilities == pytest.approx(probabilities, abs=1e-5), name
    assert [[span.label, span.start, span.end] for span in result.entities] == expected["entities"]


def test_an_export_answers_as_it_did(prompt, exported):
    with exported.client() as client:
        check_answers(client, EXPECTED[prompt]["export"])


def test_an_adapter_answers_as_it_did(prompt):
    with Pipeline.from_pretrained(f"{prompt}/run/best", precision="float32", threads=1) as pipeline:
        check_answers(pipeline, EXPECTED[prompt]["run/best"])


def test_a_labelling_run_resumes(prompt, exported):
    output = f"{prompt}/labelled.jsonl"
    # A stored answer is marked, to tell it from one that was asked for again.
    with closing(sqlite3.connect(f"{output}.juece")) as state, state:
        assert state.execute("SELECT count(answer), count(*) FROM texts").fetchone() == (3, 6)
        state.execute("UPDATE texts SET answer = json_replace(answer, '$[1]', 0.123) WHERE id = 2")
    (source,) = Path(prompt).glob("rows.*")
    routed = ("--thresholds", f"{prompt}/thresholds.json")
    juece("label", source, *TASK, *routed, "--output", output, "--target", exported.target)
    whole = lines(f"{prompt}/whole.jsonl")
    whole[1]["urgent_confidence"] = 0.123
    for row, expected in zip(lines(output), whole, strict=True):
        assert list(row) == list(expected)
        spans = [pytest.approx(span, abs=1e-4) for span in expected.pop("entities")]
        assert row.pop("entities") == spans
        for name, value in expected.items():
            assert name.endswith("_rule") or row[name] == pytest.approx(value, abs=1e-5), name


def test_thresholds_route(prompt, exported):
    questions = load_task("task.yaml").questions
    policies = load_thresholds(f"{prompt}/thresholds.json", questions)
    assert list(policies) == list(questions)
    with exported.client() as client:
        for row in lines(f"{prompt}/whole.jsonl"):
            result = client.decide(row["text"], questions)
            assert all(policy(result).route == row[f"{name}_route"] for name, policy in policies.items())


def test_a_saved_evaluation_is_scored_compared_and_certified(prompt, exported):
    saved = f"{prompt}/evaluation.json"
    overall = json.loads(juece("eval", "--run", saved, "--json"))["overall"]
    for metric, value in EXPECTED[prompt]["overall"].items():
        assert overall[metric] == pytest.approx(value), metric

    asked = (f"{prompt}/checked.csv", *TASK, "--target", exported.target)
    comparison = json.loads(juece("eval", *asked, "--baseline", saved, "--json"))["comparison"]
    assert [comparison[count] for count in ("paired", "unpaired", "changed")] == [40, 0, 0]
    assert all(abs(metric["change"]) < 1e-4 for metric in comparison["metrics"].values())

    juece("thresholds", "--run", saved, "--max-error", "30%", "--level", "80%", "--output", "new.json")
    questions = load_task("task.yaml").questions
    assert load_thresholds("new.json", questions) == load_thresholds(f"{prompt}/thresholds.json", questions)


def test_a_training_run_resumes(prompt):
    def losses():
        return json.loads(Path(prompt, "run/last/progress.json").read_bytes())["losses"]

    done = len(losses())
    assert 0 < done < len(EXPECTED[prompt]["losses"])
    settings = ["--base", "base", "--prompt", prompt, "--epochs", 1, "--rank", 1, "--head-width", 4]
    settings += ["--batch-tokens", 250, "--validations", 2, "--hold-out", 0.25, "--learning-rate", 0.01]
    settings += ["--glossary", "glossary.csv"] * (prompt == "question-first")
    said = juece("train", "train.jsonl", *TASK, *settings, *FLOAT32, "--output", f"{prompt}/run", "--resume")
    assert f"from step {done}." in said
    assert losses() == pytest.approx(EXPECTED[prompt]["losses"], rel=1e-3)


def test_a_dialogue_model_chats_and_trains_on():
    said = juece("dialogue", "chat", "dialogue/run", input="喝茶吗\n为什么\nclear\n跑步吗\n为什么\n")
    assert said.splitlines() == ["好的", "口渴了", "The history is cleared.", "不了", "太累"]
    juece("dialogue", "train", "dialogue/data", "--output", "dialogue/run", "--resume", "--max-steps", 302)
    assert '"step": 302' in Path("dialogue/run/metrics.json").read_text()
