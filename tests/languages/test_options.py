"""Models by name, request ids, metadata and an item's own questions, in TypeScript and Go."""

import itertools

import pytest

from juece import Choice, Noul
from tests.cases import FLOAT32
from tests.languages.programs import EMOJI, TYPES

BOTH_WAYS = """
async function* ask(target, settings, options) {
  const client = new Client(target, settings);
  const same = (error) => error;
  for (let call = 0; call < 3; call++) yield client.decide("x", questions, options).catch(same);
  yield client.decideStream(["x"], questions, options).next().then(({ value }) => value.result, same);
  client.close();
}
async function tell(part, ...how) {
  const seen = new Set();
  for await (const reply of ask(...how)) seen.add(reply instanceof Error ? named(reply) : reply[part]);
  print([...seen]);
}
"""


def test_typescript_names_a_model(node, replica):
    script = """
    await tell("model", input.new, {}, {});
    await tell("model", input.new, { model: "b" }, {});
    await tell("model", input.new, { model: "b" }, { model: "c" });
    await tell("model", input.old, {}, {});
    await tell("model", `ipv4:${input.old},${input.bare},${input.new}`, { model: "b", retry: false }, {});
    await tell("model", input.new, { model: "d" }, {});
    await tell("model", input.old, { model: "b" }, {});
    """
    targets = {"new": replica("a", "b", "c"), "old": replica("a", old=True), "bare": replica("a")}
    *found, [unknown], [old] = node(BOTH_WAYS + script, **{k: v.target for k, v in targets.items()}).finish()
    assert found == [["a"], ["b"], ["c"], ["a"], ["b"]]
    assert unknown.startswith("NOT_FOUND") and old.startswith("FAILED_PRECONDITION: the server is too old")


def test_typescript_sends_an_id_and_metadata(node, replica):
    causes = {
        '{ requestId: "two words" }': "1 to 64",
        '{ metadata: new Map([["a", "b"]]) }': "plain object",
        '{ metadata: { "a b": "secret" } }': "a key has only",
        '{ metadata: { Authorization: "secret" } }': "give apiKey",
        '{ metadata: { host: "secret" } }': "reserved",
        '{ metadata: { team: "secret\\n" } }': "printable ASCII",
        '{ metadata: { "team-bin": "secret" } }': "must be bytes",
        '{ metadata: { team: "x".repeat(5000) } }': "the limit is 3072",
    }
    script = """
    const metadata = { zone: "2", "mark-bin": new Uint8Array([255]) };
    const settings = { metadata: { Team: "red", zone: "1" } };
    await tell("requestId", input.target, settings, { requestId: "job:7", metadata });
    """ + "".join(f'await tell("model", input.target, {{}}, {options});' for options in causes)
    server = replica("a")
    ids, *errors = node(BOTH_WAYS + script, target=server.target).finish()
    expected = {"team": "red", "zone": "2", "mark-bin": b"\xff"}
    assert ids == ["job:7"] and [expected.items() <= seen.items() for seen in server.metadata] == [True] * 4
    for [error], cause in zip(errors, causes.values(), strict=True):
        assert error.startswith("INVALID_ARGUMENT") and cause in error and "secret" not in error


def test_a_typescript_item_has_its_own_questions(node, server, client):
    script = """
    const [client, { text, types }] = [new Client(input.target), input];
    const own = [{ questions: { r: noul("好吗？") } }, {}, { question: choice("?", ["a"]) }, questions];
    const items = own.map((own) => new Item("x", "雨", own));
    for await (const { result, error } of client.decideStream(items, questions)) {
      print(error ?? Object.entries(result.answers).map(([name, { noul }]) => [name, noul]));
    }
    const played = [new Item("x", "雨", { question: choice("?", ["c", "d"]) })];
    for await (const { result } of client.tournamentStream(played, choice("?", ["a", "b"]))) {
      print(result.ranking);
    }
    for await (const { result } of client.extractStream([new Item("x", text, { types })])) {
      print(result.entities.map(({ text }) => text));
    }
    """
    own, shared, *refused, ranking, spans = node(
        script, target=server.target, text=EMOJI, types=TYPES
    ).finish()
    answers = client.decide("雨", {"r": Noul("好吗？"), "q": Noul("坏了吗？")}).answers
    assert own + shared == [[name, pytest.approx(one.noul, abs=FLOAT32)] for name, one in answers.items()]
    assert ["it takes questions, types" in error for error in refused] == [True, True]
    played = client.tournament("雨", Choice("?", {"c": "", "d": ""}))
    assert dict(ranking) == pytest.approx(played.ranking, abs=FLOAT32)
    assert spans == [entity.text for entity in client.extract(EMOJI, TYPES).entities] != []


@pytest.mark.parametrize("arguments", [["x"], []])
def test_go_names_a_model(go, replica, arguments):
    def start(server):
        return go("-target", server.target, "-model", "b", *arguments)

    assert len(start(replica("a", "b")).finish(b"x\n")) == 1
    for server, complaint in (replica("a"), "NotFound"), (replica("a", old=True), "too old"):
        program = start(server)
        assert program.finish(b"x\n", status=1) == [] and complaint in program.complaint


@pytest.mark.parametrize("arguments", [["x"], []])
def test_go_asks_on_for_a_model_in_a_rollout(go, replica, arguments):
    """One address stands for a name's replicas: its tries reach a bare one, an old one and a new one."""
    server, bare, old, new = replica(), replica("a"), replica("a", old=True), replica("a", "b")
    turns = itertools.chain([bare, old], itertools.repeat(new))
    server._model = lambda requested: next(turns)._model(requested)
    assert len(go("-target", server.target, "-model", "b", *arguments).finish(b"x\n")) == 1
    assert len(server.metadata) == 3
