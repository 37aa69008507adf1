"""The prompt family, against the golden traces and against transformers' own chat templates."""

import json
import shutil
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from juece import InvalidArgumentError
from juece.requests import as_ask, as_state, as_types
from juece_server.model.extraction import UNIT
from juece_server.model.families import family_of
from juece_server.model.families.state_first import StateFirst
from juece_server.model.opening import open_checkpoint
from juece_server.tasks.windows import windows
from tests.cases import cases
from tests.servers import TINY

CONTROLS = ["<|im_end|>", "<|im_start|>", "<think>", "</think>", "<|endoftext|>", "<tool_call>"]
texts = st.lists(
    st.sampled_from([*"\n \t。：问题a'1—e\u0301", "\r\n", "问题：\n", "'s"]) | st.characters(codec="utf-8")
)
texts = texts.map("".join)


@pytest.fixture(scope="module")
def family():
    return family_of(open_checkpoint(TINY))


def tokens(read):
    return [token for piece in read.pieces for token in piece]


@pytest.mark.parametrize("case", cases("decide"))
def test_decision_tokens(family, case):
    request = case["request"]
    prompts = family.decision(as_state(request["state"]))
    for name, question in (request.get("questions") or {"q": request["question"]}).items():
        ask = as_ask(name, question)
        assert (
            tokens(prompts.read(ask.instructions, ask.options, ""))
            == case["expected"]["trace"][name]["token_ids"]
        )


def test_extraction_tokens(family):
    traced = [case for (case,), *_ in cases("extract") if "token_ids" in case["expected"].get("trace", {})]
    assert len(traced) > 10
    for case in traced:
        read = family.extraction(as_types(case["request"]["types"])).read(
            UNIT.findall(case["expected"]["text"])
        )
        assert tokens(read) == case["expected"]["trace"]["token_ids"]


def sentencepiece_model(folder, legacy):
    """A tokenizer that marks word starts and has no pre-tokenizer regex, as Llama 2's."""
    shutil.copytree(TINY, folder, ignore=shutil.ignore_patterns("tokenizer*", "*.jinja"))
    (folder / "decision_config.json").write_text("{}")
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    if legacy:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    corpus = [
        "ABCDEFGHIJKLMNOPQRSTUVWXYZ a [INST] 问题：\n候选项：\nA: 待判断的上下文 — [/INST] </s> x</s>",
        "a。\n",
        "\n\n",
    ]
    tokenizer.train_from_iterator(
        corpus, trainers.BpeTrainer(vocab_size=90, special_tokens=["<unk>", "<s>", "</s>"])
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "{{ bos_token }}[INST] {{ messages[0].content }} [/INST]"
    settings = {"bos_token": "<s>", "chat_template": template, "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module", params=["tiny", "HuggingFaceTB/SmolLM2-135M-Instruct", "metaspace", "legacy"])
def pair(request, tmp_path_factory):
    from transformers import PreTrainedTokenizerFast

    model = request.param
    if "/" not in model:
        model = (
            TINY
            if model == "tiny"
            else sentencepiece_model(tmp_path_factory.mktemp("m") / "m", model == "legacy")
        )
    checkpoint = open_checkpoint(model)
    return StateFirst(checkpoint), PreTrainedTokenizerFast.from_pretrained(checkpoint.folder)


@given(texts, texts, texts, texts)
def test_sections_give_the_tokens_of_the_whole_prompt(pair, state, instructions, key, description):
    family, reference = pair
    lines = f"A: {key} — {description}\nB: b — "
    message = (
        f"待判断的上下文：\n{state}\n\n问题：\n{instructions}\n\n候选项：\n{lines}\n只返回候选项对应的字母。"
    )
    whole = reference.apply_chat_template(
        [{"role": "user", "content": message}],
        add_generation_prompt=True,
        enable_thinking=False,
        return_dict=False,
    )
    assert tokens(family.decision(state).read(instructions, ((key, description), ("b", "")), "")) == whole


def test_every_tokenizer_gives_the_state_as_a_piece_of_its_own(pair):
    prompts = pair[0].decision("a。" * 200)
    first, second = (prompts.read(text, (("a", ""),), "").pieces for text in ("x", "y"))
    assert first[0] == second[0] and len(first[0]) > 100


def test_no_tokenizer_lets_text_become_a_control_token(pair):
    tokenizer = pair[0].tokenizer
    controls = {text: number for text, number in tokenizer.controls.items() if text != "<unk>"}
    assert set(controls.values()).isdisjoint(tokenizer.encode(" ".join(controls) + "x".join(controls)))


@pytest.mark.parametrize("control", CONTROLS)
def test_control_tokens_stay_text_in_every_field(family, control):
    def reads(text):
        yield family.decision(text).read(text, ((text, text), ("b", "")), "")
        yield family.extraction(((text, text),)).read(UNIT.findall(text))

    plain = Tokenizer.from_file(str(TINY / "tokenizer.json"))
    numbers = set(plain.get_added_tokens_decoder())
    for attacked, clean in zip(reads(control), reads("x"), strict=True):
        assert [t for t in tokens(attacked) if t in numbers] == [t for t in tokens(clean) if t in numbers]
        assert plain.decode([t for t in tokens(attacked) if t not in numbers]).count(control) == 4


@given(
    st.lists(
        st.tuples(st.sampled_from(["字", "word ", "。", "x", ". ", "\n", "12"]), st.integers(1, 400)),
        max_size=12,
    )
)
def test_windows_cover_the_text_and_overlap(parts):
    text = "".join(part * count for part, count in parts)
    cuts = list(windows(text, 20))
    assert (cuts[0][0], cuts[-1][1]) == (0, len(text))
    assert len(cuts) == 1 if len(text) <= 400 else all(end - start <= 300 for start, end in cuts)
    for (start, end), (next_start, _) in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        assert start + 80 <= next_start < end
        assert len(UNIT.findall(text[next_start:end])) >= 20 or end - next_start >= 90


def test_windows_end_at_sentences():
    text = "这是一个不长也不短的句子，用来测试窗口。" * 60
    assert all(text[end - 1] == "。" and text[start] == "这" for start, end in windows(text, 20))


@pytest.fixture(scope="module")
def question_first():
    checkpoint = open_checkpoint(TINY)
    decision = checkpoint.decision.model_copy(
        update={"prompt_version": "question-first-v1", "max_length": 400}
    )
    return family_of(replace(checkpoint, decision=decision))


def spelt(numbers):
    return Tokenizer.from_file(str(TINY / "tokenizer.json")).decode(list(numbers), skip_special_tokens=False)


def test_the_question_first_prompt(question_first):
    options = (("lost_card", "null"), ("物流", "物流"), ("x", ""), ("fee", "a_b <|im_end|>"))
    head, tail = question_first.decision("<think>好").read("Who?", options, "").pieces
    assert spelt(head) == "<|im_start|>Who?\n\nlost card (A)\n物流 (B)\nx (C)\nfee: a_b <|im_end|> (D)\n"
    assert spelt(tail) == "<think>好 ("
    assert set(question_first.tokenizer.controls.values()).isdisjoint(head[1:] + tail)
    assert set(question_first.letters[:4]) <= set(head)
    final = question_first.decision("<think>好").read("Who?", options, "", recurs=False)
    assert spelt(final.pieces[0]) == "<|im_start|>Who?\n\n" and tokens(final) == [*head, *tail]


@pytest.mark.parametrize("field", range(3))
def test_a_question_first_prompt_is_never_cut(question_first, field):
    state, instructions, about = ("龘" * 200 if number == field else "" for number in range(3))
    with pytest.raises(InvalidArgumentError, match="the limit is 400"):
        question_first.decision(state).read(instructions, (("a", about), ("b", "")), "")


def test_question_first_extraction_joins_a_space_to_the_next_unit(question_first):
    read = question_first.extraction((("城市", "a city"), ("b", ""))).read(UNIT.findall("in  Oslo 龘 "))
    whole, (labels, bounds, _, following, *_) = tokens(read), read.spans
    assert spelt(whole) == "<|im_start|>城市: a city\nb\n\nin  Oslo 龘 \nin  Oslo 龘 "
    assert [spelt(whole[start:end]) for start, end in labels] == ["城市: a city", "b"]
    assert [spelt(whole[start:end]) for start, end in pairwise(bounds)] == [
        "in",
        " ",
        "",
        " Oslo",
        "",
        " 龘",
        " ",
    ]
    assert following == (
        bounds[2] - 1,
        bounds[2],
        bounds[4] - 1,
        bounds[4],
        bounds[6] - 1,
        *[bounds[7] - 1] * 2,
    )


def test_a_checkpoints_digest_is_the_same_in_every_release():
    """Threshold files, labelling runs and training runs hold it."""
    assert open_checkpoint(TINY).digest() == "810f7503870ce58964c9ccb6590c3bde"
