"""A Ray cluster on loopback. It has a process of its own, since Ray's forks would upset the tests' gRPC."""

import json
import os
import secrets
import subprocess
import sys
import tempfile

import psutil

from tests.servers import python_path


class Nodes:
    def __init__(self, env):
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # short, as it holds sockets
        self.env = {"RAY_TMPDIR": self._folder.name, "RAY_AUTH_TOKEN": secrets.token_hex(32), **env}
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **python_path(), **self.env},
        )

    def add(self, **options):
        """Start a node; the first is the head. Returns its raylet, the parent of its workers."""
        print(json.dumps(options), file=self._process.stdin, flush=True)
        self.address, raylet = json.loads(self._process.stdout.readline())
        return psutil.Process(raylet)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()
        self._folder.cleanup()


def kill(node):
    """As when its machine loses power: no process gets to say goodbye."""
    for process in [node, *node.children(recursive=True)]:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue


def actors(node):
    return [process for process in node.children(recursive=True) if _title(process).startswith("ray::Actor")]


def _title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def main():
    from ray.cluster_utils import Cluster

    from juece_server.workers.ray.session import keep_to_this_machine

    keep_to_this_machine()
    cluster = Cluster()
    for line in sys.stdin:
        node = cluster.add_node(
            resources={"TPU": 0}, include_log_monitor=False, no_monitor=True, **json.loads(line)
        )
        print(json.dumps([cluster.address, node.all_processes["raylet"][0].process.pid]), flush=True)


if __name__ == "__main__":
    main()
