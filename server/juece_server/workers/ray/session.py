"""Joining a Ray cluster, or starting one that keeps to this machine."""

import logging
import os
import secrets
import socket
from functools import partial

import ray
from ray._private import node, ray_constants

from juece_server.model.errors import LoadError
from juece_server.workers import resources

OBJECT_STORE_BYTES = 128 << 20  # of a local Ray; steps and replies are too small to go through it


def join(address: str, cores: int = 0) -> None:
    """Join the cluster at HOST:PORT, or start a `local` one with at least that many cores.

    Call it on the main thread: a local Ray dies with the thread that started it.
    """
    os.environ["RAY_IGNORE_UNHANDLED_ERRORS"] = "1"  # those of the steps that a lost worker still had
    # Ray would print the workers' output on standard output.
    init = partial(ray.init, address, logging_level=logging.ERROR, log_to_driver=False)
    try:
        if address == "local":
            keep_to_this_machine()
            init(
                num_cpus=max(cores, resources.core_count()),
                resources={"TPU": 0},  # on finding one, Ray would query a metadata service
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
            )
        else:
            _check_listening(address)
            _never_ask_for_a_route()
            init()
    except ConnectionError as error:
        raise LoadError(
            f"cannot join Ray at {address}: {error.__cause__ or error}. "
            "This machine must be a node of the cluster: see `ray start --address`"
        ) from error
    except (ray.exceptions.RayError, OSError, RuntimeError, ValueError) as error:
        raise LoadError(f"cannot use Ray at {address}: {error}") from error


def keep_to_this_machine() -> None:
    """From now on, nodes that this process starts listen on loopback, need a token, and contact nobody."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_MODE="token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.setdefault("RAY_worker_niceness", "0")  # or any other process outranks the engines
    _never_ask_for_a_route()
    # Even with the dashboard and usage reports off, this process would query the clouds' metadata services.
    del node.Node.start_api_server  # fails if Ray has renamed it, where the next line alone would do nothing
    node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]


def _never_ask_for_a_route() -> None:
    """Ray would replace a loopback address with the one that leads to a public name server."""
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False


def _check_listening(address: str) -> None:
    """Ray would keep trying for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in host or not (host and port.isdecimal() and int(port) < 1 << 16):
        raise LoadError(f"`ray` takes the head node's HOST:PORT, auto or local, not {address}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), 10).close()
    except OSError as error:
        raise LoadError(f"no Ray cluster answers at {address}: {error.strerror or error}") from error
