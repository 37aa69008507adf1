"""One stream over several servers: which of them gets an item, and when to give up. No I/O and no locks."""

import math
import random
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic

from juece._client.failures import TOO_LARGE, CutError, check_echo, is_passing, lacks_model
from juece._client.patience import Patience
from juece._client.replicas import SHUN_SECONDS, Replica
from juece._client.window import BATCH_ITEMS, Entry, Window
from juece.errors import (
    DeadlineExceededError,
    InternalError,
    JueceError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from juece.results import R
from juece.wire import outputs

# One of several servers holds a few items, plus as many as it answered in about that many seconds.
FEW, HORIZON = 4, 3.0
STEADY = 5.0  # a call that lasted this many seconds was working, though it had nothing to answer
# By default nginx cuts a call at 1 MiB. A stream that was cut so goes on in calls of at most this size.
PROXY_BYTES = 1_000_000


class Leg:
    """A stream's calls to one server, one after another."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self.call: Any = None
        self.ends = 0  # counts calls, so that a stale sender can tell
        self.failures = 0  # in a row
        self.has_model: bool | None = None  # as far as its last reply shows
        self.items = self.bytes = 0  # that the present call has carried
        self.sent: deque[Entry] = deque()
        self.request_id: str | None = None  # once the server has accepted the present call
        self._opened = self._heard = self._pace = 0.0

    def accepted(self, request_id: str) -> None:
        self.request_id, self._opened, self._pace = request_id, time.monotonic(), 0.0

    def hang_up(self) -> deque[Entry]:
        """End the present call. Returns what it left unanswered."""
        if self.call:
            self.call.cancel()
        unanswered, self.sent = self.sent, deque()
        self.call, self.request_id, self.ends = None, None, self.ends + 1
        self.items = self.bytes = 0
        return unanswered

    def is_working(self) -> bool:
        return self.is_open() and bool(self._pace or time.monotonic() - self._opened > STEADY)

    def is_open(self) -> bool:
        return bool(self.request_id) and self.has_model is not False

    def room(self) -> int:
        return FEW + int(self._pace) - len(self.sent) if self.request_id else 0

    def receive(self, response: Any, model: str = "") -> None:
        for item in response.items:
            if not self.sent or self.sent[0].message.id != item.id:
                raise JueceError("the server answered out of order")
            if item.HasField("result"):
                check_echo(item.result, self.sent[0].message.request, model)
                self.has_model = True
            elif isinstance(error := outputs.read_error(item.error), NotFoundError | PermissionDeniedError):
                error.request_id = self.request_id
                raise error  # no fault of this item, and the rest would fare no better
            entry = self.sent.popleft()
            entry.reply, entry.request_id = item, self.request_id
        now = time.monotonic()
        self._pace = self._pace * math.exp((self._heard - now) / HORIZON) + len(response.items)
        self._heard = now


class Spread(Generic[R]):
    def __init__(self, window: Window[R], patience: Patience) -> None:
        self.window, self._patience = window, patience
        self.legs: dict[Replica, Leg] = {}
        self.closed = False
        self._call_bytes = math.inf
        self._error: Exception | None = None

    def adopt(self, replicas: Sequence[Replica]) -> list[Leg]:
        """Legs for the servers that have none. Drive each for as long as it is wanted."""
        self.legs = {key: leg for key, leg in self.legs.items() if not key.retired or leg.call}
        new = {replica: Leg(replica) for replica in replicas if replica not in self.legs}
        self.legs |= new
        return list(new.values())

    def has_news(self) -> bool:
        return self.window.is_ready() or self._is_over()

    def is_done(self) -> bool:
        """Whether the caller has taken every outcome. Raises if no more can come."""
        window = self.window
        if window.ended and not window.entries:
            return True
        if self._error and not window.is_ready():
            raise self._error
        return False

    def is_quiet(self) -> bool:
        return not any(leg.request_id for leg in self.legs.values())

    def close(self) -> None:
        self.closed = True
        for leg in self.legs.values():
            if leg.call:
                leg.call.cancel()

    def wants(self, leg: Leg) -> bool:
        return not (leg.replica.retired or self._is_over())

    def seconds_to_connect(self) -> float:
        self._note_progress()
        return self._patience.left()

    def accepted(self, leg: Leg, request_id: str) -> None:
        leg.accepted(request_id)
        self.window.servers = sum(bool(one.request_id) for one in self.legs.values())

    def can_send(self, leg: Leg, call: int) -> bool:
        """Whether `next_message` has its answer."""
        return self._has_sent_all(leg, call) or (bool(self.window.unsent) and self._room(leg) > 0)

    def next_message(self, leg: Leg, call: int) -> Any | None:
        """The next batch, or None if this call has nothing more to send."""
        if self._has_sent_all(leg, call):
            return None
        message, size = self.window.batch(self._room(leg), self._call_bytes - leg.bytes, leg.sent)
        leg.items, leg.bytes = leg.items + len(message.items), leg.bytes + size
        return message

    def ended(self, leg: Leg, error: Exception | None) -> float:
        """A leg's call is over, and what it left unanswered goes to any leg. Returns the seconds to pause."""
        self._note_progress()
        as_planned = self._call_bytes == PROXY_BYTES and leg.bytes > 0 and not (error or leg.sent)
        if isinstance(error, CutError) and leg.bytes > PROXY_BYTES:
            self._call_bytes, as_planned = PROXY_BYTES, leg.items > 1  # smaller calls may pass
            error = ResourceExhaustedError(f"{leg.replica}: {TOO_LARGE}")
        leg.failures = 0 if as_planned else 1 if leg.is_working() else leg.failures + 1
        self.window.put_back(leg.hang_up())
        pause = random.uniform(0.05, 0.2) * min(leg.failures, 8)
        pause += getattr(error, "retry_after", None) or 0
        if lacks_model(error):
            leg.has_model, pause = False, SHUN_SECONDS
        if self.wants(leg) and not as_planned:
            error = error or UnavailableError(f"{leg.replica} ended the stream early")
            if self._is_fatal(error, pause):
                self._error = error
        return pause

    def _is_fatal(self, error: Exception, pause: float) -> bool:
        # gRPC reports some broken writes as INTERNAL.
        passing = is_passing(error) or isinstance(error, InternalError | DeadlineExceededError)
        if not (passing or lacks_model(error)):
            return True
        if any(leg.is_open() or not leg.failures for leg in self.legs.values()):
            return False
        unknown = lacks_model(error) and not any(leg.has_model for leg in self.legs.values())
        return unknown or self._patience.runs_out_in(pause)

    def _room(self, leg: Leg) -> int:
        return leg.room() if len(self.legs) > 1 else BATCH_ITEMS

    def _has_sent_all(self, leg: Leg, call: int) -> bool:
        if self.closed or call != leg.ends or leg.replica.retired:
            return True
        if leg.bytes and leg.bytes + self.window.least_batch() > self._call_bytes:
            return True
        # While another server holds items, this call stays open: they may come back.
        finished = self.window.ended and not self.window.unsent
        return finished and not any(one.sent for one in self.legs.values() if one is not leg)

    def _is_over(self) -> bool:
        answered = (
            self.window.ended and not self.window.unsent and not any(leg.sent for leg in self.legs.values())
        )
        return answered or self.closed or self._error is not None

    def _note_progress(self) -> None:
        if any(leg.is_working() for leg in self.legs.values()):
            self._patience.renew()
