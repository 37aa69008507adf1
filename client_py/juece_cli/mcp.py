"""`juece mcp`."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import click
from click.core import ParameterSource
from mcp.server.stdio import stdio_server

from juece.api import Api
from juece.client import Client
from juece.errors import FailedPreconditionError
from juece.integrations.mcp import server
from juece.tools import Tool
from juece.values import parse, sequence
from juece_cli.connect import with_client
from juece_cli.paths import FILE
from juece_server import LoadError
from juece_server.threads import in_daemon_thread


@click.command()
@click.argument("source", metavar="[MODEL]", required=False)
@click.option("--tools", type=FILE, help="A JSON array of OpenAI or MCP tools, for select_tools to search.")
@click.option(
    "--shortlist",
    help="An embedding model for select_tools: its name in the server or, with MODEL, a hub id or a folder.",
)
@with_client
def mcp(client: Client, source: str | None, tools: Path | None, shortlist: str | None) -> None:
    """Offer decide, extract and select_tools to an MCP client, on standard input and output.

    They are answered by a running server or, in this process, by MODEL: a hub id, a folder, or `starter`.
    """
    catalogue = _read_tools(tools) if tools else []
    if not source:
        asyncio.run(_serve(lambda: client, catalogue, shortlist))
        return
    given = click.get_current_context().get_parameter_source
    if ParameterSource.COMMANDLINE in (given("target"), given("model")):
        raise click.UsageError("give MODEL or --target, not both; --model is for a server too")
    try:
        from juece_server.pipeline import Pipeline
    except ModuleNotFoundError:
        raise click.ClickException(
            "MODEL needs the 'torch' extra. In a clone of Juece, run: pip install '.[torch,mcp]'"
        ) from None

    def load() -> Api:
        try:
            return Pipeline.from_pretrained(source, models={"shortlist": shortlist} if shortlist else {})
        except LoadError as error:
            click.echo(f"Error: {error}", err=True)
            raise FailedPreconditionError(f"the model could not be loaded: {error}") from None

    asyncio.run(_serve(load, catalogue, shortlist and "shortlist"))


async def _serve(load: Callable[[], Api], catalogue: list[Tool], shortlist: str | None) -> None:
    # From here on, whatever a library prints goes to standard error. So the model is loaded only now.
    async with stdio_server() as (reading, writing):
        offer = server(in_daemon_thread(load), catalogue, shortlist)
        await offer.run(reading, writing, offer.create_initialization_options())


def _read_tools(path: Path) -> list[Tool]:
    listed = parse(path.read_bytes(), str(path))
    if isinstance(listed, dict) and "tools" in listed:  # an MCP server's list, or an OpenAI request
        listed = listed["tools"]
    return [Tool.of(tool) for tool in sequence(listed, str(path))]
