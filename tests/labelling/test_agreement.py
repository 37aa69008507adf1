import itertools

import numpy as np
import pandas as pd
import pytest

import juece
from juece import FailedPreconditionError, InvalidArgumentError
from juece.labelling import agreement, sparing
from juece.labelling.options import Options
from juece.labelling.run import Job, Run
from juece.requests import as_asks
from juece.routing import Certificate, Thresholds
from tests.labelling.topics import EVERY, TEAM, Model, texts

ROWS, TRIALS = 5000, 2000
PLACE = np.linspace(0, 1, ROWS)
STUDENTS = {
    "wrong on 10% everywhere": PLACE * 0 + 0.1,
    "mistakes rise": 0.5 * PLACE**3,
    "wrong when surest": 0.6 * (PLACE < 0.1),
    "just over the budget": (np.arange(ROWS) % 19 == 0) * 1.0,
}


@pytest.fixture(autouse=True)
def short_lessons(monkeypatch):
    monkeypatch.setattr(sparing, "FIRST", 60)


@pytest.mark.parametrize("repeats", [False, True], ids=["distinct", "repeated"])
@pytest.mark.parametrize("student", STUDENTS)
def test_the_promise_fails_no_more_often_than_stated(student, repeats, monkeypatch):
    luck = np.random.default_rng(0)
    wrong = luck.random(ROWS) < STUDENTS[student]
    counts = np.minimum(luck.zipf(2.5, ROWS), 200) if repeats else np.ones(ROWS, int)
    budget = int(0.05 * counts.sum())
    most = agreement.allowed(counts.sum(), 300, budget, 0.95)
    monkeypatch.setattr(agreement, "allowed", lambda *_: most)  # the same in every trial, and slow
    left, failures, shares = wrong.copy(), 0, []

    def differs(places):
        left[places] = False  # the model has answered these
        return wrong[places]

    for seed in range(TRIALS):
        left[:] = wrong
        end = agreement.cut(counts, 300, budget, 0.95, seed, differs)
        failures += (counts * left)[:end].sum() > budget
        shares.append(end / ROWS)
    print(f"{student}: failed {failures / TRIALS:.2%}, took {np.mean(shares):.0%}")
    assert failures <= 0.05 * TRIALS and np.mean(shares) > 0.04


def test_the_test_is_exact_and_tight_over_every_sample():
    rows, sample, budget, level = 14, 6, 3, 0.8
    most = agreement.allowed(rows, sample, budget, level)

    def chance_to_fail(most, mistakes):
        outcomes = []
        for drawn in itertools.combinations(range(rows), sample):
            seen = [place for place in drawn if place < mistakes]
            end = seen[most] if len(seen) > most else mistakes
            outcomes.append(sum(place not in drawn for place in range(end)) > budget)
        return np.mean(outcomes)

    worst = [max(chance_to_fail(k, mistakes) for mistakes in range(rows + 1)) for k in (most, most + 1)]
    assert worst[0] <= 1 - level < worst[1]


@pytest.mark.parametrize("questions", [TEAM, EVERY], ids=["a choice", "every type"])
def test_a_file_sorted_by_class_is_mostly_the_students(questions):
    rows, model = pd.DataFrame({"text": [*texts(1500), *["hello you"] * 200, "refuse", None]}), Model()
    plain, spared = juece.label(rows, questions, Model()), juece.label(rows, questions, model, agreement=0.95)
    answers = [name + "_level" * (name == "anger") for name in questions]
    assert (plain[answers] == spared[answers]).all(axis=1).mean() >= 0.95
    assert set(rows.text[spared.team_by.isin(["model"])]) == set(model.asked) - {"refuse", "OK"}
    assert (spared.team_by == "student").sum() > 900 and len(model.asked) == len(set(model.asked))
    asked = spared.team_by.isin(["model"])
    assert spared[asked][plain.columns].equals(plain[asked])


@pytest.mark.parametrize(
    ("model", "count"), [(Model(guessing=True), 600), (Model(), 90)], ids=["noise", "few"]
)
def test_the_model_answers_everything_if_nothing_is_certified(model, count, capsys):
    labelled = juece.label(pd.DataFrame({"text": texts(count)}), TEAM, model, agreement=0.99)
    assert set(labelled.team_by) == {"model"} and "No student" in capsys.readouterr().err


def test_a_run_stopped_at_any_stage_gives_the_same_file(desk):
    desk.set_task(questions=TEAM)
    desk.put_texts(texts(900))

    def run(model, output, share=0.95):
        job = Job((desk / "in.csv",), desk / "task.json", desk / output, options=Options(agreement=share))
        return Run(model, job).finish()

    summary, model = run(whole := Model(), "whole.csv"), Model()
    total = len(whole.asked)
    for model.most in 30, 125, total // 2, total - 30, total - 1:
        with pytest.raises(FailedPreconditionError, match="stopped"):
            run(model, "out.csv")
    with pytest.raises(FailedPreconditionError, match="an option"):
        run(model, "out.csv", 0.9)
    model.most = None
    assert run(model, "out.csv") == summary and model.asked == whole.asked
    assert desk.rows() == desk.rows("whole.csv")
    assert b"invoice" not in (desk / "out.csv.juece").read_bytes()


def test_certified_thresholds_never_accept_a_students_row(tmp_path):
    certificates = {as_asks(TEAM)[0]: Certificate(0.0, 0.02, 0.95, 500, 500, 0)}
    (file := tmp_path / "thresholds.json").write_text(Thresholds("words", "one", 1, certificates).dumps())
    labelled = juece.label(pd.DataFrame({"text": texts(600)}), TEAM, Model(), agreement=0.95, thresholds=file)
    routes = set(zip(labelled.team_by, labelled.team_route, strict=True))
    assert routes == {("model", "accept"), ("student", "review")}


def test_the_command(desk):
    desk.put_texts(range(20))
    assert "spam_by: model 20" in desk.label("--agreement", "95%")
    assert "not between 0 and 1" in desk.label("--agreement", "95", output="b.csv", status=2)
    assert "so give that too" in desk.label("--level", "99%", output="b.csv", status=1)
    assert "give a file" in desk.label("--agreement", "95%", "--output", "-", status=1)
    with pytest.raises(InvalidArgumentError, match="cannot extract"):
        juece.label(pd.DataFrame({"text": ["a"]}), {"types": ["city"]}, Model(), agreement=0.9)
