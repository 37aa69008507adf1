"""The options of every command that calls a server."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from juece import Client, Tls
from juece._client.connection import DEFAULT_TIMEOUT, FIRST_CONTACT
from juece.wire.targets import DEFAULT_TARGET
from juece_cli.paths import FILE


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Add the connection's options to a command, which gets an open `client` in their place."""

    @click.option(
        "--target",
        default=DEFAULT_TARGET,
        metavar="HOST:PORT",
        help="The server's gRPC address, or several with commas between them.",
    )
    @click.option("--model", metavar="NAME", help="Ask this one of the server's models, not its default.")
    @click.option("--api-key", help="The server's key. JUECE_API_KEY keeps it out of the process list.")
    @click.option("--tls", is_flag=True, help="Use TLS. The other --tls options imply it.")
    @click.option("--tls-ca", type=FILE, help="Trust this authority instead of the public ones.")
    @click.option("--tls-cert", type=FILE, help="This client's certificate, for mutual TLS.")
    @click.option("--tls-key", type=FILE, help="The key of --tls-cert.")
    @click.option("--insecure", is_flag=True, help="Send the API key to another machine without TLS.")
    @click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        help="Seconds to keep trying.  "
        f"[default: {FIRST_CONTACT:g} until the server first answers, then {DEFAULT_TIMEOUT:g}]",
    )
    @wraps(command)
    def connected(target: str, tls: bool, **options: Any) -> None:
        files = [options.pop(name) for name in ("tls_ca", "tls_cert", "tls_key")]
        given = {name: options.pop(name) for name in ("model", "api_key", "timeout", "insecure")}
        with Client(target, tls=Tls(*files) if any(files) else tls, **given) as client:
            command(client=client, **options)

    return connected
