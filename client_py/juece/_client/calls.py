"""The methods of Client, AsyncClient and Pipeline, written once. Each turns its arguments into a request."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeAlias

from juece import requests, values
from juece.errors import InvalidArgumentError
from juece.questions import Item, Question, Schema, Types
from juece.requests import (
    GROUP_SIZE,
    KEEP,
    Request,
    as_ask,
    as_asks,
    as_count,
    as_state,
    as_threshold,
    as_types,
)
from juece.results import DecideResult, ExtractResult, FillSlotsResult, Info, R, TournamentResult
from juece.values import Json

Inputs: TypeAlias = (
    Iterable[Json | Item] | AsyncIterable[Json | Item]
)  # asynchronous ones for AsyncClient only


@dataclass(frozen=True)
class Call(Generic[R]):
    request: Request
    timeout: float | None


@dataclass(frozen=True)
class StreamCall(Generic[R]):
    inputs: Inputs
    build: Callable[[Item], Request]
    template: Request  # holds what the items share
    timeout: float | None

    def __post_init__(self) -> None:
        check_inputs(self.inputs)

    def prepare(self, position: int, value: Json | Item) -> tuple[str, Request | InvalidArgumentError]:
        """An input's id and request. A bad input fails alone, so its error is returned, not raised."""
        item = value if isinstance(value, Item) else Item(str(position), value)
        try:
            values.text(item.id, "id")
            for field in ("questions", "question", "types"):
                if getattr(item, field) and not hasattr(self.template, field):
                    raise InvalidArgumentError(f"the items of this kind of stream take no {field}")
            return item.id, self.build(item)
        except InvalidArgumentError as error:
            return item.id, error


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


def decide(
    state: Json,
    questions: Mapping[str, Question],
    *,
    types: Types | None = None,
    text: str | None = None,
    threshold: float = 0.0,
    orders: int = 1,
    timeout: float | None = None,
) -> Call[DecideResult]:
    """Answer several questions about one state, which is a string or any JSON value.

    With `types`, also extract from `text`, which defaults to the state. With `orders`, average each choice
    over that many orders of its options.
    """
    described = () if types is None else as_types(types)
    settings = as_threshold(threshold), as_count(orders, "orders")
    return Call(requests.decide_request(state, as_asks(questions), described, text, *settings), timeout)


def tournament(
    state: Json,
    question: Question,
    *,
    group_size: int = GROUP_SIZE,
    keep: int = KEEP,
    seed: int = 0,
    timeout: float | None = None,
) -> Call[TournamentResult]:
    """Play a choice in groups, of which the best `keep` advance, until one final question is left."""
    rules = _rules(group_size, keep, seed)
    return Call(requests.TournamentRequest(as_state(state), as_ask("question", question), *rules), timeout)


def extract(
    text: str, types: Types, *, threshold: float = 0.0, timeout: float | None = None
) -> Call[ExtractResult]:
    """Find spans of the given types. The model follows their descriptions much more than their names."""
    return Call(
        requests.ExtractRequest(values.text(text, "text"), as_types(types), as_threshold(threshold)), timeout
    )


def fill_slots(
    query: str, schema: Schema, *, threshold: float = 0.0, timeout: float | None = None
) -> Call[FillSlotsResult]:
    """Pick the query's intent, then find that intent's slots."""
    return Call(requests.fill_slots_request(query, schema, as_threshold(threshold)), timeout)


def info(*, timeout: float | None = None) -> Call[Info]:
    """Describe the model, the engine and the limits."""
    return Call(requests.InfoRequest(), timeout)


def decide_stream(
    states: Inputs,
    questions: Mapping[str, Question] | None = None,
    *,
    types: Types | None = None,
    threshold: float = 0.0,
    orders: int = 1,
    timeout: float | None = None,
) -> StreamCall[DecideResult]:
    """`decide` for each state or Item, in input order. `timeout` bounds each wait for a lost server."""
    asks = () if questions is None else as_asks(questions)
    described = () if types is None else as_types(types)
    settings = as_threshold(threshold), as_count(orders, "orders")

    def build(item: Item) -> Request:
        own_asks = as_asks(item.questions) if item.questions else asks
        own_types = as_types(item.types) if item.types else described
        return requests.decide_request(item.state, own_asks, own_types, None, *settings)

    return StreamCall(states, build, requests.DecideRequest("", asks, described), timeout)


def tournament_stream(
    states: Inputs,
    question: Question,
    *,
    group_size: int = GROUP_SIZE,
    keep: int = KEEP,
    seed: int = 0,
    timeout: float | None = None,
) -> StreamCall[TournamentResult]:
    """`tournament` for each state or Item, in input order. `timeout` bounds each wait for a lost server."""
    ask, rules = as_ask("question", question), _rules(group_size, keep, seed)

    def build(item: Item) -> Request:
        own = as_ask("question", item.question) if item.question else ask
        return requests.TournamentRequest(as_state(item.state), own, *rules)

    return StreamCall(states, build, requests.TournamentRequest("", ask), timeout)


def extract_stream(
    texts: Inputs, types: Types | None = None, *, threshold: float = 0.0, timeout: float | None = None
) -> StreamCall[ExtractResult]:
    """`extract` for each text or Item, in input order. `timeout` bounds each wait for a lost server."""
    described, least = () if types is None else as_types(types), as_threshold(threshold)

    def build(item: Item) -> Request:
        own = as_types(item.types) if item.types else described
        return requests.ExtractRequest(values.text(item.state, "text"), own, least)

    return StreamCall(texts, build, requests.ExtractRequest("", described), timeout)


def _rules(group_size: int, keep: int, seed: int) -> tuple[int, int, int]:
    return as_count(group_size, "group_size"), as_count(keep, "keep"), as_count(seed, "seed")
