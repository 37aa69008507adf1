"""`juece serve`."""

import gc
import os
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import uvloop

from juece_cli.paths import FILE
from juece_server.logs import start_logging
from juece_server.model.checkpoint import DEFAULT_MODEL
from juece_server.model.errors import LoadError
from juece_server.service.config import configure
from juece_server.service.service import Service
from juece_server.service.trace import server_tracing
from juece_server.transport import server
from juece_server.transport.http.sites import Sites
from juece_server.transport.security import Security
from juece_server.workers.placement import Placement, Settings, in_processes
from juece_server.workers.source import Source

_PORT = click.IntRange(0, 65535)
_COUNT = click.IntRange(1)
_SECONDS = click.FloatRange(0, min_open=True)
# click takes an empty variable for an absent one, so a secret that failed to arrive would open the server.
_GUARDS = ("API_KEY", "API_KEY_FILE", "TLS_CERT", "TLS_KEY", "TLS_CLIENT_CA", "CONFIG")


class _Line(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.splitlines()  # click would split at spaces, and so make a value of each word of a phrase


@click.command()
@click.argument("model", required=False, envvar="JUECE_SERVE_MODEL")
@click.option(
    "--model",
    "models",
    type=_Line(),
    metavar="NAME=SOURCE",
    multiple=True,
    help="Also serve SOURCE, under this name.",
)
@click.option("--config", type=FILE, help="A YAML file of named models and teams.")
@click.option("--adapter", help="A LoRA adapter for MODEL: a folder or a hub id.")
@click.option("--revision", help="A commit, tag or branch of MODEL on the hub.")
@click.option("--engine", default="auto", help="auto, torch, gguf, or the module of an engine of your own.")
@click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
@click.option(
    "--precision",
    type=click.Choice(["auto", "float32", "bfloat16", "int8"]),
    default="auto",
    help="auto is the fastest unquantised one that the device has.",
)
@click.option("--workers", type=_COUNT, help="Engine processes.  [default: one for each GPU, or 1]")
@click.option("--threads", type=_COUNT, help="Threads for each worker.  [default: its part of the cores]")
@click.option(
    "--ray",
    metavar="ADDRESS",
    help="Run the workers on the Ray cluster at HOST:PORT or auto. local starts one on this machine.",
)
@click.option("--cache-mb", type=click.IntRange(0), help="Each worker's prefix cache.  [default: up to 1024]")
@click.option(
    "--queue-tokens", type=_COUNT, help="Waiting tokens at which calls are refused.  [default: 32 steps]"
)
@click.option(
    "--step-timeout",
    type=_SECONDS,
    default=Settings.step_timeout,
    help="Seconds until a worker counts as hung.",
)
@click.option(
    "--drain-seconds", type=_SECONDS, default=120.0, help="How long accepted work may take after SIGTERM."
)
@click.option(
    "--host", default="127.0.0.1", help="Beyond loopback this needs TLS and credentials, or --insecure."
)
@click.option("--port", type=_PORT, default=50051, help="For gRPC. 0 picks a free port.")
@click.option("--http-port", type=_PORT, default=8787, help="For HTTP. 0 picks a free port.")
@click.option("--allow-host", multiple=True, help="Also answer HTTP under this name, as a proxy may send it.")
@click.option("--health-port", type=_PORT, help="Also serve gRPC health alone, without TLS, for probes.")
@click.option(
    "--connection-seconds",
    type=click.FloatRange(1, 2_000_000),
    default=300.0,
    help="The age at which clients are asked to connect again, and so find new replicas.",
)
@click.option("--tls-cert", type=FILE, help="The server's certificate chain, in PEM.")
@click.option("--tls-key", type=FILE, help="The key of --tls-cert.")
@click.option("--tls-client-ca", type=FILE, help="Require client certificates from this authority.")
@click.option("--api-key", type=_Line(), multiple=True, help="Require this key, or another that is given.")
@click.option(
    "--api-key-file", type=FILE, help="Keys, one on each line. This keeps them out of the process list."
)
@click.option("--insecure", is_flag=True, help="Serve beyond loopback without TLS or credentials.")
@click.option(
    "--watch",
    type=_Line(),
    metavar="QUESTION[=KEY,...]",
    multiple=True,
    help="Show the mix of this question's answers in the metrics, with these options by name.",
)
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"], False), default="info")
def serve(
    model: str | None,
    models: tuple[str, ...],
    config: Path | None,
    host: str,
    port: int,
    http_port: int,
    allow_host: tuple[str, ...],
    health_port: int | None,
    connection_seconds: float,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    api_key: tuple[str, ...],
    api_key_file: Path | None,
    insecure: bool,
    drain_seconds: float,
    watch: tuple[str, ...],
    log_level: str,
    ray: str | None,
    **options: Any,
) -> None:
    """Serve MODEL: a hub id, a folder, a .gguf file, or `starter`, a small model for trying Juece.

    MODEL answers the calls that name no model. Without it the first named one does, or if there is none,
    quincyqiang/chinese-decision-unified-0.8b.

    SIGHUP reads the config file, the models, the keys and the certificates again. SIGTERM finishes the
    accepted work and exits.
    """
    start_logging(log_level)
    server_tracing()
    for name in _GUARDS:
        if os.environ.get(f"JUECE_SERVE_{name}") == "":
            raise LoadError(f"JUECE_SERVE_{name} is empty; give it a value, or unset it")
    chosen = (options.pop(name) for name in ("adapter", "revision", "engine", "precision"))
    usual = Source(DEFAULT_MODEL if model is None else model, *chosen)
    read_config = partial(configure, usual, _by_name(models), config, model is not None, _watched(watch))
    served = read_config()
    security = Security(tls_cert, tls_key, tls_client_ca, api_key, api_key_file, served)
    security.check(host, insecure)
    ports = server.Ports(
        host, port, http_port, health_port, Sites(allow_host, "--allow-host"), connection_seconds
    )
    settings = Settings(**options)
    service = Service(served, settings, _on_ray(ray, settings) if ray else in_processes)
    uvloop.run(server.serve(service, ports, security, read_config, drain_seconds, _announce))


def _by_name(models: tuple[str, ...]) -> dict[str, str]:
    named: dict[str, str] = {}
    for given in models:
        name, _, source = given.partition("=")
        if not source:
            raise click.UsageError(f"--model takes NAME=SOURCE, such as support={name or 'starter'}")
        if name in named:
            raise click.UsageError(f"--model names {name} twice")
        named[name] = source
    return named


def _watched(given: tuple[str, ...]) -> dict[str, list[str]]:
    watched: dict[str, list[str]] = {}
    for name, _, keys in (one.partition("=") for one in given):
        if not name.strip():
            raise click.UsageError("--watch takes a question's name, such as team=billing,sales")
        watched.setdefault(name.strip(), []).extend(filter(None, map(str.strip, keys.split(","))))
    return watched


def _on_ray(address: str, settings: Settings) -> Placement:
    if not find_spec("ray"):
        raise LoadError("--ray needs the 'ray' extra. In a clone of Juece, run: pip install '.[ray]'")
    from juece_server.workers.ray.cluster import on_ray
    from juece_server.workers.ray.session import join

    join(address, (settings.workers or 1) * (settings.threads or 1))
    return on_ray


def _announce(line: str) -> None:
    gc.freeze()  # all that start-up made is here to stay, and scanning it would stall calls
    # By default a stream's waiting items are scanned again and again, which takes a tenth of its time.
    gc.set_threshold(20_000, 1, 1)
    # A call needs the interpreter many times, and a busy thread keeps it this long.
    sys.setswitchinterval(0.001)
    click.echo(line)
