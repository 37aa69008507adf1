"""The span head's share of an Extract call, on the 0.8B shape, with the types already in the cache.

python -m benchmarks.spans [--precision int8]
"""

import random
import statistics
import time
from itertools import product
from unittest.mock import patch

import click

from benchmarks import shapes, workloads
from benchmarks.report import table
from juece_server import Pipeline
from juece_server.model.span_head import SpanHead

TYPES, WORDS = (3, 50, 500), {24: 9, 474: 2}  # and the calls on texts of so many


@click.command(help=__doc__)
@click.option("--precision", default="int8", show_default=True)
def main(precision: str) -> None:
    spent, find, rng, rows = [], SpanHead.find, random.Random(0), []

    def timed(*arguments):
        start, spans = time.perf_counter(), find(*arguments)
        spent.append(time.perf_counter() - start)
        return spans

    with (
        patch.object(SpanHead, "find", timed),
        Pipeline.from_pretrained(shapes.build("0.8b"), precision=precision) as pipeline,
    ):
        for count, words in product(TYPES, WORDS):
            types, calls, shares = [f"类{number}" for number in range(count)], [], []
            pipeline.extract("一", types)
            for _ in range(WORDS[words]):
                spent.clear()
                text, start = workloads.text(rng, words), time.perf_counter()
                pipeline.extract(text, types)
                calls.append(time.perf_counter() - start)
                shares.append(sum(spent) / calls[-1])
            rows.append(
                [
                    count,
                    len(text),
                    f"{1000 * statistics.median(calls):,.0f}",
                    f"{statistics.median(shares):.1%}",
                ]
            )
    click.echo(
        table([["Types", "Characters", "ms a call", "The head's share"], *([*map(str, row)] for row in rows)])
    )


if __name__ == "__main__":
    main()
