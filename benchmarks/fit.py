"""`juece fit` on public sets: its accuracy, its time, and the speed of what it makes.

DATA has a folder for each set, with task.json, and train.jsonl and dev.jsonl in a shuffled order.
"""

import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import click

from benchmarks.commands import measure
from benchmarks.report import table
from juece.evaluation.predict import predict
from juece.evaluation.records import Record, read_records
from juece.evaluation.report import summary
from juece.task_file import load_task
from juece_cli.fit import BASE
from juece_server import Pipeline
from juece_server.engines.interface import EngineOptions
from juece_train.fitting import fit_model
from tests.servers import Server

FEW = 200
# In percent, on that many rows and on all.
TARGETS = {
    "banking77": (64, 88),
    "clinc150": (65, 92),
    "csl_category": (68, 78),
    "goemotions": (0, 48),
    "cold": (0, 0),
}
MAX_SECONDS, MIN_RATIO = 60, 1.5
DATA = click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))


def records(folder: Path, split: str) -> list[Record]:
    """Without clinc150's out-of-scope records in dev, where they are twenty times as common as in train."""
    found = read_records(folder / f"{split}.jsonl", load_task(folder / "task.json"))
    return [one for one in found if split == "train" or {"oos": 1} not in one.gold.values()]


def tf_idf(train: list[Record], dev: list[Record]) -> float:
    """The best of several settings in hindsight, which flatters it."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    taught, wanted = (
        [key for one in some for gold in one.gold.values() for key in gold] for some in (train, dev)
    )
    scores = []
    for lengths in ((1, 2), (2, 5)):
        words = TfidfVectorizer(analyzer="char_wb", ngram_range=lengths, sublinear_tf=True)
        seen, new = words.fit_transform(one.state for one in train), words.transform(one.state for one in dev)
        scores.append(LogisticRegression(C=30, max_iter=300).fit(seen, taught).score(new, wanted))
    return 100 * max(scores)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@DATA
@click.argument("sets", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--draws", default=3, help="Of 200 rows; their mean is shown.")
@click.option("--threads", default=2)
def accuracy(data: Path, sets: tuple[str, ...], draws: int, threads: int) -> None:
    """Accuracy on dev, or for tags micro F1, beside what `fit` told its user to expect."""
    lines, missed = [["Set", "Rows", "On dev", "Expected", "ECE", "TF-IDF", "Target"]], []
    for name in sets or TARGETS:
        train, dev = records(data / name, "train"), records(data / name, "dev")
        tags = name == "goemotions"
        samples = [train[n * FEW : (n + 1) * FEW] for n in range(draws)], [train]
        for some, target in zip(samples, TARGETS[name], strict=True):
            found = []
            for rows in some:
                said: list[str] = []
                with tempfile.TemporaryDirectory() as folder:
                    fit_model(rows, BASE, None, Path(folder), EngineOptions(threads=threads), said.append)
                    with Pipeline.from_pretrained(folder, threads=threads) as pipeline:
                        scored = summary(predict(pipeline, dev).cases)
                assert not scored["failed"]
                expected = float(re.findall(r"([\d.]+)%", said[1])[0])
                baseline = tf_idf(rows, dev) if len(rows) == FEW and not tags else 0
                found.append(
                    (
                        100 * scored["micro_f1" if tags else "accuracy"],
                        expected,
                        100 * scored["ece"],
                        baseline,
                    )
                )
            means = [fmean(column) for column in zip(*found, strict=True)]
            lines.append([name, f"{len(rows):,}", *(f"{one:.1f}" if one else "" for one in (*means, target))])
            click.echo(" ".join(lines[-1]), err=True)
            if round(means[0], 1) < target or any(ours < theirs for ours, *_, theirs in found):
                missed.append(f"{name} on {len(rows):,} rows")
    click.echo(table(lines))
    if missed:
        raise click.ClickException(f"a target is missed: {', '.join(missed)}")


@main.command()
@DATA
@click.argument("name", type=click.Choice(list(TARGETS)))
@click.option("--output", required=True, type=Path, help="For the model, which `speed` takes.")
def seconds(data: Path, name: str, output: Path) -> None:
    """The whole command's time, on a set's train file."""
    cost = measure(
        "fit", data / name / "train.jsonl", "--task", data / name / "task.json", "--output", output
    )
    click.echo(f"{cost.seconds:.1f} s, {cost.peak:.0f} MiB")
    if cost.seconds > MAX_SECONDS:
        raise click.ClickException("a target is missed")


@main.command()
@DATA
@click.argument("name", type=click.Choice(list(TARGETS)))
@click.argument("model")
@click.option("--rows", default=1500)
def speed(data: Path, name: str, model: str, rows: int) -> None:
    """Texts a second: answered through gRPC, and only encoded by sentence-transformers."""
    import torch
    from sentence_transformers import SentenceTransformer

    texts, task = [one.state for one in records(data / name, "train")], load_task(data / name / "task.json")
    rates = {}

    def rate(label: str, run: Callable[[list[str]], object]) -> None:
        run(texts[-100:])
        start = time.perf_counter()
        run(texts[:rows])
        rates[label] = rows / (time.perf_counter() - start)
        click.echo(f"{label}: {rates[label]:.0f} texts a second")

    with Server(model) as server, server.client() as client:
        rate("Juece", lambda some: [item.unwrap() for item in client.decide_stream(some, task.questions)])
    encoder = SentenceTransformer(BASE, device="cpu")
    for dtype in (torch.float32, torch.bfloat16):
        rate(f"sentence-transformers, {dtype}", encoder.to(dtype).encode)
    if (ratio := rates.pop("Juece") / max(rates.values())) < MIN_RATIO:
        raise click.ClickException(f"a target is missed: {ratio:.2f} times the faster")


if __name__ == "__main__":
    main()
