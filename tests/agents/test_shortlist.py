"""An embedding model picks the finalists of a tournament, and so the tools that are read."""

import asyncio
import json
import math
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from juece import (
    AsyncClient,
    Choice,
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
)
from juece.tools import AsyncToolSelector, Tool, ToolSelector
from juece_cli import main
from tests.languages.conftest import node  # noqa: F401
from tests.servers import TINY, until

FILLERS = {f"t{number}": f"filler{'xyz'[number % 3]} {number}" for number in range(40)}
OPTIONS = FILLERS | {
    "mute": "silent",
    "maps.findRoute": "",
    "garden": "waters plants",
    "other": "none of them",
}
QUESTION = Choice("Which?", OPTIONS)


@pytest.fixture(scope="module")
def client(selector):
    return selector.client


def catalogue(count, description=""):
    return [Tool(f"t{number}", f"{description} {number}", tier="read") for number in range(count)]


@pytest.mark.parametrize(
    ("state", "best"),
    [
        ("listen", "mute"),  # by meaning, as the encoder has it
        ("find", "maps.findRoute"),  # by spelling, and a word of the name
        ([f"{'earlier topic with plants ' * 3} {n}" for n in range(3)] + ["listen"], "mute"),
        ("padding " * 100 + "listen", "mute"),
    ],
)
def test_the_shortlist_alone(client, asked, state, best):
    played = client.tournament(state, QUESTION, shortlist="near", model="near")
    assert (played.answer.choice, played.model, asked()) == (best, "near", [])
    assert bool(played.answer.windows) == (len(str(state)) > 200)


@settings(max_examples=10)
@given(st.permutations(list(OPTIONS)), st.integers(1, 25), st.sampled_from([None, "other"]))
def test_every_option_is_ranked_whatever_their_order(client, keys, finalists, otherwise):
    rules = {"shortlist": "near", "finalists": finalists, "otherwise": otherwise}
    played = client.tournament(
        "listen, plants", Choice("Which?", {key: OPTIONS[key] for key in keys}), **rules
    )
    ((group,),) = (one.groups for one in played.rounds)
    assert played.ranking.keys() == OPTIONS.keys() and sum(played.ranking.values()) == pytest.approx(1)
    assert list(played.ranking.values()) == sorted(played.ranking.values(), reverse=True)
    assert next(iter(played.ranking)) == played.answer.choice
    assert set(group.advanced) == played.answer.probabilities.keys()
    assert len(group.advanced) == finalists + bool(otherwise) and (not otherwise or "other" in group.advanced)
    ((usual,),) = (one.groups for one in client.tournament("listen, plants", QUESTION, **rules).rounds)
    assert group.probabilities == pytest.approx(usual.probabilities, rel=1e-3)


def test_the_final_is_one_prompt_and_both_models_count(client, asked):
    state = "listen, plants <mute=1><garden=50>"
    alone = client.tournament(state, QUESTION, shortlist="near", model="near").answer.probabilities
    played = client.tournament(state, QUESTION, shortlist="near")
    assert [question.keys for question in asked()] == [[key for key in OPTIONS if key in alone]]
    final = played.answer.probabilities
    assert final["garden"] / final["mute"] == pytest.approx(
        math.sqrt(alone["garden"] / alone["mute"]) * 50**0.75
    )
    assert (played.shortlist, played.model) == ("near", client.info().model)
    assert played.fingerprint.startswith("+".join(client.info().models.values()) + "+")
    assert client.tournament(state, QUESTION, shortlist="near", finalists=6).fingerprint != played.fingerprint
    assert client.tournament(state, QUESTION).shortlist == ""


def test_a_long_description_is_read_to_its_end(client):
    question = Choice("", FILLERS | {"long": "a " * 300 + "silent"})
    assert client.tournament("listen", question, shortlist="near", model="near").answer.choice == "long"


@pytest.mark.parametrize("options", [{"other": ""}, {"": "", "other": ""}])
def test_the_fewest_options(client, options):
    played = client.tournament("", Choice("", options), shortlist="near", otherwise="other")
    assert played.ranking.keys() == options.keys()


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ({"shortlist": "far"}, NotFoundError, "no model 'far'.*near"),
        ({"shortlist": "jev-latest"}, FailedPreconditionError, "is not an embedding model"),
        ({"shortlist": 1}, InvalidArgumentError, "shortlist must be a string"),
        ({"shortlist": "near", "finalists": 0}, InvalidArgumentError, "from 1 to 25"),
        (
            {"shortlist": "near", "otherwise": "rest"},
            InvalidArgumentError,
            "'rest', which is no option's key",
        ),
        ({"shortlist": "near", "keep": 3}, InvalidArgumentError, "takes no group_size, keep or seed"),
        ({"otherwise": "other"}, InvalidArgumentError, "need a shortlist"),
        ({"finalists": 3}, InvalidArgumentError, "need a shortlist"),
    ],
)
def test_bad_rules_are_named(client, rules, error, message):
    with pytest.raises(error, match=message):
        client.tournament("listen", QUESTION, **rules)


def test_a_stream_http_and_the_shell_give_the_same(scripted, client):
    rules = {"shortlist": "near", "otherwise": "other"}
    played = client.tournament("listen", QUESTION, **rules)
    (item,) = client.tournament_stream(["listen"], QUESTION, **rules)
    body = {"state": "listen", "question": {"type": "choice", "instructions": "Which?", "criteria": OPTIONS}}
    reply = httpx2.post(f"{scripted.url}/v1/tournament", json=body | rules, trust_env=False).json()
    command = ["decide", "listen", "-q", "Which?", "--target", scripted.target]
    command += [f"--option={key}={about}" for key, about in OPTIONS.items()]
    command += [f"--{name}={value}" for name, value in rules.items()]
    for other in (
        item.result.to_json(),
        reply,
        json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout),
    ):
        assert (other["shortlist"], other["fingerprint"]) == ("near", played.fingerprint)
        assert other["ranking"] == pytest.approx(played.ranking)
    assert "near picked these from 44 options" in CliRunner().invoke(main, command).stdout


def test_a_server_that_ignores_the_shortlist_is_refused(replica):
    with Client(replica("a", old=True).target) as client:
        assert client.tournament("listen", QUESTION).shortlist == ""
        with pytest.raises(FailedPreconditionError, match="too old to know shortlists"):
            client.tournament("listen", QUESTION, shortlist="near")
        with pytest.raises(FailedPreconditionError, match="too old to know shortlists"):
            list(client.tournament_stream(["listen"], QUESTION, shortlist="near"))


def test_typescript(node, scripted, client, replica):  # noqa: F811
    script = """
    const [question, rules] = [choice("Which?", input.options), { shortlist: "near", otherwise: "other" }];
    for (const client of input.targets.map((target) => new Client(target, { retry: false }))) {
      const calls = [
        () => client.tournament("listen", question, rules),
        async () => (await client.tournamentStream(["listen"], question, rules).next()).value.result,
      ];
      for (const call of calls) print(await call().catch((error) => error));
      client.close();
    }
    """
    *new, old, older = node(
        script, targets=[scripted.target, replica("a", old=True).target], options=OPTIONS
    ).finish()
    played = client.tournament("listen", QUESTION, shortlist="near", otherwise="other")
    assert [(one["shortlist"], dict(one["ranking"])) for one in new] == [
        ("near", pytest.approx(played.ranking))
    ] * 2
    assert "too old to know shortlists" in old and old == older


def test_keys_and_a_reload(serve_scripted, tmp_path):
    model, hold = shutil.copytree(TINY, tmp_path / "model"), tmp_path / "hold"
    teams = {"a": {"key": "a"}, "b": {"key": "b"}, "c": {"key": "c", "models": ["tiny-unified"]}}
    (tmp_path / "config.yaml").write_text(json.dumps({"teams": teams}))
    with serve_scripted(model, "--config", tmp_path / "config.yaml", HOLD=str(hold)) as server:

        def play(key, options=OPTIONS):
            with server.client(api_key=key) as client:
                return client.tournament("listen", Choice("Which?", options), shortlist="near")

        first, again, grown, other = play("a"), play("a"), play("a", OPTIONS | {"new": ""}), play("b")
        assert again.usage.input_tokens < grown.usage.input_tokens < again.usage.input_tokens + 10
        assert other.usage.input_tokens == first.usage.input_tokens > again.usage.input_tokens + 500
        with pytest.raises(PermissionDeniedError, match="may not call 'near'"):
            play("c")

        hold.touch()
        with ThreadPoolExecutor() as threads:
            held = threads.submit(play, "a")
            until(hold.read_text)
            config = model / "decision_config.json"
            config.write_text(json.dumps(json.loads(config.read_text()) | {"temperature": 2}))
            server.process.send_signal(signal.SIGHUP)
            try:
                until(lambda: server.events("reloaded"), 20)
            finally:
                hold.unlink()
        assert held.result().fingerprint == first.fingerprint != play("a").fingerprint


def test_the_selector_reads_only_the_finalists(client, asked):
    tools = [*catalogue(200), Tool("mute", "silent", tier="write")]
    selection = ToolSelector(client, shortlist="near").select("listen <mute=1>", tools)
    assert (selection.tool, selection.outcome, len(selection.ranking)) == (tools[-1], "call", 201)
    assert [len(question.keys) for question in asked()] == [6, 3]  # with "no tool", and then the risk
    assert selection.fingerprint.count("+") == 2
    assert ToolSelector(client, shortlist="near").rank("listen <no_tool=1e30>", tools) == []


def test_the_selector_ranks_on_an_embedding_model_alone(scripted, asked):
    tools = [*catalogue(3), Tool("mute", "silent")]

    async def ranks():
        async with AsyncClient(scripted.target, model="near") as client:
            return [await AsyncToolSelector(client).rank(one, tools, limit=1) for one in ("listen", "?")]

    assert [[match.tool for match in matches] for matches in asyncio.run(ranks())] == [[tools[-1]], []]
    assert asked() == []


@pytest.mark.parametrize("shortlist", [None, "near"])
def test_an_embedding_model_judges_no_call(scripted, shortlist):
    tools = [Tool("mute", "silent", tier="money")]
    with Client(scripted.target, model="near") as client:
        selector = ToolSelector(client, shortlist=shortlist)
        with pytest.raises(FailedPreconditionError, match="can only rank"):
            selector.select("listen", tools)
        with pytest.raises(FailedPreconditionError, match="can only rank"):
            selector.check("listen", tools, "mute", {})


@pytest.mark.parametrize(("count", "description"), [(1023, ""), (2100, ""), (8, "z" * 60)])
def test_a_catalogue_past_a_requests_limits_goes_in_parts(client, asked, monkeypatch, count, description):
    if description:
        monkeypatch.setattr("juece.tools.shortlist.PART_BYTES", 200)
    tools = [*catalogue(count, description), Tool("mute", "silent")]
    selection = ToolSelector(client, shortlist="near").select("listen", tools)
    assert (selection.tool, len(selection.ranking)) == (tools[-1], count + 1)
    assert [len(question.keys) for question in asked()] == [6, 3]
    with pytest.raises(InvalidArgumentError, match="limit of 10,000"):
        ToolSelector(client, shortlist="near").rank("listen", tools[:1] * 10_001)


def test_a_selection_starts_again_after_a_reload(scripted):
    class Reloading(Client):
        stale = 1

        def decide(self, *arguments):
            self.stale -= 1
            result = super().decide(*arguments)
            return replace(result, fingerprint="other") if self.stale >= 0 else result

    with Reloading(scripted.target) as client:
        selector = ToolSelector(client, shortlist="near")
        assert selector.select("listen <mute=1>", [Tool("mute", "silent", tier="read")]).outcome == "call"
        assert client.stale == -1
        client.stale = 100
        with pytest.raises(UnavailableError, match="kept changing"):
            selector.select("listen <mute=1>", [Tool("mute", "silent")])
