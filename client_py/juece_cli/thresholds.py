"""`juece thresholds`: certify which answers can be accepted without review."""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click

from juece.evaluation.certify import certify_run, rows_needed
from juece.files import write
from juece.routing import Certificate
from juece.routing.certified import FORMAT
from juece.values import quote
from juece_cli.labelled import Source, with_source
from juece_cli.paths import Output, Share
from juece_cli.terminal import FAILED_ROWS


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say what is to be certified."""
    max_error = click.option(
        "--max-error", type=Share(), default="2%", help="The share of accepted answers that may be wrong."
    )
    level = click.option("--level", type=Share(), default="95%", help="How sure that promise must be.")
    return max_error(level(command))


@click.command()
@with_target
@click.option(
    "--output", type=Output(f'"{FORMAT}"'), help="The file to write, for routing and `juece label`."
)
@click.option("--json", "as_json", is_flag=True, help="Print that file's content.")
@with_source
def thresholds(source: Source, max_error: float, level: float, output: Path | None, as_json: bool) -> None:
    """Find each question's lowest threshold on confidence that provably meets the target.

    DATA must be a random sample of the rows to come, and one that the model was not trained on.

    \b
    juece thresholds checked.xlsx --task triage.yaml --max-error 2% --output thresholds.json
    """
    run = source.run()
    found = certify_run(run, max_error, level)
    labelled = Counter(one.ask.name for one in run.decisions)
    for ask, certificate in found.certificates.items():
        click.echo(f"{quote(ask.name)}: {_explain(certificate)}", err=as_json)
        for key, own in certificate.tags.items():
            click.echo(f"  {quote(key)} by itself: {_explain(own)}", err=as_json)
        if related := labelled[ask.name] - certificate.rows:
            click.echo(f"  Left out for sharing a parent or an id with another row: {related:,}", err=as_json)
    if as_json:
        click.echo(found.dumps(), nl=False)
    if failed := [one for one in run.decisions if one.error is not None]:
        first = f"The first is {quote(failed[0].id)}: {failed[0].error}"
        click.echo(f"Cases that failed, and count as reviewed: {len(failed):,}. {first}", err=True)
    certificates = [one for whole in found.certificates.values() for one in (whole, *whole.tags.values())]
    if all(certificate.min_confidence is None for certificate in certificates):
        raise click.ClickException(
            "nothing is certified" + (f", so {output} was not written" if output else "")
        )
    if output:
        write(output, found.dumps(), [source.task] if source.task else source.files)  # it holds the questions
    if failed:
        sys.exit(FAILED_ROWS)


def _explain(found: Certificate) -> str:
    target = f"at most {100 * found.max_error:g}% wrong with {100 * found.level:g}% confidence"
    needed = rows_needed(found.max_error, found.level)
    if found.min_confidence is not None:
        return (
            f"accept from confidence {found.min_confidence:.9g}, for {target}. That is {found.accepted:,} of "
            f"{found.rows:,} rows ({found.accepted / found.rows:.1%}), {found.wrong:,} of them wrong."
        )
    if found.rows < needed:
        return f"too few rows ({found.rows:,}). To show {target} takes {needed:,}, even with no mistake."
    return (
        f"no threshold shows {target}: too few of the {found.rows:,} rows are answered both surely and "
        "rightly. Label more rows, allow more error or use a better model."
    )
