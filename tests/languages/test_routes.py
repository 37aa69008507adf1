"""One file of cases, routed in each language. A runner gets them as JSON, with protobuf's messages."""

import json
from pathlib import Path

import pytest
import yaml
from google.protobuf.json_format import MessageToDict, ParseDict
from grpc import StatusCode

from juece import Answer, DecideResult, JueceError, StreamItem, TournamentResult
from juece.routing import Band, Confident, Strictest, load_thresholds
from juece.v1 import decision_pb2 as pb
from juece.wire import inputs, outputs

HERE = Path(__file__).parent
GIVEN = yaml.safe_load((HERE / "routes.yaml").read_text(encoding="utf-8"))


def as_policy(policy, path):
    if "certified" not in policy:
        return policy

    def edited(name):
        old, new = policy.get(name, ("", ""))
        assert not old or GIVEN[name].count(old) == 1
        return GIVEN[name].replace(old, new)

    path.write_text(edited("file"), encoding="utf-8")
    request = {"questions": json.loads(edited("questions")), "orders": policy.get("orders")}
    return {"fingerprint": None} | policy | {"path": str(path), "request": request}


def as_answer(given):
    if not isinstance(given, dict):
        return Answer("noul", {"false": 1 - given, "true": given})
    if not isinstance(next(iter(given.values())), list):
        return Answer("choice", given)
    probabilities, thresholds = ({key: pair[side] for key, pair in given.items()} for side in (0, 1))
    return Answer("tags", probabilities, thresholds=thresholds)


def as_reply(error=None, ranking=None, fingerprint="abc", **answers):
    if error:
        return {"error": {"code": StatusCode[error].value[0], "message": "as the case says"}}
    if ranking:
        final = Answer("choice", {next(iter(ranking)): 1})
        played = TournamentResult(final, ranking, (), fingerprint=fingerprint)
        return {"tournament": MessageToDict(outputs.write_tournament(played))}
    answers = {name: as_answer(given) for name, given in answers.items()}
    return {"decide": MessageToDict(outputs.write_decide(DecideResult(answers, fingerprint=fingerprint)))}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    return [
        {"policy": as_policy(policy, folder / f"{number}.json"), "streamed": streamed, **as_reply(**reply)}
        for number, (policy, reply, _) in enumerate(GIVEN["cases"])
        for streamed in (False, True)
    ]


def check(outcomes):
    wrong = []
    for case, (word, text) in zip([case for case in GIVEN["cases"] for _ in "12"], outcomes, strict=True):
        [(expected, part)] = case[2].items()
        if word.replace("_", "").lower() != expected.replace("_", "").lower() or not (
            part in text if expected.isupper() else part == text
        ):
            wrong.append((case, word, text))
    assert wrong == []


def python_policy(given):
    if "band" in given:
        options = {"options": tuple(given["options"])} if "options" in given else {}
        return Band(given["band"], review=given["review"], reject=given["reject"], **options)
    if "confident" in given:
        return Confident(given["confident"], given["at_least"], given.get("by_option", {}))
    if "strictest" in given:
        return Strictest(*map(python_policy, given["strictest"]))
    # As the server reads them, which is what the other languages have to foresee.
    request = inputs.read_decide(ParseDict(given["request"] | {"state": {"text": ""}}, pb.DecideRequest()))
    questions = {ask.name: ask.question for ask in request.questions}
    settings = {"orders": request.orders, "fingerprint": given["fingerprint"]}
    return load_thresholds(given["path"], questions, **settings)[given["certified"]]


def in_python(policy, streamed, decide=None, tournament=None, error=None):
    error = error and outputs.read_error(ParseDict(error, pb.Error()))
    result = decide and outputs.read_decide(ParseDict(decide, pb.DecideResponse()))
    result = result or (
        tournament and outputs.read_tournament(ParseDict(tournament, pb.TournamentResponse()))
    )
    try:
        outcome = (made := python_policy(policy))(
            StreamItem("0", result, error) if streamed else error or result
        )
    except JueceError as refusal:
        return refusal.code.name, refusal.message
    return outcome.route, " ".join(made.unsure(outcome.answer)) if "unsure" in policy else outcome.rule


def test_python(cases):
    check(in_python(**case) for case in cases)


def test_typescript(cases, node):
    check(node((HERE / "routes.js").read_text()).finish(json.dumps(cases).encode()))


def test_go(cases, build_go):
    check(build_go(HERE / "routes.go")().finish(json.dumps(cases).encode()))
