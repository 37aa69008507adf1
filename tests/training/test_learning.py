"""What a step computes: the data that it sees, the packed pass, the head and the losses."""

import json
import random
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from juece.evaluation.gold import Span
from juece.evaluation.records import Record
from juece.requests import Ask
from juece_server import Pipeline
from juece_server.engines.torch import cpu
from juece_server.model.config import QUESTION_FIRST, STATE_FIRST
from juece_server.model.extraction import UNIT
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from juece_server.model.span_head import SpanHead as ServedHead
from juece_train.causal.examples import LetterBundler
from juece_train.causal.network import CausalNetwork
from juece_train.corpus import Corpus, Part, write_corpus
from juece_train.examples import OptionLabel
from juece_train.losses import FIRST_SIGMA, Letters
from juece_train.schedule import Schedule
from juece_train.settings import Settings
from tests.servers import TINY
from tests.training.conftest import juece

BASE = open_checkpoint(TINY)
NOUL = Ask("n", "noul", "紧急？", (("false", "否"), ("true", "是")))
SCORE = Ask("s", "score", "多生气？", (("0", "平静"), ("1", "不满"), ("2", "愤怒")))
TYPES = (("人", "名字"), ("place", "a city"))


def choice(count):
    return Ask("c", "choice", "哪个？", tuple((f"k{number}", "") for number in range(count)))


def family_for(version, base=BASE):
    return family_of(replace(base, decision=base.decision.model_copy(update={"prompt_version": version})))


@pytest.fixture(scope="module")
def families():
    return {version: family_for(version) for version in (QUESTION_FIRST, STATE_FIRST)}


def bundled(family, records, size=16):
    bundler = LetterBundler(family, "", lambda _: (size, size))
    bundler.add(enumerate(records))
    return bundler


def network_for(base, family, dtype=torch.float32):
    torch.manual_seed(0)
    network = CausalNetwork(base, family.config, family.letters, (), 2, torch.device("cpu"), dtype)
    for name, weight in network.trained().items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    return network


def tiny(family, folder):
    """A random model of another family, with the tiny checkpoint's tokenizer."""
    if family == "qwen3_5":  # the same weights, as the text part of a model that also sees
        shutil.copytree(TINY, folder, ignore=shutil.ignore_patterns("decision_config.json"))
        outer = {"model_type": family, "tie_word_embeddings": True, "text_config": BASE.config}
        (folder / "config.json").write_text(json.dumps(outer))
        tensors = load_file(TINY / "model.safetensors") | {"model.visual.pos_embed.weight": torch.ones(2, 2)}
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("span_head.")}
        save_file(tensors, folder / "model.safetensors")
        return open_checkpoint(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 32}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=1472, initializer_range=0.15, **sizes, **heads
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(TINY / name, folder)
    return open_checkpoint(folder)


@pytest.mark.parametrize(
    ("family", "version"),
    [
        (None, QUESTION_FIRST),
        ("qwen3_5", STATE_FIRST),
        ("llama", QUESTION_FIRST),
        ("qwen2", STATE_FIRST),
        ("qwen3", STATE_FIRST),
    ],
)
def test_training_sees_the_probabilities_that_are_served(tmp_path, family, version):
    base = tiny(family, tmp_path / "base") if family else BASE
    family = family_for(version, base)
    states = ["好", "", "The parcel is late. " * 12, "发票没有收到"]
    records = [Record("", "", "", state, {NOUL: {"true": 1}, SCORE: {"1": 1}}) for state in states]
    bundles, network = bundled(family, records).bundles, network_for(base, family)
    assert any(len(bundle.examples) > 1 for bundle in bundles)
    network.save(tmp_path, family.config.model_copy(update={"temperature": 1}))
    questions = {2: {"type": "noul", "instructions": "紧急？"}}
    questions[3] = {"type": "score", "instructions": "多生气？", "criteria": ["平静", "不满", "愤怒"]}
    with Pipeline.from_pretrained(tmp_path, precision="float32", threads=1) as pipeline:
        for bundle, letters, _ in network.read_out(bundles, network(bundles)):
            for example, logits in zip(bundle.examples, letters.logits, strict=True):
                count = len(example.label.target)
                served = pipeline.decide(states[example.position], {"q": questions[count]}).answers["q"]
                assert logits.softmax(0)[:count].tolist() == pytest.approx(
                    list(served.probabilities.values()), abs=2e-4
                )
    if family:
        juece("export", tmp_path, "--output", tmp_path / "out", "--format", "gguf-bf16", "--threads", 1)


def test_sharing_a_head_changes_no_gradient_and_rounding_changes_little(families):
    family = families[QUESTION_FIRST]
    texts = ("好", "Ann is in Oslo", "没有收到", "The parcel is late. " * 5, "a", "b")
    records = [Record("", "", "", text, {SCORE: {"2": 1}}, text, TYPES) for text in texts]
    shared = bundled(family, records).bundles
    apart = [replace(b, examples=[one], tail_tokens=len(one.tail)) for b in shared for one in b.examples]

    def gradient(bundles, dtype=torch.float32, int8=False):
        network = network_for(BASE, family, dtype)
        if int8:
            network.quantise()
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            hidden = network(bundles)
        readouts = list(network.read_out(bundles, hidden))
        loss = sum(one.letters.cross_entropy().sum() for one in readouts if one.letters)
        (loss + sum(found.utilities.mean() for one in readouts for _, found, _ in one.spans)).backward()
        return torch.cat([weight.grad.flatten() for weight in network.trained().values()])

    expected = gradient(apart)
    assert len(shared) < len(apart) and (gradient(shared) - expected).norm() < 1e-4 * expected.norm()
    assert torch.cosine_similarity(gradient(shared, torch.bfloat16), expected, dim=0) > 0.95
    if cpu.HAS_INT8:
        rounded = gradient(shared, int8=True)
        assert torch.cosine_similarity(rounded, expected, dim=0) > 0.95
        assert rounded.norm() == pytest.approx(expected.norm().item(), rel=0.1)


@pytest.fixture(scope="module")
def heads(families):
    return network_for(BASE, families[STATE_FIRST]).head, ServedHead(BASE.weights, BASE.decision.extraction)


@settings(max_examples=30)
@given(
    st.text("ab 1字\n.", min_size=1, max_size=40).filter(str.strip),
    st.sampled_from([QUESTION_FIRST, STATE_FIRST]),
)
def test_the_head_in_training_is_the_one_that_serves(families, heads, text, version):
    read = families[version].extraction(TYPES).read(UNIT.findall(text))
    hidden = torch.randn(read.length, 96, generator=torch.Generator().manual_seed(0))
    first, last, utilities = heads[1].utilities(hidden.numpy(), read.spans)
    ours, order = heads[0](hidden, read.spans), np.lexsort((last, first))
    assert (ours.first.tolist(), ours.last.tolist()) == (first[order].tolist(), last[order].tolist())
    np.testing.assert_allclose(ours.utilities.detach(), utilities[order], atol=2e-4)


@pytest.mark.parametrize("version", [QUESTION_FIRST, STATE_FIRST])
@pytest.mark.parametrize("count", [3, 27, 77])
def test_options_are_shuffled_and_sampled_with_their_labels(families, version, count):
    family, generator = families[version], random.Random(0)
    golds = [f"k{generator.randrange(count)}" for _ in range(300)]
    records = [
        Record("", "", "", "x" * 9, {choice(count): {gold: 1}, SCORE: {"0": 0.25, "2": 0.75}})
        for gold in golds
    ]
    places, spell = Counter(), family.tokenizer._inner.decode
    for bundle in bundled(family, records).bundles:
        for position, _, tail, (target, ordered) in bundle.examples:
            if ordered:
                assert target == (0.25, 0, 0.75)
                continue
            letter, gold = chr(65 + target.index(1)), golds[position]
            line = f"\n{gold} ({letter})" if version == QUESTION_FIRST else f"{letter}: {gold} —"
            assert line in spell(list(bundle.head + tail)) and min(count, 13) <= len(target) <= 16
            places[letter] += 1
    assert places.total() == 300 and len(places) >= min(count, 13)


def test_hints_name_the_right_option_and_end_early(families, tmp_path):
    records = [Record("", "", str(n), f"a b {n}", {choice(5): {f"k{n % 5}": 1}}) for n in range(500)]
    write_corpus(tmp_path, records, 0.1, 0)
    schedule, family = Schedule(Corpus(tmp_path), Settings(base="", epochs=1)), families[QUESTION_FIRST]

    def hints(bundles):
        tails = {
            e.position: family.tokenizer._inner.decode(list(e.tail)) for b in bundles for e in b.examples
        }
        return {position: tail for position, tail in tails.items() if "k" in tail}

    hinted, plain = (hints(b for step in schedule.steps(family, on) for b in step.bundles) for on in (1, 0))
    assert 25 < len(hinted) < 55 and max(hinted) < 100
    assert all(f" k{schedule.order[position] % 5} " in tail for position, tail in hinted.items())
    assert not plain and not hints(schedule.validation(family))


def test_spans_keep_their_text_and_type_in_every_window(families):
    text = "字" * 450 + " Oslo is far" + "。" * 200
    spans = (Span("place", 451, 455), Span("人", 0, 2), Span("人", 452, 454))
    bundler = bundled(families[QUESTION_FIRST], [Record("r", "", "", text, {}, text, TYPES, (), spans)])
    spell, found = families[QUESTION_FIRST].tokenizer._inner.decode, set()
    for bundle in bundler.bundles:
        for _, _, tail, (layout, marked) in bundle.examples:
            tokens = list(bundle.head + tail)
            for first, last, kind in marked:
                ranges = layout.labels[kind], (layout.bounds[first], layout.bounds[last + 1])
                found.add(tuple(spell(tokens[start:end]) for start, end in ranges))
    assert found == {("place: a city", " Oslo"), ("人: 名字", "字字")} and bundler.unreachable == {"r"}


@settings(max_examples=20)
@given(st.integers(0, 99))
def test_no_parent_or_text_is_in_two_parts(tmp_path_factory, seed):
    generator, folder = random.Random(seed), tmp_path_factory.mktemp("corpus")
    kin = [(f"p{generator.randrange(400)}", f"text {generator.randrange(400)}") for _ in range(200)]
    records = [Record("", "s", parent, text, {NOUL: {"true": 1}}) for parent, text in kin]
    write_corpus(folder, records, 0.1, seed)
    parts = [{name for number in Corpus(folder).numbers(part) for name in kin[number]} for part in Part]
    assert all(parts) and sum(map(len, parts)) == len(set().union(*parts))


def test_sources_are_mixed_evenly_and_any_step_can_be_resumed_from(families, tmp_path, monkeypatch):
    monkeypatch.setattr("juece_train.schedule.WINDOW", 100)
    sources = ["small"] * 50 + ["large"] * 400
    write_corpus(
        tmp_path, [Record("", s, str(n), str(n), {NOUL: {"true": 1}}) for n, s in enumerate(sources)], 0.1, 0
    )
    corpus, family = Corpus(tmp_path), families[QUESTION_FIRST]
    schedule = Schedule(corpus, Settings(base="", epochs=1, repeat={"small": 2}, batch_tokens=64))
    assert Counter(schedule.order) == {n: 1 + (n < 50) for n in corpus.numbers(Part.TRAINING)}
    assert all(abs((quarter < 50).sum() - 20) <= 1 for quarter in np.split(schedule.order, 4))
    steps = list(schedule.steps(family, True))
    assert sorted(e.position for step in steps for b in step.bundles for e in b.examples) == list(range(400))
    for number, step in enumerate(steps):
        assert list(schedule.steps(family, True, step.following)) == steps[number + 1 :]


def test_the_cheaper_prompt_depends_on_the_records(families, tmp_path):
    def cheaper(state, asks):
        records = [
            Record("", "", str(n), f"{n}{state}", {a: {a.options[0][0]: 1} for a in asks}) for n in range(40)
        ]
        write_corpus(tmp_path, records, 0.1, 0)
        schedule = Schedule(Corpus(tmp_path), Settings(base="", epochs=1))
        return min(families, key=lambda version: schedule.cost(families[version]))

    assert cheaper("标题", [choice(13)]) == QUESTION_FIRST
    assert cheaper("很长的工单。" * 40, [NOUL, SCORE, choice(4)]) == STATE_FIRST


def test_the_reward_and_the_rlcd_gradient():
    logits = torch.tensor([[0.5, 0.3, 0.2, 99.0]]).log()
    spherical = 0.75 * 0.3 / (0.25 + 0.09 + 0.04) ** 0.5
    for ordered, ranked in ((False, 0), (True, (0.5**2 + 0.2**2) / 2)):
        letters = Letters(logits, [OptionLabel((0, 1, 0), ordered)])
        assert float(letters.reward(letters.logits)) == pytest.approx(np.log(0.3) + spherical - ranked)

    logits.requires_grad_()
    letters = Letters(logits.expand(20000, -1), [OptionLabel((0, 1, 0), True)] * 20000)
    (estimate,) = torch.autograd.grad(letters.rlcd(0, seed=0), logits, retain_graph=True)
    noise = FIRST_SIGMA * torch.randn(letters.logits.shape, generator=torch.Generator().manual_seed(1))
    (exact,) = torch.autograd.grad(-letters.reward(letters.logits + noise).sum(), logits)
    torch.testing.assert_close(estimate / 20000, exact / 20000, atol=0.02, rtol=0)


def test_levels_with_values_are_learnt_as_they_are_served(families):
    stars = SCORE._replace(options=(("1", "平静"), ("2", "不满"), ("5", "愤怒")))
    for family in families.values():
        valued, plain = (
            bundled(family, [Record("0", "s", "0", "text", {ask: {key: 1.0}})]).bundles
            for ask, key in ((stars, "2"), (SCORE, "1"))
        )
        assert valued == plain != []
