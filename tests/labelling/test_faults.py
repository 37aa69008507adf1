"""Files that are easy to misread. LibreOffice saved each .ods and .xls from the .xlsx of that name."""

import csv
import datetime
import gzip
import json
import shutil
import subprocess
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from click.testing import CliRunner

from juece import InternalError, progress
from juece.task_file import load_task
from juece_cli import main
from tests.labelling.conftest import ADDED, chance
from tests.labelling.test_resume import stop_at
from tests.servers import JUECE

FAULTS = Path(__file__).with_name("faults")
THREE = ["I was charged twice", "The page will not load", "Please send the invoice again"]
BOOKS = ["xlsx", "xls", "ods"]


@pytest.fixture
def label(desk):
    """The input's own cells in each row of the output, and the rows' errors."""

    def label(name, *options, status=0):
        source = name if (desk / name).exists() else FAULTS / name
        desk.said = desk.label(*options, source=source, output="out.jsonl", status=status)
        rows = desk.rows("out.jsonl") if status != 1 else []
        for path in desk.folder.glob("out.jsonl*"):
            path.unlink()
        desk.errors = [row["error"] for row in rows]
        return [{key: cell for key, cell in row.items() if key not in ADDED} for row in rows]

    return label


def texts(rows, name="text"):
    return [row.get(name) for row in rows]


@pytest.mark.parametrize("suffix", ["txt", "csv", "tsv"])
@pytest.mark.parametrize(
    "lines",
    [
        (FAULTS / "header_in_text.txt").read_text().splitlines(),
        THREE,
        ["comment", "first", "second", "call|text|email"],
        ["comment", "first", "second", "I tried phone,text,email", "Sorry,late,again", "Ok,fine,thanks"],
        ["comment", "Hello, anyone", "phone; text; email", "no; luck; yet", "a; b; c", "d; e; f"],
        ["comment", "text", "more"],
        ["I tried phone, text, email", "Nothing works", "Still nothing"],
    ],
)
def test_messages_are_not_taken_for_a_header(desk, label, lines, suffix):
    desk.put("\n".join(lines), name := f"lines.{suffix}")
    label(name, status=1)
    assert "--header-row" in desk.said and "--no-header" in desk.said
    whole = () if suffix == "txt" else ("--separator", "none")
    assert texts(label(name, "--no-header", *whole)) == lines
    if lines[0] == "comment":
        assert texts(label(name, "--header-row", 1), "comment") == lines[1:]
        assert texts(label(name, "--text", "comment"), "comment") == lines[1:]


def test_lines_keep_their_quotation_marks(desk, label):
    desk.put('"Great"\n"never closed\n\na\tb\nend"\n', "in.txt")
    assert texts(label("in.txt", "--no-header")) == ['"Great"', '"never closed', "a\tb", 'end"']
    assert "blank rows left out: 1" in desk.said


def test_a_title_and_an_encoding_are_reported(desk, label):
    desk.put("工单导出\n三月\n\nid;text\n007;重复扣款，请退款\n".encode("gbk"))
    assert label("in.csv") == [{"id": "007", "text": "重复扣款，请退款"}]
    assert "rows 1 to 2 are left out" in desk.said and "read as gb18030" in desk.said


def test_two_separators_are_both_named(desk, label):
    desk.put("body;price, net\nlate;1,5\n")
    label("in.csv", status=1)
    assert "',' or ';'; name it with --separator" in desk.said
    assert label("in.csv", "--text", "body") == [{"body": "late", "price, net": "1,5"}]
    desk.put("1,late\n2,lost\n")
    assert label("in.csv", "--no-header", "--text", "column2")[0] == {"column1": "1", "column2": "late"}


def test_quotation_marks(desk, label):
    desk.put('text,who\na,"Bob" \n')
    for name in ("stray_quotes.csv", "in.csv"):
        label(name, status=3)
        assert "quotation marks" in desk.errors[0]
    desk.put('id,text,city,note\n1,"Size 5\\", blue",York\n')
    for name in ("backslash.csv", "backslash_shift.csv", "in.csv"):
        label(name, status=1)
        assert "row 2" in desk.said and "Spark" in desk.said
    desk.put('path,text\n"C:\\dir\\","a, b"\n')
    assert label("in.csv") == [{"path": "C:\\dir\\", "text": "a, b"}]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("old.xls", THREE),
        ("packed.csv.gz", THREE),
        ("array.json", THREE),
        ("parts.parquet", THREE * 2),
        ("parts.parquet/part-*.parquet", THREE * 2),
        ("strict.xlsx", THREE[:1]),
        ("empty_fill.xlsx", THREE[:1]),
        ("side_note.xlsx", THREE),
        ("x_escape.xlsx", ["The picture shot_x1200_a.jpg will not load"]),
        ("utf8_kosice.csv", [*(THREE * 7)[:20], "My parcel is stuck in Košice"]),
    ],
)
def test_ordinary_files(label, name, expected):
    assert texts(label(name)) == expected


def test_a_task_in_utf8():
    assert load_task(FAULTS / "micro.yaml").asks[0].instructions == "Is a dose in μg given?"


@pytest.mark.parametrize("book", BOOKS)
def test_workbooks(desk, label, book):
    (row,) = label(f"chinese_dates.{book}")
    assert [row[name] for name in ("d31", "d57", "d58", "t32")] == [*["2026-03-04"] * 3, "12:00:00"]
    assert texts(label(f"merged_down.{book}"), "product") == ["Kettle"] * 3
    first = {"id": 1, "text": THREE[0], "Customer name": "A. Person", "Customer city": "Leeds"}
    assert label(f"merged_header.{book}")[0] == first
    row = label(f"formats.{book}")[0]
    assert (row["share"], row["phone"], row["big"]) == (0.125, "0207 946 0000", 138001380001234)
    assert texts(label(f"error_cells.{book}", status=3))[2] == "#N/A"
    assert [bool(error) and "error value" in error for error in desk.errors] == [False, False, True, True]


@pytest.mark.parametrize("book", BOOKS)
def test_a_workbook_keeps_its_number_formats_and_links(desk, book):
    for name in ("formats", "links"):
        desk.label(source=FAULTS / f"{name}.{book}", output=f"{name}.xlsx")
    formats, links = (openpyxl.load_workbook(desk / f"{name}.xlsx").active for name in ("formats", "links"))
    shown = [(cell.value, cell.number_format.replace("\\", "").replace('""', "")) for cell in formats[2]]
    assert (shown[2], shown[7]) == ((0.125, "0.0%"), (2079460000, "0000 000 0000"))
    if book == "xlsx":
        original = openpyxl.load_workbook(FAULTS / "formats.xlsx").active
        assert shown[:12] == [(cell.value, cell.number_format) for cell in original[2]]
    assert (links["C2"].value, links["C2"].hyperlink.target) == ("open", "https://example.com/t/1")
    assert book == "xls" or links["D2"].hyperlink.target == "https://example.com/t/1"


def test_what_calamine_would_drop_or_change(desk, label):
    label("uncomputed.xlsx", status=3)
    assert "no stored result" in desk.errors[0]
    assert label("side_note.xlsx")[0]["column3"] == "ask Sam"
    with xlsxwriter.Workbook(desk / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "late", "Customer"])
        sheet.merge_range("C1:D1", "Customer")
        sheet.write_row(1, 2, ["name", "city"])
        sheet.write_row(2, 0, ["a", -0.25], book.add_format({"num_format": "h:mm"}))
        sheet.write_formula(3, 0, "=A3")  # stored as 0
    rows = label("in.xlsx", status=3)
    assert (texts(rows), rows[0]["late"]) == (["a", "=A3"], -0.25) and "no stored result" in desk.errors[1]
    assert "Customer city" in desk.label("--text", "none", source="in.xlsx", status=1)
    with xlsxwriter.Workbook(desk / "in.xlsx") as book:
        book.add_worksheet().write("A1", "text")
        book.worksheets()[0].write("XFD1048576", "far")
    label("in.xlsx", status=1)
    assert "stray cells" in desk.said


def test_a_group_above_the_header_tells_equal_names_apart(desk, label):
    with xlsxwriter.Workbook(desk / "in.xlsx") as book:
        sheet = book.add_worksheet()
        for place, group in (("A1:B1", "Ticket"), ("C1:D1", "Buyer"), ("E1:F1", "Seller")):
            sheet.merge_range(place, group)
        sheet.write_row("A2", ["id", "text", "name", "city", "name", "city"])
        sheet.write_row("A3", "abcdef")
    assert [*label("in.xlsx")[0]] == ["id", "text", "Buyer name", "Buyer city", "Seller name", "Seller city"]


def test_times_in_parquet(desk, label):
    assert texts(label("spark_int96.parquet"), "valid_to")[1] == "9999-12-31T00:00:00"
    desk.label(source=FAULTS / "spark_int96.parquet", output="out.parquet")
    assert pq.read_table(desk / "out.parquet")["valid_to"][1].as_py() == datetime.datetime(9999, 12, 31)
    row = label("pandas.parquet")[0]
    assert (row["td"], row["ts"], row["f32"]) == ("1:00:00", "2026-01-02T03:04:05+08:00", 0.1)
    pq.write_table(
        pa.table({"text": ["a"], "laps": pa.array([[10**9]], pa.list_(pa.duration("ns")))}),
        desk / "in.parquet",
    )
    assert label("in.parquet")[0]["laps"] == ["0:00:01"]
    fine = {"text": ["a"], "at": pa.array([1], pa.timestamp("ns")), "took": pa.array([-1], pa.duration("ns"))}
    pq.write_table(pa.table(fine), desk / "in.parquet", use_deprecated_int96_timestamps=True)
    assert [*label("in.parquet")[0].values()] == ["a", "1970-01-01T00:00:00.000000001", "-0:00:00.000000001"]


def test_parts_keep_their_folders_keys_and_all_their_columns(desk, label):
    for name, columns in {
        "shop=007/part-2": {"text": ["a"]},
        "shop=007/part-10": {"text": ["b"], "n": [1]},
    }.items():
        (desk / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), desk / "set" / name)
    for name in ("_SUCCESS", ".part-2.crc"):
        desk.put("", f"set/{name}")
    expected = [{"text": "a", "shop": "007", "n": None}, {"text": "b", "shop": "007", "n": 1}]
    assert label("set") == expected == label("set/shop=007/part-2", desk / "set/shop=007/part-10")
    (desk / "set/_delta_log").mkdir()
    label("set", status=1)
    assert "Delta" in desk.said


def test_json(desk, label, stub):
    rows = label("surrogate.jsonl", status=3)
    assert texts(rows, "id") == [1, 2, 3] and [bool(error) for error in desk.errors] == [True, False, False]
    for output in ("s.csv", "s.xlsx", "s.parquet"):
        desk.label(source=FAULTS / "surrogate.jsonl", output=output, status=3)
    assert desk.rows("s.csv")[1]["bio"] == "cut \\ud83d"
    stub.asked.clear()
    assert label("labelstudio.jsonl", "--text", "data.text")[0] == {"id": 1, "data": {"text": THREE[0]}}
    assert stub.asked == THREE
    label("labelstudio.jsonl", "--text", "data.txt", status=1)
    desk.put('{"messages": [{"content": "hi"}]}', "in.jsonl")
    assert label("in.jsonl", "--text", "messages.0.content") and stub.asked[-1] == "hi"
    desk.label(source=FAULTS / "nested.jsonl", output="out.parquet")
    assert pq.read_table(desk / "out.parquet", columns=["l", "o"]).to_pylist()[2] == {
        "l": ["b", "c"],
        "o": {"a": 1},
    }


def test_a_long_array_is_kept_to_the_letter(desk):
    rows = ",\r\n".join(f'  {{\r\n "text": "t{n % 9} ], ",\r\n "n": 1.10 }}' for n in range(5000))
    desk.put(f"\ufeff[\r\n{rows}\r\n]\r\n", "in.json")
    desk.label(source="in.json", output="out.json.gz")
    written = gzip.decompress((desk / "out.json.gz").read_bytes())
    assert written.count(b"1.10") == 5000 and json.loads(written)[-1]["spam_p_true"] == chance("t4 ], ")


def test_a_csv_keeps_its_separator(desk):
    desk.label(source=FAULTS / "semi.csv")
    with (desk / "out.csv").open() as file:
        assert list(csv.reader(file, delimiter=";"))[1][:3] == ["1", THREE[0], "12,50"]


def test_a_pipe_answers_each_row_as_it_comes(desk, stub):
    failures = ["c"]

    def fail_once(text):
        if text in failures:
            raise InternalError(failures.pop())

    stub.before = fail_once
    command = [*JUECE, "label", "-", "--task", desk / "task.json", "--target", desk.target]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as run:
        rows = []
        for line in ('{"text": "a", "n": 1.10}', "cut", '{"id": 3}', '{"text": "c"}'):
            print(line, file=run.stdin)
            rows.append(json.loads(run.stdout.readline()))
        run.stdin.close()
        assert run.stdout.read() == "" and run.wait() == 3
    assert texts(rows, "spam_p_true") == [chance("a"), None, None, chance("c")]
    assert rows[1]["error"].endswith(": cut") and rows[2]["id"] == 3 and desk.files() == ["task.json"]


def test_a_pipe_ends_quietly_when_its_reader_leaves(desk):
    command = [*JUECE, "label", "-", "--task", desk / "task.json", "--target", desk.target]
    with subprocess.Popen(
        command, bufsize=0, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    ) as run:
        run.stdout.close()
        run.stdin.write(b'{"text": "a"}\n')
        assert run.stderr.read() == b"" and run.wait() == 1


def test_either_end_may_be_a_pipe(desk):
    def run(source, output, lines=None):
        arguments = [source, "--task", desk / "task.json", "--output", output, "--target", desk.target]
        return CliRunner().invoke(main, ["label", *map(str, arguments)], input=lines, catch_exceptions=False)

    assert texts(map(json.loads, run(FAULTS / "old.xls", "-").stdout.splitlines())) == THREE
    assert run("-", desk / "out.csv", '{"text": "a"}').exit_code == 0 and texts(desk.rows()) == ["a"]
    assert "--prefix" in run("-", "-", '{"text": "a"}\n{"text": "b", "error": 1}').stderr
    assert "--text" in run("-", "-", '{"id": 1}\n{"text": "b"}').stderr
    assert "not JSON Lines" in run("-", "-", "id,text\n1,a").stderr
    assert run("-", "-", "").exit_code == 0


def test_a_run_goes_on_when_its_rows_read_differently(desk, stub):
    """As when the release, or a wrong option, took the first message for a header."""
    shutil.copy(FAULTS / "lines.txt", desk / "in.txt")
    stop_at(stub, THREE[2])
    desk.label("--header-row", 1, source="in.txt", status=1)
    said = desk.label(source="in.txt", status=1)
    assert "--no-header" in said and "answers so far" in said
    assert "rows: 3, distinct texts: 3" in desk.label("--no-header", source="in.txt")
    assert sorted(stub.asked) == sorted(THREE) and texts(desk.rows()) == THREE


def test_eval_reads_the_same_sources_and_logs_its_progress(desk, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    rows = [{"data": {"text": text}, "spam": chance(text) > 0.5} for text in THREE]
    (desk / "parts").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), desk / "parts" / "0.parquet")
    options = ["--text", "data.text", "--json", "--task", desk / "task.json", "--target", desk.target]
    for source in ("-", desk / "parts", desk / "parts" / "*.parquet"):
        arguments = ["eval", source, *options, "--save", desk / "run.json"]
        done = CliRunner().invoke(main, list(map(str, arguments)), input="\n".join(map(json.dumps, rows)))
        assert json.loads(done.stdout)["overall"]["accuracy"] == 1 and "3/3" in done.stderr
