import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from juece import Choice, InternalError, ResourceExhaustedError, UnavailableError
from juece.requests import as_asks
from juece.routing import Certificate, Thresholds
from juece.tables import excel, read_table
from tests.labelling.conftest import ADDED, QUESTIONS, chance

TEXTS = ["我在北京被重复扣款", "The app crashes", "我在北京被重复扣款"]
TEAMS = {"billing": "money", "tech": "faults", "sales": "buying", "legal": "law", "other": None}
TYPES = {"城市": "地级行政区划"}


def near(value):
    return pytest.approx(value, abs=1e-4)


def test_the_answers_are_the_servers(desk, server, client):
    questions = {
        "team": {"type": "choice", "instructions": "Who?", "criteria": TEAMS},
        "anger": {"type": "score", "instructions": "How angry?", "criteria": ["calm", "cross"]},
        **QUESTIONS,
    }
    desk.target = server.target
    desk.set_task(questions=questions, types=TYPES, orders=2)
    desk.put_texts(TEXTS)
    assert "rows: 3, distinct texts: 2, errors: 0" in desk.label(output="out.jsonl")
    for n, (text, row) in enumerate(zip(TEXTS, desk.rows("out.jsonl"), strict=True)):
        result = client.decide(text, questions, types=TYPES, orders=2)
        team, anger, spam = result.answers.values()
        expected = {"id": f"00{n}", "text": text}
        for name, own in {
            "team": {"team": team.choice},
            "anger": {"anger": near(anger.score), "anger_level": int(anger.best)},
            "spam": {"spam": spam.noul > 0.5},
        }.items():
            expected |= own | {f"{name}_confidence": near(result.answers[name].confidence)}
            expected |= {f"{name}_p_{key}": near(p) for key, p in result.answers[name].probabilities.items()}
        spans = [span | {"score": near(span["score"])} for span in result.to_json()["entities"]]
        assert list(row.items()) == [*expected.items(), ("entities", spans), ("error", None)]


def test_tournament_and_extract(desk, server, client):
    desk.target, rules = server.target, {"group_size": 3, "keep": 1, "seed": 4}
    desk.put_texts(TEXTS[:1])
    desk.set_task(questions={"q": {"type": "choice", "criteria": TEAMS}}, tournament=rules)
    desk.label(output="a.jsonl")
    (row,), played = desk.rows("a.jsonl"), client.tournament(TEXTS[0], Choice(None, TEAMS), **rules)
    assert row["q"] == played.answer.choice
    assert {key: row[f"q_p_{key}"] for key in TEAMS} == near(played.ranking)
    desk.set_task(types=TYPES)
    desk.label()
    found = [span["text"] for span in json.loads(desk.rows()[0]["entities"])]
    assert found and found == [span.text for span in client.extract(TEXTS[0], TYPES).entities]


def test_relations_are_asked_only_if_the_task_declares_them(desk, server, client):
    desk.target, text = server.target, f"卜云舟住在临溪市。{TEXTS[0]}"
    desk.put(f"subject,text\n卜云舟,{text}\n,{text}\n")
    for subject, name in ((None, "城市"), ("subject", "卜云舟的城市")):
        desk.set_task(types=TYPES, subject=subject)
        said = desk.label(output=f"{subject}.jsonl", status=3 if subject else 0)
        row, unnamed = desk.rows(f"{subject}.jsonl")
        spans = client.extract(text, {name: TYPES["城市"]}).to_json()["entities"]
        assert spans and row["entities"] == [s | {"label": "城市", "score": near(s["score"])} for s in spans]
        assert ("subject: subject" in said) == (not subject) and row["subject"] == "卜云舟"
    assert unnamed["error"] == "there is no text in 'subject'"


@pytest.mark.parametrize("output", ["out.tsv", "out.xlsx", "out.parquet", "out.jsonl"])
def test_every_format_gets_the_same_rows(desk, output):
    desk.put_texts([*TEXTS, ""])
    desk.label(output=output, status=3)
    table = read_table(desk / output)
    *rows, last = (row.cells for row in table)
    assert table.columns == ["id", "text", *ADDED]
    assert [(row["id"], float(row["spam_p_true"])) for row in rows] == [
        (f"00{n}", chance(text)) for n, text in enumerate(TEXTS)
    ]
    assert not last["spam"] and last["error"] == "there is no text in 'text'"


def test_only_excels_files_get_a_byte_order_mark(desk):
    for encoding, start in (("gbk", b"\xef\xbb\xbftext"), ("utf-8", b"text")):
        desk.put("text\n重复扣款，请退款\n".encode(encoding))
        desk.label(output=f"{encoding}.csv")
        assert (desk / f"{encoding}.csv").read_bytes().startswith(start)


def test_repeats_are_asked_once_and_columns_form_a_state(desk, stub):
    desk.put("title,body\n" + "".join(f"t{n % 7},中\n" for n in range(3000)))
    desk.label("--text", "body", "--text", "title")
    assert stub.asked == [f'{{"body":"中","title":"t{n}"}}' for n in range(7)]
    assert [float(row["spam_p_true"]) for row in desk.rows()] == [
        chance(stub.asked[n % 7]) for n in range(3000)
    ]


def test_a_bad_row_fails_alone_and_loses_nothing(desk):
    desk.put("id,text\n1,a\n2,b,secret\n3\n4,d\n")
    said = desk.label("--min-confidence", 0, status=3)
    assert "row 3: the row has 3 cells" in said and "secret" not in said
    assert [(row["spam_route"], row["error"]) for row in desk.rows()] == [
        ("accept", ""),
        ("review", 'the row has 3 cells, but the header has 2: ["secret"]'),
        ("review", "there is no text in 'text'"),
        ("accept", ""),
    ]
    lines = ['{"text": "a"}', '{"text": "cut', '{"text": "\\ud83d"}', "[" * 5000, "{}", '{"text": "b"}']
    desk.put("\n".join(lines), "in.jsonl")
    desk.label(source="in.jsonl", output="out.jsonl", status=3)
    first, *bad, empty, last = (row["error"] for row in desk.rows("out.jsonl"))
    assert first is last is None and "no text" in empty
    assert bad[0].endswith(lines[1]) and "half a character" in bad[1] and bad[2].endswith(lines[3])


def test_a_doubtful_text_is_never_accepted(desk, stub):
    desk.put('id\ttext\n1\t"great\n2\tok\n3\tso good"\n4\t"two\nlines"\n', "in.tsv")
    assert "row 2: quotation marks join 3 lines" in desk.label(source="in.tsv", status=3)
    assert [row["text"] for row in desk.rows()] == ["great\n2\tok\n3\tso good", "two\nlines"]
    desk.put('{"text": NaN}\n{"text": "a", "text": "b"}\n{"text": "c"}', "in.jsonl")
    desk.label("--min-confidence", 0, source="in.jsonl", output="b.csv", status=3)
    assert [row["spam_route"] for row in desk.rows("b.csv")] == ["review", "review", "accept"]
    pq.write_table(pa.table({"text": ["退款".encode(), b"\xff"]}), desk / "in.parquet")
    assert "row 2: the text is bytes" in desk.label(source="in.parquet", output="c.csv", status=3)
    assert stub.asked == ["two\nlines", "c", "退款"]


def test_what_the_server_refuses(desk, fake):
    desk.target = fake.serve().target
    desk.put_texts(["a", "NAN", "word " * 30_000, "b"])
    desk.label(status=3)
    first, broken, long, last = (row["error"] for row in desk.rows())
    assert first == last == "" and "not finite" in broken and "limit" in long
    desk.set_task(questions=QUESTIONS, orders=1000)
    assert "the server refuses the task: orders" in desk.label(output="other.csv", status=1)
    assert desk.files() == ["in.csv", "out.csv", "out.csv.juece", "task.json"]


@pytest.mark.parametrize("error", [UnavailableError("x"), ResourceExhaustedError("x"), InternalError("x")])
def test_a_passing_failure_is_never_stored(desk, stub, error):
    failures = {"b": 3, "c": 1}

    def fail(text):
        if failures.get(text):
            failures[text] -= 1
            raise error

    stub.before = fail
    desk.put_texts("abcd")
    desk.label()
    assert sorted(stub.asked) == list("abcd")

    def fail_all_but_one(text):
        if text != "a":
            raise error

    stub.before = fail_all_but_one
    assert "answers so far" in desk.label(output="again.csv", status=1)
    stub.before = lambda text: None
    desk.label(output="again.csv")
    assert desk.rows("again.csv") == desk.rows()


def test_what_would_lose_data_is_refused_before_asking(desk, stub, monkeypatch):
    desk.put("text,spam\na,yes\n")
    assert "--prefix" in desk.label(status=1)
    desk.put_texts(["a", "x" * 40_000])
    assert "row 3 has a cell longer" in desk.label(output="out.xlsx", status=1)
    desk.put_texts("abc")
    monkeypatch.setattr(excel, "MAX_ROWS", 2)
    assert "holds only 2 rows" in desk.label(output="out.xlsx", status=1)
    assert not stub.asked and desk.files() == ["in.csv", "task.json"]
    desk.put("text,spam\na,yes\n")
    desk.label("--prefix", "model_")
    assert list(desk.rows()[0]) == ["text", "spam", *(f"model_{name}" for name in ADDED)]


def test_routes(desk, stub):
    texts = [f"text {n}" for n in range(40)]
    desk.put_texts(texts)
    desk.label("--band", "spam", 0.3, 0.8)
    routes = ["accept" if p < 0.3 else "review" if p < 0.8 else "reject" for p in map(chance, texts)]
    assert [row["spam_route"] for row in desk.rows()] == routes and len(set(routes)) == 3

    certificates = {as_asks(QUESTIONS)[0]: Certificate(0.501, 0.02, 0.95, 500, 300, 1)}
    desk.put(Thresholds("stub", "one", 1, certificates).dumps(), "t.json")
    desk.label("--thresholds", desk / "t.json", output="b.csv")
    assert [row["spam_rule"] for row in desk.rows("b.csv")] == [
        f"spam: confidence {'>=' if abs(2 * chance(text) - 1) > 0.501 else '<'} 0.501 (certified)"
        for text in texts
    ]
    stub.fingerprint = "two"
    assert "certified for the model" in desk.label("--thresholds", desk / "t.json", output="c.csv", status=1)


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.parquet", "out.jsonl"])
def test_a_private_input_stays_private(desk, stub, output):
    desk.put_texts(["a", "b"])
    (desk / "in.csv").chmod(0o600)
    modes = {}
    stub.before = lambda _: modes.update({path: path.stat().st_mode for path in desk.folder.glob("out.*")})
    desk.label(output=output)
    assert modes and not any(mode & 0o077 for mode in modes.values())
    assert not (desk / output).stat().st_mode & 0o077
