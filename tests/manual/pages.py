"""The manual's pages, and the blocks of code in them."""

import re
import textwrap
from typing import NamedTuple

from tests.servers import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "server/juece_server/starter/*.md")
    for path in ROOT.glob(pattern)
)
_FENCED = re.compile(r"^( *)```(\w+)\n(.*?)^\1```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str
    output: str | None  # a block of text that follows at once shows what the code prints


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(text):
    return [Block(found[2], textwrap.dedent(found[3]), found[4]) for found in _FENCED.finditer(text)]


def prose(text):
    return _FENCED.sub("", text)


def commands(script):
    """A script's commands. One goes on after a backslash, and to the end of a quotation or a document."""
    return re.findall(r"(?m)^(?:.*<<'END'\n(?:.*\n)*?END$|(?:'[^']*'|\\\n|.)+)", script)
