"""The config file, and what it gives each team."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from juece import NotFoundError, Noul, PermissionDeniedError, ResourceExhaustedError, UnauthenticatedError
from juece_server import LoadError
from juece_server.service.config import configure
from juece_server.service.teams import Rates, Team, scope_of
from juece_server.workers.source import Source
from tests.http.calling import BODY, connect
from tests.servers import TINY, until

QUESTIONS = {"q": Noul("?")}
TEAMS = {
    "big": {"key": "secret-big"},
    "small": {"key_file": "small.txt", "models": ["b"]},
    "slow": {"key": "secret-slow", "rate": 0.01},
}


def write(folder, teams):
    settings = {"models": {"a": str(TINY), "b": str(TINY)}, "teams": teams}
    (folder / "juece.yaml").write_text(json.dumps(settings))
    return folder / "juece.yaml"


@pytest.fixture
def teams(fake, tmp_path):
    (tmp_path / "small.txt").write_text("# old and new\nsecret-small\nsecret-next\n")
    server = fake.serve(
        "--config", write(tmp_path, TEAMS), "--api-key", "plain", "--queue-tokens", 400, model=None
    )
    server.key = "plain"
    return server


def ask(server, key, text="x", **options):
    with server.client(api_key=key, retry=False) as client:
        return client.decide(text, QUESTIONS, **options)


def test_a_team_has_its_models_its_rate_and_its_name_in_logs(teams, tmp_path):
    assert ask(teams, "secret-next", model="b").model == "b" and ask(teams, "plain").model == "a"
    for name in ("a", "", "jev-latest"):
        with pytest.raises(PermissionDeniedError, match=r"its models are: b$"):
            ask(teams, "secret-small", model=name)
    with pytest.raises(NotFoundError, match=r"the models are: b$"):
        ask(teams, "secret-small", model="private words")
    with teams.client(api_key="secret-small") as client, connect(teams) as http:
        assert list(client.info().models) == ["b"]
        with pytest.raises(PermissionDeniedError):
            list(client.decide_stream(["x"], QUESTIONS, model="a"))
        http.headers["authorization"] = "Bearer secret-small"
        assert http.post("/v1/decide", json=BODY).status_code == 403
        assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["b"]
        assert http.get("/metrics").status_code == 403  # which names the other teams and their models

    ask(teams, "secret-slow")
    with pytest.raises(ResourceExhaustedError, match="rate") as refused:
        ask(teams, "secret-slow")
    assert 50 < refused.value.retry_after <= 100

    assert teams.metric("calls_total", method="Decide", code="OK", team="small", model="b") == 1
    assert teams.metric("input_tokens_total", team="slow", model="a") > 0
    assert {(line["team"], line["model"]) for line in teams.events("call")} >= {("small", "b"), ("", "a")}
    told = teams.log() + repr(teams.samples())
    assert not any(word in told for word in ("secret", scope_of("secret-small"), "private words"))

    (tmp_path / "small.txt").write_text("secret-next")
    write(tmp_path, {"small": {"key_file": "small.txt"}, "new": {"key": "secret-new"}})
    assert teams.reload()
    assert ask(teams, "secret-next").model == ask(teams, "secret-new").model == "a"
    for key in ("secret-small", "secret-big"):
        with pytest.raises(UnauthenticatedError):
            ask(teams, key)


def test_a_call_under_way_keeps_its_limits_when_its_key_is_removed(teams, tmp_path):
    def body():
        yield b" "
        write(tmp_path, {"big": TEAMS["big"]})
        assert teams.reload()
        yield json.dumps({"requests": [BODY | {"model": name} for name in "ab"]}).encode()

    headers = {"authorization": "Bearer secret-small", "content-type": "application/json"}
    with connect(teams, headers=headers) as http:
        closed, allowed = http.post("/v1/batch", content=body()).json()["results"]
    assert "may not call" in closed["error"] and allowed["model"] == "b"


def test_a_full_queue_refuses_only_its_team_whose_flood_then_gives_way(teams, fake):
    with teams.client(api_key="secret-big", model="b", retry=False) as big, ThreadPoolExecutor(32) as threads:
        fake.hold()
        flood = [threads.submit(big.decide, f"{number}号" * 40, QUESTIONS) for number in range(30)]
        until(lambda: teams.metric("calls_total", code="RESOURCE_EXHAUSTED", team="big") > 20)
        queued = teams.metric("queued_tokens")
        quiet = threads.submit(ask, teams, "secret-small", "the quiet one", model="b")
        until(lambda: teams.metric("queued_tokens") > queued or quiet.done())
        fake.release()
        wait(flood)
        assert quiet.result().answers
    prompts = fake.prompts()
    assert len(prompts) > 3 and "the quiet one" not in prompts[-1]


def test_teams_whose_key_files_are_empty_do_not_open_the_server(fake, tmp_path):
    (tmp_path / "small.txt").touch()
    server = fake.serve("--config", write(tmp_path, {"small": TEAMS["small"]}), model=None)
    with pytest.raises(UnauthenticatedError):
        ask(server, None)


def test_a_rate_holds_over_time_and_streams_leave_room_for_calls(monkeypatch):
    rates, team, now, taken = Rates(), Team("a", rate=10), 0.0, 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    while now < 100:
        wait = rates.take(team, streamed=True)
        now, taken = now + (wait and wait + 1e-9), taken + (not wait)
    assert 1000 <= taken <= 1010
    assert [bool(rates.take(team, streamed=False)) for _ in range(6)] == [False] * 5 + [True]


def read(folder, text, encoding="utf-8", **given):
    (folder / "juece.yaml").write_text(text, encoding)
    return configure(Source(precision="int8"), given, folder / "juece.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_as_it_was_typed(tmp_path, encoding):
    (tmp_path / "runs").mkdir()
    text = """
        models:\r
          客服: runs
          1.10: {source: owner/model, revision: 007, precision: auto}
          no: starter
        default: 1.10
        teams:
          search: {key: 12345678, models: no, share: 2}
    """
    config = read(tmp_path, text, encoding, given="starter")
    assert config.models == {
        "given": Source("starter", precision="int8"),
        "客服": Source(str(tmp_path / "runs"), precision="int8"),
        "1.10": Source("owner/model", revision="007"),
        "no": Source("starter", precision="int8"),
    }
    assert config.default == "1.10"
    assert config.teams == {scope_of("12345678"): Team("search", frozenset(["no"]), share=2)}


MISTAKES = {
    "has no settings": "# nothing",
    "line 2: found undefined alias": "teams:\n  a: {key: *secret}",
    r"line 2: found character '\\t'": "models:\n\ta: starter",
    "modles: Juece does not know": "modles: {a: starter}",
    "'a' is given twice": "models:\n  a: starter\n  a: other",
    "models.a.source": "models:\n  a:",
    "cannot be a name": "models: {'a b': starter}",
    "alias of the default": "models: {a: starter}\naliases: a",
    "the default, b, is not": "models: {a: starter}\ndefault: b",
    "needs a key": "teams: {a: {rate: 1}}",
    "empty list of models": "teams:\n  a:\n    key: secret\n    models:",
    "lists b, which is not": "models: {a: starter}\nteams: {t: {key: secret, models: [b]}}",
    "a and b have the same key": "teams: {a: {key: secret}, b: {key: secret}}",
    "teams.a: it takes only key, key_file": "teams: {a: {key: one, secret}}",
    "teams.b: it takes only": "teams: {b: {key:secret}}",
    "teams.a.rate": "teams: {a: {key: secret, rate: 0}}",
    "cannot read the keys of the team a": "teams: {a: {key_file: absent}}",
    "printable ASCII": "teams: {a: {key: secret密}}",
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_in_the_file_is_named_without_a_key(tmp_path, cause):
    with pytest.raises(LoadError, match=cause) as refused:
        read(tmp_path, MISTAKES[cause])
    assert "secret" not in str(refused.value)
