"""Tokens computed a second: Juece through gRPC, in rounds with ik_llama.cpp's bare pass, which has no server.

CHECKOUT is one of ikawrakow/ik_llama.cpp.

    python -m benchmarks.bare ~/ik_llama.cpp
"""

import json
import statistics
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks import limit, report, shapes, workloads
from benchmarks.contenders import Juece
from benchmarks.peers import install
from juece_server.model.opening import open_checkpoint
from juece_server.workers.resources import core_count

CALLS = {"single": 6, "bulk": 3, "triage": 2, "document": 1}  # in a round, one after another
TARGETS = {"bfloat16": 1.3, "int8": 2.5}


def through_grpc(server: Juece, requests: list[workloads.Request]) -> tuple[int, float]:
    """The mean number of tokens that a call computes, and the tokens a second."""
    turns = [server.run([request]) for request in requests]
    tokens = sum(turn.results[0].usage.computed_tokens for turn in turns)
    return round(tokens / len(turns)), tokens / sum(turn.seconds for turn in turns)


def bare(program: Path, file: Path, sizes: list[int], threads: int) -> list[float]:
    """The first pass of a process takes page faults, so it is not counted."""
    prompts = ",".join(map(str, [sizes[0], *sizes]))
    options = ["-m", file, "-t", threads, "-p", prompts, "-n", 0, "-r", 1, "-rtr", 1, "-o", "json"]
    done = subprocess.run([program, *map(str, options)], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{program} failed:\n{done.stderr[-4000:]}")
    return [test["avg_ts"] for test in json.loads(done.stdout[done.stdout.index("[\n") :])[1:]]


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--shape", type=click.Choice(list(shapes.SHAPES)), default="0.8b")
@click.option("--rounds", type=click.IntRange(1, 30), default=5)
def main(checkout: Path, shape: str, rounds: int) -> None:
    checkpoint, threads = open_checkpoint(shapes.build(shape)), core_count()
    program = install.ik_bench(checkout)
    files = {f"ik_llama.cpp, {kind}": install.ik_file(checkpoint, kind) for kind in ("BF16", "Q8_0")}
    work, rates = workloads.generate(seed=0), defaultdict(list)
    with ExitStack() as stack:
        servers = [Juece(stack, checkpoint.folder, precision) for precision in ("auto", "int8")]
        for server in servers:
            through_grpc(server, [work[name].requests[-1] for name in ("single", "bulk", "triage")])
        for n in range(rounds):
            turns = [work[name].requests[n * calls :][:calls] for name, calls in CALLS.items()]
            for server in servers:
                server.run([work["single"].requests[-2 - n]])  # uncounted, as the peer's first pass is
                sizes, found = zip(*(through_grpc(server, turn) for turn in turns), strict=True)
                rates[f"Juece, {server.precision}"].append(found)
            for name, file in files.items():
                rates[name].append(bare(program, file, sizes, threads))

    medians = {name: list(map(statistics.median, zip(*each, strict=True))) for name, each in rates.items()}
    best = list(map(max, *(medians[name] for name in files)))
    rows = [["Tokens in a call", *(f"{size:,}" for size in sizes)]]
    rows += [[name, *(f"{rate:,.0f}" for rate in each)] for name, each in medians.items()]
    for precision in (server.precision for server in servers):
        ratios = (ours / theirs for ours, theirs in zip(medians[f"Juece, {precision}"], best, strict=True))
        cells = (report.verdict(ratio, TARGETS.get(precision)) for ratio in ratios)
        most = limit.rate(precision, threads) / (2 * limit.weights(checkpoint)[0])
        rows += [
            [f"Juece, {precision}, against the best", *cells],
            [f"Limit, {precision}", *[f"{most:,.0f}"] * 4],
        ]
    click.echo(report.table(rows))


if __name__ == "__main__":
    main()
