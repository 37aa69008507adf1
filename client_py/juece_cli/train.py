"""`juece train`, `juece calibrate` and `juece export`. Each imports torch only once it runs."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from juece.evaluation.records import Record
from juece.tables import Layout
from juece.task_file import Task, load_task
from juece_cli.labelled import read_rows, to_learn_from, with_data
from juece_cli.layout import with_layout
from juece_cli.paths import FILE
from juece_cli.terminal import say
from juece_server.model.wording import tag_nouls
from juece_train.causal.glossary import read_glossary
from juece_train.settings import Resources, Settings


class _Positive(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not a finite number", param, ctx)


_Command = Callable[..., None]
_FOLDER = click.Path(file_okay=False, path_type=Path)
_COUNT, _POSITIVE = click.IntRange(1), _Positive(0, min_open=True)


def _option(name: str, kind: Any, summary: str) -> Callable[[_Command], _Command]:
    """An option whose default is that of the field with its name."""
    key = name.partition("/")[0].removeprefix("--").replace("-", "_")
    default = Settings.model_fields[key].default if key in Settings.model_fields else getattr(Resources, key)
    return click.option(name, type=kind, default=default, help=summary, is_flag=kind is bool or None)


def _with_records(command: _Command) -> _Command:
    """Add DATA and its options to a command, which gets `records` in their place: None without DATA."""

    @with_data
    @with_layout
    @wraps(command)
    def reading(
        data: Sequence[Path], task: Path | None, gold: Sequence[str], layout: Layout, **rest: Any
    ) -> None:
        rows = read_rows(data, load_task(task) if task else Task(), layout, gold)
        command(records=map(_with_nouls, to_learn_from(rows)) if data else None, **rest)

    return reading


def _with_nouls(record: Record) -> Record:
    """Tags are trained as they are asked: a noul for each."""
    others = {ask: label for ask, label in record.gold.items() if ask.type != "tags"}
    nouls = {
        noul: {key: share for key, share in (("false", 1 - yes), ("true", yes)) if share}
        for ask, label in record.gold.items()
        if ask.type == "tags"
        for noul, yes in zip(tag_nouls(ask), label.values(), strict=True)
    }
    return replace(record, gold=others | nouls)


def _repeats(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, float]:
    pairs = (one.rpartition("=") for one in given)
    return {source: _POSITIVE.convert(times, option, context) for source, _, times in pairs}


@click.command()
@click.option("--base", required=True, help="The model to start from: a hub id or a folder.")
@click.option("--revision", help="A commit, tag or branch of the base on the hub.")
@click.option("--output", required=True, type=_FOLDER, help="A new folder for the run.")
@click.option("--resume", is_flag=True, help="Go on with the run in --output, under the same settings.")
@_option("--prompt", click.Choice(["auto", "question-first", "state-first"]), "auto takes the fewer tokens.")
@_option("--epochs", _Positive(0, 1000, min_open=True), "Passes over the records; may be a fraction.")
@click.option(
    "--repeat", multiple=True, callback=_repeats, metavar="SOURCE=TIMES", help="Multiply its epochs."
)
@_option("--batch-tokens", _COUNT, "Tokens in a step, over all processes.  [default: by the run's size]")
@_option(
    "--learning-rate",
    _POSITIVE,
    "The adapter's peak rate.  [default: 0.6 / the model's width, at most 0.001]",
)
@_option("--head-learning-rate", _POSITIVE, "The span head's peak rate.")
@_option("--rank", click.IntRange(1, 1024), "Of a new adapter.")
@_option("--layers", _COUNT, "Keep only the base's first layers, for a faster model.  [default: all]")
@click.option(
    "--glossary",
    type=FILE,
    callback=lambda _, __, path: read_glossary(path) if path else {},
    help="A table of characters that get tokens of their own, with their meanings.",
)
@_option("--rlcd", bool, "Add the RLCD term to the loss of decisions.")
@_option("--echo/--no-echo", bool, "Show a text once before its spans are read.")
@_option("--head-width", click.IntRange(2, 8192), "Of a new span head.")
@_option("--max-length", _COUNT, "The longest prompt, in tokens. Longer ones are skipped.")
@_option("--hold-out", _Positive(0, 0.25, min_open=True), "The share for selection, and for calibration.")
@_option("--validations", _COUNT, "How often the held-out records are scored.")
@_option("--seed", click.IntRange(0, 2**32 - 1), "Of the split, the order and the first weights.")
@_option("--device", click.Choice(["auto", "cpu", "cuda"]), "CUDA_VISIBLE_DEVICES picks among GPUs.")
@_option(
    "--precision", click.Choice(["auto", "float32", "bfloat16", "int8"]), "Of the base. auto is never int8."
)
@_option("--threads", _COUNT, "For each process.  [default: torch's]")
@_option("--pass-tokens", _COUNT, "Tokens in one forward pass, which decides the memory.")
@_option("--recompute", bool, "Save memory by computing activations twice.")
@_option("--save-every", _COUNT, "Steps between saves of `last`.")
@_option("--keep-every", click.IntRange(0), "Steps between lasting copies; 0 keeps none.")
@_with_records
def train(records: Iterator[Record] | None, output: Path, resume: bool, **options: Any) -> None:
    """Fit a LoRA adapter, and a span head if there are spans, to the labelled rows in DATA.

    \b
    juece train rows.csv --task task.yaml --base Qwen/Qwen3.5-0.8B --output runs/first
    torchrun --nproc-per-node 4 -m juece train ...
    """
    if records is None:
        raise click.UsageError("give one or more files of labelled rows")
    from juece_train.training import train_model

    resources = Resources(**{field.name: options.pop(field.name) for field in fields(Resources)})
    train_model(output, records, Settings(**options), resources, resume, say)


@click.command()
@click.argument("model")
@click.option(
    "--output", type=_FOLDER, help="Write a calibrated copy here.  [default: change MODEL's folder]"
)
@click.option("--sample", type=_COUNT, default=5000, help="Use at most this many records.")
@click.option("--device", default="auto", help="As for juece serve.")
@click.option("--precision", type=click.Choice(["auto", "float32", "bfloat16", "int8"]), default="auto")
@click.option("--threads", type=_COUNT, help="[default: all cores]")
@_with_records
def calibrate(
    model: str, records: Iterator[Record] | None, output: Path | None, sample: int, **engine: Any
) -> None:
    """Fit MODEL's temperature to the labelled rows in DATA, or to those that its run held out.

    \b
    juece calibrate runs/first/best
    juece calibrate quincyqiang/chinese-decision-0.8b rows.csv --task task.yaml --output mine
    """
    from juece_train.calibration import calibrate_model

    calibrate_model(model, records, output, sample, engine, say)


@click.command()
@click.argument("model")
@click.option("--output", required=True, type=_FOLDER, help="A new folder for the model.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["safetensors", "gguf-bf16", "gguf-q8_0"], case_sensitive=False),
    default="safetensors",
)
@click.option("--threads", type=_COUNT, help="For the check of the answers.  [default: all cores]")
def export(model: str, output: Path, form: str, threads: int | None) -> None:
    """Merge MODEL's adapter into its base, and check that the result answers alike.

    \b
    juece export runs/first/best --output models/first --format gguf-q8_0
    """
    from juece_train.exporting import export_model

    export_model(model, Path(os.path.abspath(output)), form, threads, say)
