"""A stream's items, from when they are read until the caller takes their outcomes. No I/O and no locks."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic

from juece.calls import StreamCall
from juece.errors import InvalidArgumentError, JueceError
from juece.questions import Item
from juece.requests import MAX_MESSAGE_BYTES
from juece.results import R, StreamItem
from juece.values import Json
from juece.wire import RPCS, outputs

MAX_ITEMS, MAX_BYTES = 2048, 8 << 20  # read ahead of the caller, for each server
BATCH_ITEMS, BATCH_BYTES = 256, 1 << 20


@dataclass(slots=True)
class Entry:
    position: int
    id: str
    message: Any
    size: int
    error: JueceError | None = None
    reply: Any = None
    request_id: str | None = None  # of the call that brought the reply


class Window(Generic[R]):
    def __init__(self, call: StreamCall[R]) -> None:
        self.rpc = RPCS[type(call.template)]
        self.model = call.template.model
        self.ended = False  # no more inputs will come
        self.failure: BaseException | None = None  # what the caller's iterator raised
        self.servers = 1
        self.entries: deque[Entry] = deque()
        self.unsent: deque[Entry] = deque()
        self._bytes = 0
        written = self.rpc.write_request(call.template)
        self._shared = self.rpc.message("StreamRequest")(
            **{name: getattr(written, name) for name in self.rpc.shared}
        )
        self._shared_size: int = check_size(self._shared.ByteSize())
        # An item's request leaves out what its message holds for all.
        blanks: dict[str, Any] = {name: "" if name == "model" else () for name in self.rpc.shared}
        self._call = replace(call, template=replace(call.template, **blanks))

    def entry(self, position: int, value: Json | Item) -> Entry:
        name, request = self._call.prepare(position, value)
        item = self._shared.Item
        try:
            if isinstance(request, JueceError):
                raise request
            message = item(id=name, request=self.rpc.write_request(request))
            size = message.ByteSize() + 8  # with its tag and length
            check_size(size + self._shared_size)
            return Entry(position, name, message, size)
        except InvalidArgumentError as error:
            # An empty item holds its place. The server refuses it, and this error replaces the server's.
            return Entry(position, name, item(), 8, error)

    def has_room(self) -> bool:
        return len(self.entries) < self.servers * MAX_ITEMS and self._bytes < self.servers * MAX_BYTES

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.unsent.append(entry)
        self._bytes += entry.size

    def least_batch(self) -> int:
        """The bytes of a message of the next entry alone."""
        return self._shared_size + self.unsent[0].size if self.unsent else 0

    def batch(self, most: int, most_bytes: float, sent: deque[Entry]) -> tuple[Any, int]:
        """A message of the oldest unsent entries, which move to `sent`, and no less than its size."""
        message, size = type(self._shared)(), self._shared_size
        message.CopyFrom(self._shared)
        for count in range(min(most, BATCH_ITEMS, len(self.unsent))):
            if count and size + self.unsent[0].size > min(most_bytes, BATCH_BYTES):
                break
            size += self.unsent[0].size
            sent.append(self.unsent.popleft())
            message.items.append(sent[-1].message)
        return message, size

    def put_back(self, entries: Iterable[Entry]) -> None:
        self.unsent = deque(sorted([*entries, *self.unsent], key=lambda entry: entry.position))

    def is_ready(self) -> bool:
        return bool(self.entries) and self.entries[0].reply is not None

    def take(self) -> list[Entry]:
        """The next entries in input order, as far as they are answered."""
        taken: list[Entry] = []
        while self.is_ready() and len(taken) < BATCH_ITEMS:
            taken.append(self.entries.popleft())
            self._bytes -= taken[-1].size
        return taken

    def outcome(self, entry: Entry) -> StreamItem[R]:
        if entry.reply.HasField("result") and not entry.error:
            return StreamItem(entry.id, self.rpc.read_result(entry.reply.result, entry.request_id))
        error = entry.error or outputs.read_error(entry.reply.error)
        error.request_id = entry.request_id
        return StreamItem(entry.id, error=error)


def check_size(size: int) -> int:
    if size > MAX_MESSAGE_BYTES:
        raise InvalidArgumentError(f"the request has {size:,} bytes; the limit is {MAX_MESSAGE_BYTES:,}")
    return size
