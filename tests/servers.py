"""Real servers for tests and benchmarks."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from juece import Client

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "golden"
TINY, TINY_GGUF = GOLDEN / "tiny-unified", GOLDEN / "tiny-gguf"
JUECE = (sys.executable, "-m", "juece")


class Server:
    """`juece serve` on free ports, unless the options name others. The model may be None."""

    key = "none"  # for its metrics

    def __init__(self, model=TINY, *options, env=None, command=JUECE, stderr=None):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115 (lives as long as the server)
        with open(self._log.name, "a") as log:
            self.process = subprocess.Popen(
                [
                    *command,
                    "serve",
                    *map(str, (*filter(None, [model]), "--port", 0, "--http-port", 0, *options)),
                ],
                stdout=subprocess.PIPE,
                stderr=stderr or log,
                text=True,
                env={**os.environ, **python_path(), **(env or {})},
            )
        self.banner = self.process.stdout.readline()
        found = re.search(r" at (\S+) and (http\S+?),? ", self.banner)
        if not found:
            self.process.wait()
            raise RuntimeError(f"the server did not start:\n{self.log()}")
        self.target, self.url = found.groups()

    def client(self, **options):
        return Client(self.target, **options)

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def log(self):
        return Path(self._log.name).read_text()

    def events(self, message):
        lines = (json.loads(line) for line in self.log().splitlines() if line.startswith("{"))
        return [line for line in lines if line["message"] == message]

    def logged_call(self, request_id):
        """A call's line, which is written after its reply."""
        return until(lambda: [line for line in self.events("call") if line["request_id"] == request_id])[-1]

    def samples(self):
        request = urllib.request.Request(
            f"{self.url}/metrics", headers={"authorization": f"Bearer {self.key}"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as page:
            families = text_string_to_metric_families(page.read().decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            s.value
            for s in self.samples()
            if s.name == f"juece_{name}" and labels.items() <= s.labels.items()
        )

    def reload(self):
        """Send SIGHUP and wait. Returns whether all went well."""
        before = [self.metric("reloads_total", outcome=outcome) for outcome in ("done", "failed")]
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.metric("reloads_total") > sum(before))
        return self.metric("reloads_total", outcome="failed") == before[1]

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def run(*arguments, **options):
    """Run the `juece` command to its end."""
    env = {**os.environ, **python_path(), **options.pop("env", {})}
    return subprocess.run([*JUECE, *map(str, arguments)], capture_output=True, text=True, env=env, **options)


def python_path(*first):
    """Lets a child process import the tests' engines. A module in a folder of `first` hides any other."""
    return {"PYTHONPATH": os.pathsep.join(map(str, filter(None, [*first, ROOT, os.getenv("PYTHONPATH")])))}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=60):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value
