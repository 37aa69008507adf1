"""Time a short call while other processes spin on the same cores.

MODEL is anything that `juece serve` takes, or a shape such as 0.8b. Run it in a container to add a CPU quota.

    python -m benchmarks.busy starter
"""

import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import cycle

import click

from benchmarks import report, shapes, workloads
from benchmarks.process import Process, serve
from juece_server.workers.resources import core_count

TARGETS = {0.5: 2, 1: 3}  # by busy processes for each core: how many times as slow a call may be
SPIN = "print(flush=True)\nwhile True: pass"


@click.command(help=__doc__)
@click.argument("model")
@click.option("--precision", default="auto")
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--seconds", type=float, default=1.5, help="Of each round, for each number of busy processes.")
def main(model: str, precision: str, rounds: int, seconds: float) -> None:
    counts = {0: None} | {max(int(share * core_count()), 1): most for share, most in TARGETS.items()}
    seeds = (workloads.generate(seed)["single"].requests for seed in cycle(range(1000)))
    requests, times = (request for each in seeds for request in each), defaultdict(list)
    with ExitStack() as stack:
        _, client = serve(stack, shapes.build(model) if model in shapes.SHAPES else model, precision)
        for _ in range(3):
            client.decide(**next(requests))
        for count in list(counts) * rounds:
            with ExitStack() as spinners:
                for _ in range(count):
                    spinners.enter_context(Process(sys.executable, "-Sc", SPIN)).read()
                end = time.perf_counter() + seconds
                while time.perf_counter() < end:
                    request, start = next(requests), time.perf_counter()
                    client.decide(**request)
                    times[count].append(time.perf_counter() - start)
    means = {count: statistics.mean(each) for count, each in times.items()}
    rows = [
        ["Busy processes", *map(str, counts)],
        ["Mean, ms", *(f"{mean * 1e3:.1f}" for mean in means.values())],
        ["Times as slow", *(report.verdict(means[n] / means[0], most, True) for n, most in counts.items())],
    ]
    click.echo(report.table(rows))


if __name__ == "__main__":
    main()
