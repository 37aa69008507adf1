"""Print made-up, model-labelled customer messages as CSV, for the tutorial.

python recipes/messages.py 1000 > rows.csv
"""

import csv
import random
import re
import sys
from pathlib import Path
from typing import Any

import click
import yaml

PARTS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8"))


def phrase(rng: random.Random, phrases: list[str]) -> str:
    return re.sub(r"\{(.*?)\}", lambda match: rng.choice(match[1].split("|")), rng.choice(phrases))


def request(rng: random.Random, parts: dict[str, Any]) -> tuple[str, str]:
    """What a customer asks for, and the team that handles it."""
    if rng.random() < 0.15:
        text, *teams = rng.choice(parts["unclear"])
        return phrase(rng, [text]), rng.choice(teams)
    team = rng.choice(list(parts["teams"]))
    return phrase(rng, parts["teams"][team]["phrases"]), team


@click.command(help=__doc__)
@click.argument("count", type=click.IntRange(1))
@click.option("--seed", default=0)
def main(count: int, seed: int) -> None:
    rng, parts, rows = random.Random(seed), PARTS, csv.writer(sys.stdout)
    rows.writerow(["text", "team"])
    for _ in range(count):
        text, team = request(rng, parts)
        rows.writerow([f"{text} {phrase(rng, rng.choice(parts['anger']))}".strip(), team])


if __name__ == "__main__":
    main()
