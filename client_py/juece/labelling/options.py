"""The options of a run, and what must stay the same for it to go on."""

import hashlib
from dataclasses import asdict, dataclass, field
from typing import Any

from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.labelling.files import digest
from juece.labelling.routes import Routes
from juece.labelling.state import State
from juece.tables import Layout
from juece.tables.cells import as_json, dump
from juece.task_file import Task
from juece.values import quote

_PARTS = {
    "input": "the input",
    "task": "the task",
    "options": "an option of the command",
    "thresholds": "the threshold file",
    "fingerprint": "the model's fingerprint",
}
# Answers are kept by their text, so these may be corrected halfway. Rows that then differ are asked anew.
_FREE = ("encoding", "header_row", "no_header", "separator", "labels")


@dataclass(frozen=True)
class Options:
    routes: Routes = field(default_factory=Routes)
    prefix: str = ""
    verbatim: bool = False
    checked: tuple[Any, ...] = ()  # files or frames with people's labels
    agreement: float | None = None  # the share of rows that must get the model's own answer
    level: float = 0.95  # how sure that must be

    def __post_init__(self) -> None:
        if self.agreement is None:
            if self.level != Options.level:
                raise InvalidArgumentError("`level` says how sure `agreement` must be, so give that too")
            return
        for name, share in ("agreement", self.agreement), ("level", self.level):
            if not (isinstance(share, float) and 0 < share < 1):
                raise InvalidArgumentError(f"`{name}` must be above 0 and below 1, not {quote(share)}")


class Identity:
    """All that shapes a run's output. `contents` and `labels` are digests of the table and of people's."""

    def __init__(
        self, contents: str, layout: Layout, task: Task, given: Options, labels: str | None, fingerprint: str
    ) -> None:
        asked = [[ask.stored for ask in task.asks], task.types, task.threshold, task.orders, task.tournament]
        if task.subject:
            asked.append(task.subject)
        options = asdict(layout) | {
            "prefix": given.prefix,
            "verbatim": given.verbatim,
            "band": given.routes.bands,
            "min_confidence": given.routes.min_confidence,
            "agreement": given.agreement and [given.agreement, given.level],
            "checked": bool(given.checked),
            "labels": labels,
        }
        self.stored: dict[str, Any] = {
            "input": contents,
            "task": hashlib.sha256(dump(asked).encode()).hexdigest(),
            "options": as_json(options),
            "thresholds": given.routes.thresholds and digest(given.routes.thresholds),
            "fingerprint": fingerprint,
        }
        self._free = () if given.agreement else _FREE  # a student is certified for one set of rows

    def check(self, state: State, run: str, advice: str, finished: bool = False) -> None:
        """Refuse a state that was begun for anything else."""
        free = () if finished else self._free
        for name, now in self.stored.items():
            then = state.get(name)
            if name == "options":
                now, then = _binding(now, free), _binding(then, free)
            if then != now:
                raise FailedPreconditionError(
                    f"{_PARTS[name]} has changed since {run} began. Change it back, {advice} to start again"
                )


def _binding(options: dict[str, Any], free: tuple[str, ...]) -> dict[str, Any]:
    """An option that is not set equals one that an earlier release did not have."""
    return {
        name: value
        for name, value in options.items()
        if name not in free and value is not None and value is not False
    }
