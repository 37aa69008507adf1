"""Put labelled records to a model."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from juece.api import Api
from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.evaluation.gold import Span
from juece.evaluation.perturb import can_shuffle, shuffle
from juece.evaluation.records import Record, require_checked
from juece.evaluation.runs import Decision, Extraction, Run
from juece.questions import Item, Question
from juece.requests import Ask
from juece.results import Answer, Result, StreamItem
from juece.tables.table import log
from juece.task_file import Task
from juece.values import quote

R = TypeVar("R", bound=Result)
Answers: TypeAlias = dict[str, Answer]


def predict(
    client: Api,
    records: Sequence[Record],
    task: Task | None = None,
    *,
    shuffles: int = 0,
    seed: int = 0,
    advance: Callable[[], object] = lambda: None,
) -> Run:
    """Ask as the task says, and each choice again under `shuffles` other orders of its options.

    Rows that the model says it has learnt from are left out. `advance` is called once for each record's
    questions and once for its types.
    """
    require_checked(records)
    for name in dict.fromkeys(name for record in records for name in record.picked):
        log.warning(
            "rows with a label for question %s were picked by the model's confidence, so a score on them "
            "does not hold for the others",
            quote(name),
        )
    task, info = task or Task(), client.info()
    session = _Session(client, task, info.fingerprint)
    decisions: list[Decision] = []
    extractions, learnt = [], 0
    for some in session.decide([record for record in records if record.gold], shuffles, seed):
        decisions += some
        learnt += not some
        advance()
    if learnt and not decisions:
        raise InvalidArgumentError(
            "the model has learnt from every one of these rows, so they cannot test it. Label other rows, "
            "such as a new audit from `juece review`"
        )
    if learnt:
        log.warning("rows left out because the model has learnt from them: %s", f"{learnt:,}")
    for extraction in session.extract([record for record in records if record.types]):
        extractions.append(extraction)
        advance()
    return Run(
        model=info.model,
        fingerprint=info.fingerprint,
        orders=task.orders,
        tournament=None if task.tournament is None else dict(task.tournament),
        decisions=decisions,
        extractions=extractions,
    )


def steps(records: Sequence[Record]) -> int:
    """How often `predict` will call `advance`."""
    return sum(bool(record.gold) + bool(record.types) for record in records)


class _Session:
    def __init__(self, client: Api, task: Task, fingerprint: str) -> None:
        self._client, self._task, self._fingerprint = client, task, fingerprint

    def decide(self, records: Sequence[Record], shuffles: int, seed: int) -> Iterator[list[Decision]]:
        """Each record's decisions, of which there are none if the model has learnt from it."""

        def repeats(record: Record) -> int:
            return shuffles if shuffles and any(map(can_shuffle, record.gold)) else 0

        def items() -> Iterator[Item]:
            for record in records:
                yield _item(record, list(record.gold))
                if count := repeats(record):
                    # Seeded by the record, so that two runs meet the same orders whatever else they hold.
                    generator = random.Random(f"{seed}:{record.state}")
                    asks = list(filter(can_shuffle, record.gold))
                    for _ in range(count):
                        yield _item(record, [shuffle(ask, generator) for ask in asks])

        replies = self._answers(items())
        for record in records:
            yield _decisions(record, [next(replies) for _ in range(1 + repeats(record))])

    def extract(self, records: Sequence[Record]) -> Iterator[Extraction]:
        if not records:
            return
        items = (Item("", record.text, types=dict(record.types)) for record in records)
        replies = self._client.extract_stream(items, threshold=self._task.threshold)
        for record, result in zip(records, map(self._checked, replies), strict=True):
            keys = {name: key for (name, _), key in zip(record.types, record.type_keys, strict=True)}
            found = () if isinstance(result, str) else result.entities
            yield Extraction(
                **_about(record, record.text),
                error=result if isinstance(result, str) else None,
                gold=frozenset(span._replace(label=keys[span.label]) for span in record.spans),
                found=frozenset(Span(keys[entity.label], entity.start, entity.end) for entity in found),
            )

    def _answers(self, items: Iterator[Item]) -> Iterator[Answers | str]:
        if self._task.tournament is None:
            for result in map(self._checked, self._client.decide_stream(items, orders=self._task.orders)):
                yield result if isinstance(result, str) else result.answers
            return
        ((name, question),) = self._task.questions.items()
        games = (Item("", item.state, question=_only(item, name)) for item in items)
        for game in map(
            self._checked, self._client.tournament_stream(games, question, **self._task.tournament)
        ):
            yield game if isinstance(game, str) else {name: replace(game.answer, probabilities=game.ranking)}

    def _checked(self, reply: StreamItem[R]) -> R | str:
        if reply.result is None:
            return str(reply.error)
        if reply.result.fingerprint != self._fingerprint:
            raise FailedPreconditionError("the server's model changed during the run")
        return reply.result


def _about(record: Record, text: str) -> dict[str, Any]:
    return {"id": record.id, "source": record.source, "parent": record.parent, "text": text}


def _decisions(record: Record, tries: Sequence[Answers | str]) -> list[Decision]:
    """The first try has the questions as they are, and the others those that were shuffled."""
    answered = [one for one in tries if not isinstance(one, str)]
    if any(answer.learnt for answers in answered for answer in answers.values()):
        return []
    error = next((one for one in tries if isinstance(one, str)), None)
    decisions = []
    for ask, gold in record.gold.items():
        fields = _about(record, record.state)
        fields |= {"error": error, "picked": ask.name in record.picked}
        if error is None:
            given, *others = (one[ask.name] for one in answered if ask.name in one)
            fields |= {"probabilities": given.probabilities, "thresholds": given.thresholds}
            fields["reordered"] = tuple(one.best for one in others)
        decisions.append(Decision(ask=ask, gold=gold, **fields))
    return decisions


def _item(record: Record, asks: Sequence[Ask]) -> Item:
    return Item("", record.state, questions={ask.name: ask.question for ask in asks})


def _only(item: Item, name: str) -> Question:
    if not item.questions or list(item.questions) != [name]:
        raise FailedPreconditionError("the task is a tournament, but a row has other questions of its own")
    return item.questions[name]
