"""Training an NLI model, and serving the result."""

import json
import random

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from juece import Choice, InvalidArgumentError, Noul, Score
from juece.evaluation.gold import Span
from juece.evaluation.records import Record
from juece.requests import as_ask
from juece_server import LoadError, Pipeline
from juece_server.model.config import DecisionConfig, ExtractionConfig, HeadConfig
from juece_server.model.extraction import UNIT
from juece_server.model.families import reread
from juece_server.model.families.reread import Reread, TypesApart
from juece_server.model.opening import open_checkpoint
from juece_server.model.span_head import decode
from juece_train.encoder.examples import EncoderBundler
from juece_train.encoder.network import EncoderNetwork
from juece_train.losses import span_loss
from tests.families import tiny
from tests.servers import ROOT, Server
from tests.training.conftest import juece

STATES = ["the quick fox", "", "a lazy dog jumps over the fox. " * 2, "这个包裹"]
QUESTIONS = [
    Noul("Is it urgent?"),
    Noul("是不是？", {"true": "到", "false": "不到"}),
    Score("How quick?", ["lazy", "quick", "jumps"]),
    Choice("Who?", {"lazy_dog": None, "fox": "a quick one", "b": ""}),
]
MANY = Choice("Who?", dict.fromkeys(f"{one} {other}" for one in "abcde" for other in ("dog", "fox", "包")))
TYPES = {"dog": "a lazy one", "包裹": ""}


def untrained(folder, architecture):
    """A network whose adapter is random, saved in `folder`."""
    base = open_checkpoint(tiny.write(folder / "base", architecture))
    extraction = ExtractionConfig(head=HeadConfig(hidden_size=64, inner=32, out=16), decision_shift=-7)
    config = DecisionConfig(prompt_version=Reread.version, vector_layers=2, extraction=extraction)
    family = Reread(type(base)(**vars(base) | {"decision": config}))
    network = EncoderNetwork(base, family, 4, torch.device("cpu"))
    for name, weight in network.trained().items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1)
    network.save(folder, config)
    return family, network


def readouts(family, network, records):
    bundler = EncoderBundler(family, "")
    bundler.add(enumerate(records))
    return list(network.read_out(bundler.bundles, network(bundler.bundles)))


def records_for(question):
    ask = as_ask("q", question)
    return [Record("", "", "", state, {ask: {ask.options[0][0]: 1}}) for state in STATES]


def shares(api, state, question):
    return api.decide(state, {"q": question}).answers["q"].probabilities


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reread")
    return folder, *untrained(folder, "deberta-v3")


@pytest.fixture(scope="module")
def pipeline(model):
    with Pipeline.from_pretrained(model[0], precision="float32", threads=1) as pipeline:
        yield pipeline


@pytest.mark.parametrize("architecture", ["deberta-v3", "bert", "roberta", "modernbert"])
def test_training_sees_what_is_served(tmp_path, architecture):
    family, network = untrained(tmp_path, architecture)
    with Pipeline.from_pretrained(tmp_path, precision="float32", threads=1) as pipeline:
        for question in QUESTIONS[:3]:
            found = readouts(family, network, records_for(question))
            for state, (_, letters, _) in zip(STATES, found, strict=True):
                served = list(shares(pipeline, state, question).values())
                assert letters.logits[0].softmax(0).tolist() == pytest.approx(served, abs=2e-4)

        text = "the  lazy dog,这个 包裹 "
        record = Record("", "", "", text, {}, text, tuple(TYPES.items()), tuple(TYPES))
        ((_, _, [(_, candidates, _)]),) = readouts(family, network, [record])
        spans = decode(*(part.detach().numpy() for part in candidates), family.config.extraction)
        units = UNIT.findall(text)
        expected = {"".join(units[one.first : one.last + 1]): one.score for one in spans}
        served = {entity.text: entity.score for entity in pipeline.extract(text, TYPES).entities}
        assert expected
        assert served == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("question", [QUESTIONS[3], MANY])
def test_a_choice_is_matched_and_reread_as_the_manual_says(model, pipeline, question):
    folder, state = model[0], STATES[0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "base")
    oracle = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "base")
    oracle.load_adapter(str(folder))

    @torch.inference_mode()
    def read(*texts):
        outputs = oracle(**tokenizer(*texts, return_tensors="pt"), output_hidden_states=True)
        vector, logits = outputs.hidden_states[2][0].mean(0), outputs.logits[0]
        return vector / vector.norm(), logits[0] - logits[1:].logsumexp(0)

    lines = [
        f"{key}: {about}" if about else key.replace("_", " ") for key, about in question.criteria.items()
    ]
    matches = torch.stack([25 * read(line)[0] @ read(state)[0] for line in lines])
    near = int((matches > matches.max() - 3).sum())
    best = matches.topk(len(lines) if len(lines) <= 8 else min(8, max(3, near))).indices
    odds = torch.stack([read(state, f"Who? {lines[number]}")[1] for number in best])
    expected = matches.softmax(0)
    expected[best] = (reread.MATCH * matches[best] + reread.REREADING * odds).softmax(0) * expected[
        best
    ].sum()
    assert list(shares(pipeline, state, question).values()) == pytest.approx(expected.tolist(), abs=2e-4)


def test_order_and_groups_change_nothing_and_vectors_are_kept(pipeline):
    keys = [f"{key} 7" for key in MANY.criteria]
    first, second = (
        pipeline.decide("fox", {"q": Choice("Who?", dict.fromkeys(one))}) for one in (keys, keys[::-1])
    )
    assert second.answers["q"].probabilities == pytest.approx(first.answers["q"].probabilities)
    assert second.usage.input_tokens < first.usage.input_tokens - 5 * len(keys)
    played = pipeline.tournament("fox", Choice("Who?", dict.fromkeys(keys)), group_size=4, keep=1)
    assert played.ranking == pytest.approx(first.answers["q"].probabilities, abs=1e-5)


def test_long_texts_are_read_in_windows_and_long_parts_are_named(pipeline):
    for question in (QUESTIONS[0], MANY):
        assert pipeline.decide("the fox. " * 100, {"q": question}).answers["q"].windows > 1
    assert not pipeline.extract(" \n", TYPES).entities
    with pytest.raises(InvalidArgumentError, match="types: a type has"):
        pipeline.extract("fox", {"dog": "lazy " * 100})
    with pytest.raises(InvalidArgumentError, match="the instructions with an option has"):
        pipeline.decide("fox", {"q": Choice("Who?", {"a": "lazy " * 100, "b": None})})


def test_a_unit_keeps_its_place_in_its_word(model):
    family = model[1]
    tokens = TypesApart(family, 1).read(UNIT.findall("the  dog,包裹")).pieces[0]
    assert tokens[1:-1] == family.tokenizer.encode("the dog,包裹")


def test_int8_changes_the_gradient_little(tmp_path):
    family, network = untrained(tmp_path, "deberta-v3")
    text = "the lazy dog"
    marked = Record("", "", "", text, {}, text, tuple(TYPES.items()), tuple(TYPES), (Span("dog", 9, 12),))

    def gradient():
        network.zero_grad()
        found = readouts(family, network, [*records_for(QUESTIONS[2]), *records_for(MANY), marked])
        losses = [one.letters.cross_entropy().sum() for one in found if one.letters]
        sum([*losses, *(span_loss(*span[1:]) for one in found for span in one.spans)]).backward()
        return torch.cat([weight.grad.flatten() for weight in network.trained().values()])

    exact = gradient()
    network.quantise()
    assert 0 < (gradient() - exact).norm() < 0.2 * exact.norm()


def test_a_run_learns_and_is_resumed_calibrated_exported_and_built_on(tmp_path):
    generator, animals = random.Random(0), ["dog", "fox", "包裹"]
    task = {
        "questions": {
            "who": {"type": "choice", "instructions": "Who?", "criteria": dict.fromkeys(animals)},
            "lazy": {"type": "noul", "instructions": "Is it?"},
        },
        "types": {"animal": ""},
    }
    rows = []
    for number in range(200):
        who, lazy = generator.choice(animals), generator.random() < 0.5
        text = f"{who} {'lazy' if lazy else 'jumps'} {number}"
        span = {"label": "animal", "start": 0, "end": len(who)}
        rows.append(task | {"text": text, "gold": {"who": who, "lazy": lazy}, "entities": [span]})
    rows.append(rows[0] | {"text": rows[0]["text"] + " a" * 200})
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ("--threads", 1, "--precision", "float32", "--head-width", 32, "--hold-out", 0.15)
    base, run = tiny.write(tmp_path / "base", "deberta-v3"), tmp_path / "run"
    command = ("train", data, *options, "--learning-rate", 0.003, "--head-learning-rate", 0.005)
    assert "too long: 1" in juece(*command, "--base", base, "--output", run, "--batch-tokens", 500)
    assert "scored best" in juece(
        *command, "--base", base, "--output", run, "--batch-tokens", 500, "--resume"
    )
    juece("calibrate", run / "best", "--threads", 1)
    assert "only as safetensors" in juece(
        "export", run / "best", "--output", tmp_path / "out", "--format", "gguf-q8_0", fails=True
    )
    juece("export", run / "best", "--output", tmp_path / "out", "--threads", 1)
    with Server(tmp_path / "out", "--threads", 1) as server, server.client() as client:
        for who, lazy in [("dog", True), ("fox", False), ("包裹", True)]:
            text = f"{who} {'lazy' if lazy else 'jumps'} 321"
            result = client.decide(text, task["questions"], types=task["types"])
            assert result.answers["who"].choice == who
            assert (result.answers["lazy"].probabilities["true"] > 0.5) == lazy
            assert [entity.text for entity in result.entities] == [who]

    juece("train", data, *options, "--base", run / "best", "--output", tmp_path / "more", "--epochs", 0.05)
    for name in ("adapter_model.safetensors", "span_head.safetensors"):
        before, after = (load_file(folder / name) for folder in (run / "best", tmp_path / "more" / "last"))
        assert before.keys() == after.keys()
        assert 0 < np.max([(before[key] - after[key]).abs().max() for key in before]) < 0.01


@pytest.mark.parametrize(
    ("architecture", "options", "named"),
    [
        ("bart", (), "cannot be trained"),
        ("deberta-convolved", (), "cannot be trained"),
        ("bert", ("--prompt", "state-first"), "--prompt are for causal models"),
        ("bert", ("--recompute",), "--recompute is for causal models"),
    ],
)
def test_what_an_encoder_cannot_do_is_named(tmp_path, architecture, options, named):
    question = {"q": {"type": "noul", "instructions": "Is it?"}}
    rows = [{"text": f"{n}", "questions": question, "gold": {"q": True}} for n in range(20)]
    (data := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    base = tiny.write(tmp_path / "base", architecture)
    options = ("--base", base, "--output", tmp_path / "run", "--precision", "float32", *options)
    assert named in juece("train", data, *options, fails=True)


def test_a_model_must_say_where_its_vectors_are_taken(tmp_path):
    tiny.edit(tiny.write(tmp_path, "bert") / "decision_config.json", prompt_version=Reread.version)
    with pytest.raises(LoadError, match="vector_layers"):
        Pipeline.from_pretrained(tmp_path)


def test_an_adapter_has_weights_for_every_layer_that_its_config_names(model):
    for folder in model[0], ROOT / "server" / "juece_server" / "starter":
        named = json.loads((folder / "adapter_config.json").read_text())["target_modules"]
        tensors = load_file(folder / "adapter_model.safetensors")
        assert set(named) == {key.removeprefix("base_model.model.").split(".lora_")[0] for key in tensors}
