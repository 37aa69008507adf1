"""Measure how far rounding moves an answer, at each precision.

Made-up messages get three questions each. They are asked one at a time, and again in one stream in the
opposite order, so that their batches and the cache differ.

    python -m benchmarks.sameness starter
"""

import random

import click
import numpy as np

from benchmarks.report import table
from juece import Choice, Noul, Score
from juece_server import Pipeline
from recipes.messages import PARTS, phrase, request

QUESTIONS = {
    "team": Choice("Which team should handle this message?", dict.fromkeys(PARTS["teams"], "")),
    "urgent": Noul("Is it urgent?"),
    "anger": Score("How angry is the customer?", ["calm", "annoyed", "furious"]),
}


def ask(model, precision, texts):
    """Each answer's probabilities, when it is asked alone and in a stream."""
    with Pipeline.from_pretrained(model, precision=precision, cache_mb=0) as pipeline:
        alone = [pipeline.decide(text, QUESTIONS) for text in texts]
    with Pipeline.from_pretrained(model, precision=precision) as pipeline:
        streamed = [item.unwrap() for item in pipeline.decide_stream(texts[::-1], QUESTIONS)][::-1]
    return [
        [
            np.array([*answer.probabilities.values()])
            for result in results
            for answer in result.answers.values()
        ]
        for results in (alone, streamed)
    ]


def compare(answers, others):
    pairs = list(zip(answers, others, strict=True))
    changes = [np.abs(one - other).max() for one, other in pairs]
    flips = sum(one.argmax() != other.argmax() for one, other in pairs)
    return [f"{np.mean(changes):.2g}", f"{max(changes):.2g}", f"{flips} of {len(pairs)}"]


@click.command(help=__doc__)
@click.argument("model")
@click.option("--count", default=50, type=click.IntRange(1), help="Messages.")
def main(model, count):
    rng = random.Random(0)
    texts = [f"{request(rng, PARTS)[0]} {phrase(rng, rng.choice(PARTS['anger']))}" for _ in range(count)]
    found = {precision: ask(model, precision, texts) for precision in ("float32", "bfloat16", "int8")}
    rows = [["", "against", "mean change", "greatest change", "other answers"]]
    for precision, (alone, streamed) in found.items():
        rows.append([precision, "itself in a stream", *compare(alone, streamed)])
        if precision != "float32":
            rows.append([precision, "float32", *compare(alone, found["float32"][0])])
    click.echo(table(rows))


if __name__ == "__main__":
    main()
