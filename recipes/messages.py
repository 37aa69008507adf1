"""Print made-up, model-labelled customer messages as CSV, for the tutorial.

python recipes/messages.py 1000 > rows.csv
python recipes/messages.py 5000 --unlabelled > messages.csv
python recipes/messages.py 5000 --fill audit.xlsx
"""

import csv
import random
import re
import sys
from pathlib import Path
from typing import Any

import click
import xlsxwriter
import yaml

from juece.tables import read_table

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


def fill_in(path: Path, teams: list[str]) -> None:
    """Stand in for a person who labels a sheet of `juece review`. Its ids count the header as row 1."""
    table = read_table(path)
    rows = [row.cells | {"team": teams[row.cells["id"] - 2]} for row in table]
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for line, cells in enumerate([table.columns, *(map(row.get, table.columns) for row in rows)]):
            sheet.write_row(line, 0, cells)


@click.command(help=__doc__)
@click.argument("count", type=click.IntRange(1))
@click.option("--seed", default=0)
@click.option("--unlabelled", is_flag=True, help="Leave out the teams.")
@click.option(
    "--fill", type=click.Path(exists=True, path_type=Path), help="Label this sheet of the messages."
)
def main(count: int, seed: int, unlabelled: bool, fill: Path | None) -> None:
    rng, parts, rows = random.Random(seed), PARTS, [["text", "team"]]
    for _ in range(count):
        text, team = request(rng, parts)
        rows.append([f"{text} {phrase(rng, rng.choice(parts['anger']))}".strip(), team])
    if fill:
        fill_in(fill, [team for _, team in rows[1:]])
    else:
        csv.writer(sys.stdout).writerows(row[:1] if unlabelled else row for row in rows)


if __name__ == "__main__":
    main()
