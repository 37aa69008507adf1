"""What the Studio's experiments share."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import Any, TypeAlias

from juece.requests import Request
from juece_server.service.service import Service
from juece_server.service.stream import Input
from juece_server.service.teams import Caller

Emit: TypeAlias = Callable[[bytes], Awaitable[None]]  # sends the page a line of JSON


def line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


async def answer_all(service: Service, requests: Iterable[Request], caller: Caller) -> list[Any]:
    """As a stream, which gives way to other callers' short calls and takes none of their queue."""
    inputs = as_inputs(("", request) for request in requests)
    async with aclosing(service.stream(inputs, caller)) as batches:
        return [item.unwrap() async for batch in batches for item in batch]


async def as_inputs(inputs: Iterable[Input]) -> AsyncIterator[Input]:
    for one in inputs:
        yield one
