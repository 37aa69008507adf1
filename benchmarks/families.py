"""Time a call to each family in this process, on a new text and with known options.

Each cell has milliseconds, and in brackets the computed tokens.
"""

import itertools
import time
from pathlib import Path

import click

from benchmarks import published_shapes, shapes
from benchmarks.commands import text
from benchmarks.report import table
from juece import Choice
from juece_server import Pipeline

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


@click.command(help=__doc__)
def main() -> None:
    numbers, rows = itertools.count(1), [["Family", "Model", *SIZES]]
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
        rows.append(row)
    click.echo(table(rows))


if __name__ == "__main__":
    main()
