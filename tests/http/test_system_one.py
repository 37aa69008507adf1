"""System One's own SDKs, and the jevcompat conformance suite."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import typesafe_sdk as typesafe

from juece import Choice, Noul, Score

NODE = Path(__file__).parent / "node"
STATE = {"ticket": "😀 I was charged twice. " * 50}  # long enough for the Python SDK to compress
QUESTIONS = {
    "urgent": Noul("Urgent?"),
    "team": Choice("Team?", {"billing": "Refunds", "sales": None}),
    "mood": Score("Mood?", ["calm", "angry"]),
}
DIRECT = {**os.environ, "no_proxy": "127.0.0.1"}


@pytest.fixture(scope="module")
def expected(client):
    urgent, team, mood = client.decide(STATE, QUESTIONS).answers.values()
    return pytest.approx((urgent.noul, team.probabilities["billing"], mood.score), abs=1e-4)


def test_the_python_sdk_with_zstd(server, expected):
    sent = []
    watched = httpx2.Client(trust_env=False, event_hooks={"request": [sent.append]})
    questions = {
        "urgent": typesafe.Noul(instructions="Urgent?"),
        "team": typesafe.Choice(instructions="Team?", criteria={"billing": "Refunds", "sales": None}),
        "mood": typesafe.Score(instructions="Mood?", criteria=["calm", "angry"]),
    }
    with typesafe.TypeSafeClient(api_key="any", base_url=server.url, http_client=watched) as sdk:
        reply = sdk.system_one(STATE, questions)
        assert [model.name for model in sdk.models.list().models] == ["jev-latest", reply.model]
        with pytest.raises(typesafe.TypeSafeUnprocessableEntityError, match="the limit is 16,384"):
            sdk.system_one("7" * 20_000, questions)
        with pytest.raises(typesafe.TypeSafeAPIError, match="not images"):
            sdk.system_one("x", questions, assets={"photo": typesafe.Image(b"\x89PNG\r\n\x1a\n")})
    urgent, team, mood = reply.answers.values()
    assert (urgent.noul, team.probabilities["billing"], mood.score) == expected
    assert sent[0].headers["content-encoding"] == "zstd"
    assert server.logged_call(reply.request_id)


def test_the_javascript_sdk(server, expected):
    if not (shutil.which("node") and (NODE / "node_modules").exists()) and not os.environ.get("CI"):
        pytest.skip("needs Node, and `npm ci` in tests/http/node")
    env = DIRECT | {"TYPESAFE_BASE_URL": server.url, "TYPESAFE_API_KEY": "any"}
    reply = json.loads(subprocess.check_output(["node", NODE / "ask.js", json.dumps(STATE)], env=env))
    urgent, team, mood = reply["answers"].values()
    assert (urgent["noul"], team["probabilities"]["billing"], mood["score"]) == expected
    assert reply["models"][0]["name"] == "jev-latest"
    assert reply["error"][0] == "UnprocessableEntityError" and "state is required" in reply["error"][1]


def jevcompat(folder, *arguments):
    """The requirements that did not pass."""
    command = [Path(sys.executable).with_name("jevcompat"), "test", *arguments, "--json", folder / "report"]
    done = subprocess.run(command, capture_output=True, text=True, env=DIRECT)
    assert done.returncode == 0, done.stdout
    results = json.loads((folder / "report").read_text())["results"]
    unmet = {result["id"]: result["status"] for result in results if result["status"] != "pass"}
    assert unmet.pop("errors.shape") == "skip"  # it applies to servers that refuse an unknown model's name
    return unmet


def test_jevcompat(server, tmp_path):
    needing_keys = dict.fromkeys(["auth.bearer", "auth.missing", "auth.invalid"], "skip")
    assert jevcompat(tmp_path, server.url) == {"response.extensions": "fail", **needing_keys}


def test_jevcompat_with_a_key(keyed, tmp_path):
    unmet = {"response.extensions": "fail", "auth.ignored-when-off": "skip"}
    assert jevcompat(tmp_path, keyed.url, "--key", "one") == unmet
