"""A run's folder: its settings, its tokenizer, its best weights and the state that it resumes from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch

from sudenmind.config import DEFAULT, Config, read_config
from sudenmind.errors import DialogueError
from sudenmind.model import SudenMind
from sudenmind.tokenizer import Tokenizer, load_tokenizer

CONFIG, WEIGHTS, STATE, METRICS = "config.json", "model.safetensors", "state.safetensors", "metrics.json"


class Trained(NamedTuple):
    config: Config
    tokenizer: Tokenizer
    model: SudenMind


def config_for(folder: Path, settings: str | None, resume: bool) -> Config:
    """The defaults or those of the run to resume, with a preset's or a file's `settings` laid over them."""
    config = DEFAULT
    if resume and (folder / CONFIG).exists():
        config = read_config(folder / CONFIG)
    elif folder.exists() and any(folder.iterdir()):
        raise DialogueError(f"{folder} is not empty. Give a new folder, or `resume` if it holds a run")
    return read_config(settings, config) if settings else config


def load(folder: str | Path, device: str | torch.device = "cpu") -> Trained:
    folder = Path(folder)
    for name in CONFIG, WEIGHTS:
        if not (folder / name).is_file():
            raise DialogueError(f"{folder} has no {name}. Give a folder that `juece dialogue train` wrote")
    config, tokenizer = read_config(folder / CONFIG), load_tokenizer(folder)
    with torch.device("meta"):
        model = SudenMind(config.model, tokenizer.size)
    with reading(folder / WEIGHTS):
        model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS), assign=True)
    return Trained(config, tokenizer, model.to(device).eval())


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, RuntimeError, KeyError, ValueError) as error:
        raise DialogueError(
            f"{path} is damaged, or does not fit the settings and tokenizer beside it: {error!s:.300}"
        ) from None
