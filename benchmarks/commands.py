"""Time each command on a small input and a tenfold one.

Those that call a server get one whose engine does no work. The others get the tiny checkpoint.
"""

import csv
import json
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

from benchmarks.report import table
from juece.tables import read_table, writer_for
from tests.servers import JUECE, TINY, Server

MAX_RATIO = 10
MIN_RATE, MAX_GROWTH = 2500, 1.1  # of `juece label`: rows for each second of its own CPU, and memory
FULL = 100_000  # rows, by which the buffers of `juece label` have filled
FORMATS = ("csv", "jsonl", "parquet", "xlsx")
TEAMS = dict.fromkeys(("billing", "technical", "sales", "other"), "")
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Who handles this?", "criteria": TEAMS},
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
}


class Cost(NamedTuple):
    seconds: float
    cpu: float  # seconds, without the server's
    peak: float  # resident MiB


def text(number: int) -> str:
    return f"Order {number * 7919:x} was charged twice. 订单重复扣款，请退款。"


def write_rows(path: Path, count: int) -> None:
    """No text is repeated. The idle engine picks each first option, which is right in 99 rows of 100."""
    with (plain := path.with_name("plain.csv")).open("w", encoding="utf-8", newline="") as file:
        rows = ((text(n), "billing" if n % 100 else "sales", "no") for n in range(count))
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


def run(command: str, suffix: str, size: int, target: str) -> Cost:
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
        writes = "--html" if command == "eval" else "--output"
        return measure(command, source, "--task", task, writes, output, "--target", target)


def cases(rows: int) -> Iterator[tuple[str, str, int]]:
    yield "decide", "characters", 300
    yield from (("label", suffix, rows) for suffix in FORMATS)
    yield from ((command, "csv", rows) for command in ("eval", "thresholds"))
    yield from ((command, "csv", rows // 50) for command in ("train", "calibrate"))


@click.command(help=__doc__)
@click.argument(
    "only", nargs=-1, type=click.Choice(["decide", "label", "eval", "thresholds", "train", "calibrate"])
)
@click.option("--rows", default=2000, type=click.IntRange(1000), help="Of the small input.")
def main(only: tuple[str, ...], rows: int) -> None:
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
            times = (f"{cost.seconds:.2f} s" for cost in (measure(command, "--help"), small, large))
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
