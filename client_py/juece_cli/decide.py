"""`juece decide`: ask a running server from the shell."""

import json
import sys
import unicodedata
from pathlib import Path
from typing import Any

import click

from juece.client import Client
from juece.questions import Choice, Noul, Question, Score, Tags
from juece.results import Answer, DecideResult, ExtractResult, TournamentResult
from juece_cli.connect import with_client
from juece_cli.paths import FILE
from juece_cli.terminal import printable

BAR = 30


@click.command()
@click.argument("state")
@click.option(
    "-q", "--question", help="What to decide. With no options, levels or tags it is a yes-or-no question."
)
@click.option(
    "-o", "--option", "options", multiple=True, metavar="KEY[=DESCRIPTION]", help="An option; repeat it."
)
@click.option("-l", "--level", "levels", multiple=True, help="A level of a score, lowest first; repeat it.")
@click.option(
    "-t",
    "--tag",
    "tags",
    multiple=True,
    metavar="KEY[=DESCRIPTION]",
    help="One of several that may all apply.",
)
@click.option("--task", type=FILE, help="A JSON or YAML file of questions, as for `juece label`.")
@click.option("--shortlist", metavar="NAME", help="A served embedding model, to pick a choice's finalists.")
@click.option("--otherwise", metavar="KEY", help='The option for "none of these", which joins the finalists.')
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of bars.")
@with_client
def decide(
    client: Client,
    state: str,
    question: str | None,
    options: tuple[str, ...],
    levels: tuple[str, ...],
    tags: tuple[str, ...],
    task: Path | None,
    shortlist: str | None,
    otherwise: str | None,
    as_json: bool,
) -> None:
    """Ask about STATE, a text, or - to read it from standard input.

    \b
    juece decide "I was charged twice" -q "Who handles this?" -o billing -o sales
    """
    if (question is None) == (task is None) or (task and (options or levels or tags)):
        raise click.UsageError("give either --question, with any options, levels or tags, or --task")
    text = _read_input() if state == "-" else state
    asked: dict[str, Question]
    types, threshold, orders = None, 0.0, 1
    if task:
        from juece.task_file import load_task  # needs the data extra

        read = load_task(task)
        if read.tournament is not None:
            raise click.UsageError("take `tournament` out of the task: a long choice is played anyway")
        if read.subject:
            raise click.UsageError("take `subject` out of the task, and write it into the types' names")
        asked, types, threshold, orders = dict(read.questions or {}), read.types, read.threshold, read.orders
    else:
        asked = {"q": _ask(question, options, levels, tags)}
    result: DecideResult | ExtractResult | TournamentResult
    if shortlist or otherwise:
        if len(asked) != 1 or types or orders != 1:
            raise click.UsageError("--shortlist takes one choice, without types or orders")
        result = client.tournament(text, *asked.values(), shortlist=shortlist, otherwise=otherwise)
    elif asked:
        result = client.decide(text, asked, types=types, threshold=threshold, orders=orders)
    else:
        result = client.extract(text, types or (), threshold=threshold)
    if as_json:
        click.echo(json.dumps(result.to_json(), ensure_ascii=False))
        return
    if isinstance(result, TournamentResult):
        _draw(next(iter(asked)) if task else str(question), result.answer)
        click.echo(printable(f"{result.shortlist} picked these from {len(result.ranking):,} options."))
        return
    for name, answer in getattr(result, "answers", {}).items():
        _draw(name if task else str(question), answer)
    for entity in result.entities:
        click.echo(
            printable(f"{entity.label}: {entity.text}  [{entity.start}:{entity.end}]  {entity.score:.0%}")
        )


def _read_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    except UnicodeError:
        raise click.ClickException("standard input is not UTF-8 text") from None


def _ask(question: Any, options: tuple[str, ...], levels: tuple[str, ...], tags: tuple[str, ...]) -> Question:
    if sum(map(bool, (options, levels, tags))) > 1:
        raise click.UsageError("give only one of --option, --level and --tag")
    criteria = {key: about for key, _, about in (option.partition("=") for option in options + tags)}
    if len(criteria) < len(options + tags):
        raise click.UsageError("two options have the same key")
    if tags:
        return Tags(question, criteria)
    return Choice(question, criteria) if options else Score(question, levels) if levels else Noul(question)


def _draw(title: str, answer: Answer) -> None:
    verdict = f"{answer.score:.2f}" if answer.type == "score" else answer.best
    remarks = f"confidence {answer.confidence:.2f}" + f", in {answer.windows} windows" * bool(answer.windows)
    click.secho(printable(f"{title}  ->  {verdict}  ({remarks})"), bold=True)
    labels = {key: printable(f"{key} {answer.legend.get(key, '')}".rstrip()) for key in answer.probabilities}
    widest, best = max(map(_width, labels.values())), answer.tags if answer.type == "tags" else [answer.best]
    for key, probability in answer.probabilities.items():
        bar = click.style(
            ("█" * round(probability * BAR)).ljust(BAR, "·"), fg="green" if key in best else None
        )
        click.echo(f"  {labels[key]}{' ' * (widest - _width(labels[key]))}  {bar} {probability:6.1%}")


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
