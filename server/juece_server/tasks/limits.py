"""The limits of a request, and the checks that every transport shares."""

from collections.abc import Sequence

from juece import requests
from juece.errors import InvalidArgumentError
from juece.requests import MAX_OPTIONS, MAX_QUESTIONS
from juece.results import Limits
from juece.values import quote
from juece_server.model.family import Family, place
from juece_server.model.limits import MAX_REQUEST_TOKENS

MAX_ORDERS = 26


def limits(family: Family) -> Limits:
    return Limits(
        max_prompt_tokens=family.max_length,
        max_questions=MAX_QUESTIONS,
        max_options=MAX_OPTIONS,
        max_direct_options=family.max_options,
        max_request_tokens=MAX_REQUEST_TOKENS,
        max_message_bytes=requests.MAX_MESSAGE_BYTES,
        max_orders=MAX_ORDERS,
    )


def check_range(field: str, value: float, least: int, most: int) -> None:
    if not least <= value <= most:
        raise InvalidArgumentError(f"{field} is {value:,}; it must be from {least:,} to {most:,}")


def check_names(
    field: str, names: Sequence[str], most: int, least: int = 1, may_be_empty: bool = False
) -> None:
    if not least <= len(names) <= most:
        raise InvalidArgumentError(f"{field} has {len(names):,} entries; it needs from {least} to {most:,}")
    if not may_be_empty and "" in names:
        raise InvalidArgumentError(f"{field} has an entry with no name")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InvalidArgumentError(f"{field} has {quote(twice)} more than once")


def check_question(ask: requests.Ask, family: Family) -> None:
    family.check(ask)
    least, most = (1, MAX_OPTIONS) if ask.type in ("choice", "tags") else (2, family.max_options)
    keys = [key for key, _ in ask.options]
    check_names(f"{place(ask)}: criteria", keys, most, least, may_be_empty=True)


def characters(request: requests.Request) -> int:
    """A request's size before it is tokenised. Most texts have fewer tokens than this."""
    return len(request.model) + _characters(request)


def _characters(request: requests.Request) -> int:
    match request:
        case requests.DecideRequest():
            extracted = request.state if request.text is None else request.text
            size = len(request.state) + request.orders * sum(map(_asked, request.questions))
            return size + (2 * len(extracted) + _described(request.types) if request.types else 0)
        case requests.TournamentRequest():
            return len(request.state) + _asked(request.question)
        case requests.ExtractRequest():
            return 2 * len(request.text) + _described(request.types)
        case requests.FillSlotsRequest():
            intents = sum(len(i.name) + len(i.description) + _described(i.types) for i in request.intents)
            return 3 * len(request.query) + len(request.instructions) + intents
    return 0


def _asked(ask: requests.Ask) -> int:
    prompts = len(ask.options) if ask.type == "tags" else 1
    return prompts * (30 + len(ask.instructions)) + _described(ask.options)


def _described(pairs: requests.Described) -> int:
    return sum([4 + len(name) + len(description) for name, description in pairs])
