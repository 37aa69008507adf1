"""Libraries name fields in their messages, and each front end words them."""

import ast
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from juece.errors import reword
from juece.values import quote
from juece_cli import main

ROOT = Path(__file__).parent.parent
LIBRARIES = ["client_py/juece", "server"]
FLAG = re.compile(r"(?<![\w-])--[a-z]")
# Command lines of other programs.
COMMAND_LINES = {"snippets.py"}


def test_no_library_names_a_flag():
    named = [
        f"{path}:{node.lineno}"
        for library in LIBRARIES
        for path in (ROOT / library).rglob("*.py")
        if path.name not in COMMAND_LINES
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and FLAG.search(re.sub("`ray [^`]*`", "", str(node.value)))
    ]
    assert named == []


@pytest.mark.parametrize(
    ("message", "worded"),
    [
        ("give `header_row`", "give --header-row"),
        (
            "the file's name, as `gold=QUESTION=COLUMN`; it's 'a'",
            "the file's name, as --gold QUESTION=COLUMN; it's 'a'",
        ),
        ("see `juece eval`, or `other`", "see `juece eval`, or `other`"),
    ],
)
def test_a_front_end_words_the_fields_that_it_has(message, worded):
    assert reword(message, {"header_row": "--header-row", "gold": "--gold"}) == worded


@pytest.mark.parametrize("text", ["`gold`", "it's `gold`", "'\" `gold` \\"])
def test_quoted_text_is_not_reworded(text):
    assert reword(f"{quote(text)} is not `gold`", {"gold": "--gold"}) == f"{quote(text)} is not --gold"


def test_a_command_names_its_flags(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b,q\n1,2,yes\n")
    (tmp_path / "task.json").write_text('{"questions": {"q": {"type": "noul", "instructions": "?"}}}')
    done = CliRunner().invoke(main, ["eval", f"{tmp_path}/rows.csv", "--task", f"{tmp_path}/task.json"])
    assert "name the column to read with --text; the columns are" in done.stderr
