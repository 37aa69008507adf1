"""The methods of Client, AsyncClient and Pipeline, written once. Each turns its arguments into a request."""

import asyncio
import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, cast

from juece import values
from juece.errors import InvalidArgumentError, NotFoundError
from juece.questions import Item, Question, Schema, Types
from juece.requests import (
    FINALISTS,
    GROUP_SIZE,
    KEEP,
    DecideRequest,
    ExtractRequest,
    InfoRequest,
    Request,
    TournamentRequest,
    as_ask,
    as_asks,
    as_count,
    as_state,
    as_threshold,
    as_types,
    decide_request,
    fill_slots_request,
)
from juece.results import (
    DecideResult,
    ExtractResult,
    FillSlotsResult,
    Info,
    R,
    Result,
    StreamItem,
    TournamentResult,
)
from juece.values import Json
from juece.wire import REQUEST_ID
from juece.wire.metadata import Metadata, as_metadata

T = TypeVar("T")
Inputs: TypeAlias = Iterable[Json | Item] | AsyncIterable[Json | Item]  # the latter for AsyncClient only

LONGEST_TIMEOUT = 30 * 86_400  # a longer one is as good as none, and would overflow gRPC's clock


class Options(TypedDict, total=False):
    """What every call and stream takes."""

    model: str | None  # the name of a served model, in place of the client's
    timeout: float | None
    request_id: str | None  # names the call in the server's log
    metadata: Metadata | None  # beside the client's


@dataclass(frozen=True)
class Call(Generic[R]):
    request: Request
    timeout: float | None
    metadata: Metadata

    def named(self, result: T) -> T:
        """With the caller's request id, where no server sends one."""
        return _with_id(result, self.metadata)


@dataclass(frozen=True)
class StreamCall(Generic[R]):
    inputs: Inputs
    build: Callable[[Any, Item], Request]  # from the template and an item
    template: Request  # holds the settings, and what the items share
    timeout: float | None
    metadata: Metadata

    def prepare(self, position: int, value: Json | Item) -> tuple[str, Request | InvalidArgumentError]:
        """An input's id and request. A bad input fails alone, so its error is returned, not raised."""
        item = value if isinstance(value, Item) else Item(str(position), value)
        try:
            values.text(item.id, "id")
            for field in ("questions", "question", "types"):
                if getattr(item, field) and not hasattr(self.template, field):
                    raise InvalidArgumentError(f"the items of this kind of stream take no {field}")
            return item.id, self.build(self.template, item)
        except InvalidArgumentError as error:
            return item.id, error

    def outcome(self, item: StreamItem[T]) -> StreamItem[T]:
        """An item of a model in this process, as a client would give it."""
        if isinstance(item.error, NotFoundError):
            raise item.error
        return replace(item, result=_with_id(item.result, self.metadata)) if self.metadata else item


def on_model(request: Request, model: str | None) -> Request:
    """The request for this model, unless it names one."""
    if model is None or not values.text(model, "model") or request.model:
        return request
    return replace(request, model=model)


def as_timeout(seconds: object) -> float | None:
    if seconds is None:
        return None
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or math.isnan(seconds):
        raise InvalidArgumentError(f"timeout must be a number of seconds, not {values.quote(seconds)}")
    return min(float(seconds), LONGEST_TIMEOUT)


def check_inputs(inputs: object) -> None:
    """Refuse what can be iterated over, but would not give one input at a time."""
    if hasattr(type(inputs), "columns") and hasattr(type(inputs), "shape"):
        raise InvalidArgumentError(
            f"a stream's input is a {type(inputs).__name__}, which yields its columns, not its rows. "
            'Give one column, as frame["text"], or the rows as dicts: frame.to_dict("records") in pandas, '
            "frame.to_dicts() in Polars, or table.to_pylist() in Arrow"
        )
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable | AsyncIterable):
        raise values.wrong_type(inputs, "a stream's input", "a list or an iterator of inputs")


async def each(inputs: Inputs) -> AsyncIterator[Any]:
    if isinstance(inputs, AsyncIterable):
        async for value in inputs:
            yield value
    else:
        # The caller's other tasks get their turns: after every input, if a slow generator may make them.
        at_once = 64 if isinstance(inputs, list | tuple) else 1
        for count, value in enumerate(inputs, 1):
            yield value
            if count % at_once == 0:
                await asyncio.sleep(0)


def decide(
    state: Json,
    questions: Mapping[str, Question],
    *,
    types: Types | None = None,
    text: str | None = None,
    threshold: float = 0.0,
    orders: int = 1,
    **options: Unpack[Options],
) -> Call[DecideResult]:
    """Answer several questions about one state, which is a string or any JSON value.

    With `types`, also extract from `text`, which defaults to the state. With `orders`, average each choice
    over that many orders of its options.
    """
    described = () if types is None else as_types(types)
    settings = as_threshold(threshold), as_count(orders, "orders")
    return _call(decide_request(state, as_asks(questions), described, text, *settings), **options)


def tournament(
    state: Json,
    question: Question,
    *,
    group_size: int = GROUP_SIZE,
    keep: int = KEEP,
    seed: int = 0,
    shortlist: str | None = None,
    finalists: int = FINALISTS,
    otherwise: str | None = None,
    **options: Unpack[Options],
) -> Call[TournamentResult]:
    """Play a choice in groups, of which the best `keep` advance, until one final question is left.

    Or let `shortlist`, a served embedding model, pick the `finalists`. `otherwise` is the key of an option
    that means "none of these", which joins them.
    """
    rules = _rules(group_size, keep, seed, shortlist, finalists, otherwise)
    return _call(TournamentRequest(as_state(state), as_ask("question", question), *rules), **options)


def extract(
    text: str, types: Types, *, threshold: float = 0.0, **options: Unpack[Options]
) -> Call[ExtractResult]:
    """Find spans of the given types. The model follows their descriptions much more than their names."""
    request = ExtractRequest(values.text(text, "text"), as_types(types), as_threshold(threshold))
    return _call(request, **options)


def fill_slots(
    query: str, schema: Schema, *, threshold: float = 0.0, **options: Unpack[Options]
) -> Call[FillSlotsResult]:
    """Pick the query's intent, then find that intent's slots."""
    return _call(fill_slots_request(query, schema, as_threshold(threshold)), **options)


def info(**options: Unpack[Options]) -> Call[Info]:
    """Describe the model, the engine and the limits."""
    return _call(InfoRequest(), **options)


def decide_stream(
    states: Inputs,
    questions: Mapping[str, Question] | None = None,
    *,
    types: Types | None = None,
    threshold: float = 0.0,
    orders: int = 1,
    **options: Unpack[Options],
) -> StreamCall[DecideResult]:
    """`decide` for each state or Item, in input order. `timeout` bounds each wait for a lost server."""
    asks = () if questions is None else as_asks(questions)
    described = () if types is None else as_types(types)
    template = DecideRequest("", asks, described, None, as_threshold(threshold), as_count(orders, "orders"))
    return _stream(states, _decide_item, template, **options)


def tournament_stream(
    states: Inputs,
    question: Question,
    *,
    group_size: int = GROUP_SIZE,
    keep: int = KEEP,
    seed: int = 0,
    shortlist: str | None = None,
    finalists: int = FINALISTS,
    otherwise: str | None = None,
    **options: Unpack[Options],
) -> StreamCall[TournamentResult]:
    """`tournament` for each state or Item, in input order. `timeout` bounds each wait for a lost server."""
    rules = _rules(group_size, keep, seed, shortlist, finalists, otherwise)
    template = TournamentRequest("", as_ask("question", question), *rules)
    return _stream(states, _tournament_item, template, **options)


def extract_stream(
    texts: Inputs, types: Types | None = None, *, threshold: float = 0.0, **options: Unpack[Options]
) -> StreamCall[ExtractResult]:
    """`extract` for each text or Item, in input order. `timeout` bounds each wait for a lost server."""
    template = ExtractRequest("", () if types is None else as_types(types), as_threshold(threshold))
    return _stream(texts, _extract_item, template, **options)


def _call(
    request: Request,
    *,
    model: str | None = None,
    timeout: float | None = None,
    request_id: str | None = None,
    metadata: Metadata | None = None,
) -> Call[Any]:
    return Call(on_model(request, model), as_timeout(timeout), as_metadata(metadata, request_id))


def _stream(
    inputs: Inputs, build: Callable[[Any, Item], Request], template: Request, **options: Unpack[Options]
) -> StreamCall[Any]:
    check_inputs(inputs)
    call = _call(template, **options)
    return StreamCall(inputs, build, call.request, call.timeout, call.metadata)


def _decide_item(shared: DecideRequest, item: Item) -> Request:
    asks = as_asks(item.questions) if item.questions else shared.questions
    types = as_types(item.types) if item.types else shared.types
    return decide_request(item.state, asks, types, None, shared.threshold, shared.orders, shared.model)


def _tournament_item(shared: TournamentRequest, item: Item) -> Request:
    ask = as_ask("question", item.question) if item.question else shared.question
    return replace(shared, state=as_state(item.state), question=ask)


def _extract_item(shared: ExtractRequest, item: Item) -> Request:
    types = as_types(item.types) if item.types else shared.types
    return ExtractRequest(values.text(item.state, "text"), types, shared.threshold, shared.model)


def _with_id(result: T, metadata: Metadata) -> T:
    request_id = cast(str | None, metadata.get(REQUEST_ID))
    return replace(result, request_id=request_id) if request_id and isinstance(result, Result) else result


def _rules(
    group_size: int, keep: int, seed: int, shortlist: str | None, finalists: int, otherwise: str | None
) -> tuple[int, int, int, str, int, str]:
    return (
        as_count(group_size, "group_size"),
        as_count(keep, "keep"),
        as_count(seed, "seed"),
        "" if shortlist is None else values.text(shortlist, "shortlist"),
        as_count(finalists, "finalists"),
        "" if otherwise is None else values.text(otherwise, "otherwise"),
    )
