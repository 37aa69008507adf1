import json

import pytest
import torch
from accelerate.state import AcceleratorState
from click.testing import CliRunner

from juece_cli import main
from sudenmind.config import DEFAULT
from sudenmind.model import SudenMind

TINY = {
    "model": {
        "width": 32,
        "expert_width": 32,
        "heads": 2,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "experts": 4,
    },
    "data": {"vocabulary": 300, "max_tokens": 64},  # so few that some characters are spelled in bytes
    "training": {"learning_rate": 0.01, "batch_size": 4, "max_steps": 6, "evaluate_every": 2},
    "sampling": {"temperature": 0},
}
SHAPE = DEFAULT.changed(**TINY).model
VOCABULARY = 50

# The answer to 为什么 is found only in the exchange before it.
DIALOGUES = [
    ["你好", "你好呀"],
    ["再见", "明天见"],
    ["喝茶吗", "好的", "为什么", "口渴了"],
    ["跑步吗", "不了", "为什么", "太累"],
]


def dialogue(*arguments, input=None):
    """Run `juece dialogue` in this process, since importing torch takes longer than most tests."""
    AcceleratorState._reset_state(reset_partial_state=True)
    return CliRunner().invoke(main, ["dialogue", *map(str, arguments)], input=input, catch_exceptions=False)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return path


def train(folder, *options, dev=DIALOGUES, dialogues=DIALOGUES, **training):
    """Train the tiny model into folder/run."""
    data, settings = folder / "data", folder / "settings.json"
    data.mkdir(parents=True, exist_ok=True)
    write_lines(data / "train.jsonl", dialogues)
    write_lines(data / "dev.jsonl", dev)
    settings.write_text(json.dumps(TINY | {"training": TINY["training"] | training}))
    return dialogue("train", data, "--output", folder / "run", "--config", settings, *options)


def random_model(shape=SHAPE):
    torch.manual_seed(0)
    model = SudenMind(shape, VOCABULARY).eval()
    for layer in *model.encoder, *model.decoder:
        torch.nn.init.normal_(layer.depth_query, std=0.2)  # it starts at zero, which would hide its faults
    return model


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="package")
def run(tmp_path_factory):
    """The folder of a model that knows DIALOGUES by heart."""
    folder = tmp_path_factory.mktemp("dialogue")
    result = train(folder, max_steps=200, evaluate_every=100, batch_size=6)
    assert result.exit_code == 0, result.output
    return folder / "run"
