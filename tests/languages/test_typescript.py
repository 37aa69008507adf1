import json

import pytest

from juece import Choice, Noul, Score
from tests.cases import FLOAT32, cases, check
from tests.languages.programs import EMOJI, TYPES, across_restarts
from tests.servers import free_port

QUESTIONS = {"q": Noul("坏了吗？")}


def units(text, offset):
    return len(text[:offset].encode("utf-16-le")) // 2


def code_points(text, index):
    return len(text.encode("utf-16-le")[: 2 * index].decode("utf-16-le"))


def as_python(result, text):
    """A printed result in the form of the Python SDK's `to_json`."""
    if isinstance(result, list):
        return [as_python(part, text) for part in result]
    if not isinstance(result, dict):
        return result
    result = {name: as_python(value, text) for name, value in result.items()}
    result |= {name: dict(result[name]) for name in ("probabilities", "ranking", "slots") if name in result}
    if "legend" in result:
        result["legend"] = {str(level): about for level, about in enumerate(result["legend"])}
    if "start" in result:
        result |= {"key": result["label"], "value": result["text"]}
        result |= {name: code_points(text, result[name]) for name in ("start", "end")}
    renamed = {"inputTokens": "input_tokens", "intentProbability": "intent_probability"}
    return {renamed.get(name, name): value for name, value in result.items()}


def test_the_golden_cases(node, server):
    golden = [case.values[0] for case in cases()]
    script = """
    import { json } from "node:stream/consumers";
    const client = new Client(input.target);
    const exact = (value) => (typeof value === "object" && value ? new JsonText(value.document) : value);
    const ask = ({ type, instructions, criteria }) => ({
      type,
      instructions: exact(instructions),
      criteria:
        type === "score" ? criteria.map(([, about]) => exact(about))
        : type === "choice" ? criteria.map(([key, about]) => [key, exact(about)])
        : Object.fromEntries(criteria.map(([key, about]) => [key, exact(about)])),
    });
    for (const { kind, state, questions, ...rest } of await json(process.stdin)) {
      rest.groupSize = rest.group_size;
      const asked = Object.fromEntries(questions.map(([name, question]) => [name, ask(question)]));
      if (kind === "slots") print(await client.fillSlots(rest.query, rest.schema, rest));
      else if (kind === "tournament") print(await client.tournament(exact(state), asked.q, rest));
      else if (questions.length) print(await client.decide(exact(state), asked, rest));
      else print(await client.extract(rest.text, rest.types, rest));
    }
    """
    printed = node(script, target=server.target).finish(json.dumps(list(map(in_order, golden))).encode())
    for case, result in zip(golden, printed, strict=True):
        request = case["request"]
        check(as_python(result, request.get("text") or request.get("query") or request.get("state")), case)


def in_order(case):
    """A case's request in a form that survives JSON.parse."""

    def exact(value):
        return value if isinstance(value, str | None) else {"document": json.dumps(value)}

    def ask(question):
        criteria = question.get("criteria") or {}
        pairs = criteria.items() if isinstance(criteria, dict) else enumerate(criteria)
        return question | {
            "instructions": exact(question.get("instructions")),
            "criteria": [(key, exact(about)) for key, about in pairs],
        }

    request = dict(case["request"])
    questions = {"q": request.pop("question")} if "question" in request else request.get("questions", {})
    return request | {
        "kind": case["id"].partition("-")[0],
        "state": exact(request.get("state")),
        "questions": [(name, ask(question)) for name, question in questions.items()],
    }


def test_offsets_index_a_javascript_string_after_emoji(node, server, client):
    schema = {"intents": {"find": {"slots": {name: {"description": about} for name, about in TYPES.items()}}}}
    script = """
    const [client, { text, types, schema }] = [new Client(input.target), input];
    const show = (spans) => print(spans.map(({ start, end }) => [start, end, text.slice(start, end)]));
    show((await client.extract(text, types)).entities);
    show((await client.decide(text, questions, { types })).entities);
    show((await client.decide({ other: "state" }, questions, { types, text })).entities);
    show((await client.decide(new JsonText(JSON.stringify(text)), questions, { types })).entities);
    for await (const item of client.extractStream([text], types)) show(item.result.entities);
    for await (const item of client.decideStream([text], questions, { types })) show(item.result.entities);
    show((await client.fillSlots(text, schema)).spans);
    """
    *printed, slots = node(script, target=server.target, text=EMOJI, types=TYPES, schema=schema).finish()

    def expected(spans):
        assert any(units(EMOJI, span.start) > span.start for span in spans)
        return [[units(EMOJI, s.start), units(EMOJI, s.end), EMOJI[s.start : s.end]] for s in spans]

    assert printed == [expected(client.extract(EMOJI, TYPES).entities)] * 6
    assert slots == expected(client.fill_slots(EMOJI, schema).spans)


def test_integer_keys_keep_their_order_or_are_refused(node, server, client):
    script = """
    const [client, state] = [new Client(input.target), { 楼: [1.5, null, true] }];
    for (const options of [input.pairs, new Map(input.pairs)]) {
      print((await client.decide(state, { q: choice("几楼？", options) })).answers.q.probabilities);
      for await (const { result } of client.tournamentStream([state], choice("几楼？", options))) {
        print(result.answer.probabilities);
      }
    }
    const moved = Object.fromEntries(input.pairs);
    print(await failure(client.decide(state, { q: choice("几楼？", moved) })));
    print(await failure(client.extract("x", moved)));
    print(await failure(client.fillSlots("x", { intents: { a: { slots: { b: {}, 1: {} } } } })));
    """
    options, state = {"10": "十楼", "__proto__": "别处", "2": "二楼"}, {"楼": [1.5, None, True]}
    printed = node(script, target=server.target, pairs=list(options.items())).finish()
    question = Choice("几楼？", options)
    answers = client.decide(state, {"q": question}).answers["q"], client.tournament(state, question).answer
    for pairs, answer in zip(printed[:4], answers * 2, strict=True):
        assert pairs == [[key, pytest.approx(p, abs=FLOAT32)] for key, p in answer.probabilities.items()]
    assert [error.startswith("INVALID_ARGUMENT") and "use a Map" in error for error in printed[4:]] == [
        True
    ] * 3


def test_bad_input_names_its_cause(node, server):
    causes = {
        'client.decide("😀".slice(0, 1), questions)': "lone surrogate",
        "client.decide({ a: [NaN] }, questions)": "NaN",
        "client.decide({ a: new Map([[1, 2]]) }, questions)": "Map",
        "client.decide(Promise.resolve('x'), questions)": "Promise",
        "client.decide({ a: 1n }, questions)": "BigInt",
        "client.decide(undefined, questions)": "state is required",
        'client.decide("7".repeat(5e6), questions)': "bytes; the limit",
        'client.decide("x", { q: { type: "noul", instruction: "?" } })': 'unknown field "instruction"',
        'client.decide("x", { q: noul("?", { ture: "x" }) })': 'unknown field "ture"',
        'client.decide("x", { q: noul("?", { true: "x", Yes: "y" }) })': "given twice",
        'client.fillSlots("x", { instruction: "?", intents: ["a"] })': 'unknown field "instruction"',
        'client.decide("x", { q: { type: "bool" } })': "type must be",
        'client.decide("x", questions, { orders: 1.5 })': "orders",
        'client.decide("x", questions, { timeoutMs: NaN })': "timeoutMs",
        'client.extract("x", "人名")': "types must be",
        'client.decideStream("abc", questions).next()': "array or an iterator",
        '(async () => new Client("http://localhost:8787"))()': "not a URL",
    }
    script = "const client = new Client(input.target);" + "".join(
        f"print(await failure({call}));" for call in causes
    )
    for error, cause in zip(node(script, target=server.target).finish(), causes.values(), strict=True):
        assert error.startswith("INVALID_ARGUMENT") and cause in error


def test_each_item_gets_its_own_outcome_before_the_error_of_the_input(node, server, client):
    script = """
    function* states() {
      yield* ["雨", null, new Item("mine", { a: 1 }), "7".repeat(17000), "\\ud800", "7".repeat(5e6), "雪"];
      throw new RangeError("the disk is gone");
    }
    const read = async (inputs) => {
      for await (const { id, result, error } of new Client(input.target).decideStream(inputs, questions)) {
        print([id, error ? Code[error.code] : result.answers.q.noul]);
      }
    };
    await read([]);
    print(await failure(read(states())));
    """
    *items, last = node(script, target=server.target).finish()
    rain, mine, snow = (
        pytest.approx(client.decide(state, QUESTIONS).answers["q"].noul, abs=FLOAT32)
        for state in ("雨", {"a": 1}, "雪")
    )
    bad = "INVALID_ARGUMENT"
    assert items == [["0", rain], ["1", bad], ["mine", mine], ["3", bad], ["4", bad], ["5", bad], ["6", snow]]
    assert last == "RangeError: the disk is gone"


def test_a_stream_resumes_and_yields_each_item_once(node, fake):
    script = """
    import { createInterface } from "node:readline";
    const lines = createInterface({ input: process.stdin });
    for await (const { id, result } of new Client(input.target).decideStream(lines, questions)) {
      print([id, result.answers.q.noul]);
    }
    """
    lines, printed, server = across_restarts(fake, lambda target: node(script, target=target))
    with server.client() as client:
        assert printed == [
            [item.id, item.result.answers["q"].noul] for item in client.decide_stream(lines, QUESTIONS)
        ]


def test_an_endless_input_is_read_a_window_ahead_and_closed(node, fake):
    script = """
    let [pulled, seen, lead] = [0, 0, 0];
    function* endless() {
      try {
        for (;;) yield (pulled++, "x");
      } finally {
        print(lead);
      }
    }
    for await (const item of new Client(input.target).decideStream(endless(), questions)) {
      if (item.error) throw item.error;
      lead = Math.max(lead, pulled - ++seen);
      if (seen === 2100) break;
    }
    """
    [lead] = node(script, target=fake.serve().target).finish()
    assert 1000 < lead <= 2048


def test_tls_keys_deadlines_and_cancelling(node, fake, secure):
    server, authority = secure
    script = """
    const connect = (apiKey) => new Client(input.target, { apiKey, tls: { ca: Buffer.from(input.ca) } });
    const client = connect("right");
    print((await client.info()).engine);
    const refused = await failure(connect("wrong").info());
    print([refused, refused.requestId]);
    print(await failure(connect("wrong").decideStream(["x"], questions).next()));
    print(await failure(client.decide("x", questions, { timeoutMs: 100 })));
    print(await failure(client.decide("x", questions, { signal: AbortSignal.timeout(50) })));
    print(await failure(client.decideStream(["x"], questions, { signal: AbortSignal.timeout(50) }).next()));
    const waiting = [client.decide("x", questions), client.decideStream(["x"], questions).next()];
    client.close();
    for (const error of await Promise.all(waiting.map(failure))) print(error);
    print(await failure((async () => new Client("server.invalid:1", { apiKey: "right" }))()));
    """
    fake.hold()
    target = server.target.replace("127.0.0.1", "localhost")
    engine, (refused, request_id), *errors = node(script, target=target, ca=authority.read_text()).finish()
    fake.release()
    assert engine == "fake" and server.logged_call(request_id)
    assert [error.partition(":")[0] for error in (refused, *errors)] == [
        *["UNAUTHENTICATED"] * 2,
        "DEADLINE_EXCEEDED",
        *["TimeoutError"] * 2,
        *["FAILED_PRECONDITION"] * 3,
    ]


def test_only_what_may_pass_is_retried(node, scripted):
    passing = [("RESOURCE_EXHAUSTED", 400), ("UNAVAILABLE", None), *[("RESOURCE_EXHAUSTED", 1)] * 5]
    final = [
        ("INVALID_ARGUMENT", None),
        ("INTERNAL", None),
        *[("RESOURCE_EXHAUSTED", ms) for ms in (None, -1, 600_000)],
    ]
    scripted.script = final + passing
    script = """
    const client = new Client(input.target);
    for (let call = 0; call < 6; call++) print(await failure(client.decide("x", questions)));
    """
    assert node(script, target=scripted.target).finish() == [f"{code}: as scripted" for code, _ in final] + [
        "OK"
    ]
    assert scripted.tries[6] - scripted.tries[5] >= 0.399


def test_it_gives_up_on_a_server_that_is_absent_or_never_answers(node, scripted):
    scripted.script = [("INTERNAL", None)] * 100
    script = """
    print(await failure(new Client(input.absent, { retry: false }).info()));
    for (const target of [input.absent, input.broken]) {
      print(await failure(new Client(target, { timeoutMs: 800 }).decideStream(["x"], questions).next()));
    }
    """
    *absent, broken = node(script, absent=f"127.0.0.1:{free_port()}", broken=scripted.target).finish()
    assert [error.startswith("UNAVAILABLE: no Juece server answers") for error in absent] == [True, True]
    assert broken == "INTERNAL: as scripted" and 1 < len(scripted.tries) < 15


def test_a_nouls_criteria_are_read_as_in_python(node, server, client):
    script = """
    for (const criteria of [{ yes: "坏", no: "好" }, { True: "坏", False: "好" }]) {
      print((await new Client(input.target).decide("雨", { q: noul("?", criteria) })).answers.q.noul);
    }
    """
    expected = client.decide("雨", {"q": Noul("?", {"true": "坏", "false": "好"})}).answers["q"].noul
    assert node(script, target=server.target).finish() == [pytest.approx(expected, abs=FLOAT32)] * 2


def test_results_keep_everything_in_json(node, server, client):
    schema = {"intents": {"find": {"slots": {name: {"description": about} for name, about in TYPES.items()}}}}
    script = """
    const client = new Client(input.target);
    const results = [
      await client.decide("雨", questions),
      await client.tournament("雨", choice("?", [..."abcde"]), { groupSize: 4 }),
      await client.fillSlots(input.text, input.schema),
      await client.info(),
      (await client.decideStream([null], questions).next()).value,
    ];
    for (const result of results) console.log(JSON.stringify(result));
    """
    decided, played, filled, info, failed = node(
        script, target=server.target, text=EMOJI, schema=schema
    ).finish()
    expected = client.decide("雨", QUESTIONS).answers["q"].probabilities
    assert decided["answers"]["q"]["probabilities"] == pytest.approx(expected, abs=FLOAT32)
    assert sorted(played["ranking"]) == list("abcde") and played["rounds"][0]["groups"][0]["probabilities"]
    assert filled["slots"] == client.fill_slots(EMOJI, schema).slots != {}
    assert info["engine"] == "torch" and "state is required" in failed["error"]["message"]


def test_levels_have_values_of_their_own(node, server, client):
    script = """
    const client = new Client(input.target);
    const pairs = [[5, "好"], [-1, "差"], [0.5, "中"]];
    for (const levels of [Object.fromEntries(pairs), new Map(pairs)]) {
      const { q } = (await client.decide("雨", { q: score("?", levels) })).answers;
      print([q.score, [...q.probabilities.keys()], q.legend]);
    }
    print(await failure(client.decide("雨", { q: score("?", { "": "差", 1: "好" }) })));
    """
    *answers, refusal = node(script, target=server.target).finish()
    expected = client.decide("雨", {"q": Score("?", {-1: "差", 0.5: "中", 5: "好"})}).answers["q"].score
    assert answers == [[pytest.approx(expected, abs=6 * FLOAT32), ["-1", "0.5", "5"], list("差中好")]] * 2
    assert "must be a number" in refusal


def test_tags_have_thresholds_of_their_own(node, server):
    script = """
    const asked = { q: tags("?", { a: "雨", b: null, c: "" }, { a: 1e-9, b: 0.999999, c: 1e-9 }) };
    const { q } = (await new Client(input.target).decide("雨", asked)).answers;
    print([q.type, q.tags, [...q.probabilities.keys()], q.thresholds.get("b")]);
    """
    assert node(script, target=server.target).finish() == [["tags", ["a", "c"], ["a", "b", "c"], 0.999999]]
