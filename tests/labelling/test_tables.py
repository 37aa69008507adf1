import csv
import datetime
import decimal
import gzip
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from juece import InvalidArgumentError
from juece.states import text_columns
from juece.tables import Layout, read_table, writer_for

CLEAN = 'id,text\n007,"重复扣款, 请退款"\n008,登录失败了\n'
CELLS = [{"id": "007", "text": "重复扣款, 请退款"}, {"id": "008", "text": "登录失败了"}]


def table_of(folder, content, name="in.csv", **layout):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / name, Layout(**layout))


def cells(table):
    return [row.cells for row in table]


def copy(table, path, **options):
    writer_for(path)(table, {"n": int}, **options).write(path, lambda row: [1])
    return path


SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "gbk": CLEAN.encode("gbk"),
    "unicode text": CLEAN.replace("id,", "id\t").replace("7,", "7\t").replace("8,", "8\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\nid;text\n007;重复扣款, 请退款\n008;登录失败了",
    "spaces": 'id, text\n007, "重复扣款, 请退款"\n008, 登录失败了\n',
    "title": "Tickets\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n008", "\n  \n,\n008") + "\n,\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_csv_as_people_save_it(tmp_path, name):
    assert cells(table_of(tmp_path, SAVED[name])) == CELLS


def test_gbk_after_much_ascii(tmp_path):
    content = ("text\n" + "plain words\n" * 20_000 + "登录失败了，请帮忙\n").encode("gbk")
    assert cells(table_of(tmp_path, content))[-1] == {"text": "登录失败了，请帮忙"}


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Müller möchte"),
        ("big5", "我的帳號無法登入，請幫忙"),
        ("cp932", "ログインできません"),
        ("cp949", "환불"),
        ("utf-16-le", "hello"),
    ],
)
def test_other_encodings_must_be_named(tmp_path, encoding, text):
    content = f"text\n{text}\n".encode(encoding)
    with pytest.raises(InvalidArgumentError, match="`encoding"):
        table_of(tmp_path, content)
    assert cells(table_of(tmp_path, content, encoding=encoding)) == [{"text": text}]


@pytest.mark.parametrize("word", ["学", "学习", "谢谢", "石炭系", "猫", "iPhone女"])
@pytest.mark.parametrize("rows", [1, 300])
def test_gbk_that_is_also_valid_utf8_must_be_named(tmp_path, word, rows):
    content = ("text\n" + f"{word}\n" * rows).encode("gbk")
    assert cells(table_of(tmp_path, content)) == [{"text": word.encode("gbk").decode()}] * rows
    assert cells(table_of(tmp_path, content, encoding="gbk")) == [{"text": word}] * rows


@pytest.mark.parametrize(
    "text",
    [
        "café",
        "Müller",
        "Košice",
        "5 μg",
        "à",
        "it costs £5",
        "20 °C",
        "a · b",
        "© 2026",
        "¥30",
        "3×4\xa0m",
        "zażółć gęślą jaźń",
        "teşekkür, değil",
        "你好",
        "😀",
        "Здравствуйте, верните мне деньги за заказ",
    ],
)
def test_utf8_that_is_also_valid_gbk(tmp_path, text):
    assert cells(table_of(tmp_path, f'text\n"{text}"\n')) == [{"text": text}]


@pytest.mark.parametrize(
    "content", [",type,body\n0,text,hello\n", "id,type,body,\n1,image,a,\n2,text,hello,a note\n"]
)
def test_a_header_with_an_unnamed_column_is_no_title(tmp_path, content):
    assert table_of(tmp_path, content).columns == content.splitlines()[0].split(",")
    assert table_of(tmp_path, "By:,Ann,\nid,text,day\n1,a,b\n").columns == ["id", "text", "day"]


def test_times_stay_times_in_a_workbook(tmp_path):
    row = {"at": datetime.time(8, 30), "took": datetime.timedelta(hours=36)}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "in.parquet")
    written = copy(read_table(tmp_path / "in.parquet"), tmp_path / "out.xlsx")
    assert cells(read_table(written)) == [row | {"n": 1}]


def test_quotation_marks_in_an_unquoted_text(tmp_path):
    table = table_of(tmp_path, 'id\ttext\n1\t"Cheap" is not it\n2\ta 5" disk\n', "in.tsv")
    assert [row["text"] for row in cells(table)] == ['"Cheap" is not it', 'a 5" disk']


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", 'id,text\n1,"open\n2,b\n3,"c"\n', "quotation mark in line 2"),
        ("a.csv", "id,text,id\n1,a,2\n", "2 columns are called 'id'"),
        ("a.csv", "Report\nid,body\n1,a\n", "`header_row=1`"),
        ("a.csv", CLEAN.encode() + b"009,\xe7\x99\n", "not valid utf-8"),
        ("a.csv", "text\n退款\n".encode() + b"caf\xe9s\n", "not valid utf-8"),
        ("a.json", '[{"text": "a"}, {"text": ]', "array is not valid.*row 2"),
        ("a.json", '[{"text": "a"}] {"text": "b"}', "array is not valid"),
        ("a.json", '{"text": {"0": "a", "1": "b"}}', "array of rows"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        ("a.csv.zst", CLEAN, "not compressed"),
        ("a.jsonl", "text\n", "line 1: the line is not valid JSON"),
        ("a.xlsx", CLEAN, "not .xlsx"),
        ("a.parquet", CLEAN, "as Parquet"),
        ("a.xls", CLEAN, "not .xls"),
        ("a.doc", CLEAN, "must end in"),
    ],
)
def test_an_unreadable_file_is_named(tmp_path, name, content, cause):
    with pytest.raises(InvalidArgumentError, match=f"{name}.*{cause}"):
        table_of(tmp_path, content, name)


def test_the_text_column(tmp_path):
    assert text_columns(table_of(tmp_path, "id,Text \n")) == ["Text "]
    assert text_columns(table_of(tmp_path, "body\n", header_row=1)) == ["body"]
    assert text_columns(table_of(tmp_path, "Report\na,b\n", text=("b", "A"))) == ["b", "a"]
    assert table_of(tmp_path, "id,body,kind\n1,hello,text\n").columns == ["id", "body", "kind"]
    for header in ("state,text", "title,body"):
        with pytest.raises(InvalidArgumentError, match="`text`.*" + header.replace(",", "', '")):
            text_columns(table_of(tmp_path, header))


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        book.add_worksheet("notes").write_row(0, 0, ["Read me"])
        sheet = book.add_worksheet("data")
        sheet.write_row(2, 1, ["id", "text", "day"])
        sheet.write(3, 1, 7, book.add_format({"num_format": "000"}))
        sheet.write_formula(3, 2, '="a"&"b"', None, "ab")
        sheet.write(3, 3, datetime.date(2024, 2, 1), book.add_format({"num_format": "yyyy-mm-dd"}))
        sheet.write_row(5, 1, [8, "one\r\ntwo", True])
    assert cells(read_table(tmp_path / "in.xlsx")) == [
        {"id": "007", "text": "ab", "day": datetime.date(2024, 2, 1)},
        {"id": 8, "text": "one\r\ntwo", "day": True},
    ]
    assert read_table(tmp_path / "in.xlsx", Layout(sheet="notes", header_row=1)).columns == ["Read me"]
    with pytest.raises(InvalidArgumentError, match=r"`sheet`.*'notes', 'data'"):
        read_table(tmp_path / "in.xlsx", Layout(text=("body",)))


def test_a_formula_without_a_result_is_kept(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text"], ["=1+1"]):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    assert cells(read_table(tmp_path / "in.xlsx")) == [{"text": "=1+1"}]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", "@SUM(A1)", "-2+3+cmd|' /C calc'!A0", '+HYPERLINK("x")']
    harmless = [
        "007",
        "-5",
        "+86 138",
        "@ann hi :(",
        "- milk",
        "{=A1}",
        "http://a.example",
        "<r><t>x</t></r>",
    ]
    lines = [json.dumps({"=text": text, "id": 10**17 + 1}) for text in risky + harmless]
    table = table_of(tmp_path, "\n".join(lines), "in.jsonl")
    sheet = openpyxl.load_workbook(copy(table, tmp_path / "out.xlsx")).active
    assert [(c.value, c.data_type) for c in sheet["A"]] == [(t, "s") for t in ["=text", *risky, *harmless]]
    assert sheet["B2"].value == "100000000000000001"
    for verbatim, mark in ((False, "'"), (True, "")):
        with copy(table, tmp_path / "out.csv", verbatim=verbatim).open() as file:
            assert [row[0] for row in csv.reader(file)] == [mark + t for t in ["=text", *risky]] + harmless


def test_a_guard_is_no_part_of_the_text(tmp_path):
    texts = ["=1+1", "'=1+1", "''@SUM(A1)", " =x", "'tis", "'-5", "'"]
    table = table_of(tmp_path, "\n".join(json.dumps({"text": text, "=n": 1}) for text in texts), "in.jsonl")
    guarded = read_table(copy(table, tmp_path / "guarded.csv"))
    assert guarded.columns == ["text", "=n", "n"]
    for name in "again.csv", "again.xlsx", "again.parquet", "again.jsonl":
        writer_for(tmp_path / name)(guarded, {"m": int}, verbatim=True).write(
            tmp_path / name, lambda row: [1]
        )
        assert [row["text"] for row in cells(read_table(tmp_path / name))] == texts
    assert "\n'=1+1," in (tmp_path / "again.csv").read_text()


def test_json_lines_are_kept_to_the_letter(tmp_path):
    line = '{"text": "\\u4e2d", "price": 1.10, "long": 0.12345678901234567890123}'
    assert (
        copy(table_of(tmp_path, line, "in.jsonl"), tmp_path / "o.jsonl").read_text()
        == line[:-1] + ',"n":1}\n'
    )


def test_parquet_keeps_its_types(tmp_path):
    columns = {
        "text": pa.array(["a", None]).dictionary_encode(),
        "at": pa.array([1, None], pa.timestamp("ns")),
        "price": [decimal.Decimal("1.10"), None],
        "small": pa.array([1, 2], pa.int8()),
        "tags": [[{"k": b"\xff"}], []],
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    table = read_table(tmp_path / "in.parquet")
    written = pq.read_table(copy(table, tmp_path / "out.parquet"))
    assert written.drop_columns("n").equals(pq.read_table(tmp_path / "in.parquet"))
    assert cells(read_table(copy(table, tmp_path / "out.jsonl")))[0] == {
        "text": "a",
        "at": "1970-01-01T00:00:00.000000001",
        "price": "1.10",
        "small": 1,
        "tags": [{"k": "/w=="}],
        "n": 1,
    }


def test_mixed_columns_become_text_in_parquet(tmp_path):
    lines = '{"a": 1, "b": 1, "c": 1, "d": [1]}\n{"a": 2, "b": 1.5, "c": "007", "e": true, "f": [1.5, true]}'
    written = pq.read_table(copy(table_of(tmp_path, lines, "in.jsonl"), tmp_path / "out.parquet"))
    assert written.drop_columns("n").to_pydict() == {
        "a": [1, 2],
        "b": [1.0, 1.5],
        "c": ["1", "007"],
        "d": [[1], None],
        "e": [None, True],
        "f": [None, "[1.5,true]"],
    }


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
@settings(max_examples=25)
@given(
    st.lists(st.text(st.characters(codec="utf-8") | st.sampled_from("\",;\t\r\n= '"), min_size=1), min_size=1)
)
def test_any_text_survives(tmp_path_factory, suffix, texts):
    folder, rows = tmp_path_factory.mktemp("trip"), [{"id": "007", "text": text} for text in texts]
    table = table_of(folder, "\n".join(map(json.dumps, rows)), "in.jsonl")
    again = read_table(copy(table, folder / f"out.{suffix}"), Layout(encoding="utf-8"))
    assert [{"id": row["id"], "text": row["text"]} for row in cells(again)] == rows
