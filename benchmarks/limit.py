"""How fast this machine could do a model's matrix products: the rate of its instructions, on registers."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from safetensors import safe_open

from juece_server.engines.torch.cpu.simd import BFLOAT16_DOT, TILE, WIDE, at, dot, entry, load, spread, store
from juece_server.model.checkpoint import Checkpoint

_STEPS = 1_000_000


def weights(checkpoint: Checkpoint) -> tuple[int, int]:
    """How many every token is multiplied by, and how many are in the embeddings."""
    layers = embeddings = 0
    for path in checkpoint.weights:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                shape = file.get_slice(name).get_shape()
                if len(shape) == 2 and ".layers." in name and not name.startswith("mtp"):
                    layers += shape[0] * shape[1]
                elif "embed_tokens" in name:
                    embeddings += shape[0] * shape[1]
    return layers, embeddings


def rate(precision: str, threads: int) -> float:
    """Operations a second, with all threads at work: the median of nine tries."""
    numbers = np.random.default_rng(0).uniform(-1e-7, 1e-7, TILE).astype(np.float32)
    if precision == "int8":
        in_a_word, sums, words = 4, numbers.view(np.int32), numbers.view(np.int32)
    elif precision == "bfloat16" and BFLOAT16_DOT:
        in_a_word, sums, words = 2, numbers, numbers.view(np.uint32)
    else:
        in_a_word, sums, words = 1, numbers, numbers

    def seconds(_: int) -> float:
        start = time.thread_time()
        _spin(sums.copy(), words, _STEPS)
        return time.thread_time() - start

    with ThreadPoolExecutor(threads) as pool:
        return (
            2 * in_a_word * TILE * _STEPS * threads / np.median(list(pool.map(seconds, range(9 * threads))))
        )


@entry
def _spin(memory, words, steps):
    """One factor changes from step to step, or the compiler could take the product out of the loop."""
    sums, b = load(at(memory), TILE), load(at(words), WIDE)
    for step in range(steps):
        sums = dot(sums, spread(at(words, step & 1), 2), b)
    store(at(memory), sums)
