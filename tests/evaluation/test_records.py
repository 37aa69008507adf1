import json
from collections import Counter

import openpyxl
import pytest

from juece import Choice, InvalidArgumentError, Noul, Score
from juece.evaluation.records import Record, read_records, stratified_sample
from juece.tables import Layout
from juece.task_file import Task

TEAM = Choice("Who?", {"billing": None, "sales": None})
ONE = Task({"team": TEAM})
THREE = Task(
    {"team": TEAM, "urgent": Noul("Urgent?"), "anger": Score("Angry?", ["calm", "cross", "furious"])}
)
PLACES = Task(types={"place": "a city"})


@pytest.fixture
def read(tmp_path):
    def read(content, task=ONE, **options):
        path = tmp_path / ("rows.csv" if isinstance(content, str) else "rows.jsonl")
        path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), "utf-8")
        return list(read_records(path, task, **options))

    return read


def labels(record):
    return {ask.name: gold for ask, gold in record.gold.items()}


def test_records_and_sheets_give_the_same_labels(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Checked rows"], ["text", "Team", "urgent", "anger"], ["你好", "Sales ", True, 2.0]):
        book.active.append(row)
    book.save(tmp_path / "rows.xlsx")
    for (record,) in (
        read([{"state": "你好", "gold": {"team": "sales", "urgent": True, "anger": 2}}], THREE),
        read("Text;team;gold_urgent;anger\r\n你好;SALES;是;Furious\r\n", THREE),
        read("text,team,urgent,anger\n你好,sales,TRUE,2.00E+00\n", THREE),
        read_records(tmp_path / "rows.xlsx", THREE),
    ):
        assert record.state == "你好"
        assert labels(record) == {"team": {"sales": 1}, "urgent": {"true": 1}, "anger": {"2": 1}}


def test_false_and_zero_are_labels_and_a_blank_is_not(read):
    (record,) = read([{"state": "a", "gold": {"team": None, "urgent": False, "anger": 0}}], THREE)
    assert labels(record) == {"urgent": {"false": 1}, "anger": {"0": 1}}
    assert [record.labelled for record in read("text,label\na,sales\nb,\n")] == [True, False]


def test_columns_can_be_named_and_the_only_other_one_is_the_text(read):
    options = {"layout": Layout(("title", "body")), "gold_columns": {"team": "checked"}}
    (record,) = read("title,body,team,checked\na,b,billing,sales\n", **options)
    assert (record.state, labels(record)) == ('{"title":"a","body":"b"}', {"team": {"sales": 1}})
    assert read("评论,label\n好,sales\n")[0].state == "好"


def test_labels_are_not_mixed_up_with_the_answers_of_juece_label(read):
    (record,) = read("text,team,team_confidence\na,sales,0.9\n", gold_columns={"team": "team"})
    assert labels(record) == {"team": {"sales": 1}}
    gold, answered = ([{"label": "place", "start": start, "end": 2}] for start in (0, 1))
    (record,) = read([{"text": "ab", "gold": gold, "entities": answered, "error": None}], PLACES)
    assert record.spans == (("place", 0, 2),)


def test_nan_is_no_label(read):
    assert not read([{"text": "a", "team": float("nan")}])[0].labelled


def test_cj_records(read):
    question = {"type": "choice", "instructions": "?", "criteria": {"a": "1", "b": "2", "c": "3"}}
    gold = {"type": "choice", "probabilities": {"a": 0.25, "b": 0.75, "c": 0}}
    meta = {"source_family": "law", "group_key": "g1"}
    types = [{"key": "LOC", "name": "地名", "description": "地点"}]
    decision, extraction = read(
        [
            {
                "id": 7,
                "state": {"句子": "好"},
                "questions": {"q": question},
                "gold": {"q": gold},
                "_meta": meta,
            },
            {"text": "在北京", "types": types, "entities": [{"start": 1, "end": 3, "label": "LOC"}]},
        ],
        None,
    )
    assert (decision.id, decision.source, decision.parent, decision.state) == (
        "7",
        "law",
        "g1",
        '{"句子":"好"}',
    )
    assert labels(decision) == {"q": {"a": 0.25, "b": 0.75}}
    assert (extraction.types, extraction.spans) == ((("地名", "地点"),), (("地名", 1, 3),))


def test_a_subject_goes_into_the_types_names(read):
    row = {
        "text": "😀 Oslo, says Ida",
        "subject": "Ida",
        "gold": [{"label": "place", "start": 2, "end": 6, "text": "Oslo"}],
    }
    assert read([row], PLACES)[0].types == (("place", "a city"),)
    assert read([row | {"types": ["place"]}], None)[0].types == (("Ida的place", ""),)
    found, empty = read([row, {"text": "none", "gold": []}], Task(types=PLACES.types, subject="subject"))
    assert (found.types, found.type_keys) == ((("Ida的place", "a city"),), ("place",))
    assert found.spans == (("Ida的place", 2, 6),) and empty.labelled


@pytest.mark.parametrize(
    ("content", "task", "named"),
    [
        ("text,team\na,sales\nb,sale\n", ONE, "row 3: the label 'sale' of question 'team' is not one of"),
        ("text,team,gold\na,sales,billing\n", ONE, "`gold=QUESTION=COLUMN`; it could be 'team', 'gold'"),
        ("text,answer\na,sales\n", ONE, "`gold"),
        ("a,b,team\na,b,sales\n", ONE, "`text`"),
        ("state,text,team\nopen,hello,sales\n", ONE, "`text`"),
        ("text,team,team_confidence\na,sales,0.9\n", ONE, "answers of juece label.*`gold"),
        ("text,gold\nIt is late,[]\n", Task(types=["place"], subject="who"), "no column 'who'"),
        ([{"text": "ab", "entities": [], "error": None}], PLACES, "answers of juece label"),
        ("id,team\n1,sales\n", ONE, "`text`"),
        ([{"team": "sales"}], ONE, "must not read it"),
        ("text,team\n ,sales\n", ONE, "no text"),
        ("text,team\na,sales\n", None, "`task`"),
        ("text,team,urgent,anger\na,sales,no,3\n", THREE, "a level from 0 to 2"),
        ("text,stars\na,2\n", Task({"stars": Score("?", ["1", "2", "3"])}), "could mean level 1 or 2"),
        ([{"state": "a", "gold": {"tema": "sales"}}], ONE, "tema"),
        ([{"state": "a", "gold": {"team": {"sales": 0.5}}}], ONE, "adds up to 0.5"),
        ([{"state": "a", "gold": {"team": {"sales": 2, "billing": -1}}}], ONE, "from 0 to 1"),
        ([{"state": "a", "gold": {"team": "sales"}}, 5], ONE, "row 2"),
        ([{"text": "ab", "gold": [{"label": "place", "start": 1, "end": 3}]}], PLACES, "does not lie in"),
        (
            [{"text": "ab", "gold": [{"label": "place", "start": 0, "end": 1, "text": "b"}]}],
            PLACES,
            "code points",
        ),
        ([{"text": "ab", "gold": [{"label": "city", "start": 0, "end": 1}]}], PLACES, "'city' is none of"),
    ],
)
def test_a_bad_row_is_named(read, content, task, named):
    with pytest.raises(InvalidArgumentError, match=named):
        read(content, task)


def test_all_bad_labels_are_in_one_message(read):
    rows = "a,sale,no,0\nb,sale,no,0\nc,sales,no,0\nd,sale,maybe,7\n#REF!,sales,no,0\n"
    with pytest.raises(InvalidArgumentError) as caught:
        read(f"text,team,urgent,anger\n{rows}", THREE)
    first, *causes = caught.value.message.splitlines()
    assert first.endswith("bad rows: 4")
    starts = [
        "rows 2-3, 5: the label 'sale'",
        "row 5: the label 'maybe'",
        "row 5: the label '7'",
        "row 6: 'text'",
    ]
    assert all(cause.strip().startswith(start) for cause, start in zip(causes, starts, strict=True))


def test_nested_texts_and_labels(read):
    options = {"layout": Layout(("data.text",)), "gold_columns": {"team": "results.0.team"}}
    (record,) = read([{"data": {"text": "a"}, "results": [{"team": "sales"}]}], **options)
    assert (record.state, labels(record)) == ("a", {"team": {"sales": 1}})


@pytest.mark.parametrize("seed", range(5))
def test_a_sample_keeps_the_share_of_each_source_and_label(seed):
    (ask,) = ONE.asks
    kinds = [("x", "sales")] * 6 + [("x", "billing")] * 3 + [("y", "sales")]
    records = [Record(str(n), source, "", "", {ask: {key: 1}}) for n, (source, key) in enumerate(kinds * 37)]
    sample = stratified_sample(records, 20, seed)
    assert Counter((one.source, *one.gold[ask]) for one in sample) == Counter(kinds * 2)
    assert len({one.id for one in sample}) == 20
    assert sample == stratified_sample(records, 20, seed) != stratified_sample(records, 20, seed + 1)


@pytest.mark.parametrize(
    ("header", "gold", "unchecked"),
    [
        ("anger,anger_level,anger_confidence,anger_p_0", "anger_level", ("anger",)),
        ("m_anger,m_anger_level,m_anger_confidence,m_error", "m_anger_level", ("anger",)),
        ("mine,anger,anger_confidence,anger_p_0", "mine", ()),
        ("anger,mine,anger_confidence,anger_p_0", "mine", ()),
        ("anger,anger_confidence,votes,age", "anger", ()),
    ],
)
def test_only_what_juece_label_wrote_is_unchecked(read, header, gold, unchecked):
    task = Task({"anger": THREE.questions["anger"]})
    (record,) = read(f"text,{header}\na,0,0,0,0\n", task, gold_columns={"anger": gold})
    assert record.unchecked == unchecked
