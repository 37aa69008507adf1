"""Running tasks side by side, and ranking what a tournament's rounds left behind."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from juece.knockout import with_eliminated
from juece.results import Round
from juece_server.model.reads import T, Task


def together(tasks: Sequence[Task[T]]) -> Task[list[T]]:
    """Merge the tasks' rounds, so that their reads are batched and share their beginnings."""
    results: list[Any] = [None] * len(tasks)
    inbox: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while True:
        asked = {}
        for index, outputs in inbox.items():
            try:
                asked[index] = tasks[index].send(outputs)
            except StopIteration as done:
                results[index] = done.value
        if not asked:
            return results
        answered = iter((yield [read for reads in asked.values() for read in reads]))
        inbox = {index: list(islice(answered, len(reads))) for index, reads in asked.items()}


def ranking(final: dict[str, float], rounds: Sequence[Round]) -> dict[str, float]:
    weights = final
    for played in reversed(rounds):
        weights = with_eliminated(weights, (group.probabilities for group in played.groups))
    total = sum(weights.values())
    return ranked({key: weight / total for key, weight in weights.items()})


def ranked(probabilities: dict[str, float]) -> dict[str, float]:
    return dict(sorted(probabilities.items(), key=lambda pair: -pair[1]))
