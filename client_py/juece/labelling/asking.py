"""Ask about every text that has no answer yet, and tell a bad text from a bad task or a passing failure."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from juece import errors
from juece.api import Api
from juece.labelling.columns import Columns, windows
from juece.labelling.state import State
from juece.results import StreamItem
from juece.task_file import Task

SAVE_SECONDS = 0.5
PAUSE = 0.25  # seconds between rounds, doubled after each idle one
PATIENCE = 2  # idle rounds, after which a text that still breaks the engine is taken to be bad
MAX_IDLE_ROUNDS = 6  # about 16 seconds of pauses


class Asker:
    def __init__(self, client: Api, task: Task, columns: Columns, state: State) -> None:
        self._client, self._task, self._state = client, task, state
        self._judge = Judge(client, task, columns, state.get("fingerprint"))

    def run(self, saved: Callable[[int], None], only: Sequence[int] | None = None) -> None:
        """Go round the unanswered texts, or `only` some, until none is left. `saved` hears of each batch."""
        idle = 0  # rounds in a row that stored nothing
        while True:
            before = self._state.count()
            failure = self._round(saved, only, patient=idle < PATIENCE)
            if failure is None:
                return
            idle = idle + 1 if self._state.count() == before else 0
            if idle == MAX_IDLE_ROUNDS:
                raise failure
            _pause(failure, idle)

    def _round(
        self, saved: Callable[[int], None], only: Sequence[int] | None, patient: bool
    ) -> errors.JueceError | None:
        """Return the error of a text that is left for the next round."""
        answers: deque[tuple[int, list[Any]]] = deque()
        ended = threading.Event()

        def save() -> None:  # on its own thread, so that answers are stored even while the server is silent
            last = False
            while not last:
                last = ended.wait(SAVE_SECONDS)
                batch = [answers.popleft() for _ in range(len(answers))]
                self._state.store(batch)
                saved(len(batch))

        def texts() -> Iterator[str]:
            for number, text in self._state.pending(only):
                asked.append(number)
                yield text

        failure, asked = None, deque[int]()
        with ThreadPoolExecutor(1) as pool, closing(self._task.stream(self._client, texts())) as items:
            saving = pool.submit(save)
            try:
                for item in items:
                    number, outcome = asked.popleft(), self._judge.cells(item, patient)
                    if isinstance(outcome, list):
                        answers.append((number, outcome))
                    elif (failure := outcome) is not item.error:  # the server fails on everything
                        break
                    if saving.done():
                        break
            finally:
                ended.set()
        saving.result()
        return failure


class Judge:
    """Turns an item's outcome into the added cells, if it is an answer or the text's own fault."""

    def __init__(self, client: Api, task: Task, columns: Columns, fingerprint: str) -> None:
        self._client, self._task, self._columns, self._fingerprint = client, task, columns, fingerprint
        self._task_is_sound = False

    def cells(self, item: StreamItem[Any], patient: bool) -> list[Any] | errors.JueceError:
        """An error means that the text is to be asked again. A count of windows may follow the cells."""
        if (error := item.error) is None:
            result = self._result(item)
            cells, parts = self._columns.answered(result), windows(result)
            return [*cells, parts] if parts else cells
        if isinstance(error, errors.FailedPreconditionError):
            raise error
        breaks = isinstance(error, errors.InternalError | errors.ResourceExhaustedError)
        lasting = breaks and not patient and getattr(error, "retry_after", None) is None
        if not (lasting or isinstance(error, errors.InvalidArgumentError)):
            return error
        return self._check_server(error) or self._columns.failed(error.message)

    def settle(self, item: StreamItem[Any], text: str) -> list[Any]:
        """Ask again at once, where rows cannot be left for a later round."""
        tries = 0
        while not isinstance(outcome := self.cells(item, patient=tries < PATIENCE), list):
            if (tries := tries + 1) == MAX_IDLE_ROUNDS:
                raise outcome
            _pause(outcome, tries)
            (item,) = self._task.stream(self._client, [text])
        return outcome

    def _check_server(self, error: errors.JueceError) -> errors.JueceError | None:
        """A text is to blame only if a harmless one gets an answer. If it gets none, return why."""
        if self._task_is_sound and isinstance(error, errors.InvalidArgumentError):
            return None
        (item,) = self._task.stream(self._client, [self._task.probe])
        if isinstance(item.error, errors.InvalidArgumentError):
            raise errors.InvalidArgumentError(f"the server refuses the task: {item.error}")
        if item.error is None:
            self._result(item)
            self._task_is_sound = True
        return item.error

    def _result(self, item: StreamItem[Any]) -> Any:
        result = item.unwrap()
        if result.fingerprint != self._fingerprint:
            raise errors.FailedPreconditionError(
                f"the model's fingerprint changed during the run, from {self._fingerprint} "
                f"to {result.fingerprint}"
            )
        return result


def _pause(failure: errors.JueceError, idle: int) -> None:
    time.sleep(getattr(failure, "retry_after", None) or PAUSE * 2**idle)
