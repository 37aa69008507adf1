"""Measure the dialogue model. A command that misses its target exits with 1.

python -m benchmarks.dialogue quality runs/chat lccc/
python -m benchmarks.dialogue cache --config default
python -m benchmarks.dialogue onnx runs/chat
"""

import math
import statistics
import sys
import time
from itertools import islice
from pathlib import Path

import click
import onnxruntime
import torch

from sudenmind.chat import generate
from sudenmind.config import read_config
from sudenmind.examples import Examples
from sudenmind.folder import load
from sudenmind.model import SudenMind
from sudenmind.sources import load_dialogues
from sudenmind.tokenizer import FIRST_TEXT_ID
from sudenmind.training import score, summed_loss

GAIN, SPEEDUP, ONNX_ERROR = 0.25, 3, 1e-4
TOKENS, PROMPT = 200, 64


@click.group()
def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)


@main.command()
@click.argument("folder")
@click.argument("data")
def quality(folder: str, data: str) -> None:
    """Dev perplexity, beside that of a unigram model of the training replies."""
    config, tokenizer, model = load(folder)
    train, dev = (Examples(dialogues, tokenizer, config.data) for dialogues in load_dialogues(data))
    seen, asked = train.target_counts.double(), dev.target_counts.double()
    # The baseline gets the add-k smoothing that suits dev best.
    smoothed = (seen + k for k in (0.01, 0.03, 0.1, 0.3, 1, 2, 3, 10))
    unigram = min(math.exp(-(asked @ (counts / counts.sum()).log()) / asked.sum()) for counts in smoothed)

    loss, shares = score(model, dev, 64)
    batches = (dev.batch(indices.tolist()) for indices in torch.randperm(len(dev)).split(64))
    swapped = sum(summed_loss(model, b._replace(history=b.history.roll(1, 0)))[0].item() for b in batches)
    gain, least = 1 - math.exp(loss) / unigram, min(map(min, shares))
    print(f"{len(dev):,} dev replies, {dev.target_count:,} tokens, a vocabulary of {tokenizer.size:,}")
    print(f"Perplexity: unigram {unigram:.1f}, model {math.exp(loss):.1f}, which is {gain:.1%} lower")
    print(f"With another dialogue's history: {math.exp(swapped / dev.target_count):.1f}")
    print(f"An expert's share of its layer's work: {least:.1%} to {max(map(max, shares)):.1%}")
    sys.exit(gain < GAIN or not least)


@main.command()
@click.option("--config", "settings", default="default", help="A preset or a file. The weights are random.")
@click.option("--repeats", default=1)
def cache(settings: str, repeats: int) -> None:
    """Time decoding with and without the cache. Both encode the history once, and draw with one seed."""
    config = read_config(settings).changed(sampling={"temperature": 1})
    model = SudenMind(config.model, FIRST_TEXT_ID + config.data.vocabulary).eval()
    prompt = torch.randint(FIRST_TEXT_ID, config.data.vocabulary, (PROMPT,)).tolist()

    def run(cached: bool, count: int = TOKENS) -> tuple[float, list[int]]:
        start, generator = time.perf_counter(), torch.Generator().manual_seed(0)
        tokens = list(islice(generate(model, prompt, config.sampling, generator, cached), count))
        return time.perf_counter() - start, tokens

    run(False, 8)
    runs = [(run(True), run(False)) for _ in range(repeats)]
    fast, slow = (statistics.median(seconds for seconds, _ in side) for side in zip(*runs, strict=True))
    agree = all(cached[1] == uncached[1] for cached, uncached in runs)
    weights = sum(parameter.numel() for parameter in model.parameters())
    print(f"{weights:,} weights, {torch.get_num_threads()} threads, {TOKENS} tokens after {PROMPT}")
    print(f"Cached {fast:.2f} s, uncached {slow:.2f} s: {slow / fast:.1f} times. Same tokens: {agree}")
    sys.exit(slow / fast < SPEEDUP or not agree)


@main.command()
@click.argument("folder", type=Path)
def onnx(folder: Path) -> None:
    """Compare FOLDER/model.onnx in onnxruntime with torch, on random tokens."""
    _, tokenizer, model = load(folder)
    session, worst = onnxruntime.InferenceSession(folder / "model.onnx"), 0.0
    for batch, *lengths in (1, 1, 1), (1, 40, 2), (7, 33, 19), (1, 512, 200):
        history, reply = (torch.randint(FIRST_TEXT_ID, tokenizer.size, (batch, n)) for n in lengths)
        [logits] = session.run(None, {"history": history.numpy(), "reply": reply.numpy()})
        error = (torch.from_numpy(logits) - model(history, reply)).abs().nan_to_num(math.inf).max().item()
        print(f"Batch {batch}, history {lengths[0]}, reply {lengths[1]}: logits differ by {error:.1e}")
        worst = max(worst, error)
    sys.exit(worst > ONNX_ERROR)


if __name__ == "__main__":
    main()
