"""The page in the system's Firefox, through WebDriver BiDi. Playwright drives only its own build."""

import json
import os
import subprocess

import pytest
from websockets.sync.client import connect

from tests.servers import until
from tests.studio.driving import installed, percents

# Under remote control it already makes no updates and sends no telemetry. With these it can find no host.
OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0, "network.trr.mode": 5}
VIEW = "main > div:not([hidden])"


class Firefox:
    def __init__(self, socket):
        self.socket, self.faults = socket, []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(120)))["type"] == "event":
            self.faults += [reply["params"]["text"]] * (reply["params"]["level"] == "error")
        assert reply["type"] == "success", reply
        return reply["result"]

    def tab(self, method, **params):
        return self.send(method, context=self.context, **params)

    def find(self, selector):
        locator = {"type": "css", "value": selector}
        node = until(lambda: self.tab("browsingContext.locateNodes", locator=locator)["nodes"])[0]
        return {"sharedId": node["sharedId"]}

    def read(self, selector, name="textContent"):
        self.find(selector)
        script = f"JSON.stringify([...document.querySelectorAll({selector!r})].map((one) => one.{name}))"
        found = self.send(
            "script.evaluate", expression=script, target={"context": self.context}, awaitPromise=False
        )
        return json.loads(found["result"]["value"])

    def click(self, selector):
        self.read(selector, "scrollIntoView({block: 'center'})")
        move = {
            "type": "pointerMove",
            "x": 0,
            "y": 0,
            "origin": {"type": "element", "element": self.find(selector)},
        }
        steps = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self.tab("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def type(self, text):
        steps = [{"type": step, "value": key} for key in text for step in ("keyDown", "keyUp")]
        self.tab("input.performActions", actions=[{"type": "key", "id": "keys", "actions": steps}])


@pytest.fixture
def firefox(tmp_path):
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in OFFLINE.items())
    )
    command = [
        installed("firefox-esr", "firefox"),
        "--headless",
        "--remote-debugging-port=0",
        "--profile",
        profile,
    ]
    env = os.environ | {"HOME": str(tmp_path), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    with (log := tmp_path / "log").open("w") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        url = until(lambda: log.read_text().partition("BiDi listening on ")[2].split(), 120)[0]
        with connect(f"{url}/session", proxy=None, max_size=None, open_timeout=120) as socket:
            yield Firefox(socket)
    finally:
        process.terminate()
        process.wait()


def test_firefox_keeps_a_draft_runs_it_and_evaluates_a_file(firefox, steered, scenarios, tmp_path):
    state, questions = f"{VIEW} .state textarea", scenarios[0]["questions"]
    firefox.tab("browsingContext.navigate", url=steered.server.url, wait="complete")
    firefox.click(state)
    firefox.type("FOX")
    firefox.tab("browsingContext.reload", wait="complete")
    (text,) = firefox.read(state, "value")
    firefox.click(f"{VIEW} .primary")
    with steered.server.client() as client:
        answers = client.decide(text, questions).answers.values()
    shown = [float(one.removesuffix("%")) for one in firefox.read(f"{VIEW} .bar .value")]
    assert "FOX" in text and shown == percents(p for one in answers for p in one.probabilities.values())

    row = {"text": text, "gold": {name: one.best for name, one in zip(questions, answers, strict=True)}}
    (rows := tmp_path / "rows.jsonl").write_text(json.dumps(row))
    firefox.click("nav [href='#evaluation']")
    firefox.tab("input.setFiles", element=firefox.find(f"{VIEW} .drop input"), files=[str(rows)])
    firefox.click(f"{VIEW} .primary")
    assert firefox.read(f"{VIEW} .stats dd")[:2] == ["1", "100.0%"] and firefox.faults == []
