"""Faults and changing models under long streams, then callers that could stall the others."""

import signal
import statistics
from contextlib import ExitStack
from itertools import islice

import click
import psutil

from benchmarks import shapes
from benchmarks.serving import neighbours, rollouts
from benchmarks.serving.common import comments, judge
from juece import Noul
from tests.servers import TINY, Server, free_port

ITEMS, TEXTS = 100_000, 1009
QUESTIONS = {"q": Noul("好吗？")}
# At which item each fault comes. The last third has none, so that a leak in a worker has time to show.
RESTART, KILLS, RELOADS = 10_000, (5_000, 20_000, 35_000, 50_000), (25_000, 42_000, 60_000)


def megabytes(*processes):
    return sum(process.memory_info().rss for process in processes) / 1e6


def faults():
    """100,000 items on the tiny model, while workers are killed and the server reloads and restarts."""
    options = (TINY, "--precision", "float32", "--workers", 2, "--cache-mb", 64, "--port", free_port())
    texts = list(islice(comments(0, 4), TEXTS))
    wrong = count = 0
    ours, theirs = [], []
    with ExitStack() as stack:
        server = stack.enter_context(Server(*options))
        client = stack.enter_context(server.client())
        expected = [client.decide(text, QUESTIONS).answers["q"].noul for text in texts]  # each one alone
        for item in client.decide_stream((texts[number % TEXTS] for number in range(ITEMS)), QUESTIONS):
            right = item.result and abs(item.result.answers["q"].noul - expected[count % TEXTS]) < 2e-4
            wrong += item.id != str(count) or not right
            count += 1
            if count == RESTART:
                server.stop()
                server = stack.enter_context(Server(*options))
            elif count in KILLS:
                server.workers()[-1].kill()
            elif count in RELOADS:
                server.process.send_signal(signal.SIGHUP)
            if count % 1000 == 0 and count > 2 * RESTART:
                ours.append(megabytes(psutil.Process(), psutil.Process(server.process.pid)))
                theirs += [megabytes(*server.workers())] if count > 0.75 * ITEMS else []
        restarts, reloads = (
            server.metric("worker_restarts_total"),
            server.metric("reloads_total", outcome="done"),
        )
    lines = [
        (f"{count:,} items answered, {wrong} wrong or out of place", (count, wrong) == (ITEMS, 0)),
        (
            f"after the restart: {restarts:.0f} workers replaced, {reloads:.0f} reloads",
            restarts > 0 and reloads > 0,
        ),
    ]
    for name, samples in (("client and front", ours), ("workers", theirs)):
        early, late = statistics.median(samples[:8]), statistics.median(samples[-8:])
        lines.append(
            (f"{name}: {early:.0f} MB early, {late:.0f} MB late (target: within 10%)", late < 1.1 * early)
        )
    return lines


@click.command()
@click.argument("part", type=click.Choice(["faults", "rollouts", "neighbours"]), required=False)
@click.option("--model", help="For the neighbours; it needs a span head.  [default: the 0.8B shape]")
@click.option("--seconds", default=3.0, help="Beside each neighbour.")
@click.option("--only", default="", help="Only the neighbours with this in their name.")
def main(part, model, seconds, only):
    """Run all parts, or one."""
    judge(
        *(faults() if part in (None, "faults") else ()),
        *(rollouts.measure() if part in (None, "rollouts") else ()),
        *(
            neighbours.measure(model or shapes.build("0.8b"), seconds, only)
            if part in (None, "neighbours")
            else ()
        ),
    )


if __name__ == "__main__":
    main()
