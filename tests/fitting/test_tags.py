import grpc
import pytest

from juece import Answer, InvalidArgumentError, Noul, Tags
from juece.evaluation.gold import as_distribution
from juece.evaluation.records import Record
from juece.requests import as_ask
from juece.v1 import decision_pb2 as pb
from juece.v1.decision_pb2_grpc import DecisionServiceStub
from juece_cli.train import _with_nouls
from juece_server.tasks.tags import as_nouls

STATE, ASKED = "太过分了，我要退款", "有哪些情绪？"
CRITERIA = {"joy": "高兴", "anger": None, "deep_fear": ""}
FEELINGS = Tags(ASKED, CRITERIA)


def test_each_tag_is_a_noul_whatever_the_other_questions_are_called(client):
    nouls = {"q: joy": "deep fear", "q: anger": "joy: 高兴", "x": "anger"}
    questions = {"q": FEELINGS} | {name: Noul(ASKED, {"true": about}) for name, about in nouls.items()}
    tags, fear, joy, anger = client.decide(STATE, questions).answers.values()
    assert len({round(one.noul, 4) for one in (fear, joy, anger)}) == 3
    assert tags.probabilities == pytest.approx(
        {"joy": joy.noul, "anger": anger.noul, "deep_fear": fear.noul}, abs=1e-5
    )
    assert tags.thresholds == dict.fromkeys(CRITERIA, 0.5)
    assert "tags" in client.info().question_types


def test_each_tag_has_a_threshold_of_its_own(client):
    found = client.decide(STATE, {"q": FEELINGS}).answers["q"].probabilities
    thresholds = {key: found[key] * (1.001 if key == "anger" else 0.999) for key in reversed(found)}
    (item,) = client.decide_stream([STATE], {"q": Tags(ASKED, CRITERIA, thresholds)})
    answer = item.unwrap().answers["q"]
    assert (answer.tags, answer.best, answer.thresholds) == (
        ("joy", "deep_fear"),
        "joy, deep_fear",
        thresholds,
    )


def test_confidence_is_that_of_the_least_sure_tag():
    answer = Answer("tags", {"a": 0.6, "b": 0.1, "c": 0.0}, thresholds={"a": 0.2, "b": 0.4})
    assert answer.confidences == pytest.approx({"a": 0.5, "b": 0.75, "c": 1})
    assert answer.confidence == pytest.approx(0.5)
    assert Answer("tags", {"a": 0.1}).best == "none"
    with pytest.raises(AttributeError, match=r"has \.tags, not \.choice"):
        _ = answer.choice


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (Tags("", {}), "has 0 entries"),
        (Tags("", {"food, drink": ""}), "cannot be 'food, drink'"),
        (Tags("", {"None": ""}), "cannot be 'None'"),
        (Tags("", {"a": ""}, {"b": 0.5}), "'b', which is none of its tags"),
        (Tags("", {"a": ""}, {"a": 1}), "above 0 and below 1"),
        (Tags("", {"a": ""}, {"a": float("nan")}), "above 0 and below 1"),
        ({"type": "choice", "criteria": {"a": ""}, "thresholds": {}}, "unknown field 'thresholds'"),
    ],
)
def test_bad_tags_are_refused(client, question, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        client.decide(STATE, {"q": question})


def test_the_tags_of_a_request_are_limited_together(client):
    many = Tags("", dict.fromkeys(map(str, range(600)), ""))
    with pytest.raises(InvalidArgumentError, match="tags in the request is 1,200"):
        client.decide(STATE, {"a": many, "b": many})


def test_the_wire_lists_the_given_tags(server):
    thresholds = [pb.Probability(key="a", probability=1 - 1e-9), pb.Probability(key="b", probability=1e-9)]
    tags = pb.Tags(options=[pb.Option(key="a"), pb.Option(key="b")], thresholds=thresholds)
    request = pb.DecideRequest(state=pb.Value(text=STATE), questions=[pb.Question(name="q", tags=tags)])
    with grpc.insecure_channel(server.target) as channel:
        assert DecisionServiceStub(channel).Decide(request).answers[0].tags.keys == ["b"]


def test_training_gets_the_nouls_that_serving_asks():
    tags, other = as_ask("q", FEELINGS), as_ask("n", Noul("?"))
    gold = {tags: as_distribution({"deep_fear": 0.25, "joy": 1}, tags), other: {"true": 1.0}}
    labels = [{"true": 1}, {"false": 1}, {"false": 0.75, "true": 0.25}]
    expected = dict(zip(as_nouls([tags])["q"], labels, strict=True)) | {other: {"true": 1}}
    assert _with_nouls(Record("1", "", "", STATE, gold)).gold == expected
