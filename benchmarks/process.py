"""Start a server, note how long that took and how much memory it comes to use, and stop it."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import psutil

from juece import Client

QUIET = {"CI": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}  # OpenVINO reports nothing when it sees CI


class Process(contextlib.AbstractContextManager):
    def __init__(self, *command: object) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._started = time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self._child = subprocess.Popen(list(map(str, command)), env=os.environ | QUIET, text=True, **pipes)

    def __exit__(self, *_: object) -> None:
        self._child.terminate()
        try:
            self._child.communicate(timeout=30)
        except subprocess.TimeoutExpired:
            self._child.kill()
        self._log.close()

    def age(self) -> float:
        return time.perf_counter() - self._started

    def write(self, line: str) -> None:
        print(line, file=self._child.stdin, flush=True)

    def read(self) -> str:
        line = self._child.stdout.readline()
        if not line:
            self._child.wait()
            self.check()
        return line

    def check(self) -> None:
        if self._child.poll() is not None:
            self._log.seek(0)
            raise click.ClickException(f"{' '.join(self._child.args)} ended:\n{self._log.read()[-4000:]}")

    def peak_bytes(self) -> int | None:
        """Linux's high-water marks, summed over all processes: their true peak together is no higher."""
        if not psutil.LINUX:
            return None
        root = psutil.Process(self._child.pid)
        reports = (
            Path(f"/proc/{each.pid}/status").read_text() for each in [root, *root.children(recursive=True)]
        )
        return sum(int(size) << 10 for report in reports for size in re.findall(r"VmHWM:\s*(\d+)", report))


def serve(stack: contextlib.ExitStack, model: Path | str, precision: str = "auto") -> tuple[Process, Client]:
    """Run `juece serve` on the CPU, with its default settings, until the stack closes."""
    command = [Path(sys.executable).with_name("juece"), "serve", model, "--port", 0, "--http-port", 0]
    options = ["--device", "cpu", *(["--precision", precision] if precision != "auto" else [])]
    process = stack.enter_context(Process(*command, *options))
    target = re.search(r" at (\S+:\d+)", process.read())[1]
    return process, stack.enter_context(Client(target, timeout=1800))
