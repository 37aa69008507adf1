"""`juece info`: what a running server serves."""

import json
from dataclasses import asdict

import click

from juece.client import Client
from juece_cli.connect import with_client
from juece_cli.terminal import printable


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print all of it as JSON, with the limits.")
@with_client
def info(client: Client, as_json: bool) -> None:
    """Describe the server's default model, or --model, and list every model that you may use."""
    found = client.info()
    if as_json:
        click.echo(json.dumps(asdict(found), ensure_ascii=False))
        return
    widest = max(map(len, found.models))
    for line in (
        f"{found.model}: {found.engine} on {found.device} in {found.precision}, Juece {found.version}",
        f"Calls: {', '.join(found.abilities)}. Questions: {', '.join(found.question_types)}.",
        *found.notes,
        "Models and their fingerprints:",
        *(f"  {name:<{widest}}  {fingerprint}" for name, fingerprint in found.models.items()),
    ):
        click.echo(printable(line))
