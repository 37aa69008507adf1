"""Against a local stand-in for the hub, with the file names of the real repositories."""

import gzip
import json
import os
import subprocess
import sys

import pytest

from tests.dialogue.conftest import DIALOGUES, TINY, dialogue
from tests.dialogue.test_tokenizers import like_chatglm
from tests.hub import files_of, serving
from tests.servers import run


@pytest.fixture
def hub(tmp_path):
    lccc = gzip.compress(
        "\n".join(json.dumps([" ".join(turn) for turn in turns]) for turns in DIALOGUES).encode()
    )
    names = ("base_train", "base_valid", "base_test", "large")
    repositories = {
        "someone/lccc": {f"lccc_{name}.jsonl.gz": lccc for name in names}
        | {"lccc.py": b"", "dataset_infos.json": b"{}"},
        "someone/chatglm": files_of(like_chatglm(tmp_path / "c", "ice_text.model")),
    }
    with serving(repositories, tmp_path) as server:
        yield server


def test_data_and_tokenizer_by_id(hub, tmp_path):
    (tmp_path / "tiny.json").write_text(json.dumps(TINY))
    options = "--tokenizer", "someone/chatglm", "--config", "tiny.json", "--output", "run"
    result = run("dialogue", "train", "someone/lccc", *options, env=hub.env, cwd=tmp_path)
    assert result.returncode == 0 and "6 dev replies" in result.stderr, result.stderr
    assert not hub.asked_for_xet
    assert hub.fetched == {
        "lccc_base_train.jsonl.gz",
        "lccc_base_valid.jsonl.gz",
        "ice_text.model",
        "tokenizer_config.json",
    }


def test_a_pattern_and_an_unknown_id(hub):
    program = (
        "from sudenmind.sources import load_dialogues as load\n"
        "load('someone/lccc:*large*'), load('someone/else')"
    )
    env = os.environ | hub.env | {"HF_HUB_DISABLE_XET": "1"}  # as the command does
    result = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert hub.fetched == {"lccc_large.jsonl.gz"}
    assert (
        "DialogueError: someone/else is no file or folder here, and the hub did not give it" in result.stderr
    )


@pytest.mark.parametrize("name", ["data/train.jsonl", "./data", "here/lccc", "a/b/c"])
def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch, name):
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: pytest.fail("asked the hub"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    assert f"{name}: no such file or folder" in dialogue("train", name, "--output", "run").stderr
