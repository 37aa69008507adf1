import json
import random

import pytest
from click.testing import CliRunner

from juece_cli import main
from tests.servers import TINY

TEAMS = {"billing": "付款", "technical": "故障", "shipping": "物流"}
TASK = {
    "questions": {
        "team": {"type": "choice", "instructions": "哪个部门？", "criteria": TEAMS},
        "urgent": {"type": "noul", "instructions": "紧急？"},
        "anger": {"type": "score", "instructions": "多生气？", "criteria": ["平静", "不满", "愤怒"]},
    },
    "types": {"地点": "城市"},
}
QUICK = ("--base", TINY, "--threads", 1, "--precision", "float32")


def rows(count, seed=0):
    """A fault is urgent, and the city is the span. A random model cannot learn to match options so soon."""
    generator = random.Random(seed)
    for number in range(count):
        team, city = generator.choice(list(TEAMS)), generator.choice(["北京", "杭州"])
        text = f"{seed}{number} {city}{TEAMS[team]}"
        start = text.index(city)
        others = {0: {"team": team}, 1: {"anger": number % 3}}.get(number % 9, {})
        row = {"text": text, "gold": {"urgent": team == "technical", **others}}
        yield row | (
            {"entities": [{"label": "地点", "start": start, "end": start + 2}]} if number % 2 else {}
        )


def write(folder, records, name="rows.jsonl"):
    """The arguments that name the records and their task."""
    (folder / name).write_text("\n".join(map(json.dumps, records)))
    (folder / "task.json").write_text(json.dumps(TASK))
    return folder / name, "--task", folder / "task.json"


def juece(*arguments, fails=False):
    """Run a command in this process, which has imported torch already."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    return result.output


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run on the tiny model, its arguments, and what it printed."""
    folder = tmp_path_factory.mktemp("trained")
    options = ("--epochs", 3, "--learning-rate", 0.004, "--hold-out", 0.2, "--no-echo", "--validations", 2)
    arguments = (
        "train",
        *write(folder, rows(120)),
        *QUICK,
        *options,
        "--batch-tokens",
        200,
        "--head-learning-rate",
        0.001,
    )
    return folder / "run", arguments, juece(*arguments, "--output", folder / "run", "--keep-every", 10)
