import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sudenmind.config import DEFAULT
from sudenmind.errors import DialogueError
from sudenmind.examples import Examples
from sudenmind.formats import read_dialogues
from sudenmind.sources import load_dialogues
from sudenmind.tokenizer import BOS, IM_END, IM_START, PAD, train_tokenizer
from tests.dialogue.conftest import write_lines

BYTES = train_tokenizer([], 256)
HELLO = (("user", "你好"), ("assistant", "好的，OK"))
LCCC = ["你 好", "好 的 ， O K"]
SHAREGPT = {
    "id": "a",
    "conversations": [{"from": "human", "value": "你好"}, {"from": "gpt", "value": "好的，OK"}],
}
RECORDS = [
    LCCC,
    ["你好", "好的 ， OK"],
    {"dialog": LCCC},
    SHAREGPT,
    SHAREGPT["conversations"],
    {"Conversations": [{"From": "Human", "Value": " 你好\n"}, {"From": "GPT", "Value": "好的，OK"}]},
    {"conversation": [{"human": "你好", "assistant": "好的，OK"}]},
    {"messages": [{"role": role, "content": text} for role, text in HELLO]},
]


def read(path):
    return [dialogue for _, dialogue in read_dialogues(path)]


@pytest.mark.parametrize("record", RECORDS)
def test_every_record_in_every_container(tmp_path, record):
    line = json.dumps(record, ensure_ascii=False)
    for name, content in {
        "lines.jsonl": f"{line}\n{line}".encode(),
        "lines.json": f"\ufeff\r\n{line}\r\n \r\n{line}\r\n".encode(),
        "notepad.jsonl": f"{line}\n{line}\n".encode("utf-16"),
        "lines.jsonl.gz": gzip.compress(f"{line}\n{line}\n".encode()),
        "array.json": json.dumps([record, record]).encode(),
        "indented.json": json.dumps([record, record], indent=2).encode(),
        "splits.json": json.dumps({"train": [record], "valid": [record]}, indent=2).encode(),
    }.items():
        (tmp_path / name).write_bytes(content)
        assert read(tmp_path / name) == [HELLO, HELLO], name
    if isinstance(record, dict):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "rows.parquet")
        assert read(tmp_path / "rows.parquet") == [HELLO]


def test_spaces_between_words_stay(tmp_path):
    [said] = read(write_lines(tmp_path / "a.jsonl", [["how are you", "我 用 Visual Studio 写"]]))
    assert [text for _, text in said] == ["how are you", "我用Visual Studio写"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'["a","b"]\n\n["a",\n', "line 3, column 6: not valid JSON"),
        ("a.json", b'\n[\n["a","b"],\n["a" "b"]]', "line 4, column 6: not valid JSON"),
        ("a.json", b'[["a","b"], 7]', "record 2: expected a list of turns"),
        ("a.jsonl", b'{"text": "a"}', "line 1: expected a list of turns"),
        ("a.jsonl", b'["a", 1]', "line 1: a turn needs"),
        ("a.jsonl", b'[{"from": "robot", "value": "a"}]', "the role 'robot'"),
        ("a.jsonl", b'[{"from": "gpt", "value": null}]', "has no text"),
        ("a.jsonl", b'["a", "\\ud800"]', "surrogate"),
        ("a.jsonl", '["你好", "好的"]'.encode("gbk"), "not UTF-8"),
        ("a.jsonl", b"[" * 100_000, "nested too deeply"),
        ("a.jsonl", b"\n", "has no dialogues"),
        ("a.json", b"[]", "has no dialogues"),
        ("a.jsonl", b'["a","b"]\n["a","b"]', "none can be held out"),
        ("a.jsonl.gz", gzip.compress(b'["a","b"]\n' * 9, mtime=0)[:-9], "damaged"),
        ("a.parquet", b"PAR1", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DialogueError, match=message):
        load_dialogues(str(tmp_path / name))


def firsts(splits):
    return [[dialogue[0].text for dialogue in split] for split in splits]


def test_splits(tmp_path):
    (tmp_path / "train").mkdir()
    for name in "train/a", "toy_train", "toy_valid", "toy_test", "large", ".train":
        write_lines(tmp_path / f"{name}.jsonl", [[name, "a"], [f"{name}2", "b"]])
    assert firsts(load_dialogues(str(tmp_path), limit=3)) == [
        ["toy_train", "toy_train2", "train/a"],
        ["toy_valid", "toy_valid2"],
    ]
    both = tmp_path / "both.json"
    both.write_text(json.dumps({name: [[name, "a"], ["more", "b"]] for name in ("test", "train", "valid")}))
    assert firsts(load_dialogues(str(both), limit=1)) == [["train"], ["valid"]]
    assert firsts(load_dialogues(str(both), tmp_path / "large.jsonl", 1)) == [["train"], ["large"]]


def test_a_dev_file_is_not_trained_on(tmp_path):
    for name in "one", "two":
        write_lines(tmp_path / f"{name}.jsonl", [[name, "a"]])
    assert firsts(load_dialogues(str(tmp_path), tmp_path / ".." / tmp_path.name / "two.jsonl")) == [
        ["one"],
        ["two"],
    ]


def test_no_copy_of_a_held_out_dialogue_is_trained_on(tmp_path):
    file = write_lines(tmp_path / "a.jsonl", [[str(n), "a"] for n in range(100)] * 2)
    train, dev = load_dialogues(str(file))
    assert (len(train), len(dev)) == (190, 5) and not set(train) & set(dev)


def shown(ids):
    names = {PAD: "", BOS: "[BOS]", IM_START: "<|im_start|>", IM_END: "<|im_end|>"}
    return "".join(names[token] if token in names else BYTES.decode([token]) for token in ids.tolist())


def examples_of(messages, **settings):
    examples = Examples([messages], BYTES, DEFAULT.changed(data=settings).data)
    batch = examples.batch(range(len(examples)))
    return examples, [
        tuple(map(shown, row)) for row in zip(batch.history, batch.reply, batch.targets, strict=True)
    ]


def test_chatml_with_loss_on_the_reply_and_its_end():
    _, rows = examples_of(
        [("system", "S"), ("user", "A"), ("assistant", "Bb"), ("user", "C"), ("assistant", "D")]
    )
    first = "[BOS]<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n"
    second = f"{first}Bb<|im_end|>\n<|im_start|>user\nC<|im_end|>\n<|im_start|>assistant\n"
    assert rows == [(first, "[BOS]Bb", "Bb<|im_end|>"), (second, "[BOS]D", "D<|im_end|>")]


@pytest.mark.parametrize(
    ("settings", "seen"), [({}, "SEFGHIJKLMNO"), ({"history_turns": 0}, "SO"), ({"max_tokens": 70}, "SMNO")]
)
def test_old_exchanges_leave_whole_and_the_system_message_stays(settings, seen):
    messages = [(("user", "assistant")[n % 2], letter) for n, letter in enumerate("ABCDEFGHIJKLMNOP")]
    _, rows = examples_of([("system", "S"), *messages], **settings)
    assert "".join(filter(str.isupper, rows[-1][0].removeprefix("[BOS]"))) == seen


def test_what_does_not_fit_is_counted_and_a_cut_reply_does_not_end():
    messages = [("assistant", "unasked"), ("user", "A" * 40), ("assistant", "B"), ("user", "C")]
    examples, rows = examples_of([*messages, ("assistant", "D" * 40), ("assistant", "")], max_tokens=40)
    assert (examples.skipped, examples.cut, [targets for *_, targets in rows]) == (1, 1, ["D" * 40])


@given(st.integers(1, 150), st.integers(1, 9))
def test_an_epoch_has_each_example_once(count, size):
    examples = Examples(
        [[("user", "a"), ("assistant", "b" * (n % 7 + 1))] for n in range(count)], BYTES, DEFAULT.data
    )
    batches = examples.epoch(size)
    assert sorted(index for batch in batches for index in batch) == list(range(count))
    assert len(batches) == -(-count // size)
