"""Random tables, saved by other programs' means in every format, come back cell for cell or are refused."""

import csv
import gzip
import io
import json
import random
import re
import zipfile
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt

from juece import InvalidArgumentError
from juece.tables import Layout, read_table, writer_for

TABLES = 60  # for each format
PIECES = [
    *",;|\t\n\"'\\ =",
    "\r\n",
    ", ",
    '""',
    "text",
    "text",
    "Text",
    "state",
    "007",
    "1.10",
    "退款",
    "é",
    "_x0041_",
]
OUTPUTS = ["csv", "tsv", "txt", "csv.zst", "jsonl", "json", "jsonl.gz", "parquet", "xlsx"]
CAUSES = "Spark|the separator could be|is row 1 the header|quotation marks join"


def random_table(generator):
    """The header, then the rows. No cell is blank, since a row of such cells is left out."""

    def cell():
        text = "".join(generator.choices(PIECES, k=generator.randint(1, 4)))
        return text if text.strip() else cell()

    names = [
        generator.choice(["text", "body"]),
        *generator.sample(["id", "note", "城市"], generator.randint(0, 3)),
    ]
    generator.shuffle(names)
    return [names, *([cell() for _ in names] for _ in range(generator.randint(1, 6)))]


def delimited(separator, encoding="utf-8", pack=bytes):
    def save(path, grid, generator):
        quoting = generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        guarded = ([re.sub(r"^(?='+\s*=)", "'", cell) for cell in row] for row in grid)
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(guarded)
        path.write_bytes(pack(text.getvalue().encode(encoding)))

    return save


def records(grid):
    return [dict(zip(grid[0], row, strict=True)) for row in grid[1:]]


def save_lines(path, grid, generator):
    lines = "\n".join(json.dumps(record, ensure_ascii=generator.random() < 0.5) for record in records(grid))
    with pa.output_stream(path) as file:  # which compresses by the name
        file.write(lines.encode())


def save_array(path, grid, generator):
    path.write_text(json.dumps(records(grid), indent=generator.choice([None, 2])))


def save_parquet(path, grid, generator):
    pq.write_table(pa.Table.from_pylist(records(grid)), path)


def save_parts(path, grid, generator):
    path.mkdir()
    for number, row in enumerate(grid[1:]):
        save_parquet(path / f"{number}.parquet", [grid[0], row], generator)


def save_xlsx(path, grid, generator):
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(grid):
            sheet.write_row(number, 0, row)


def save_xls(path, grid, generator):
    sheet = (book := xlwt.Workbook()).add_sheet("rows")
    for number, row in enumerate(grid):
        for place, cell in enumerate(row):
            sheet.write(number, place, cell)
    book.save(path)


def save_ods(path, grid, generator):
    marks = {" ": "<text:s/>", "\t": "<text:tab/>", "\r": "&#13;", "\n": "</text:p><text:p>"}
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = ("".join(cell.format(escape(text, marks)) for text in row) for row in grid)
    spaces = (
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}>"
            '<office:body><office:spreadsheet><table:table table:name="a">'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )


GRIDS = {
    "comma.csv": delimited(","),
    "semicolon.csv": delimited(";", "utf-8-sig"),
    "bar.csv.gz": delimited("|", pack=gzip.compress),
    "in.tsv": delimited("\t"),
    "in.txt": delimited("\t", "utf-16"),
    "in.xlsx": save_xlsx,
    "in.xlsm": save_xlsx,
    "in.xls": save_xls,
    "in.ods": save_ods,
}
OTHERS = {"in.jsonl": save_lines, "in.jsonl.zst": save_lines, "in.json": save_array}
OTHERS |= {"in.parquet": save_parquet, "parts": save_parts}


def read(path, layout):
    table = read_table(path, layout)
    rows = list(table)
    if errors := [row.error for row in rows if row.error]:
        raise InvalidArgumentError(errors[0])
    return table, [row.cells for row in rows]


@pytest.mark.parametrize("name", GRIDS | OTHERS)
def test_a_random_table_comes_back_or_is_refused(tmp_path, name):
    refused = 0
    for seed in range(TABLES):
        generator, folder = random.Random(f"{name}{seed}"), tmp_path / str(seed)
        grid, output = random_table(generator), folder / f"out.{OUTPUTS[seed % len(OUTPUTS)]}"
        layout = Layout(("body",) * ("body" in grid[0]))
        title = [["Tickets of May"]] * (name in GRIDS and len(grid[0]) > 1 and generator.random() < 0.3)
        folder.mkdir()
        (GRIDS | OTHERS)[name](folder / name, title + grid, generator)
        try:
            table, cells = read(folder / name, layout)
            assert cells == records(grid), seed
            writer_for(output)(table, {"n": str}).write(output, lambda row: ["x"])
            assert read(output, layout)[1] == [record | {"n": "x"} for record in records(grid)], seed
        except InvalidArgumentError as error:
            assert any(cause in error.message for cause in CAUSES.split("|")), seed
            refused += 1
    assert refused <= TABLES // 10
