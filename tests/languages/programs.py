"""Clients in other languages, as processes that read lines and print lines of JSON."""

import json
import os
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from juece import Choice, Noul
from tests.servers import free_port

# What the Go example asks.
QUESTIONS = {
    "department": Choice(
        "该由哪个部门处理？", {"shipping": "物流配送", "billing": "付款退款", "other": "其他问题"}
    ),
    "urgent": Noul("是否紧急？"),
}
TYPES = {"人名": "人的姓名", "地点": "城市或地址"}
EMOJI = "😀👨‍👩‍👧𠮷卜云舟在临溪市🚚等了三天，Mira 还没收到货"

PRELUDE = """
import { Client, Code, Item, JsonText, choice, noul, score, tags } from "juece";
const input = JSON.parse(process.env.INPUT);
const questions = { q: noul("坏了吗？") };
const named = (error) => `${error.name === "JueceError" ? Code[error.code] : error.name}: ${error.message}`;
function plain(key, part) {
  return this[key] instanceof Map ? [...this[key]] : this[key] instanceof Error ? named(this[key]) : part;
}
const print = (value) => console.log(JSON.stringify(value, plain));
const failure = (promise) => promise.then(() => "OK", (error) => error);
"""


class Running(subprocess.Popen):
    def send(self, lines):
        self.stdin.write("".join(f"{line}\n" for line in lines).encode())
        self.stdin.flush()

    def receive(self):
        line = self.stdout.readline()
        assert line, self.stderr.read().decode()
        return json.loads(line)

    def finish(self, data=b"", status=0):
        """The remaining lines."""
        output, errors = self.communicate(data, timeout=60)
        self.complaint = errors.decode()
        assert status is None or self.returncode == status, self.complaint
        return [json.loads(line) for line in output.splitlines()]

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)


@dataclass
class Program:
    command: list
    folder: Path
    env: dict = field(default_factory=dict)

    def __call__(self, *arguments, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return Running(
            [*self.command, *arguments], bufsize=0, cwd=self.folder, env=os.environ | self.env | env, **pipes
        )

    def script(self, source, **given):
        return self(PRELUDE + source, INPUT=json.dumps(given))


def across_restarts(fake, start):
    """Feed a stream while its server is killed with work under way, and then while the next one drains.

    Returns the lines, what the program printed for them, and the last server.
    """
    port, lines = free_port(), [f"{number}{EMOJI}" for number in range(12)]
    server = fake.serve("--port", port)
    with start(server.target) as program:
        program.send(lines[:3])
        printed = [program.receive() for _ in range(3)]
        fake.hold()
        program.send(lines[3:8])
        fake.until_held()
        server.process.kill()
        fake.release()
        server.process.wait()
        server = fake.serve("--port", port)
        printed += [program.receive() for _ in range(5)]
        assert server.metric("stream_items_total") == 5
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait() == 0
        program.send(lines[8:])
        server = fake.serve("--port", port)
        printed += program.finish()
    assert server.metric("stream_items_total") == 4
    return lines, printed, server
