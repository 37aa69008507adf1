import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as oracle

from juece import Answer, FailedPreconditionError, InvalidArgumentError, Tags
from juece.evaluation.certify import certify_run
from juece.evaluation.gold import as_distribution
from juece.evaluation.metrics import best_threshold
from juece.evaluation.records import read_records
from juece.evaluation.report import report
from juece.evaluation.runs import Decision, Run
from juece.requests import as_ask
from juece.routing import Thresholds
from juece.task_file import Task
from tests.evaluation.test_commands import juece  # noqa: F401

KEYS = ["anger", "disgust", "R&D; legal", "高兴"]
FEELINGS = Tags("Which?", dict.fromkeys(KEYS), {"anger": 0.3})
ASK = as_ask("q", FEELINGS)


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        *(
            (cell, KEYS[:2])
            for cell in ("anger, disgust", "Disgust;ANGER;", "anger|disgust", "anger\ndisgust")
        ),
        *(
            (cell, KEYS[:2])
            for cell in ('["anger", "disgust"]', "['anger' 'disgust']", "{anger,disgust}", KEYS[:2])
        ),
        *((cell, []) for cell in ("none", " None ", "[]", [], {"anger": 0})),
        ("高兴、anger", ["anger", "高兴"]),
        ("r&d; legal，高兴", KEYS[2:]),
        ({"anger": True, "disgust": False}, ["anger"]),
    ],
)
def test_cells_as_people_write_them(cell, tags):
    assert as_distribution(cell, ASK) == {key: float(key in tags) for key in KEYS}


@pytest.mark.parametrize("cell", ["anger, joy", "none, anger", "anger disgust", 3, {"anger": 2}])
def test_other_cells_are_refused(cell):
    with pytest.raises(InvalidArgumentError, match="question 'q'"):
        as_distribution(cell, ASK)


def test_a_gold_list_is_the_only_questions_tags(tmp_path):
    rows = [{"text": "x", "gold": gold} for gold in (["anger"], [], None)]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = [
        [*map(sum, map(dict.values, one.gold.values()))] for one in read_records(path, Task({"q": FEELINGS}))
    ]
    assert found == [[1], [0], []]


def run_of(probabilities, labels):
    thresholds = dict.fromkeys(KEYS, 0.5) | FEELINGS.thresholds
    decisions = [
        Decision(
            **dict.fromkeys(("id", "source", "parent", "text"), str(number)),
            ask=ASK,
            gold=dict(zip(KEYS, map(float, label), strict=True)),
            probabilities=dict(zip(KEYS, found.tolist(), strict=True)),
            thresholds=thresholds,
        )
        for number, (found, label) in enumerate(zip(probabilities, labels, strict=True))
    ]
    return Run(model="m", fingerprint="f", decisions=decisions, extractions=[])


def test_metrics_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = rng.random((100, 4)) ** 2
    labels, answers = rng.random((100, 4)) < probabilities, probabilities >= [0.3, 0.5, 0.5, 0.5]
    scored = report(run_of(probabilities, labels))
    expected = {
        "accuracy": oracle.accuracy_score(labels, answers),
        "micro_f1": oracle.f1_score(labels, answers, average="micro"),
        "macro_f1": oracle.f1_score(labels, answers, average="macro"),
        "nll": 4 * oracle.log_loss(labels.ravel(), probabilities.ravel()),
    }
    assert {key: scored["overall"][key] for key in expected} == pytest.approx(expected)
    anger = scored["by_option"]["q"]["anger"]
    assert anger["recall"] == pytest.approx(oracle.recall_score(labels[:, 0], answers[:, 0]))
    precision, recall, _ = oracle.precision_recall_curve(labels[:, 0], probabilities[:, 0])
    assert oracle.f1_score(labels[:, 0], probabilities[:, 0] >= anger["best_threshold"]) == pytest.approx(
        np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    )
    assert best_threshold([0.2, 0.9], [0, 0]) is None


def test_each_tag_is_certified_beside_the_whole_answer():
    rng = np.random.default_rng(0)
    labels = rng.random((200, 4)) < 0.4
    probabilities = np.where(labels, 0.9, 0.1)
    probabilities[:, 1] = rng.random(200)
    stored = Thresholds.loads(certify_run(run_of(probabilities, labels), 0.05, 0.95).dumps())
    policy = stored.policies({"q": FEELINGS})["q"]
    assert [one.accepted for one in policy.certificate.tags.values()] == [200, 0, 200, 200]
    answer = Answer("tags", dict.fromkeys(KEYS, 0.99))
    assert (policy.judge(answer)[0], policy.unsure(answer)) == ("review", ("disgust",))
    assert "anger" in policy.unsure(Answer("tags", {"anger": math.nan}))
    with pytest.raises(FailedPreconditionError, match="before the thresholds of question 'q' changed"):
        stored.policies({"q": Tags("Which?", FEELINGS.criteria)})


def test_the_commands_take_tags(juece, hashed_client):  # noqa: F811
    Path("task.json").write_text(json.dumps({"questions": {"q": ASK.question}}))
    texts = [f"row {number}" for number in range(160)]
    cells = [item.result.answers["q"].best for item in hashed_client.decide_stream(texts, {"q": FEELINGS})]
    with open("rows.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "gold"), *zip(texts, cells, strict=True)])
    assert "Micro F1" in juece("eval rows.csv --task task.json --save run.json --html page.html").stdout
    scored = json.loads(juece("eval --run run.json --baseline run.json --json").stdout)
    assert scored["overall"]["micro_f1"] == scored["comparison"]["metrics"]["micro_f1"]["run"] == 1
    assert "'anger' by itself: accept from confidence 0" in juece("thresholds --run run.json").stdout
    drawn = juece("decide x -q ? -t a -t b=c").stdout
    assert (
        f"->  {hashed_client.decide('x', {'q': Tags('?', {'a': '', 'b': 'c'})}).answers['q'].best}  ("
        in drawn
    )
