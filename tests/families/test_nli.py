"""NLI models, against transformers on the hypotheses that the manual describes."""

import json
import random

import grpc
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from juece import Choice, FailedPreconditionError, InvalidArgumentError, Noul, Score
from juece.v1 import decision_pb2 as pb
from juece.v1.decision_pb2_grpc import DecisionServiceStub
from juece_server import LoadError, Pipeline
from juece_server.model.encoders import windows
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from tests.families import tiny
from tests.http.calling import connect
from tests.servers import Server
from tests.training.conftest import juece

STATE = "the quick brown fox"
TEAM = Choice("Who?", {"lazy_dog": None, "fox": "a quick one", "b": "", "c": {"a": 1}})
HYPOTHESES = [f"Who? The answer is {text}." for text in ("lazy dog", "fox: a quick one", "b", 'c: {"a":1}')]


class Oracle:
    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=torch.float32
        )

    @torch.inference_mode()
    def __call__(self, state, *hypotheses):
        """[hypotheses, labels]"""
        return torch.cat(
            [self.model(**self.tokenizer(state, one, return_tensors="pt")).logits for one in hypotheses]
        )


def near(logits):
    return pytest.approx(torch.as_tensor(logits).softmax(0).tolist(), abs=5e-5)


def answer(api, state, question, **options):
    return api.decide(state, {"q": question}, **options).answers["q"]


def shares(api, state, question):
    return list(answer(api, state, question).probabilities.values())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("nli"), "bert")


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, "--precision", "float32", "--threads", 1) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="module")
def oracle(folder):
    return Oracle(folder)


@pytest.mark.parametrize("name", ["roberta", "xlm-roberta", "deberta-v3", "bart", "modernbert"])
def test_each_architecture_reads_its_outputs_from_the_config(tmp_path, name):
    folder = tiny.write(tmp_path, name, ("CONTRADICTION", "ENTAILMENT", "NEUTRAL"))
    oracle, state = Oracle(folder), f" {STATE} 龘 "
    with Pipeline.from_pretrained(folder, precision="float32", threads=1) as pipeline:
        assert shares(pipeline, state, TEAM) == near(oracle(state, *HYPOTHESES)[:, 1])
        assert shares(pipeline, state, Noul("Is it?")) == near(oracle(state, "Is it? Yes.")[0, :2])


@pytest.mark.parametrize(
    ("question", "hypotheses"),
    [
        (TEAM, HYPOTHESES),
        (Choice("", {"a": None, "b": "the dog!"}), ["This example is a.", "This example is b: the dog!"]),
        (Score("How?", ["a", None, "c"]), [f"How? The answer is {text}." for text in "a1c"]),
        (
            Choice("这个包裹？", {"到": None, "b": "不是"}),
            ["这个包裹？答案是到。", "这个包裹？答案是b: 不是。"],
        ),
        (Choice("", {"包裹": None, "时候": None}), ["这是包裹。", "这是时候。"]),
    ],
)
def test_an_option_is_as_likely_as_it_is_entailed(client, oracle, question, hypotheses):
    assert shares(client, STATE, question) == near(oracle(STATE, *hypotheses)[:, 0])


def test_a_noul_uses_its_criteria(client, oracle):
    for question, hypothesis in [
        (Noul("是不是？"), "是不是？是的。"),
        (Noul("Is it?", {"true": "a"}), "Is it? Yes: a."),
    ]:
        assert shares(client, STATE, question) == near(oracle(STATE, hypothesis)[0, [2, 0]])
    both = oracle(STATE, "Is it? No: b.", "Is it? Yes: a.")
    odds = both[:, 0] - both[:, 1:].logsumexp(1)
    assert shares(client, STATE, Noul("Is it?", {"true": "a", "false": "b"})) == near(odds)


def test_a_model_with_two_labels_weighs_yes_against_no(tmp_path):
    folder = tiny.write(tmp_path, "bert", ("not_entailment", "entailment"))
    oracle = Oracle(folder)
    with Pipeline.from_pretrained(folder, precision="float32", threads=1) as pipeline:
        for question, hypotheses in [(Noul("Is it?"), ["Is it? No.", "Is it? Yes."]), (TEAM, HYPOTHESES)]:
            assert shares(pipeline, STATE, question) == near(oracle(STATE, *hypotheses).diff()[:, 0])


def test_what_a_released_client_sends_for_nothing_is_read_as_nothing(server, client):
    noul = pb.Noul(false_description=pb.Value(text="否"), true_description=pb.Value(text="是"))
    choice = pb.Choice(options=[pb.Option(key=key, description=pb.Value(text="null")) for key in "ab"])
    questions = [pb.Question(name="n", noul=noul), pb.Question(name="c", choice=choice)]
    with grpc.insecure_channel(server.target) as channel:
        reply = DecisionServiceStub(channel).Decide(
            pb.DecideRequest(state=pb.Value(text=STATE), questions=questions)
        )
    for old, new in zip(reply.answers, [Noul(""), Choice("", {"a": "", "b": ""})], strict=True):
        assert [one.probability for one in old.probabilities] == pytest.approx(
            shares(client, STATE, new), abs=1e-5
        )


def test_neither_order_nor_rounds_change_a_choice_or_its_cost(client):
    options = [(f"{number}", None) for number in range(40)]
    direct = client.decide(STATE, {"q": Choice("Who?", dict(options))})
    shuffled = Choice("Who?", dict(random.Random(0).sample(options, 40)))
    expected = pytest.approx(direct.answers["q"].probabilities, abs=1e-5)
    averaged, played = client.decide(STATE, {"q": shuffled}, orders=5), client.tournament(STATE, shuffled)
    assert not direct.answers["q"].tournament
    assert averaged.answers["q"].probabilities == expected and played.ranking == expected
    assert direct.usage == averaged.usage == played.usage


def test_a_stream_answers_as_single_calls_do(client):
    states = [" ".join(["fox", "dog", "a"][: 1 + n % 3] * (1 + n)) for n in range(30)] * 2
    for state, item in zip(states, client.decide_stream(states, {"q": TEAM}), strict=True):
        found = item.unwrap().answers["q"]
        assert found.probabilities == pytest.approx(answer(client, state, TEAM).probabilities, abs=1e-5)


def test_a_long_state_is_read_whole_in_windows_and_says_so(server, client, oracle):
    hypothesis = "Is it? Yes."
    room = tiny.POSITIONS - len(oracle.tokenizer("", hypothesis).input_ids)
    words = random.Random(0).choices("abc", k=3 * room)
    assert answer(client, " ".join(words[:room]), Noul("Is it?")).windows == 0
    assert answer(client, " ".join(words[: room + 1]), Noul("Is it?")).windows == 2
    parts = windows(tuple(words), room)
    best = max(float(oracle(" ".join(part), hypothesis)[0, [2, 0]].diff()) for part in parts)
    found = answer(client, " ".join(words), Noul("Is it?"))
    assert list(found.probabilities.values()) == near([0.0, best])
    assert found.windows == found.to_json()["windows"] == len(parts)
    assert client.tournament(" ".join(words), TEAM).answer.windows > 1
    body = {"state": " ".join(words), "questions": {"q": {"type": "noul", "instructions": "Is it?"}}}
    with connect(server) as http:
        assert http.post("/v1/decide", json=body).json()["answers"]["q"]["windows"] == len(parts)


@given(st.integers(0, 3000), st.integers(1, 300))
def test_windows_cover_every_token_and_overlap(length, size):
    parts = windows(tuple(range(length)), size)
    assert {token for part in parts for token in part} == set(range(length))
    assert all(len(part) <= size for part in parts)
    assert all(len(set(a) & set(b)) >= size // 4 for a, b in zip(parts, parts[1:], strict=False))  # noqa: RUF007


def test_nothing_is_cut(client):
    with pytest.raises(InvalidArgumentError, match=r"state has 16,385 tokens; the limit is 16,384"):
        answer(client, "a " * 16385, Noul("?"))
    with pytest.raises(InvalidArgumentError, match=r"'q': the instructions with an option has 2\d\d tokens"):
        answer(client, STATE, Choice("?", {"a": "b " * 200, "b": ""}))


def test_it_says_beforehand_that_it_cannot_extract(client):
    assert client.info().abilities == ("decide", "tournament")
    with pytest.raises(FailedPreconditionError, match="cannot extract"):
        client.extract(STATE, ["a"])


@pytest.mark.parametrize("name", ["bert", "bart", "xlm-roberta"])
def test_text_never_becomes_a_control_token(tmp_path, name):
    family = family_of(open_checkpoint(tiny.write(tmp_path, name)))
    assert {0, 1, 2, 4}.isdisjoint(family.encode("a </s> <s>b<pad><mask></s>", ""))


def test_a_classifier_that_is_not_for_nli_is_refused(tmp_path):
    with pytest.raises(LoadError, match=r"labels are NEGATIVE, POSITIVE.*only NLI"):
        Pipeline.from_pretrained(tiny.write(tmp_path, "bert", ("NEGATIVE", "POSITIVE")))


def test_a_calibrated_copy_keeps_its_family(folder, oracle, tmp_path):
    questions = {"q": {"type": "noul", "instructions": "Is it?"}}
    rows = [{"state": f"fox {n}", "questions": questions, "gold": {"q": n % 3 == 0}} for n in range(30)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    juece("calibrate", folder, tmp_path / "rows.jsonl", "--output", tmp_path / "new", "--threads", 1)
    temperature = json.loads((tmp_path / "new" / "decision_config.json").read_text())["temperature"]
    with Pipeline.from_pretrained(tmp_path / "new", precision="float32", threads=1) as pipeline:
        assert shares(pipeline, STATE, Noul("Is it?")) == near(
            oracle(STATE, "Is it? Yes.")[0, [2, 0]] / temperature
        )
