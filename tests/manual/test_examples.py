"""Follow each page of the manual from top to bottom, as a reader would, against a real server."""

import io
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
from accelerate.state import AcceleratorState
from click.testing import CliRunner

from juece import Client
from juece_cli import COMMANDS, main
from tests.dialogue.conftest import DIALOGUES, write_lines
from tests.languages.conftest import node  # noqa: F401 (fixture)
from tests.manual.pages import PAGES, blocks, commands, read
from tests.servers import ROOT, TINY, Server

NEAR = "sentence-transformers/all-MiniLM-L6-v2"

# What a page says, and what is run in its place so that it takes seconds.
STAND_INS = {
    "docs/tutorial.md": {"serve starter": f"serve {NEAR}", " 5000 ": " 1500 "},
    "docs/training.md": {"--base starter": f"--base {TINY} --epochs 0.2", "facebook/bart-large-mnli": NEAR},
    "docs/labelling.md": {"--count 300": "--count 2"},
    "docs/dialogue.md": {"--config small": "--config small --max-steps 1"},
    "docs/sdk.md": {'from_pretrained("starter")': f'from_pretrained("{TINY}")'},
}
# These need a network, a cluster or an operator's files. tests/cluster runs the example of Ray Data.
NOT_FOLLOWED = {"docs/deployment.md"}
NOT_RUN = "--model support-next"
FOLLOWED = [
    page
    for page in PAGES
    if page not in NOT_FOLLOWED and re.search(r"```python|^(curl|juece (?!serve))", read(page), re.MULTILINE)
]
FRACTION = re.compile(r"\d\.\d+")


class Reader:
    """Runs a page's Python, and its commands but for those that install or build.

    One server stands for all that the pages start. It has the starter and `near`, and a command that serves
    a folder, or `near`, makes that its default.
    """

    def __init__(self, server, config):
        self.server, self._config, self.names = server, config, {}

    def follow(self, block):
        """Returns what a program printed."""
        if block.language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(block.code, self.names)
            return printed.getvalue()
        if block.language == "yaml" and (named := re.match(r"# (\S+)\n", block.code)):
            Path(named[1]).write_text(block.code, "utf-8")
        for command in commands(block.code) if block.language == "sh" else ():
            if NOT_RUN not in command:
                self._run(command)
        return None

    def serve(self, model=None):
        default = {"models": {"near": NEAR, "default": model}, "default": "default"} if model else {}
        if (settings := json.dumps({"models": {"near": NEAR}} | default)) != self._config.read_text():
            self._config.write_text(settings)
            assert self.server.reload(), self.server.log()

    def _run(self, command):
        program, *words = shlex.split(command.replace("\\\n", ""), comments=True)
        if program == "juece" and words[0] == "serve":
            if words[1] == NEAR or Path(words[1]).is_dir():
                self.serve(NEAR if words[1] == NEAR else os.path.abspath(words[1]))
        elif program == "juece":  # in this process, which has imported torch and pandas already
            AcceleratorState._reset_state(reset_partial_state=True)
            result = CliRunner().invoke(main, words, input="", catch_exceptions=False)
            assert result.exit_code == 0, f"{command}\n{result.output}"
            if words[0] == "review":  # somebody fills in the sheet
                sheet = pd.read_excel(words[-1], engine="openpyxl")
                sheet.assign(team="billing").to_excel(words[-1], index=False)
        elif program in ("cat", "curl", "echo") or command.startswith("python recipes/"):
            script = command.replace("curl ", "curl --silent --fail --noproxy '*' ")
            subprocess.run(["bash", "-o", "pipefail", "-c", script], check=True)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    config = tmp_path_factory.mktemp("manual") / "juece.json"
    config.write_text(json.dumps({"models": {"near": NEAR}}))
    with Server("starter", "--config", config) as server:
        yield server, config


@pytest.fixture
def reader(served, tmp_path, monkeypatch):
    reader = Reader(*served)
    reader.serve()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("JUECE_FIT_BASE", NEAR)
    for command in COMMANDS:
        monkeypatch.setenv(f"JUECE_{command.upper()}_TARGET", reader.server.target)
    write_the_readers_files()
    yield reader
    for client in reader.names.values():
        if isinstance(client, Client):
            client.close()


def write_the_readers_files():
    faults = {"billing": "I was charged twice", "technical": "The app crashes"}
    rows = product(faults.items(), ("on Monday", "in May", "again"), range(1, 11))
    urgent = {1: "yes", 2: "no"}  # the rest are left blank, which saves time
    checked = pd.DataFrame(
        {"text": f"{fault} {when}, ticket {number}", "team": team, "urgent": urgent.get(number)}
        for (team, fault), when, number in rows
    )
    checked.to_excel("checked.xlsx", index=False)
    tickets = checked[["text"]][::10]
    tickets.assign(Complaint=tickets["text"]).to_excel("tickets.xlsx", sheet_name="May", index=False)
    Path("messages.txt").write_text("\n".join(tickets["text"]))
    Path("events/day=1").mkdir(parents=True)
    pd.DataFrame({"data": tickets.to_dict("records")}).to_parquet("events/day=1/0.parquet")
    Path("triage.yaml").write_text(blocks(read("docs/labelling.md"))[0].code)
    Path("recipes").symlink_to(ROOT / "recipes")
    write_lines(Path("dialogues.jsonl"), DIALOGUES)


def adapted(page, server):
    """The page's blocks, for this server."""
    text = read(page).replace("localhost:50051", server.target).replace("http://127.0.0.1:8787", server.url)
    assert not re.search(r"Client\(\)", text), "the test cannot give such a client its server's address"
    for said, run in STAND_INS.get(page, {}).items():
        assert said in text
        text = text.replace(said, run)
    return blocks(text)


def check_output(printed, shown):
    """Words must be the same. A fraction depends a little on the CPU's precision, and is shown rounded."""
    assert FRACTION.sub("#", printed) == FRACTION.sub("#", shown)
    for ours, theirs in zip(FRACTION.findall(printed), FRACTION.findall(shown), strict=True):
        assert float(ours) == pytest.approx(float(theirs), abs=0.03 if len(theirs) > 3 else 0.11)


@pytest.mark.parametrize("page", FOLLOWED)
def test_a_page_can_be_followed(page, reader):
    for block in adapted(page, reader.server):
        printed = reader.follow(block)
        if block.language == "python" and block.output:
            check_output(printed, block.output)


def test_the_typescript_prints_what_is_shown(node, reader):  # noqa: F811
    program = [block for block in adapted("docs/languages.md", reader.server) if block.language == "ts"]
    source = "".join(block.code for block in program) + "client.close();"
    command = ["node", "--input-type=module", "--eval", source]
    printed = subprocess.check_output(command, cwd=ROOT / "client_ts", text=True)
    check_output(printed, "".join(block.output for block in program))
