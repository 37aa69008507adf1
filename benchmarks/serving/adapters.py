"""Twenty adapters of rank 16 on the 0.8B shape, against one that is merged: their memory and their speed.

python -m benchmarks.serving.adapters [--precision int8]
"""

import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import click
import psutil
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from benchmarks import shapes
from benchmarks.serving.common import QUESTIONS, comments, judge
from tests.servers import Server

COUNT, RANK = 20, 16
SLACK, SPEED = 0.1, 0.85
PROMPTS = [(5, 2 * COUNT), (100, 10), (800, 5)]  # characters, and pairs of calls


def build(base, seed):
    """On every linear layer, in bfloat16, which leaves the least room. One that exists is kept."""
    folder = shapes.CACHE / "adapters" / f"{base.name}-{seed}"
    if folder.exists():
        return folder
    torch.manual_seed(seed)
    with safe_open(base / "model.safetensors", "pt") as file:
        sizes = {name: file.get_slice(name).get_shape() for name in file.offset_keys() if "proj" in name}
    tensors = {
        f"base_model.model.{name.removesuffix('weight')}lora_{half}.weight": torch.randn(shape).bfloat16()
        / 50
        for name, (outputs, inputs) in sizes.items()
        for half, shape in (("A", (RANK, inputs)), ("B", (outputs, RANK)))
    }
    with shapes.publish(folder) as draft:
        save_file(tensors, draft / "adapter_model.safetensors")
        (draft / "adapter_config.json").write_text(json.dumps({"r": RANK, "lora_alpha": RANK}))
    return folder


def configure(file, base, adapters, **more):
    models = {one.name: {"source": str(base), "adapter": str(one), **more} for one in adapters}
    file.write_text(json.dumps({"models": models}))
    return file


def megabytes(server):
    """Resident, in the front and its workers together."""
    return sum(one.memory_info().rss for one in [psutil.Process(server.process.pid), *server.workers()]) / 1e6


def compare(merged, shared, names, length, pairs):
    """The servers take turns, on the same texts, and each call goes to another adapter than the last."""
    texts, times = comments(length, length), []

    def seconds(client, text, name):
        time.sleep(0.02)  # until the other server's threads have stopped spinning
        start = time.perf_counter()
        client.decide(text, QUESTIONS, model=name)
        return time.perf_counter() - start

    for number, text in zip(range(pairs), texts, strict=False):
        times.append((seconds(merged, text, names[0]), seconds(shared, text, names[number % len(names)])))
    tokens = merged.decide(next(texts), QUESTIONS).usage.input_tokens
    ratio = statistics.median(one / other for one, other in times)
    one, other = (1000 * statistics.median(side) for side in zip(*times, strict=True))
    text = (
        f"{tokens} tokens: {other:.0f} ms against {one:.0f} merged, or {ratio:.0%} of its speed ({SPEED:.0%})"
    )
    return text, ratio >= SPEED


@click.command(help=__doc__)
@click.option("--precision", default="bfloat16", show_default=True)
def main(precision):
    base = shapes.build("0.8b")
    adapters = [build(base, seed) for seed in range(COUNT)]
    names = [one.name for one in adapters]
    each = (adapters[0] / "adapter_model.safetensors").stat().st_size / 1e6
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def serve(file):
            return stack.enter_context(
                Server(None, "--config", file, "--device", "cpu", "--precision", precision)
            )

        files = (
            configure(folder / "one", base, adapters[:1]),
            configure(folder / "all", base, adapters, shared=True),
        )
        with ThreadPoolExecutor() as threads:
            lone, many = threads.map(serve, files)
        merged, shared = (stack.enter_context(server.client()) for server in (lone, many))
        for name, text in zip(names * 2, comments(0, 5), strict=False):  # so that each has its prefix cached
            shared.decide(text, QUESTIONS, model=name)
        speeds = [compare(merged, shared, names, *prompt) for prompt in PROMPTS]
        one, full = megabytes(lone), megabytes(many)
        configure(files[1], base, adapters[:1], shared=True)
        assert many.reload() and list(shared.info().models) == names[:1]
        time.sleep(3)  # the workers let go after the front has
        freed = full - megabytes(many)
    extra = full - one - COUNT * each
    judge(
        (
            f"{COUNT} adapters take {full:,.0f} MB: {one:,.0f} for one, {COUNT * each:.0f} in files, "
            f"and {extra:.0f} more, which is {extra / one:.1%} of the one ({SLACK:.0%})",
            extra <= SLACK * one,
        ),
        *speeds,
        (
            f"removing all but one gives back {freed:.0f} MB; their files have {(COUNT - 1) * each:.0f}",
            freed >= (1 - SLACK) * (COUNT - 1) * each,
        ),
    )


if __name__ == "__main__":
    main()
