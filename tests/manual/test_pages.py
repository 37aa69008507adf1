"""What the manual names exists: pages, headings, files, commands, options and metrics."""

import re
import shlex
from collections import Counter
from importlib.util import find_spec

import click
import pytest

from juece_cli import main
from juece_server.metrics import REGISTRY
from tests.manual.pages import PAGES, blocks, commands, prose, read
from tests.servers import ROOT

LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(read(path)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def subcommands(group=main):
    context = click.Context(group)
    return {name: group.get_command(context, name) for name in group.list_commands(context)}


def options(command):
    return {"--help", *(name for one in command.params for name in (*one.opts, *one.secondary_opts))}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in LINK.findall(prose(read(page))):
        path = (ROOT / page).parent / file if file else ROOT / page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{file}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    linked = {file for file, _ in LINK.findall(read("README.md"))}
    assert set(PAGES) - linked == {"README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_commands_take_the_options_that_are_shown(page):
    text = read(page)
    lines = [line for block in blocks(text) if block.language == "sh" for line in commands(block.code)]
    lines += re.findall(r"`(juece [^`]+)`", prose(text))
    for found in filter(None, (re.search(r"(?:^|\s)juece (.+)", line, re.DOTALL) for line in lines)):
        words, command = shlex.split(found[1], comments=True), main
        while words and isinstance(command, click.Group):
            command = subcommands(command)[words.pop(0)]
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= options(command), found[0]


def test_the_options_that_are_named_alone_exist():
    every = [*subcommands().values(), *subcommands(subcommands()["dialogue"]).values()]
    guides = [page for page in PAGES if page != "docs/performance.md"]  # it has other programs' options
    named = {name for page in guides for name in re.findall(r"`(--[a-z-]+)", prose(read(page)))}
    assert named - set().union(*map(options, every)) == set()


def test_the_benchmarks_that_are_named_exist():
    named = {name for page in PAGES for name in re.findall(r"python -m (benchmarks[.\w]+)", read(page))}
    assert {name for name in named if "NAME" not in name and not find_spec(name)} == set()


def test_every_metric_is_described():
    served = {one.name + "_total" * (one.type == "counter") for one in REGISTRY.collect()}
    described = set(re.findall(r"`(juece_\w+)`", read("docs/monitoring.md")))
    assert described == {name for name in served if name.startswith("juece_")}


def test_the_chinese_readme_has_the_same_parts_links_and_figures():
    def outline(page):
        text = read(page)
        words = prose(text)
        return {
            "blocks": [block.language for block in blocks(text)],
            "lines": re.findall(r"(?m)^(#+|\||-)", words),
            "links": Counter(file for file, _ in LINK.findall(words) if not file.startswith("README")),
            "figures": Counter(re.findall(r"\d+(?:\.\d+)?", words)),
        }

    assert outline("README.zh.md") == outline("README.md")
