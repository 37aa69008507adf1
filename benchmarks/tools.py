"""Measure tool selection against a running server, beside BM25.

DATA is a JSONL file of labelled choices: `state`, one question whose `criteria` are tools, and `gold`, which
is a tool's name or `no_tool`. A question that all records share may be in a task.json beside it.

    juece serve starter --model near=sentence-transformers/all-MiniLM-L6-v2
    python -m benchmarks.tools accuracy bfcl_tools/dev.jsonl --lists own --lists all
    python -m benchmarks.tools speed bfcl_tools/dev.jsonl

    juece serve $(python -m benchmarks.shapes 0.8b) --model near=sentence-transformers/all-MiniLM-L6-v2
    python -m benchmarks.tools intents
"""

import itertools
import json
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import bm25s
import click
from scipy.stats import binomtest

from benchmarks import workloads
from benchmarks.report import table
from juece import Choice, Client
from juece.tools import Tool, ToolSelector
from juece.tools.asker import NO_TOOL
from juece.wire.targets import DEFAULT_TARGET

RANKING_MS = {"shortlist alone": 25, "shortlist and decider": 250}  # the targets, for 1,000 tools
INTENTS_SPEEDUP = 4

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")  # splits snake_case and camelCase names
VERBS = "inspect calibrate register retire clean label weigh photograph insure relocate repair reserve"
THINGS = "kiln loom anvil buoy lathe silo beehive turbine trellis crane winch forge dredger"
PLACES = "harbour quarry orchard foundry"


class Case(NamedTuple):
    request: str
    tools: list[Tool]
    gold: str


class Bench(NamedTuple):
    client: Client
    shortlist: str
    selectors: dict[str, ToolSelector]


def read(path: Path) -> list[Case]:
    """In a seeded order, so that any first part is a fair sample."""
    task = path.with_name("task.json")
    shared, cases = json.loads(task.read_bytes()) if task.exists() else {}, []
    for _, record in workloads.records(path):
        ((name, question),) = (shared | record)["questions"].items()
        tools = [Tool(key, about or "") for key, about in question["criteria"].items() if key != NO_TOOL]
        cases.append(Case(record["state"], tools, record["gold"][name]))
    return random.Random(0).sample(cases, len(cases))


def together(cases: list[Case]) -> list[Case]:
    """One catalogue, with a tool for each name. What fitted none of its own tools might fit one of these."""
    tools = list({tool.name: tool for case in cases for tool in case.tools}.values())
    return [case._replace(tools=tools) for case in cases if case.gold != NO_TOOL]


def drawn(cases: list[Case]) -> list[Case]:
    """Lists of four from the catalogue, of which every fourth lacks the right tool."""
    rng, lists = random.Random(0), []
    for number, (request, tools, gold) in enumerate(together(cases)):
        own = [tool for tool in tools if tool.name == gold and number % 4]
        listed = own + rng.sample([tool for tool in tools if tool.name != gold], 4 - len(own))
        lists.append(Case(request, rng.sample(listed, 4), gold if own else NO_TOOL))
    return lists


LISTS = {"own": list, "all": together, "drawn": drawn}


def selected(selector: ToolSelector, case: Case) -> list[str]:
    return [match.tool.name for match in selector.rank(case.request, case.tools)]


def by_cosine(bench: Bench, case: Case) -> list[str]:
    """A plain choice put to the embedding model, with no words matched and no "no tool"."""
    question = Choice("", {tool.name: tool.description for tool in case.tools})
    found = (
        bench.client.decide(case.request, {"q": question}, model=bench.shortlist).answers["q"].probabilities
    )
    return sorted(found, key=found.get, reverse=True)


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
        return "–"
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{statistics.mean(hits):.1%} ({100 * low:.0f}–{100 * high:.0f})"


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


def catalogue(cases: list[Case], size: int) -> list[Tool]:
    """The records' tools, then made-up ones if those run out."""
    real = {(tool.name, tool.description): tool for case in cases for tool in case.tools}
    made_up = (
        Tool(f"{verb}_{place}_{thing}_{n}", f"{verb.title()} a {thing} at the {place}, given its id.")
        for n in itertools.count()
        for verb, thing, place in itertools.product(VERBS.split(), THINGS.split(), PLACES.split())
    )
    return list(itertools.islice(itertools.chain(real.values(), made_up), size))


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - start)


@click.group(help=__doc__)
@click.option("--target", default=DEFAULT_TARGET, help="The server's HOST:PORT. Its default model decides.")
@click.option("--shortlist", default="near", help="The name of its embedding model.")
@click.pass_context
def main(context: click.Context, target: str, shortlist: str) -> None:
    both, near = (
        context.with_resource(Client(target, model=name, timeout=1800)) for name in (None, shortlist)
    )
    info = both.info()
    click.echo(f"{info.model}, {info.precision} on {info.device}")
    selectors = ToolSelector(near), ToolSelector(both, shortlist=shortlist)
    context.obj = Bench(both, shortlist, dict(zip(RANKING_MS, selectors, strict=True)))


FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@main.command()
@click.argument("data", type=FILE)
@click.option(
    "--lists",
    type=click.Choice(list(LISTS)),
    multiple=True,
    default=["own"],
    help="Each record's own tools, all records' tools together, or a few drawn from those.",
)
@click.option("--count", type=click.IntRange(1), help="The size of the sample.  [default: all]")
@click.pass_obj
def accuracy(bench: Bench, data: Path, lists: tuple[str, ...], count: int | None) -> None:
    """Rank the tools for each record. A wrong "no tool" is a miss. Brackets hold 95% Wilson intervals."""
    methods = {"BM25": bm25, "cosine": partial(by_cosine, bench)}
    methods |= {name: partial(selected, selector) for name, selector in bench.selectors.items()}
    for kind in lists:
        cases = LISTS[kind](read(data))[:count]
        title = f"{kind}: up to {max(len(case.tools) for case in cases)} tools"
        rows = [[title, "records", "top-1", "top-5", "no tool, rightly", "no tool, wrongly"]]
        for name, method in methods.items():
            with click.progressbar(cases, label=name, file=sys.stderr) as progress:
                rows.append(scores(name, cases, list(map(method, progress))))
        click.echo(f"\n{table(rows)}")


@main.command()
@click.argument("data", type=FILE)
@click.option("--size", type=click.IntRange(1), default=1000, help="The number of tools.")
@click.option("--count", type=click.IntRange(2), default=100, help="Requests to time.")
@click.pass_obj
def speed(bench: Bench, data: Path, size: int, count: int) -> None:
    """Time `rank` on one catalogue, a request at a time. On a fresh server the first embeds the tools."""
    cases = read(data)
    tools, rows, missed = catalogue(cases, size), [[f"{size:,} tools", "first ms", "median", "90%"]], []
    for name, selector in bench.selectors.items():
        first, *times = (milliseconds(selector.rank, case.request, tools) for case in cases[: count + 1])
        median = statistics.median(times)
        rows.append(
            [name, *(f"{one:,.1f}" for one in (first, median, statistics.quantiles(times, n=10)[-1]))]
        )
        missed += [f"{name}: the target is {RANKING_MS[name]} ms"] * (
            size <= 1000 and median > RANKING_MS[name]
        )
    click.echo(table(rows))
    if missed:
        raise click.ClickException("; ".join(missed))


@main.command()
@click.argument("file", type=FILE, required=False)
@click.option("--count", type=click.IntRange(1), default=5, help="Requests to time.")
@click.pass_obj
def intents(bench: Bench, file: Path | None, count: int) -> None:
    """Time the `intents` workload, or the choices in FILE, as a tournament and with the shortlist."""
    workload = workloads.read([file])[file.stem] if file else workloads.generate(0)["intents"]
    medians = []
    # Each way has its own requests, since the other would have left their states in the cache.
    for turn, shortlist in enumerate((None, bench.shortlist)):
        play, requests = partial(bench.client.tournament, shortlist=shortlist), workload.requests[turn::2]
        times = [
            milliseconds(play, one["state"], *one["questions"].values()) for one in requests[: count + 1]
        ]
        medians.append(statistics.median(times[1:]))
    ratio = medians[0] / medians[1]
    click.echo(
        f"A median of {medians[0]:,.0f} ms, and {medians[1]:,.0f} with the shortlist: {ratio:.1f} times."
    )
    if ratio < INTENTS_SPEEDUP:
        raise click.ClickException(f"the target is {INTENTS_SPEEDUP} times")


if __name__ == "__main__":
    main()
