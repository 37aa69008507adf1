"""Train, calibrate and score a small model for all tasks, in English and Chinese.

DATA has a folder for each public set, with train.jsonl, dev.jsonl and task.json as `juece eval` reads them.
The dev files are only scored. OUTPUT/starter gets the model, and the starter's card with new scores.
Run it again to resume.

python -m recipes.starter DATA OUTPUT [-- OPTIONS FOR juece train]
"""

import json
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import click
from safetensors.torch import load_file, save

from juece_server.model.checkpoint import SETTINGS as SETTINGS_FILE
from juece_server.model.checkpoint import STARTER
from recipes import public, written
from recipes.rows import Row
from recipes.scores import scores

BASE = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
SETTINGS = ("--rank=32", "--head-width=256", "--batch-tokens=1100", "--pass-tokens=2048")
FIRST = ("--learning-rate=0.00045", "--head-learning-rate=0.001", "--hold-out=0.008", "--validations=2")
SECOND = (
    "--learning-rate=0.00025",
    "--head-learning-rate=0.0004",
    "--hold-out=0.02",
    "--validations=1",
    "--seed=1",
)
# In the first run, of the sets that are trained on as they are. Every other source is seen once.
EPOCHS = {
    "banking77": 2.7,
    "clinc150": 2,
    "metatool": 0.2,
    "csl_category": 0.7,
    "cold": 0.3,
    "sgd_slots": 0.4,
    "crosswoz_slots": 0.3,
    "uner_zh": 0.25,
    "wnut17": 0.5,
    "crossner": 0.2,
}
# A second, gentler run dwells on what is slowest to learn, and keeps up every other source with a few rows.
SECOND_EPOCHS = {
    "banking77": 1,
    "clinc150": 0.4,
    "metatool": 0.04,
    "cold": 0.06,
    "wnut17": 1,
    "uner_zh": 0.4,
    "crossner": 0.15,
    "other types": 0.5,
    "written": 0.2,
    "written spans": 0.5,
}
FEW = 0.1
RECAST = {
    "few options": (public.few_options, {"metatool": 360, "clinc150": 420, "csl_category": 60}),
    "topics": (public.topics, {"clinc150": 800, "banking77": 200, "csl_category": 400}),
    "mentions": (public.mentions, {"sgd_slots": 400, "crosswoz_slots": 150, "uner_zh": 150, "wnut17": 100}),
    "other types": (
        public.other_types,
        {"sgd_slots": 200, "crosswoz_slots": 100, "uner_zh": 300, "wnut17": 400},
    ),
}
WRITTEN = ("choices", "scales", "facts")


def juece(*arguments: object) -> None:
    if status := subprocess.run([sys.executable, "-m", "juece", *map(str, arguments)]).returncode:
        sys.exit(status)


def sources(data: Path) -> dict[str, list[Row]]:
    rng, sets = random.Random(0), {name: public.as_given(data / name) for name in EPOCHS}
    found = dict(sets)
    for source, (recast, counts) in RECAST.items():
        found[source] = [row for name, count in counts.items() for row in recast(sets[name], count, rng)]
    found["feelings"] = list(public.feelings(public.as_given(data / "goemotions"), 1400, rng))
    found["written"] = [row for _ in range(2) for row in written.decisions(WRITTEN, rng)]
    found["written spans"] = [row for _ in range(10) for row in written.spans(rng)]
    found["long"] = list(written.buried(WRITTEN, 200, rng))
    return found


def write_rows(path: Path, rows: Mapping[str, Iterable[Row]]) -> Path:
    lines = (json.dumps(row | {"source": name}) + "\n" for name, some in rows.items() for row in some)
    path.write_text("".join(lines))
    return path


def shrink(trained: Path, first: Path, model: Path) -> None:
    model.mkdir(exist_ok=True)
    shutil.copyfile(trained / "adapter_config.json", model / "adapter_config.json")
    config, earlier = (json.loads((one / SETTINGS_FILE).read_bytes()) for one in (trained, first))
    # The records that the second run holds out were seen in the first, so its margin would be too strict.
    config["extraction"]["decision_shift"] = earlier["extraction"]["decision_shift"]
    (model / SETTINGS_FILE).write_text(json.dumps(config, indent=2))
    for name in ("adapter_model.safetensors", "span_head.safetensors"):
        halved = {key: tensor.half() for key, tensor in load_file(trained / name).items()}
        (model / name).write_bytes(save(halved, {"format": "pt"}))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(file_okay=False, path_type=Path))
@click.argument("options", nargs=-1)
@click.option("--scale", default=1.0, help="Multiplies all epochs.")
@click.option(
    "--sample", default=500, type=click.IntRange(1), help="Score at most this many records of each set."
)
def main(data: Path, output: Path, options: tuple[str, ...], scale: float, sample: int) -> None:
    output.mkdir(parents=True, exist_ok=True)
    found, model = sources(data), output / "starter"
    rows, base = write_rows(output / "rows.jsonl", found), BASE
    for run, settings, epochs in (
        (output / "runs" / "starter", FIRST, EPOCHS),
        (output / "second" / "starter", SECOND, dict.fromkeys(found, FEW) | SECOND_EPOCHS),
    ):
        repeats = [f"--repeat={name}={times}" for name, times in epochs.items()]
        chosen = [*SETTINGS, *settings, *repeats, f"--epochs={scale}", *options]
        juece("train", rows, "--base", base, "--output", run, "--resume", *chosen)
        base = str(run / "last")
    # Users ask new questions, on which a temperature fitted to the trained ones would be too sure.
    unseen = {"unseen": written.decisions(["unseen"], random.Random(0))}
    juece("calibrate", base, write_rows(output / "unseen.jsonl", unseen))
    shrink(Path(base), output / "runs" / "starter" / "last", model)
    card, table = (STARTER / "README.md").read_text("utf-8"), scores(model, data, sample)
    (model / "README.md").write_text(re.sub(r"(?m)(^\|.*\n)+", f"{table}\n", card, count=1), "utf-8")


if __name__ == "__main__":
    main()
