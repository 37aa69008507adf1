"""What `juece label --agreement` spares the model, and what `juece review` spares people.

python benchmarks/labelling.py agreement DATA/banking77 --keep runs
python benchmarks/labelling.py review DATA/hwu64

A set's folder has task.json, with one choice called q, and records in train.jsonl, dev.jsonl and pool.jsonl.
"""

import contextlib
import json
import random
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd
import psutil
from process import serve

import juece
from juece import Answer, Api, DecideResult, Info, StreamItem
from juece.labelling.review import Candidate, instructive
from juece.learning import learn
from juece.task_file import load_task

SET = click.Path(exists=True, file_okay=False, path_type=Path)
EMBEDDING = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def read(folder: Path, *splits: str) -> pd.DataFrame:
    files = [file for split in splits if (file := folder / f"{split}.jsonl").exists()]
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    return pd.DataFrame([(row["state"], row["gold"]["q"]) for row in rows], columns=["text", "gold"])


def cpu_seconds() -> float:
    """Of this process and its server."""
    root = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in [root, *root.children(recursive=True)])


class Replay(Api):
    """Gives the answers of a plain run again."""

    _call = _stream = close = None

    def __init__(self, plain: pd.DataFrame) -> None:
        shares = plain.filter(like="q_p_").rename(columns=lambda name: name.removeprefix("q_p_"))
        self._answers = dict(zip(plain.text, shares.to_dict("records"), strict=True))

    def info(self) -> Info:
        return Info("replay", "", "", "", "", 1, (), None, (), "")

    def decide_stream(self, texts, questions, **_):
        for text in texts:
            yield StreamItem("", DecideResult({"q": Answer("choice", self._answers[text])}))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=SET)
@click.option("--model", default="starter")
@click.option("--agreement", "share", default=0.95)
@click.option(
    "--keep", type=SET, help="A folder for the plain run's answers, which are then asked only once."
)
@click.option("--replay", is_flag=True, help="Take the model's answers from the plain run, at no cost.")
def agreement(folder: Path, model: str, share: float, keep: Path | None, replay: bool) -> None:
    """Label train and pool together, with a student and without."""
    rows, kept = read(folder, "train", "pool"), keep and keep / f"{folder.name}.parquet"

    def run(name: str, client: Api | None = None, **options: float) -> pd.DataFrame:
        with contextlib.ExitStack() as stack:  # a new server each time, so that nothing is cached
            client = client or serve(stack, model, "int8")[1]
            cpu, wall = cpu_seconds(), time.perf_counter()
            labelled = juece.label(rows, folder / "task.json", client, **options)
            print(f"{name}: {cpu_seconds() - cpu:.0f} s of CPU, {time.perf_counter() - wall:.0f} s in all")
        return labelled

    plain = pd.read_parquet(kept) if kept and kept.exists() else run("plain")
    if kept:
        plain.to_parquet(kept)
    spared = run("with a student", Replay(plain) if replay else None, agreement=share)
    print(
        f"{len(rows):,} rows; the model's share {(spared.q_by == 'model').mean():.1%}; "
        f"agreement {(spared.q == plain.q).mean():.1%}; "
        f"accuracy {(spared.q == rows.gold).mean():.1%}, and plain {(plain.q == rows.gold).mean():.1%}"
    )


@main.command()
@click.argument("folder", type=SET)
@click.option("--rounds", default=5)
@click.option("--count", default=100, help="Labels in each round.")
@click.option("--seeds", default=5)
def review(folder: Path, rounds: int, count: int, seeds: int) -> None:
    """Fit to labels chosen in rounds, the first at random, and to as many random ones. Score both on dev."""
    from sentence_transformers import SentenceTransformer

    (ask,), train, dev = load_task(folder / "task.json").asks, read(folder, "train"), read(folder, "dev")
    keys = np.array([key for key, _ in ask.options])
    names, texts = [key.replace("_", " ") for key in keys], train.text.tolist()
    encode = SentenceTransformer(EMBEDDING, device="cpu").encode
    vectors, dev_vectors, name_vectors = map(encode, (texts, dev.text.tolist(), names))

    def fit(rows: list[int]):
        targets = train.gold.to_numpy()[rows, None] == keys
        own = [texts[row] for row in rows]
        return learn(own, targets, names, vectors=vectors[rows], name_vectors=name_vectors).head

    def accuracy(rows: list[int]) -> float:
        return (keys[fit(rows).probabilities(dev.text.tolist(), dev_vectors).argmax(1)] == dev.gold).mean()

    scores = []
    for seed in range(seeds):
        luck = random.Random(seed)
        drawn = luck.sample(range(len(texts)), rounds * count)
        chosen = drawn[:count]
        for _ in range(rounds - 1):
            shares = fit(chosen).probabilities(texts, vectors)
            second, first = np.sort(shares)[:, -2:].T
            candidates = (
                Candidate(1 - first[row] + second[row], luck.random(), texts[row], (best,), row)
                for row, best in enumerate(keys[shares.argmax(1)])
                if row not in chosen
            )
            chosen += [one.row for one in instructive(candidates, count)]
        scores.append((accuracy(chosen), accuracy(drawn)))
        print(f"seed {seed}: review {scores[-1][0]:.1%}, random {scores[-1][1]:.1%}", flush=True)
    print("mean: review {:.1%}, random {:.1%}".format(*np.mean(scores, 0)))


if __name__ == "__main__":
    main()
