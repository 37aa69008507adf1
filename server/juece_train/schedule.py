"""Which records each step sees. It depends on the settings alone, and not on the number of processes."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from juece.requests import GROUP_SIZE
from juece_server.model.letters import LetterFamily
from juece_train.base import Trainable
from juece_train.causal.examples import LetterBundler
from juece_train.corpus import Corpus, Numbers, Part
from juece_train.encoder.examples import EncoderBundler
from juece_train.examples import Bundle, Bundler
from juece_train.settings import Settings

WINDOW = 16384  # records in memory at once
MIN_EXAMPLES = 8  # in a step, however long they are
STEPS = 2000  # in a run, unless that would make them very small or large
HINTED = 500  # records
RAMP = 8000  # records until groups have their full size; a model learns letters soonest on few options


class Step(NamedTuple):
    bundles: list[Bundle]
    start: float  # of the run, from 0 to 1
    end: float
    following: tuple[int, int]  # the next step's window, and its number there


class Schedule:
    def __init__(self, corpus: Corpus, settings: Settings) -> None:
        self._corpus, self._settings = corpus, settings
        self.order = _mix(corpus, settings)
        self.cost = cache(self._cost)
        self.too_long: set[str] = set()
        self.unreachable: set[str] = set()

    def steps(self, family: Trainable, hints: bool, resume: tuple[int, int] = (0, 0)) -> Iterator[Step]:
        total, most = len(self.order), family.config.max_options
        hinted, ramp = min(HINTED, total // 4) if hints else 0, min(RAMP, total / 2)
        tokens = self._settings.batch_tokens or int(np.clip(self.cost(family) * total / STEPS, 256, 1 << 17))

        def sizes(position: int) -> tuple[int, int]:
            size = 4 + int((most - 4) * np.clip((position - hinted) / (ramp - hinted), 0, 1) ** 2)
            return max(size // 2, 3), size

        for window in range(resume[0], -(-total // WINDOW)):
            start, end = window * WINDOW, min((window + 1) * WINDOW, total)
            seed = f"{self._settings.seed}:{window}"
            bundler = _bundler(family, seed, sizes, hinted)
            bundler.add(enumerate(self._corpus.read(self.order[start:end]), start))
            steps = _cut(self._noted(bundler), tokens, random.Random(seed))
            marks = np.linspace(start, end, len(steps) + 1) / total
            for number in range(resume[1] if window == resume[0] else 0, len(steps)):
                yield Step(
                    steps[number], float(marks[number]), float(marks[number + 1]), (window, number + 1)
                )

    def validation(self, family: Trainable) -> list[Bundle]:
        size = min(GROUP_SIZE, family.config.max_options)
        bundler = _bundler(family, "validation", lambda _: (size, size))
        bundler.add(enumerate(self._corpus.part(Part.SELECTION)))
        return self._noted(bundler)

    def _cost(self, family: Trainable) -> float:
        """The tokens that a record takes under this family's prompt, on a sample."""
        sample, most = self.order[:2048], family.config.max_options
        bundler = _bundler(family, "cost", lambda _: (most // 2, most))
        bundler.add(enumerate(self._corpus.read(sample)))
        skipped = len(bundler.too_long) * family.max_length
        return (sum(bundle.tokens for bundle in bundler.bundles) + skipped) / len(sample)

    def _noted(self, bundler: Bundler) -> list[Bundle]:
        self.too_long |= bundler.too_long
        self.unreachable |= bundler.unreachable
        return bundler.bundles


def passes(bundles: Sequence[Bundle], process: int, processes: int, limit: int) -> Iterator[list[Bundle]]:
    """One process's part of the bundles, in passes of at most `limit` tokens, or of one bundle."""
    loads, current, size = [0] * processes, list[Bundle](), 0
    for bundle in sorted(bundles, key=lambda bundle: -bundle.tokens):
        lightest = loads.index(min(loads))
        loads[lightest] += bundle.tokens
        if lightest == process:
            if current and size + bundle.tokens > limit:
                yield current
                current, size = [], 0
            current.append(bundle)
            size += bundle.tokens
    if current:
        yield current


def _bundler(
    family: Trainable, seed: str, sizes: Callable[[int], tuple[int, int]], hinted: int = 0
) -> Bundler:
    if isinstance(family, LetterFamily):
        return LetterBundler(family, seed, sizes, hinted)
    return EncoderBundler(family, seed)


def _mix(corpus: Corpus, settings: Settings) -> Numbers:
    """The records' numbers in order. Each source is shuffled, and spread evenly over the whole run."""
    generator, numbers, times = np.random.default_rng(settings.seed), [], []
    for source in corpus.sources:
        own, epochs = corpus.numbers(Part.TRAINING, source), settings.epochs * settings.repeat.get(source, 1)
        count = int(np.ceil(len(own) * epochs))
        numbers.append(np.concatenate([generator.permutation(own) for _ in range(int(epochs) + 1)])[:count])
        times.append((np.arange(count) + generator.random(count)) / max(count, 1))
    mixed: Numbers = np.concatenate(numbers)[np.concatenate(times).argsort(kind="stable")]
    return mixed


def _cut(bundles: list[Bundle], tokens: int, generator: random.Random) -> list[list[Bundle]]:
    steps: list[list[Bundle]] = []
    size = examples = 0
    for bundle in sorted(bundles, key=lambda bundle: generator.choice(bundle.examples).position):
        if not steps or (size + bundle.tokens / 2 > tokens and examples >= MIN_EXAMPLES):
            steps.append([])
            size = examples = 0
        steps[-1].append(bundle)
        size, examples = size + bundle.tokens, examples + len(bundle.examples)
    return steps
