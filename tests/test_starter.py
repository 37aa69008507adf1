"""The model in the package, and the demo that serves it."""

import subprocess
import sys

from juece_server.model.checkpoint import STARTER
from tests.servers import ROOT


def test_the_starter_is_small():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 15_000_000


def test_the_demo_gives_the_right_answers(tmp_path):
    said = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py"], cwd=tmp_path, text=True)
    tickets, tournament, titles, spans = (part.splitlines()[1:] for part in said.split("\n\n")[1:])
    assert [line.split()[0] for line in tickets] == ["billing", "technical", "shipping"]
    assert tournament[0].split()[0] == "cancel"
    assert [line.split()[0] for line in titles] == ["农学", "医学", "工学"]
    found = {line.strip().rpartition(" ")[0] for line in spans}
    assert {"person: Sarah", "location: London", "人物: 李明", "地点: 杭州"} <= found
