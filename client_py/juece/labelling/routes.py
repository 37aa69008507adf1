"""The command's routing options, as a policy for each question."""

from dataclasses import dataclass
from pathlib import Path

from juece.errors import InvalidArgumentError
from juece.routing import Band, Confident, load_thresholds
from juece.routing.policies import OnQuestion
from juece.task_file import Task
from juece.values import quote


@dataclass(frozen=True)
class Routes:
    thresholds: Path | None = None
    bands: tuple[tuple[str, float, float], ...] = ()  # a question, and where review and reject begin
    min_confidence: float | None = None  # for the questions that have no other rule

    def policies(self, task: Task, fingerprint: str) -> dict[str, OnQuestion]:
        kinds = {ask.name: ask.type for ask in task.asks}
        policies: dict[str, OnQuestion] = {}
        if self.thresholds:
            if task.tournament is not None:
                raise InvalidArgumentError("certified thresholds do not hold for a task with a tournament")
            policies.update(
                load_thresholds(self.thresholds, task.questions, orders=task.orders, fingerprint=fingerprint)
            )
        for name, review, reject in self.bands:
            if kinds.get(name) != "noul":
                raise InvalidArgumentError(f"`bands`: the task has no yes-or-no question {quote(name)}")
            if name in policies:
                raise InvalidArgumentError(f"`bands`: question {quote(name)} already has a rule")
            policies[name] = Band(name, review=review, reject=reject)
        if self.min_confidence is not None:
            if not kinds:
                raise InvalidArgumentError("`min_confidence`: the task has no question")
            for name in kinds:
                policies.setdefault(name, Confident(name, self.min_confidence))
        return policies
