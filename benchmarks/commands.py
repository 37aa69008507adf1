"""Time each command on a small input and a tenfold one, or with --families a call to each family.

Those that call a server get one whose engine does no work. `fit` gets its own base, and the others the tiny
checkpoint.
"""

import asyncio
import csv
import itertools
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import click
import psutil
import pyarrow.parquet as pq
from mcp import ClientSession, StdioServerParameters, stdio_client

from benchmarks.report import table
from juece import Choice
from juece.tables import read_table, writer_for
from juece_server import Pipeline
from tests.servers import JUECE, TINY, Server

MAX_RATIO = 10
MIN_RATE, MAX_GROWTH = 2500, 1.1  # of `juece label`: rows for each second of its own CPU, and memory
FULL = 100_000  # rows, by which the buffers of `juece label` have filled
AGREEING = "label --agreement 95%"
FORMATS = ("csv", "jsonl", "parquet", "xlsx")
TEAMS = dict.fromkeys(("billing", "technical", "sales", "other"), "")
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Who handles this?", "criteria": TEAMS},
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
}


REAL = {
    "NLI": "cross-encoder/nli-deberta-v3-small",
    "embedding": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "match and reread": "starter",
}
RANDOM = {
    "laya": "laya-multilingual",
    "decider": "decider-0.8b",
    "kev": "kev-0.8b",
    "Pointer": "pointer-0.8b",
}
SIZES = {"5 options on 4 sentences": (4, 5), "Tenfold text": (40, 5), "Tenfold options": (4, 50)}


class Cost(NamedTuple):
    seconds: float
    cpu: float  # seconds, without the server's
    peak: float  # resident MiB


def text(number: int) -> str:
    return f"Order {number * 7919:x} was charged twice. 订单重复扣款，请退款。"


def write_rows(path: Path, count: int) -> None:
    """No text is repeated. The idle engine picks each first option, which is right in 99 rows of 100."""
    with (plain := path.with_name("plain.csv")).open("w", encoding="utf-8", newline="") as file:
        rows = ((text(n), *(("billing", "no") if n % 100 else ("sales", "yes"))) for n in range(count))
        csv.writer(file).writerows([("text", "gold_team", "gold_urgent"), *rows])
    writer_for(path)(read_table(plain), {"id": int}).write(path, lambda row: [row.number])
    if path.suffix == ".parquet":
        pq.write_table(pq.read_table(path), path)  # as one large row group, which is most programs' default


def measure(*arguments: object) -> Cost:
    with tempfile.TemporaryFile("w+") as said:
        start, cpu, peak = time.perf_counter(), 0, 0
        child = psutil.Popen([*JUECE, *map(str, arguments)], stdout=said, stderr=subprocess.STDOUT)
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                cpu, peak = sum(child.cpu_times()[:2]), max(peak, child.memory_info().rss)
            time.sleep(0.005)
        if child.returncode:
            said.seek(0)
            raise click.ClickException(said.read())
    return Cost(time.perf_counter() - start, cpu, peak / 2**20)


async def use_mcp(calls: int, target: str) -> Cost:
    start, (program, *arguments) = time.perf_counter(), map(str, [*JUECE, "mcp", "--target", target])
    started = StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    async with stdio_client(started) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        for number in range(calls):
            result = await session.call_tool("decide", {"state": text(number), "questions": QUESTIONS})
            if result.is_error:
                raise click.ClickException(str(result.content))
        child = next(one for one in psutil.Process().children() if "mcp" in one.cmdline())
        return Cost(time.perf_counter() - start, sum(child.cpu_times()[:2]), child.memory_info().rss / 2**20)


def run(command: str, suffix: str, size: int, target: str) -> Cost:
    if command == "mcp":
        return asyncio.run(use_mcp(size, target))
    if command == "decide":
        return measure(command, (text(size) * size)[:size], "-q", "Is it urgent?", "--target", target)
    with tempfile.TemporaryDirectory() as folder:
        source, task, output = (Path(folder, name) for name in (f"in.{suffix}", "task.json", f"out.{suffix}"))
        write_rows(source, size)
        task.write_text(json.dumps({"questions": QUESTIONS}))
        if command == "train":
            return measure(command, source, "--task", task, "--base", TINY, "--epochs", 1, "--output", output)
        if command == "calibrate":
            return measure(command, TINY, source, "--task", task, "--output", output)
        if command == "fit":
            return measure(command, source, "--task", task, "--output", output)
        if command == "review":
            measure("label", source, "--task", task, "--output", output, "--target", target)
            sheet = output.with_name("sheet.xlsx")
            return measure(command, output, "--task", task, "--for", "training", "--output", sheet)
        writes = "--html" if command == "eval" else "--output"
        return measure(*command.split(), source, "--task", task, writes, output, "--target", target)


def families() -> Iterator[list[str]]:
    """Milliseconds and computed tokens of a call in this process, on a new text and with known options."""
    from benchmarks import published_shapes, shapes  # they import torch

    numbers = itertools.count(1)
    random = {name: published_shapes.build(shape) for name, shape in RANDOM.items()}
    for family, model in (REAL | random | {"state first": shapes.build("0.8b")}).items():
        row = [family, Path(model).name]
        with Pipeline.from_pretrained(model) as pipeline:
            for sentences, options in SIZES.values():
                asked = {"q": Choice("Who handles this?", {f"team {n}": None for n in range(options)})}
                pipeline.decide("Hello", asked)
                state, start = " ".join(map(text, itertools.islice(numbers, sentences))), time.perf_counter()
                tokens = pipeline.decide(state, asked).usage.computed_tokens
                row.append(f"{1000 * (time.perf_counter() - start):,.0f} ({tokens:,})")
        click.echo(" ".join(row), err=True)
        yield row


def cases(rows: int) -> Iterator[tuple[str, str, int]]:
    yield "decide", "characters", 300
    yield from (("label", suffix, rows) for suffix in FORMATS)
    yield from ((command, "csv", rows) for command in (AGREEING, "review", "eval", "thresholds"))
    yield "fit", "csv", rows // 5
    yield "mcp", "calls", rows // 20
    yield from ((command, "csv", rows // 50) for command in ("train", "calibrate"))


@click.command(help=__doc__)
@click.argument("only", nargs=-1, type=click.Choice(list(dict.fromkeys(name for name, *_ in cases(0)))))
@click.option("--rows", default=2000, type=click.IntRange(1000), help="Of the small input.")
@click.option("--families", "by_family", is_flag=True, help="Time the families, not the commands.")
def main(only: tuple[str, ...], rows: int, by_family: bool) -> None:
    if by_family:
        click.echo(table([["Family", "Model", *SIZES], *families()]))
        return
    lines = [
        ["Command", "Small input", "`--help`", "Small", "Tenfold", "Ratio", "Own CPU, tenfold", "Peak MiB"],
        ["`juece`", "", f"{measure('--help').seconds:.2f} s", *[""] * 5],
    ]
    missed = []
    with Server(TINY, "--engine", "benchmarks.serving.idle_engine") as server:
        for command, kind, size in cases(rows):
            if only and command not in only:
                continue
            small, large = (run(command, kind, count, server.target) for count in (size, 10 * size))
            given, ratio = f"{size:,} {kind}" + " rows" * (kind in FORMATS), large.seconds / small.seconds
            times = (
                f"{cost.seconds:.2f} s" for cost in (measure(command.split()[0], "--help"), small, large)
            )
            own = f"{large.cpu:.2f} s", f"{small.peak:.0f} to {large.peak:.0f}"
            lines.append([f"`{command}`", given, *times, f"{ratio:.1f}", *own])
            slow, grows = (
                10 * size < MIN_RATE * large.cpu,
                size >= FULL and large.peak > MAX_GROWTH * small.peak,
            )
            if ratio > MAX_RATIO or (command == "label" and kind != "xlsx" and (slow or grows)):
                missed.append(f"{command} on {given}")
    click.echo(table(lines))
    if missed:
        raise click.ClickException(f"a target is missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
