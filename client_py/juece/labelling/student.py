"""A student: for each question, a linear head on character n-grams that imitates the model."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from juece.labelling.agreement import Array
from juece.learning import Head, learn
from juece.requests import Ask
from juece.results import Answer
from juece.values import NULL

SURE = 0.4  # the least confidence of a student's answer, however much the promise would allow
_TINY = 1e-12

Lesson = tuple[str, list[str]]  # a text, and the model's answer to each question


class Student:
    def __init__(self, asks: Sequence[Ask], lessons: Sequence[Lesson], gauge: Sequence[Lesson]) -> None:
        """The lessons are the hard texts. So a random `gauge` shows how often it errs on the others."""
        self._asks, texts = asks, [text for text, _ in lessons]
        self._heads = [_fit(ask, texts, [own[at] for _, own in lessons]) for at, ask in enumerate(asks)]
        texts = [text for text, _ in gauge]
        leads = self._leads(texts)[0]
        signs = [
            -1 if agrees(own, given) else 1
            for own, (_, given) in zip(self.answers(texts), gauge, strict=True)
        ]

        def loss(line: Array) -> float:
            strayed = np.sum((line - (0, 1)) ** 2) / 2
            return float(strayed - log_expit(signs * (line[0] - line[1] * leads)).sum())

        self._bias, self._slope = minimize(loss, (0, 1), bounds=[(None, None), (0.01, None)]).x

    def risks(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """For each text, the chance that an answer is not the model's, and whether it is sure of all."""
        leads, sure = self._leads(texts)
        return expit(self._bias - self._slope * leads), sure

    def _leads(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """The log odds of its answers against the runners-up."""
        rivals, sure = np.full(len(texts), _TINY), np.ones(len(texts), bool)
        for head in self._heads:
            shares = head.probabilities(texts)
            # [texts, decisions, alternatives]: each tag is a yes or no of its own
            shares = shares[:, None] if head.exclusive else np.stack([shares, 1 - shares], 2)
            first = shares.max(2)
            rivals += (np.sort(shares)[..., -2:-1].sum(2) / first).sum(1)
            sure &= (shares.shape[2] * first - 1 >= SURE * (shares.shape[2] - 1)).all(1)
        return -np.log(rivals), sure

    def answers(self, texts: Sequence[str]) -> Iterator[dict[str, Answer]]:
        keys = [dict(ask.options) for ask in self._asks]
        for row in zip(*(head.probabilities(texts).tolist() for head in self._heads), strict=True):
            yield {
                ask.name: Answer(ask.type, dict(zip(own, shares, strict=True)))
                for ask, own, shares in zip(self._asks, keys, row, strict=True)
            }


def agrees(answers: dict[str, Answer], given: list[str]) -> bool:
    return [answer.best for answer in answers.values()] == given


def _fit(ask: Ask, texts: list[str], labels: list[str]) -> Head:
    exclusive = ask.type != "tags"
    given = ([label] if exclusive else label.split(", ") for label in labels)
    targets = np.array([[key in keys for key, _ in ask.options] for keys in given])
    names = [key if about == NULL else f"{key} {about}" for key, about in ask.options]
    return learn(texts, targets, names, exclusive=exclusive).head
