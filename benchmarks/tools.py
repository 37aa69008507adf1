"""Measure tool selection against a running server, beside BM25.

DATA is a JSONL file of labelled choices: `state`, one question whose `criteria` are tools, and `gold`, which
is a tool's name or `no_tool`.

    python -m benchmarks.tools accuracy bfcl_tools/dev.jsonl
    python -m benchmarks.tools scale bfcl_tools/dev.jsonl --size 10 20 --size 300 6 --size 1000 4
"""

import itertools
import random
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple, get_args

import bm25s
import click
from scipy.stats import binomtest

from benchmarks.report import table
from benchmarks.workloads import records
from juece import Client
from juece._client.connection import DEFAULT_TARGET
from juece.tools import Outcome, Tool, ToolSelector
from juece.tools.ranking import NO_TOOL

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")  # splits snake_case and camelCase names
VERBS = "inspect calibrate register retire clean label weigh photograph insure relocate repair reserve"
THINGS = "kiln loom anvil buoy lathe silo beehive turbine trellis crane winch forge dredger"
PLACES = "harbour quarry orchard foundry"


class Case(NamedTuple):
    request: str
    tools: list[Tool]
    gold: str


def read(path: Path) -> list[Case]:
    """In a seeded order, so that any first part is a fair sample. All tools are in the most lenient tier."""
    cases = []
    for _, record in records(path):
        ((name, question),) = record["questions"].items()
        described = question["criteria"].items()
        tools = [Tool(key, about or "", tier="read") for key, about in described if key != NO_TOOL]
        cases.append(Case(record["state"], tools, record["gold"][name]))
    return random.Random(0).sample(cases, len(cases))


def bm25(case: Case) -> list[str]:
    """The tools that share a word with the request, best first."""
    texts = [case.request, *(f"{tool.name} {tool.description}" for tool in case.tools)]
    spaced = [" ".join(WORD.findall(text)) for text in texts]
    query, *corpus = bm25s.tokenize(spaced, stopwords="en", return_ids=False, show_progress=False)
    if not query:
        return []
    index = bm25s.BM25()
    index.index(corpus, show_progress=False)
    scored = sorted(zip(index.get_scores(query), case.tools, strict=True), key=lambda pair: -pair[0])
    return [tool.name for score, tool in scored if score > 0]


def share(hits: list[bool]) -> str:
    if not hits:
        return "no cases"
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{statistics.mean(hits):.0%} ({100 * low:.0f}–{100 * high:.0f})"


def scores(name: str, cases: list[Case], rankings: list[list[str]]) -> list[str]:
    pairs = list(zip(cases, rankings, strict=True))
    fitting = [(case.gold, ranking) for case, ranking in pairs if case.gold != NO_TOOL]
    return [
        name,
        f"{len(fitting)} + {len(pairs) - len(fitting)}",
        *(share([gold in ranking[:top] for gold, ranking in fitting]) for top in (1, 5)),
        share([not ranking for case, ranking in pairs if case.gold == NO_TOOL]),
        share([not ranking for _, ranking in fitting]),
    ]


def enlarge(case: Case, cases: list[Case], size: int, rng: random.Random) -> Case:
    """The case's own tools, then other cases' tools, then made-up ones if those run out."""
    own = sorted(case.tools, key=lambda tool: tool.name != case.gold)
    names = {tool.name for tool in own}
    others = {(t.name, t.description): t for other in cases for t in other.tools if t.name not in names}
    made_up = [
        Tool(
            f"{verb}_{place}_{thing}", f"{verb.title()} a {thing} at the {place}, given its id.", tier="read"
        )
        for verb, thing, place in itertools.product(VERBS.split(), THINGS.split(), PLACES.split())
    ]
    tools = [*own, *rng.sample(list(others.values()), len(others)), *made_up][:size]
    if len(tools) < size:
        raise click.ClickException(f"the data gives only {len(tools)} tools, not {size}")
    return case._replace(tools=rng.sample(tools, size))


@click.group()
@click.option("--target", default=DEFAULT_TARGET, help="The server's HOST:PORT.")
@click.pass_context
def main(context: click.Context, target: str) -> None:
    client = context.with_resource(Client(target, timeout=1800))
    info = client.info()
    click.echo(f"{info.model}, {info.precision} on {info.device}\n")
    context.obj = ToolSelector(client)


data = click.argument("data", type=click.Path(exists=True, dir_okay=False, path_type=Path))


@main.command()
@data
@click.option("--count", type=click.IntRange(1), help="The size of the sample.  [default: all]")
@click.pass_obj
def accuracy(selector: ToolSelector, data: Path, count: int | None) -> None:
    """Rank each record's own tools. Brackets hold 95% Wilson intervals."""
    cases, rng = read(data), random.Random(0)
    sample = cases[:count]
    with click.progressbar(sample, file=sys.stderr) as progress:
        ranked = [[match.tool.name for match in selector.rank(c.request, c.tools)] for c in progress]
    shuffled = [[tool.name for tool in rng.sample(case.tools, len(case.tools))] for case in cases]
    rows = [
        ["", "records", "top-1", "top-5", "no tool, rightly", "no tool, wrongly"],
        scores("Juece", sample, ranked),
        scores("BM25", sample, list(map(bm25, sample))),
        scores("BM25, all records", cases, list(map(bm25, cases))),
        scores("Random order, all records", cases, shuffled),
    ]
    click.echo(table(rows))


@main.command()
@data
@click.option(
    "--size",
    "sizes",
    type=(click.IntRange(1), click.IntRange(1)),
    multiple=True,
    default=[(10, 100), (300, 100), (1000, 100)],
    help="A number of tools, and how many requests to make with it.",
)
@click.pass_obj
def scale(selector: ToolSelector, data: Path, sizes: list[tuple[int, int]]) -> None:
    """Time the whole gate on larger catalogues, one request at a time, and count its outcomes."""
    cases, outcomes = read(data), get_args(Outcome)
    selector.select("Warm up.", cases[-1].tools)
    rows = [["tools", "requests", "median s", "slowest s", "tokens", "right pick", "wrong calls", *outcomes]]
    for size, count in sizes:
        rng, seconds, tokens, counts = random.Random(size), [], [], Counter()
        for case in [enlarge(case, cases, size, rng) for case in cases[:count]]:
            start = time.perf_counter()
            selection = selector.select(case.request, case.tools)
            seconds.append(time.perf_counter() - start)
            tokens.append(selection.usage.computed_tokens)
            right = (selection.tool.name if selection.tool else NO_TOOL) == case.gold
            counts.update({selection.outcome: 1, "right": right})
            counts["wrong"] += selection.outcome == "call" and not right
        timings = [f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"]
        tallies = [str(int(counts[key])) for key in ("right", "wrong", *outcomes)]
        rows.append([f"{size:,}", str(len(seconds)), *timings, f"{statistics.median(tokens):,.0f}", *tallies])
    click.echo(table(rows))


if __name__ == "__main__":
    main()
