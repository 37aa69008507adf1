"""Untrained chat models, against transformers on the prompts that the manual describes."""

import json
import shutil
from dataclasses import replace
from statistics import median

import pytest
import torch
import transformers

from juece import Choice, Noul, Score, Tags
from juece.requests import DecideRequest, as_ask
from juece_server import Pipeline
from juece_server.model.families import chat, family_of
from juece_server.model.opening import open_checkpoint
from juece_server.tasks.decide import decide
from tests.servers import TINY_GGUF

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STATE = "My parcel is late."


@pytest.fixture(scope="module")
def pipeline():
    with Pipeline.from_pretrained(SMOL, precision="float32", threads=1) as pipeline:
        yield pipeline


@pytest.fixture(scope="module")
def replies():
    """The logits of some replies to a message, each over its spellings."""
    folder = open_checkpoint(SMOL).folder
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    @torch.inference_mode()
    def logits(message, words):
        turn = [{"role": "user", "content": message}]
        inputs = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")
        last = model(**inputs, logits_to_keep=1).logits[0, -1]
        spellings = ([word, f" {word}", *([word.lower()] if len(word) > 1 else [])] for word in words)
        return torch.stack(
            [last[[tokenizer.encode(one)[0] for one in some]].logsumexp(0) for some in spellings]
        )

    return logits


def shares(pipeline, question):
    return list(pipeline.decide(STATE, {"q": question}).answers["q"].probabilities.values())


@pytest.mark.parametrize(
    ("question", "start", "lines", "end"),
    [
        (
            Choice("Who?", {"post_office": None, "bank": "money", "x": ""}),
            f"Text:\n{STATE}\n\nQuestion: Who?\n",
            ["post office", "bank: money", "x"],
            "Answer with one letter.",
        ),
        (
            Score("多急？", ["不急", "急"]),
            f"文本：\n{STATE}\n\n问题：多急？\n",
            ["不急", "急"],
            "只回答一个字母。",
        ),
    ],
)
def test_options_are_asked_forwards_and_backwards(pipeline, replies, question, start, lines, end):
    letters = "ABC"[: len(lines)]
    one, other = (
        replies(start + "".join(map("{}. {}\n".format, letters, order)) + end, letters)
        for order in (lines, lines[::-1])
    )
    assert shares(pipeline, question) == pytest.approx(
        ((one + other.flip(0)) / 2).softmax(0).tolist(), abs=2e-4
    )


def test_a_noul_is_read_from_yes_and_no_less_the_models_lean(pipeline, replies):
    def odds(text, question):
        return float(
            replies(f"Text:\n{text}\n\nQuestion: {question}\nAnswer Yes or No.", ["No", "Yes"]).diff()
        )

    lean = median(odds(text, question) for text, *both in chat.ENGLISH.probes for question in both)
    for question, shown in [
        (Noul("Late?"), "Late?"),
        (Noul("Late?", {"false": "on time"}), "Late?\nNo means: on time"),
    ]:
        expected = torch.tensor([0, odds(STATE, shown) - lean]).softmax(0).tolist()
        assert shares(pipeline, question) == pytest.approx(expected, abs=2e-4)


def test_a_folder_with_settings_or_an_adapter_keeps_the_trained_prompt(tmp_path):
    folder = shutil.copytree(TINY_GGUF, tmp_path / "model")
    adapter = tmp_path / "adapter"
    assert family_of(open_checkpoint(folder)).version == "hmm-zh-v1"
    (folder / "decision_config.json").unlink()
    assert family_of(open_checkpoint(folder)).version == "chat-v1"
    assert family_of(replace(open_checkpoint(folder), adapter=adapter)).version == "hmm-zh-v1"
    (folder / "decision_config.json").write_text(json.dumps({"prompt_version": "chat-v1"}))
    with Pipeline.from_pretrained(folder, threads=1) as pipeline:
        assert sum(shares(pipeline, Noul("晚了吗？"))) == pytest.approx(1)


def test_the_first_request_measures_the_lean_once_however_many_nouls_it_has():
    family = family_of(open_checkpoint(SMOL))
    tags = as_ask("t", Tags("Which?", dict.fromkeys(map(str, range(1024)))))
    task = decide(DecideRequest(STATE, (tags, as_ask("n", Noul("Late?")))), family)
    reads = next(task)
    assert len(reads) == 1025 + 16
    with pytest.raises(StopIteration) as done:
        task.send([list(range(len(family.network)))] * len(reads))  # all lean as the probes do
    assert {p for answer in done.value.value.answers.values() for p in answer.probabilities.values()} == {0.5}
