"""A score's levels with values of their own, from the call to the training example."""

import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from juece import InvalidArgumentError, Score
from juece.evaluation.records import read_records
from juece.requests import DecideRequest, as_ask
from juece.routing import load_thresholds
from juece.task_file import Task, load_task
from juece.v1 import decision_pb2 as pb
from juece.wire import inputs
from juece_cli import main

WORDS = ["awful", "poor", "fair", "good", "great"]
STARS = dict(enumerate(WORDS, 1))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(levels, *labels):
    Path("rows.csv").write_text("text;q\n" + "".join(f"a;{label}\n" for label in labels), "utf-8")
    records = read_records("rows.csv", Task({"q": Score("?", levels)}))
    return [key for record in records for gold in record.gold.values() for key in gold]


def test_values_change_the_keys_and_the_score_but_not_the_probabilities(hashed_client):
    questions = {
        "plain": Score("?", ["awful", "fair", "great"]),
        "valued": Score("?", {5.0: "great", "-1": "awful", 0.5: "fair"}),
        "bare": Score("?", {1: None, 2: ""}),
        "numbers": Score("?", ["1", "2"]),
    }
    plain, valued, bare, numbers = hashed_client.decide("text", questions).answers.values()
    low, middle, high = plain.probabilities.values()
    assert valued.probabilities == {"-1": low, "0.5": middle, "5": high}
    assert valued.legend == {"-1": "awful", "0.5": "fair", "5": "great"}
    assert valued.score == pytest.approx(-low + middle / 2 + 5 * high)
    assert bare.score == pytest.approx(numbers.score + 1)


@pytest.mark.parametrize("value", ["good", True, None, float("nan"), float("inf"), 1e16, "1_0", "", "1.0"])
def test_a_bad_value_is_named(value):
    with pytest.raises(InvalidArgumentError, match=r"must be a number|must rise"):
        as_ask("q", Score("?", {value: "a", "1": "b"}))


def test_a_server_that_knows_no_values_gets_no_levels_to_answer():
    sent = inputs.write_decide(DecideRequest("text", (as_ask("q", Score("?", STARS)),)))
    assert not sent.questions[0].score.levels
    sent.questions[0].score.levels.add(text="awful")
    with pytest.raises(InvalidArgumentError, match="not both"):
        inputs.read_decide(sent)
    sent.questions[0].score.CopyFrom(pb.Score(valued_levels=[pb.Level(value=2), pb.Level(value=1)]))
    with pytest.raises(InvalidArgumentError, match="must rise"):
        inputs.read_decide(sent)


def test_labels_are_values_however_they_are_typed():
    assert read(STARS, 1, "4.0", "Great", " 2") == ["1", "4", "5", "2"]
    assert read({-1: "a", 0.5: "b", 2: "c"}, "-1.0", "0,50", "+2", "5.00E-01") == ["-1", "0.5", "2", "0.5"]
    with pytest.raises(InvalidArgumentError, match="'0' of question 'q' is not one of"):
        read(STARS, 0)


@pytest.mark.parametrize("labels", [(1, 2, 3, 4), (2, 3, "awful"), (1, 5)])
def test_stars_are_never_read_one_level_off(labels):
    with pytest.raises(InvalidArgumentError, match="the levels values"):
        read(WORDS, *labels)


def test_nor_are_they_in_records_with_their_own_questions():
    asked = {"text": "a", "questions": {"q": {"type": "score", "criteria": WORDS}}}
    Path("rows.json").write_text(json.dumps([asked | {"gold": {"q": gold}} for gold in (1, {"2": 1})]))
    with pytest.raises(InvalidArgumentError, match="from 0 or from 1"):
        list(read_records("rows.json"))


def test_a_file_that_leaves_no_doubt_is_read():
    assert read(WORDS, 0, 4) == ["0", "4"]
    assert read(WORDS, "poor", "great") == read(dict(enumerate(WORDS)), 1, 4) == ["1", "4"]


def test_stars_are_labelled_scored_and_certified(hashed):
    def juece(command):
        done = CliRunner().invoke(main, [*command.split(), "--task", "task.yaml", "--target", hashed.target])
        assert done.exit_code == 0, done.output
        return done.stdout

    Path("task.yaml").write_text(f"questions:\n  q: {{type: score, criteria: {STARS}}}")
    Path("texts.csv").write_text("text\n" + "".join(f"row {number}\n" for number in range(60)))
    juece("label texts.csv --output out.csv")
    with open("out.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["q_level"] for row in rows} == set("12345")
    for row in rows:
        assert float(row["q"]) == pytest.approx(sum(n * float(row[f"q_p_{n}"]) for n in STARS), abs=1e-4)

    Path("gold.csv").write_text("text,q\n" + "".join(f"{row['text']},{row['q_level']}\n" for row in rows))
    overall = json.loads(juece("eval gold.csv --json"))["overall"]
    distance = sum(abs(float(row["q"]) - int(row["q_level"])) for row in rows) / len(rows)
    assert (overall["accuracy"], overall["score_mae"]) == (1, pytest.approx(distance, abs=1e-4))
    juece("thresholds gold.csv --max-error 10% --output t.json")
    assert list(load_thresholds("t.json", load_task("task.yaml").questions)) == ["q"]
