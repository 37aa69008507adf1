import csv
import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from click.testing import CliRunner

from juece import FailedPreconditionError
from juece.evaluation.predict import predict
from juece.evaluation.records import read_records
from juece.routing import load_thresholds
from juece.task_file import load_task
from juece_cli import main

QUESTIONS = {"q": {"type": "choice", "instructions": "Which?", "criteria": {"a": None, "b": None}}}
MARKUP = '</td><script>alert(1)</script><img src="x">{{7*7}}[bold]\x1b[2J'


@pytest.fixture
def juece(hashed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("task.json").write_text(json.dumps({"questions": QUESTIONS}))

    def juece(command, target=hashed.target):
        return CliRunner().invoke(main, [*command.split(), "--target", target], catch_exceptions=False)

    return juece


def save(rows):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def sure(juece, hashed_client):
    """Writes rows whose labels agree with the model only where it is confident, and counts those."""
    texts = [f"row {number}" for number in range(200)]
    answers = [item.result.answers["q"] for item in hashed_client.decide_stream(texts, QUESTIONS)]
    labels = [one.best if one.confidence >= 0.4 else "ab".replace(one.best, "") for one in answers]
    with open("rows.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "gold"), *zip(texts, labels, strict=True), ("unlabelled", "")])
    return sum(one.confidence >= 0.4 for one in answers)


def test_eval_scores_saves_and_compares(juece, sure):
    done = juece("eval rows.csv --task task.json --json --flips 1 --save one.json")
    overall = json.loads(done.stdout)["overall"]
    assert (done.exit_code, overall["decisions"], overall["accuracy"]) == (0, 200, sure / 200)
    assert "no label: 1" in done.stderr and 0.3 < overall["flip_rate"] < 0.7
    assert juece("eval --run one.json --json").stdout == done.stdout
    assert f"{sure / 200:.1%} (" in juece("eval --run one.json").stdout

    done = juece("eval rows.csv --task task.json --json --flips 1 --orders 2 --sample 50 --baseline one.json")
    comparison = json.loads(done.stdout)["comparison"]
    assert (comparison["paired"], comparison["unpaired"]) == (50, 150)
    assert comparison["metrics"]["flip_rate"]["run"] < 0.1  # both orders were averaged, so only ties flip


def test_certified_thresholds_route_the_same_rows(juece, sure, hashed_client):
    done = juece("thresholds rows.csv --task task.json --max-error 5% --output t.json")
    assert done.exit_code == 0 and "at most 5% wrong with 95% confidence" in done.stdout
    policy = load_thresholds("t.json", QUESTIONS)["q"]
    replies = hashed_client.decide_stream((f"row {number}" for number in range(200)), QUESTIONS)
    assert sum(policy(reply).route == "accept" for reply in replies) == policy.certificate.accepted >= sure
    assert (
        juece("thresholds rows.csv --task task.json --max-error 0.05 --json").stdout
        == Path("t.json").read_text()
    )


@pytest.mark.parametrize(("target", "said"), [("1%", "too few rows (200)"), ("2%", "no threshold shows")])
def test_thresholds_says_why_nothing_is_certified(juece, sure, target, said):
    done = juece(f"thresholds rows.csv --task task.json --max-error {target} --output t.json")
    assert done.exit_code == 1 and said in done.stdout and not Path("t.json").exists()


def test_a_failed_row_is_counted_and_changes_the_exit_status(juece):
    save({"id": text, "state": text, "gold": {"q": "a"}} for text in ("fine", "NAN"))
    done = juece("eval rows.jsonl --task task.json --json --html r.html --flips 2")
    scored = json.loads(done.stdout)
    assert (done.exit_code, scored["overall"]["failed"], scored["overall"]["decisions"]) == (3, 1, 1)
    assert scored["errors"][0]["first_id"] == "NAN" and "not finite" in Path("r.html").read_text()


def test_spans_and_tournaments_are_asked_as_the_task_says(juece, server, client):
    text, types = "小明住在北京，在Acme工作。", {"人物": "姓名", "地点": None}
    found = client.extract(text, types).entities
    assert found
    save(
        [
            {
                "text": text,
                "types": types,
                "gold": [{"label": e.label, "start": e.start, "end": e.end} for e in found],
            }
        ]
    )
    assert json.loads(juece("eval rows.jsonl --json", server.target).stdout)["overall"]["span_f1"] == 1

    question, rules = {"type": "choice", "criteria": dict.fromkeys("abcdefg")}, {"group_size": 3, "keep": 1}
    Path("task.json").write_text(json.dumps({"questions": {"q": question}, "tournament": rules}))
    save([{"state": text, "gold": {"q": "a"}}])
    task = load_task("task.json")
    (one,) = predict(client, list(read_records("rows.jsonl", task)), task).decisions
    assert one.probabilities == pytest.approx(client.tournament(text, question, **rules).ranking, abs=1e-4)


def test_a_change_of_model_stops_the_run(juece, hashed, monkeypatch):
    save([{"state": "text", "questions": QUESTIONS, "gold": {"q": "a"}}])
    with hashed.client() as client:
        earlier = replace(client.info(), fingerprint="earlier")
        monkeypatch.setattr(client, "info", lambda: earlier)
        with pytest.raises(FailedPreconditionError, match="changed during the run"):
            predict(client, list(read_records("rows.jsonl")))


def test_markup_stays_text(juece):
    questions = {MARKUP: {"type": "choice", "criteria": {MARKUP: None, "b": None}}}
    rows = ({"id": MARKUP, "source": MARKUP + key, "gold": {MARKUP: key}} for key in (MARKUP, "b"))
    save(row | {"state": MARKUP, "questions": questions} for row in rows)
    printed = juece("eval rows.jsonl --html r.html").stdout
    assert "[bold] [2J" in printed and "\x1b" not in printed
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(Path("r.html").read_text())
    assert not {"script", "img", "link"} & set(tags) and tags.count("svg") == 2
    assert texts.count(MARKUP) >= 6


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("eval rows.jsonl --task task.json --save rows.jsonl", "did not write it"),
        ("thresholds rows.jsonl --task task.json --output task.json", "did not write it"),
        ("eval rows.jsonl --task task.json --html absent/r.html", "not a folder"),
        ("eval rows.jsonl --task task.json --baseline task.json", "is not a run"),
        ("eval rows.jsonl rows.jsonl --task task.json", "twice"),
        ("eval", "either DATA or --run"),
        ("thresholds rows.jsonl --task task.json --max-error 2", "write 2% or 0.02"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_lost(juece, command, named):
    save([{"state": "text", "gold": {"q": "a"}}])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = juece(command)
    assert done.exit_code in (1, 2) and named in done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_outputs_replace_their_own_earlier_files(juece):
    save([{"state": "text", "gold": {"q": "a"}}])
    assert [
        juece("eval rows.jsonl --task task.json --html r.html --save r.json").exit_code for _ in "12"
    ] == [0, 0]


def test_what_is_saved_of_private_rows_is_private(juece):
    save([{"text": "secret", "gold": "a"}])
    Path("rows.jsonl").chmod(0o600)
    juece("eval rows.jsonl --task task.json --save one.json --html one.html")
    juece("eval --run one.json --html two.html")
    assert [Path(name).stat().st_mode & 0o077 for name in ("one.json", "one.html", "two.html")] == [0, 0, 0]


def test_what_is_saved_of_a_private_task_is_private(juece, sure):
    Path("task.json").chmod(0o600)
    juece("eval rows.csv --task task.json --save one.json")
    juece("thresholds rows.csv --task task.json --max-error 5% --output two.json")
    assert [Path(name).stat().st_mode & 0o077 for name in ("one.json", "two.json")] == [0, 0]


@pytest.fixture
def edited(juece):
    """Labels 300 rows, and gives a function that saves the output with each row changed."""
    save({"text": f"row {number}"} for number in range(300))
    assert not juece("label rows.jsonl --task task.json --min-confidence 0.4 --output out.csv").exit_code

    def edited(change):
        with open("out.csv", encoding="utf-8-sig") as file:
            rows = [change(number, row) for number, row in enumerate(csv.DictReader(file))]
        with open("edited.csv", "w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])

    return edited


@pytest.mark.parametrize("command", ["eval", "thresholds --max-error 20%"])
@pytest.mark.parametrize(
    ("name", "dropped"), [("q", ""), ("checked", ""), ("q", "q_confidence"), ("q", "q_p_")]
)
def test_answers_corrected_in_place_are_no_evidence(juece, edited, command, name, dropped):
    def corrected(_, row):
        row["q"] = "a" if row["q_route"] == "review" else row["q"]
        return {name if k == "q" else k: v for k, v in row.items() if not (dropped and k.startswith(dropped))}

    edited(corrected)
    done = juece(f"{command} edited.csv --task task.json --gold {name}")
    assert done.exit_code == 1 and "nobody checked" in done.stderr and not done.stdout


@pytest.mark.parametrize("route", ["review", "accept"])
def test_rows_picked_by_their_route_are_scored_but_never_certify(juece, edited, route):
    edited(lambda _, row: row | {"gold": row["q"] * (row["q_route"] == route)})
    done = juece("eval edited.csv --task task.json --save one.json")
    assert done.exit_code == 0 and "does not hold for the others" in done.stderr
    for source in ("edited.csv --task task.json", "--run one.json"):
        done = juece(f"thresholds {source} --max-error 20%")
        assert done.exit_code == 1 and "random sample" in done.stderr


def test_a_random_sample_in_a_column_of_its_own_certifies(juece, edited):
    edited(lambda number, row: row | {"gold_q": row["q"] * (number % 3 == 0)})
    done = juece("thresholds edited.csv --task task.json --max-error 20% --json")
    assert json.loads(done.stdout)["questions"][0]["rows"] == 100
