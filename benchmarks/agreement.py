"""Check that int8 keeps a trained model's answers as well as Q8_0 does, through real servers.

Each DATA is a JSONL file of labelled choices (`state`, `questions`, `gold`); a `task.json` beside it may hold
the questions. Answers are kept on disk, so a later run repeats only int8, and only if its engine changed.

    python -m benchmarks.agreement banking77/dev.jsonl clinc150/dev.jsonl
"""

import json
import os
import random
import shutil
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path

import click
import numpy as np
import xxhash

from benchmarks.peers.install import gguf_file, results_folder
from benchmarks.process import serve
from benchmarks.report import table
from benchmarks.shapes import CACHE
from benchmarks.workloads import records
from juece import Choice, Item
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.config import QUESTION_FIRST
from juece_server.model.opening import open_checkpoint

PRECISIONS = ("float32", "bfloat16", "Q8_0", "int8")
AGREEMENT_POINTS, ACCURACY_POINTS = 1.0, 0.5
OPTIONS = 5
# Without this frame, a model that was not trained on the prompt answers at random.
INSTRUCTIONS, FRAME = "Pick the intent of the message from this list.", "\nMessage: {}\nAnswer:"


def question_first(model: str) -> Checkpoint:
    """The model with the prompt that shares its options between records, which saves most of the time."""
    source = open_checkpoint(model).folder
    folder = CACHE / "models" / f"{Path(model).name}-question-first"
    if not folder.exists():
        shutil.copytree(source, folder, copy_function=os.symlink, ignore=lambda *_: ["decision_config.json"])
        (folder / "decision_config.json").write_text(json.dumps({"prompt_version": QUESTION_FIRST}))
    return open_checkpoint(folder)


def decisions(path: Path, count: int) -> list[tuple[Item, str]]:
    """Choices that a small model can make: the options are dealt into hands, and a record gets its own."""
    task = path.with_name("task.json")
    shared = json.loads(task.read_bytes()) if task.exists() else {}
    chosen = []
    for number, record in records(path):
        for name, question in (shared | record)["questions"].items():
            if question["type"] == "choice" and len(chosen) < count:
                gold, criteria = record["gold"][name], question["criteria"]
                keys = random.Random(0).sample(list(criteria), len(criteria))
                hands = max(len(keys) // OPTIONS, 1)
                hand = keys[keys.index(gold) % hands :: hands]
                choice = Choice(INSTRUCTIONS, {key: criteria[key] for key in hand})
                chosen.append(
                    (Item(str(number), FRAME.format(record["state"]), questions={"q": choice}), gold)
                )
    return sorted(chosen, key=lambda pair: repr(pair[0].questions))


def answers(checkpoint: Checkpoint, precision: str, items: list[Item]) -> list[dict[str, float]]:
    """Each item's probabilities. An interrupted run continues where it stopped."""
    key = xxhash.xxh64(repr(items).encode())
    if precision == "int8":
        for source in sorted(Path(files("juece_server.engines"), "torch").rglob("*.py")):
            key.update(source.read_bytes())
    path = results_folder(checkpoint) / f"answers-{precision}-{key.hexdigest()}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    done = [record for _, record in records(path)]
    if len(done) < len(items):
        model = (gguf_file(checkpoint, precision),) if precision == "Q8_0" else (checkpoint.folder, precision)
        with ExitStack() as stack, path.open("a") as file:
            click.echo(f"Asking {precision} for {len(items) - len(done)} decisions", err=True)
            _, client = serve(stack, *model)
            for item in client.decide_stream(items[len(done) :]):
                done.append(item.unwrap().answers["q"].probabilities)
                print(json.dumps(done[-1]), file=file, flush=True)
    return done


@click.command(help=__doc__)
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", show_default=True)
@click.option("--count", default=500, type=click.IntRange(1), help="Decisions, split evenly over DATA.")
@click.option("--only", multiple=True, type=click.Choice(PRECISIONS), help="Just store these answers.")
def main(data: tuple[Path, ...], model: str, count: int, only: tuple[str, ...]) -> None:
    checkpoint = question_first(model)
    labelled = [pair for path in data for pair in decisions(path, -(-count // len(data)))]
    if len(labelled) < count:
        raise click.ClickException(
            f"the data gives {len(labelled)} labelled choices; --count asks for {count}"
        )
    items, gold = map(list, zip(*labelled, strict=True))
    results = {precision: answers(checkpoint, precision, items) for precision in only or PRECISIONS}
    if only:
        return

    picks = {name: np.array([max(one, key=one.get) for one in result]) for name, result in results.items()}
    accuracy = {name: 100 * np.mean(pick == gold) for name, pick in picks.items()}
    agreement = {name: 100 * np.mean(pick == picks["float32"]) for name, pick in picks.items()}
    rows = [["", "same choice as float32", "accuracy", "mean of the greatest change in a probability"]]
    for name, result in results.items():
        pairs = zip(result, results["float32"], strict=True)
        change = np.mean([max(abs(one[key] - exact[key]) for key in one) for one, exact in pairs])
        rows.append([name, f"{agreement[name]:.1f}%", f"{accuracy[name]:.1f}%", f"{change:.4f}"])
    chance = np.mean([100 / len(one) for one in results["float32"]])
    click.echo(f"{checkpoint.name}, {len(items)} decisions; chance is {chance:.1f}%.\n\n{table(rows)}\n")

    if round(agreement["Q8_0"] - agreement["int8"], 6) > AGREEMENT_POINTS:
        raise click.ClickException("int8's agreement is more than a point below Q8_0's")
    if round(accuracy["float32"] - accuracy["int8"], 6) > ACCURACY_POINTS:
        raise click.ClickException("int8's accuracy is more than half a point below float32's")
    click.echo("int8 passes.")


if __name__ == "__main__":
    main()
