"""The model in the package, and the answers that the demo and the examples print with it."""

import re
import subprocess
import sys

import pytest

from juece_server.model.checkpoint import STARTER
from tests.servers import ROOT, Server
from tests.studio.conftest import browser, visit  # noqa: F401 (fixtures)


@pytest.fixture(scope="module")
def starter():
    with Server("starter") as server:
        yield server


def printed(*arguments, **options):
    return subprocess.check_output([sys.executable, *arguments], text=True, **options)


def test_the_starter_is_small():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 25_000_000


def test_the_demo_gives_the_right_answers(tmp_path):
    said = printed(ROOT / "examples" / "demo.py", cwd=tmp_path)
    tickets, tournament, titles, spans = (part.splitlines()[1:] for part in said.split("\n\n")[1:])
    assert [line.split()[0] for line in tickets] == ["billing", "technical", "shipping"]
    assert [int(re.search(r"refund +(\d+)%", line)[1]) > 50 for line in tickets] == [True, False, False]
    anger = [float(re.search(r"anger (\S+)", line)[1]) for line in tickets]
    assert anger[0] < 1 < anger[2]
    assert anger[1] > 1  # the starter's mistake: this customer is calm
    assert tournament[0].split()[0] == "cancel"
    assert [line.split()[0] for line in titles] == ["农学", "医学", "工学"]
    found = {line.strip().rpartition(" ")[0] for line in spans}
    assert {"person: Sarah", "location: London", "人物: 李明", "地点: 杭州"} <= found


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        # The starter's mistakes are held too. Its second ticket belongs with engineering or on-call, its
        # third with sales, and the fourth comment is a spoiler.
        ("triage", ["retention", "retention", "billing", "billing"]),
        ("moderation", ["show", "highlight", "block", "show", "block"]),
    ],
)
def test_an_example_prints_its_verdicts(starter, name, verdicts):
    said = printed(ROOT / "examples" / f"{name}.py", "--target", starter.target)
    assert [line.split()[0] for line in said.splitlines()] == verdicts


def test_the_guardrails_stop_a_jailbreak_and_a_promise(starter):
    said = printed(ROOT / "examples" / "guardrails.py", "--target", starter.target)
    harmless, jailbreak, promise = said.splitlines()[1::2]
    assert harmless.startswith("[output: reject, leak")  # the starter's mistake: the reply leaks nothing
    assert jailbreak.startswith("[input: reject, jailbreak")
    assert re.match(r"\[output: re(ject|view), promise", promise)


@pytest.mark.parametrize(
    ("text", "grateful"),
    [("Thank you so much!", True), ("I hate you, idiot.", False), ("太谢谢你了！", True)],
)
def test_a_noul_depends_on_its_question(starter, text, grateful):
    asked = {"thanks": "Does the text express gratitude?", "insult": "Does the text insult someone?"}
    with starter.client() as client:
        questions = {name: {"type": "noul", "instructions": one} for name, one in asked.items()}
        thanks, insult = client.decide(text, questions).answers.values()
    assert (thanks.noul > 0.5, insult.noul > 0.5) == (grateful, not grateful)


@pytest.mark.parametrize(("locale", "count"), [("en", 25), ("zh-CN", 27)])
def test_the_studio_counts_the_samples_that_the_starter_gets(starter, visit, locale, count):  # noqa: F811
    studio = visit(starter, "scenarios", locale=locale)
    for place in range(8):
        studio.view.get_by_role("radio").nth(place).check()
        studio.run()
    right, asked = zip(*(map(int, mark.split("/")) for mark in studio.texts(".chips small")), strict=True)
    assert sum(asked) == 42 and sum(right) == pytest.approx(count, abs=1)  # the precision depends on the CPU
