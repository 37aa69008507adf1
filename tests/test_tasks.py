"""The rules of an answer, through a real server on the tiny model."""

import json
import math
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from juece import Choice, JueceError, Noul, Score
from juece.requests import as_ask
from juece_server import Pipeline
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from juece_server.tasks.windows import windows
from tests.servers import TINY

TYPES = {"人名": "人的名字", "地点": "地方的名字"}


def many(count):
    return Choice("哪一个？", {f"k{number}": f"第 {number} 个" for number in range(count)})


@pytest.fixture(scope="module")
def alone():
    """Stock transformers' probabilities for one prompt."""
    model = AutoModelForCausalLM.from_pretrained(TINY, dtype=torch.float32)
    family = family_of(open_checkpoint(TINY))

    @torch.inference_mode()
    def probabilities(state, question):
        ask = as_ask("q", question)
        read = family.decision(state).read(ask.instructions, ask.options, "")
        logits = model(torch.tensor([sum(read.pieces, ())])).logits[0, -1, family.letters[: len(ask.options)]]
        return (logits / 1.37).softmax(0).tolist()

    return probabilities


@pytest.fixture(scope="module")
def cramped():
    """Its cache holds only a few states."""
    with Pipeline.from_pretrained(TINY, precision="float32", threads=1, cache_mb=1) as pipeline:
        yield pipeline


phrases = st.lists(st.sampled_from(["雨", "a", "水壶坏了。" * 9, "\n"]), max_size=3).map("".join)


@settings(max_examples=15)
@given(st.lists(st.tuples(phrases, st.lists(phrases, min_size=1, max_size=3)), min_size=1, max_size=4))
def test_concurrent_calls_equal_stock_transformers_on_each_prompt_alone(cramped, alone, calls):
    def ask(call):
        return cramped.decide(call[0], {str(index): Noul(text) for index, text in enumerate(call[1])})

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(ask, calls))
    for (state, questions), result in zip(calls, results, strict=True):
        for text, answer in zip(questions, result.answers.values(), strict=True):
            assert list(answer.probabilities.values()) == pytest.approx(alone(state, Noul(text)), abs=2e-4)


def test_a_new_question_on_a_known_state_computes_only_the_question(client):
    question = {"q": Score("有多急？", ["不急", "急"])}
    state = "只有这个测试用到这段话。" * 30
    client.decide(state, {"q": Noul("坏了吗？")})
    client.decide("短", {"q": Noul("坏了吗？")})
    long, short = client.decide(state, question).usage, client.decide("短", question).usage
    assert long.computed_tokens == short.computed_tokens < short.input_tokens < long.input_tokens / 5


def test_a_large_choice_gives_every_option_its_odds(client):
    question = many(60)
    answer, played = client.decide("蓝色", {"q": question}).answers["q"], client.tournament("蓝色", question)
    assert answer.tournament and list(answer.probabilities) == list(question.criteria)
    assert answer.probabilities == pytest.approx(played.ranking, abs=2e-4)
    assert list(played.ranking.values()) == sorted(played.ranking.values(), reverse=True)
    assert math.fsum(played.ranking.values()) == pytest.approx(1)
    assert answer.choice == played.answer.choice
    for group in played.rounds[0].groups:
        winner = group.advanced[0]
        for key in group.probabilities.keys() - set(group.advanced):
            odds = group.probabilities[key] / group.probabilities[winner]
            assert played.ranking[key] / played.ranking[winner] == pytest.approx(odds)


def test_26_options_are_asked_directly(client):
    assert not client.decide("x", {"q": many(26)}).answers["q"].tournament


def test_one_option_is_certain(client):
    for answer in (client.decide("x", {"q": many(1)}).answers["q"], client.tournament("x", many(1)).answer):
        assert (answer.probabilities, answer.confidence) == ({"k0": 1.0}, 1.0)


def test_orders_average_the_rotations_of_a_choice_only(client):
    options = list(many(3).criteria.items())
    turned = {str(n): Choice("哪一个？", dict(options[n:] + options[:n])) for n in range(3)}
    score = Score("多少？", ["少", "中", "多"])
    apart = client.decide("雨", {**turned, "score": score}).answers
    averaged = client.decide("雨", {"q": many(3), "score": score}, orders=9).answers
    mean = {key: sum(apart[name].probabilities[key] for name in turned) / 3 for key, _ in options}
    assert list(averaged["q"].probabilities) == list(mean)
    assert averaged["q"].probabilities == pytest.approx(mean, abs=2e-4)
    assert averaged["score"].score == pytest.approx(apart["score"].score, abs=1e-3)


def test_a_long_text_is_read_in_windows_with_offsets_into_the_whole(client):
    generator = random.Random(1)
    text = "".join(generator.choices(["卜云舟", "搬到了", "临溪市", "😀", " Mira ", "。", "2026"], k=500))
    entities = client.extract(text, TYPES).entities
    assert all(text[entity.start : entity.end] == entity.text for entity in entities)
    assert all(one.end <= other.start for one, other in pairwise(entities))
    cuts = [(0, 0), *windows(text, 20), (len(text), len(text))]
    for (_, low), (start, end), (high, _) in zip(cuts, cuts[1:], cuts[2:], strict=False):
        # Away from the overlaps, a window's spans are those of the same text sent alone.
        own = [
            (e.start + start, e.end + start, e.label) for e in client.extract(text[start:end], TYPES).entities
        ]
        inner = {span for span in own if low + 30 <= span[0] and span[1] <= high - 30}
        assert inner <= {(e.start, e.end, e.label) for e in entities}
    assert entities[-1].start > len(text) - 100


def test_types_are_computed_once_for_many_texts(client):
    types = {"只此一处": "一个很长的说明。" * 10}
    first, second = client.extract("甲", types).usage, client.extract("乙", types).usage
    assert second.computed_tokens < 20 < first.computed_tokens


def test_a_head_may_lie_in_several_shards(client, tmp_path):
    folder = shutil.copytree(TINY, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = load_file(TINY / "model.safetensors")
    shards = {name: f"{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: tensors[name] for name in tensors if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with Pipeline.from_pretrained(folder, precision="float32", threads=1) as sharded:
        found = [
            [e.text for e in api.extract("卜云舟搬到了临溪市", TYPES).entities] for api in (sharded, client)
        ]
    assert found[0] == found[1] != []


def test_closing_a_pipeline_leaves_no_thread_waiting():
    with ThreadPoolExecutor(1) as thread:
        with Pipeline.from_pretrained(TINY, precision="float32", threads=1) as pipeline:
            call = thread.submit(pipeline.extract, "雨 " * 30_000, TYPES)
            time.sleep(0.05)
        assert isinstance(call.exception(30), JueceError)


def test_an_empty_text_has_no_entities(client):
    assert client.extract("", TYPES).entities == ()


def test_results_name_the_model(client):
    info, result = client.info(), client.decide("x", {"q": Noul("?")})
    assert (result.model, result.fingerprint) == ("tiny-unified", info.fingerprint)
    assert (info.engine, info.precision, info.limits.max_prompt_tokens) == ("torch", "float32", 16384)
    with pytest.raises(AttributeError, match=r"has \.noul, not \.choice"):
        _ = result.answers["q"].choice


def test_question_first_computes_only_each_state_and_a_tournaments_final(tmp_path):
    model = shutil.copytree(TINY, tmp_path / "model")
    (model / "decision_config.json").write_text('{"prompt_version": "question-first-v1"}')
    prompts = family_of(open_checkpoint(model)).decision("发票没有收到")
    state = len(prompts.read("", (), "").pieces[1])
    with Pipeline.from_pretrained(model, precision="float32", threads=1) as pipeline:
        pipeline.decide("a", {"few": many(13), "many": many(40)})
        assert pipeline.decide("发票没有收到", {"few": many(13)}).usage.computed_tokens == state
        played = pipeline.tournament("发票没有收到", many(40))
        finalists = tuple((key, many(40).criteria[key]) for key in played.answer.probabilities)
        assert played.usage.computed_tokens <= 3 * state + prompts.read("", finalists, "").length
        with pytest.raises(JueceError, match="262,144"):  # each question reads the state again
            pipeline.decide("龘" * 1000, {f"q{number}": Noul(str(number)) for number in range(200)})
