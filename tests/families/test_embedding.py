"""Embedding models, against sentence-transformers."""

import json

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from juece import Choice, FailedPreconditionError, InvalidArgumentError, Noul, Score
from juece_server import LoadError, Pipeline
from juece_server.model import encoders
from juece_server.model.opening import open_checkpoint
from tests.families import tiny
from tests.servers import Server

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
STATE = "The quick brown Fox"
QUESTIONS = {
    "choice": Choice("Who?", {"lazy_dog": None, "fox": "a Quick one", "b": ""}),
    "score": Score("", ["the dog", "over it"]),
}


def write(folder, name="bert", mode="mean", later=(), include_prompt=True, **settings):
    network = modules.Transformer(str(tiny.write(folder / "bare", name, ())), max_seq_length=48)
    parts = [network, modules.Pooling(64, mode, include_prompt), *later]
    SentenceTransformer(modules=parts, device="cpu", **settings).save(
        str(folder / "model"), create_model_card=False
    )
    return folder / "model"


def check(folder):
    oracle = SentenceTransformer(str(folder), device="cpu")
    state = oracle.encode_query(STATE, normalize_embeddings=True)

    def expected(instructions, *texts):
        bare, asked = (
            oracle.encode_document([start + text for text in texts], normalize_embeddings=True)
            for start in ("", instructions)
        )
        options = (bare + asked) / np.linalg.norm(bare + asked, axis=1, keepdims=True)
        return pytest.approx(softmax(20 * options @ state).tolist(), abs=5e-5)

    with Pipeline.from_pretrained(folder, precision="float32", threads=1) as pipeline:
        choice, score = (
            list(one.probabilities.values()) for one in pipeline.decide(STATE, QUESTIONS).answers.values()
        )
    assert choice == expected("Who? ", "lazy dog", "fox: a Quick one", "b")
    assert score == expected("", "the dog", "over it")


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "xlm-roberta", "prompts": {"query": "a b: ", "document": "c: "}},
        {"name": "modernbert", "mode": "cls", "later": [modules.Normalize()]},
        {"name": "mpnet", "mode": "max"},
        {
            "name": "distilbert",
            "later": [
                modules.Dense(64, 32),
                modules.Normalize(),
                modules.Dense(32, 8, False, torch.nn.Identity()),
            ],
        },
        {"mode": "lasttoken"},
        {"include_prompt": False, "prompts": {"query": "a b: ", "document": "c: "}},
    ],
    ids=str,
)
def test_pooling_and_prefixes_are_the_models_own(tmp_path, settings):
    check(write(tmp_path, **settings))


def test_a_published_model_in_the_older_layout():
    check(open_checkpoint(MINILM).folder)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("embedding"))
    with Server(
        folder, "--precision", "float32", "--threads", 1, "--api-key", "a", "--api-key", "b"
    ) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.client(api_key="a") as client:
        yield client


def test_known_options_cost_nothing_but_only_for_the_same_key(server, client):
    question = Choice("Who?", {str(number): None for number in range(1024)})
    first, again = (client.decide(STATE, {"q": question}) for _ in range(2))
    state = client.decide(STATE, {"q": Choice("Who?", {"7": None, "3": None})}).usage.computed_tokens
    assert again.usage.computed_tokens == state < 20 and first.usage.computed_tokens > 10_000
    assert not again.answers["q"].tournament
    assert again.answers["q"].probabilities == pytest.approx(first.answers["q"].probabilities, abs=1e-6)
    played = client.tournament(STATE, question)
    assert played.usage == again.usage
    assert played.ranking == pytest.approx(first.answers["q"].probabilities, abs=1e-6)
    with server.client(api_key="b") as other:
        assert other.decide(STATE, {"q": question}).usage == first.usage


def test_it_says_beforehand_that_it_refuses_nouls(client):
    assert client.info().question_types == ("choice", "score")
    with pytest.raises(
        FailedPreconditionError, match="'q' is a noul, but this model answers only choice and score"
    ):
        client.decide(STATE, {"q": Noul("?")})


def test_nothing_is_cut(client):
    short, long, other = (
        client.decide(text, QUESTIONS).answers["choice"]
        for text in ("a " * 46, "a " * 200, "a " * 199 + "fox")
    )
    assert (short.windows, long.windows) == (0, 6) and long.probabilities != other.probabilities
    with pytest.raises(InvalidArgumentError, match="an option has 52 tokens; the limit is 46"):
        client.decide(STATE, {"q": Choice("", {"a": "b " * 50, "b": ""})})


def test_the_cache_of_vectors_is_bounded(monkeypatch):
    monkeypatch.setattr(encoders, "VECTOR_BYTES", 100_000)
    vectors = encoders.Vectors()
    for number in range(100):
        vectors.put(number, np.zeros(1000, np.float32), ["a"])
    vectors.put("huge", np.zeros(30_000, np.float32), [])
    kept = [number for number in [*range(100), "huge"] if vectors.get(number) is not None]
    assert kept == list(range(100 - len(kept), 100)) and 15 < len(kept) <= 25


def test_the_fingerprint_covers_the_prefixes_and_remote_code_is_refused(tmp_path):
    folder, fingerprints = write(tmp_path), set()
    for prefix in ("a: ", "b: "):
        tiny.edit(folder / "config_sentence_transformers.json", prompts={"query": prefix})
        with Pipeline.from_pretrained(folder, precision="float32", threads=1) as pipeline:
            fingerprints.add(pipeline.info().fingerprint)
    assert len(fingerprints) == 2
    listed = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([listed[0] | {"type": "custom.Transformer"}, listed[1]]))
    with pytest.raises(LoadError, match=r"lists custom\.Transformer, Pooling"):
        Pipeline.from_pretrained(folder)
