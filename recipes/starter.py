"""Train, calibrate and score a small model for all tasks, in English and Chinese.

DATA has a folder for each public set, with train.jsonl, dev.jsonl and task.json as `juece eval` reads them.
The dev files are only scored. OUTPUT/starter gets the model and its card. Run it again to resume.

python -m recipes.starter DATA OUTPUT [-- OPTIONS FOR juece train]
"""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import click
import numpy as np
from safetensors.torch import load_file, save

from benchmarks.process import serve
from juece.evaluation import metrics
from juece.evaluation.predict import predict
from juece.evaluation.records import read_records, stratified_sample
from juece.evaluation.runs import Decision
from juece.task_file import load_task
from recipes import messages

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = (
    f"--base={BASE}",
    f"--glossary={Path(__file__).with_name('glossary.csv')}",
    "--prompt=question-first",
    "--no-echo",
    "--head-width=256",
    "--batch-tokens=1200",
    "--learning-rate=0.0008",
    "--head-learning-rate=0.0005",
    "--hold-out=0.035",
    "--validations=8",
)
MESSAGES = 4000
MAX_BYTES, MAX_EXCESS_ECE = 15_000_000, 0.03


class Set(NamedTuple):
    epochs: float
    target: float  # accuracy, or span F1
    credit: str


SETS = {
    "banking77": Set(9, 0.80, "Casanueva et al. 2020, PolyAI; CC BY 4.0"),
    "clinc150": Set(8, 0.85, "Larson et al. 2019, Clinc; CC BY 3.0"),
    "cold": Set(2, 0.70, "Deng et al. 2022; Apache-2.0"),
    "csl_category": Set(4, 0.60, "Li et al. 2022; Apache-2.0"),
    "uner_zh": Set(4, 0.50, "Mayhew et al. 2024, on UD Chinese GSDSimp; CC BY-SA 4.0"),
    "wnut17": Set(2.5, 0.25, "Derczynski et al. 2017; CC BY 4.0"),
    "bfcl_tools": Set(0, 0, "the Berkeley Function Calling Leaderboard team; Apache-2.0"),
}
CALIBRATED = ("banking77", "clinc150", "csl_category")

CARD = """\
# Starter

A small model for trying Juece: yes-or-no questions, choices, scores and spans, in English and Chinese. For
real Chinese work, use the published models.

It is a LoRA adapter of rank 16 and a span head for {base} (Apache-2.0), with
the question-first prompt. One of its sets is under CC BY-SA 4.0, so share it with the credits below and on
those terms.

## Recipe

`python -m recipes.starter DATA OUTPUT` runs `juece train`, on {tokens:,} tokens, and `juece calibrate`, and
stores the result in float16. `recipes/starter.py` has the settings. About 1,900 Chinese characters get tokens
of their own, which start from the model-written meanings in `recipes/glossary.csv`.

## Data and scores

Scores are on the sets' dev files, through the server. `clinc150` is scored on its in-scope records. The
last ECE is what a calibrated model with the same confidences would show on as few records.

| Set | Credit and licence | Epochs | Records scored | Score | Target | ECE | If calibrated |
|---|---|---|---|---|---|---|---|
{rows}

It also saw {messages:,} made-up, model-labelled messages, which hold all of its score questions.

## What it is bad at

- Its base has seen little Chinese: it knows what the sets above taught it, and little else.
- A yes-or-no question that it has not met can get a confident wrong answer.
- Its scores come from a few templates, and have not been tested on real text.
- It has met nine span types. It has not been trained on relations, events, slots or tools.
- It has seen only short texts, and almost none for which no option fits.
- `cold` holds offensive text and its labellers' judgements. Do not moderate with this model.
"""


def juece(*arguments: object, processes: int = 1) -> None:
    launcher = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={processes}",
    ] * (processes > 1)
    if status := subprocess.run([sys.executable, *launcher, "-m", "juece", *map(str, arguments)]).returncode:
        sys.exit(status)


def gather(data: Path, path: Path) -> None:
    """One file, in which each record has its set's question or types."""
    with path.open("w", encoding="utf-8") as file:
        for name in (name for name, entry in SETS.items() if entry.epochs):
            task = json.loads((data / name / "task.json").read_bytes())
            for line in (data / name / "train.jsonl").read_bytes().splitlines():
                print(json.dumps(json.loads(line) | task | {"source": name}), file=file)
        file.writelines(json.dumps(record) + "\n" for record in messages.records(MESSAGES))


def shrink(best: Path, model: Path, temperature: float | None) -> None:
    model.mkdir(exist_ok=True)
    shutil.copyfile(best / "adapter_config.json", model / "adapter_config.json")
    config = json.loads((best / "decision_config.json").read_bytes())
    config["temperature"] = temperature or config["temperature"]
    (model / "decision_config.json").write_text(json.dumps(config, ensure_ascii=False, indent=2), "utf-8")
    for name in ("adapter_model.safetensors", "span_head.safetensors"):
        halved = {key: tensor.half() for key, tensor in load_file(best / name).items()}
        (model / name).write_bytes(save(halved, {"format": "pt"}))


def calibrated_ece(decisions: list[Decision]) -> float:
    """The mean ECE if each answer were right just as often as its probability says."""
    tops = np.array([max(one.answer.probabilities.values()) for one in decisions])
    bins = np.minimum((tops * metrics.BINS).astype(int), metrics.BINS - 1)
    draws = np.random.default_rng(0).random((1000, len(tops))) < tops
    return fmean(np.abs(np.bincount(bins, right - tops)).sum() / len(tops) for right in draws)


def score(client: Any, folder: Path, sample: int | None) -> tuple[str, bool]:
    """A row of the card's table, and whether it meets its targets."""
    name, entry = folder.name, SETS[folder.name]
    task = load_task(folder / "task.json") if (folder / "task.json").exists() else None
    records = read_records(folder / "dev.jsonl", task)
    in_scope = [record for record in records if not any("oos" in gold for gold in record.gold.values())]
    run = predict(client, stratified_sample(in_scope, sample or len(in_scope)))
    if failed := [case for case in run.cases if case.error]:
        raise click.ClickException(f"{name}: {failed[0].error}")
    if run.extractions:
        value, excess = metrics.span_metrics(run.extractions)["span_f1"], 0.0
        cells = f"F1 {value:.1%} | {entry.target:.0%} | |"
    else:
        found, least = metrics.decision_metrics(run.decisions), calibrated_ece(run.decisions)
        value, excess = found["accuracy"], (found["ece"] - least) * (name in CALIBRATED)
        target = f"{entry.target:.0%}" if entry.target else ""
        cells = f"{value:.1%} | {target} | {found['ece']:.1%} | {least:.1%}"
    row = f"{len(run.cases)} | {cells} |"
    click.echo(f"{name}: {row}")
    return row, value >= entry.target and excess <= MAX_EXCESS_ECE


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(file_okay=False, path_type=Path))
@click.argument("options", nargs=-1)
@click.option("--scale", default=1.0, help="Multiplies all epochs. At 1, the run has about 2.4M tokens.")
@click.option("--sample", type=click.IntRange(1), help="Score this many records of each set.")
@click.option("--processes", default=1, help="That train together. On a CPU, one for each core is fastest.")
@click.option("--temperature", type=click.FloatRange(0, min_open=True), help="In the place of a fitted one.")
def main(
    data: Path,
    output: Path,
    options: tuple[str, ...],
    scale: float,
    sample: int | None,
    processes: int,
    temperature: float | None,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    rows, run, model = output / "rows.jsonl", output / "runs" / "starter", output / "starter"
    gather(data, rows)
    repeats = [f"--repeat={name}={entry.epochs}" for name, entry in SETS.items() if entry.epochs]
    settings = [*SETTINGS, *repeats, f"--epochs={scale}", *options]
    juece("train", rows, "--output", run, "--resume", *settings, processes=processes)
    if not temperature:
        juece("calibrate", run / "best")
    shrink(run / "best", model, temperature)

    with ExitStack() as stack:
        client = serve(stack, model)[1]
        scores = {name: score(client, data / name, sample) for name in SETS}
    table = [f"| `{n}` | {one.credit} | {one.epochs * scale:g} | {scores[n][0]}" for n, one in SETS.items()]
    tokens = json.loads((run / "best" / "progress.json").read_bytes())["tokens"]
    seen = round(MESSAGES * min(scale, 1))
    card = CARD.format(base=BASE, tokens=tokens, rows="\n".join(table), messages=seen)
    (model / "README.md").write_text(card, "utf-8")
    missed = [name for name, (_, met) in scores.items() if not met]
    missed += ["the size"] * (sum(path.stat().st_size for path in model.iterdir()) >= MAX_BYTES)
    if missed:
        raise click.ClickException(f"{model} misses its targets for {', '.join(missed)}")


if __name__ == "__main__":
    main()
