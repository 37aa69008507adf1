import csv
import json
from contextlib import chdir

import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner

import juece
from juece import InvalidArgumentError
from juece.evaluation.records import read_records
from juece.task_file import as_task, load_task
from juece.values import JsonText
from juece_cli import main
from tests.labelling.conftest import chance
from tests.labelling.topics import EVERY, TEAM, Model, texts, topics

AWKWARD = ['=HYPERLINK("http://example.com")', "two\r\nlines ", "007", "<r>a</r>", "bell\x07", "_x000D_"]


@pytest.fixture
def run(desk):
    def run(command, status=0):
        words = [*command.split(), "--task", "task.json"]
        served = ["--target", desk.target] * (words[0] != "review")
        done = CliRunner().invoke(main, words + served, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    with chdir(desk.folder):
        yield run


def label(desk, questions, rows, **options):
    desk.set_task(questions=questions)
    juece.label(pd.DataFrame(rows), questions, Model(), **options).to_parquet(desk / "all.parquet")


def read(path):
    header, *rows = openpyxl.load_workbook(path).worksheets[0].values
    return [dict(zip(header, row, strict=True)) for row in rows]


def save(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])


def test_an_audit_is_random_and_gives_no_hint(desk, run):
    label(desk, TEAM, {"text": texts(600), "old_label": "x"})
    run("review all.parquet --for audit --count 150 --output audit.xlsx")
    rows = read(desk / "audit.xlsx")
    assert list(rows[0]) == ["id", "text", "team", "chosen_for"] and {row["team"] for row in rows} == {None}
    assert len({row["id"] for row in rows}) == 150
    for part in rows, rows[:60]:
        assert all(0.2 < sum(row["id"] // 201 == n for row in part) / len(part) < 0.5 for n in range(3))
    assert sum(not topics(row["text"]) for row in rows) < 35
    assert "may hold labels" in run("review all.parquet --for audit --output audit.xlsx", 1)


def test_training_rows_are_unsure_varied_and_new(desk, run):
    near = [f"why why why why why why {n}" for n in range(30)]
    label(desk, TEAM, {"text": [*texts(300), *near, *near, "refuse"]}, prefix="model_")
    run("review all.parquet --for training --count 20 --output one.xlsx")
    rows = read(desk / "one.xlsx")
    chosen = {row["text"] for row in rows}
    sure = sum(map(bool, map(topics, chosen)))  # only the third that is drawn at random can be
    assert len(chosen) == 20 and 0 < sure <= 6 and len(chosen.intersection(near)) <= 3 + 6 - sure
    assert len({row["team_model_suggests"] for row in rows}) == 3
    save(desk / "one.csv", [row | {"team": "faults"} for row in rows])
    run("review all.parquet --for training --count 20 --checked one.csv --output two.xlsx")
    label(desk, TEAM, {"text": [*texts(300), *near]}, checked=desk / "one.csv")
    assert "all that are left" in run("review all.parquet --for audit --count 999 --output three.xlsx")
    assert chosen.isdisjoint(row["text"] for name in ("two", "three") for row in read(desk / f"{name}.xlsx"))


def test_every_entry_of_every_list_is_read_back(desk, run):
    many = {f"{n:03}, a long name for an option": "=1+1" for n in range(150)}
    questions = EVERY | {"team": {"type": "choice", "instructions": "长" * 300, "criteria": many}}
    label(desk, questions, {"body": texts(150), "id": [f"t{n}" for n in range(150)]}, text="body")
    run("review all.parquet --text body --for audit --count 150 --output sheet.xlsx")
    book = openpyxl.load_workbook(desk / "sheet.xlsx")
    sheet, guide = book.worksheets
    assert all(cell.data_type != "f" for row in guide for cell in row)
    for rule in sheet.data_validations.dataValidation:
        entries = [cell.value for (cell,) in guide[rule.formula1.partition("!")[2].replace("$", "")]]
        for n, (cell,) in enumerate(sheet[str(rule.sqref)]):
            cell.value = entries[n % len(entries)]
    book.save(desk / "filled.xlsx")
    task = as_task({"questions": questions})
    records = list(read_records(desk / "filled.xlsx", task))
    assert {record.state for record in records} == set(texts(150)) and records[0].id.startswith("t")
    for ask in task.asks:
        given = {key for record in records for key, share in record.gold[ask].items() if share}
        assert given == dict(ask.options).keys()


@pytest.mark.parametrize("name", ["sheet.xlsx", "sheet.csv"])
def test_texts_stay_text_and_find_their_rows(desk, run, name):
    label(desk, TEAM, {"text": AWKWARD})
    run(f"review all.parquet --for audit --output {name}")
    if name.endswith("xlsx"):
        assert {cell.data_type for cell in openpyxl.load_workbook(desk / name).active["B"]} == {"s"}
    else:
        assert not any(row["text"].startswith("=") for row in desk.rows(name))
    rows = [row.cells for row in juece.tables.read_table(desk / name)]
    save(desk / "filled.csv", [r | {"team": "Faults", "text": r["text"].replace("\r", "")} for r in rows])
    labelled = juece.label(
        pd.DataFrame({"text": AWKWARD}), TEAM, model := Model(), checked=desk / "filled.csv"
    )
    assert (
        set(zip(labelled.team, labelled.team_by, strict=True)) == {("faults", "person")} and not model.asked
    )


@pytest.mark.parametrize("name", ["sheet.xlsx", "sheet.csv"])
def test_a_guard_reaches_no_sheet_and_no_record(desk, run, name):
    desk.put_texts(formulas := ["=1+1", "@SUM(A1) is broken"])
    desk.label()
    run(f"review out.csv --for training --output {name}")
    rows = read(desk / name) if name.endswith("xlsx") else desk.rows(name)
    assert name.endswith("csv") or sorted(row["text"] for row in rows) == formulas
    save(desk / "filled.csv", [row | {"spam": "no"} for row in rows])
    assert (
        sorted(one.state for one in read_records(desk / "filled.csv", load_task(desk / "task.json")))
        == formulas
    )


def test_json_stays_json(desk, run):
    label(desk, TEAM, {"state": [{"a": [1, 2]}]})
    run("review all.parquet --for audit --output sheet.xlsx")
    save(desk / "filled.csv", [row | {"team": "007"} for row in read(desk / "sheet.xlsx")])
    (record,) = read_records(desk / "filled.csv", as_task({"questions": TEAM}))
    assert record.state == '{"a":[1,2]}' and isinstance(record.state, JsonText)


@pytest.mark.parametrize("dropped", ["", "chosen_for", "spam_model_suggests"])
def test_only_an_audit_certifies(desk, run, dropped):
    desk.put_texts(f"text {n}" for n in range(100))
    desk.label()
    for purpose in "audit", "training":
        run(f"review out.csv --for {purpose} --count 40 --output {purpose}.xlsx")
        rows = [row | {"spam": chance(row["text"]) > 0.5} for row in read(desk / f"{purpose}.xlsx")]
        rows[3]["spam"] = None
        rows = [{k: v for k, v in row.items() if k != dropped} for row in rows]
        save(desk / f"{purpose}.csv", sorted(rows, key=lambda row: row["spam"] is not None))
    said = run("thresholds audit.csv --max-error 20%")
    assert "39 of 39 rows" in said and ("skipped" in said) == (dropped != "chosen_for")
    assert "does not hold for the others" in run("eval training.csv")
    assert "random sample" in run("thresholds audit.csv training.csv --max-error 20%", 1)
    assert "from all the rows" in run("review training.csv --for audit --output again.xlsx", 1)


def test_a_row_in_two_audits_counts_once(desk, run):
    desk.put_texts(f"text {n}" for n in range(100))
    for name, count in ("one", 40), ("two", 50):
        run(f"review in.csv --for audit --count {count} --output {name}.csv")
        save(desk / f"{name}.csv", [r | {"spam": chance(r["text"]) > 0.5} for r in desk.rows(f"{name}.csv")])
    assert "50 of 50 rows" in run("thresholds one.csv two.csv --max-error 20%")


def test_training_rows_are_drawn_apart_from_the_audit(desk, run):
    desk.put_texts(f"text {n}" for n in range(1000))
    for purpose in "audit", "training":
        run(f"review in.csv --for {purpose} --count 30 --output {purpose}.csv")
    audit, training = ({row["id"] for row in desk.rows(name)} for name in ("audit.csv", "training.csv"))
    assert len(audit & training) < 5  # one is expected


def test_peoples_labels_win(desk, run, stub):
    desk.put_texts("abca")
    desk.put("text,spam\na,yes\nb,yes\nc,\nz,no\n", "one.csv")
    desk.put("text,spam\nb,no\n", "two.csv")
    options = "--checked one.csv --checked two.csv --band spam 0.01 0.99"
    assert "in no row of the input: 1" in run(f"label in.csv {options} --output out.jsonl")
    rows = desk.rows("out.jsonl")
    assert [(row["spam_by"], row["spam_p_true"], row["spam_route"]) for row in rows] == [
        ("person", 1, "reject"),
        ("person", 0, "accept"),
        ("model", chance("c"), "review"),
        ("person", 1, "reject"),
    ]
    assert stub.asked == ["c"]
    assert list(map(json.loads, run(f"label in.csv {options} --output -").splitlines()[:4])) == rows
    desk.put("text,spam\nb,yes\n", "two.csv")
    assert "has changed" in run(f"label in.csv {options} --output out.jsonl", 1)


def test_a_person_may_answer_one_question_of_several():
    rows, sheet = pd.DataFrame({"text": ["invoice"]}), {"text": ["invoice"], "about": ["007, faults"]}
    sheet |= dict.fromkeys(("team", "urgent", "anger"))
    row = juece.label(rows, EVERY, Model(), checked=pd.DataFrame(sheet), min_confidence=0.99).iloc[0]
    assert (row.about, row.about_by, row.about_route) == ("faults, 007", "person", "accept")
    assert (row.team, row.team_by, row.team_route) == ("billing", "model", "review")


def test_labels_that_differ_are_votes():
    rows = pd.DataFrame({"text": list("aaaabbb")})
    sheet = rows.assign(team=["007", "faults", "007", "007", *["faults"] * 3])
    labelled = juece.label(rows, TEAM, Model(), checked=sheet, min_confidence=0.1).drop_duplicates()
    shown = labelled[["team", "team_p_007", "team_route"]].values.tolist()
    assert shown == [["007", 0.75, "review"], ["faults", 0, "accept"]]


def test_a_models_answers_are_no_persons():
    rows = pd.DataFrame({"text": ["a", "a"]})
    with pytest.raises(InvalidArgumentError, match="answers of juece label"):
        juece.label(rows, TEAM, Model(), checked=juece.label(rows, TEAM, Model()))


def test_the_summary_gives_each_tags_share_of_the_rows(capsys):
    rows = pd.DataFrame({"text": ["a", "b"]})
    juece.label(
        rows, {"about": EVERY["about"]}, Model(), checked=rows.assign(about=["007, faults", "faults"])
    )
    said = capsys.readouterr().err
    assert "faults 2 (100%), 007 1 (50%)" in said and "rows: 2, unchecked texts: 0" in said


@pytest.mark.parametrize("bands", [{"urgent": 0.5}, {"urgent": (0.1, 0.2, 0.3)}, [("urgent", 0.1, 0.2)]])
def test_a_band_is_two_numbers(bands):
    with pytest.raises(InvalidArgumentError, match="bands"):
        juece.label(pd.DataFrame({"text": ["a"]}), EVERY, Model(), bands=bands)
