"""What the adapters share."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeAlias

from juece.errors import FailedPreconditionError
from juece.tools import AsyncToolSelector, Match, Tool, ToolSelector
from juece.values import Json

Selector: TypeAlias = ToolSelector | AsyncToolSelector

MESSAGES = 5


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str | None: ...


def as_tools(tools: Iterable[Named]) -> list[Tool]:
    """Ranking needs no parameters, which some frameworks are slow to describe."""
    return [Tool(tool.name, tool.description or "", source=tool) for tool in tools]


async def rank(selector: Selector, request: Json, tools: Iterable[Named], limit: int) -> list[Match]:
    """Rank with either kind of selector, without blocking the event loop."""
    if isinstance(selector, AsyncToolSelector):
        return await selector.rank(request, as_tools(tools), limit=limit)
    return await asyncio.to_thread(selector.rank, request, as_tools(tools), limit=limit)


def blocking(selector: Selector) -> ToolSelector:
    if not isinstance(selector, ToolSelector):
        raise FailedPreconditionError("with an AsyncToolSelector, run the agent with ainvoke or astream")
    return selector


def as_request(said: Sequence[tuple[str, str]], most: int = MESSAGES) -> Json:
    """The last of a conversation's roles and texts, or None if it has no text."""
    messages = [{"role": role, "content": text} for role, text in said if text]
    messages = messages[max(len(messages) - most, 0) :]
    return messages[0]["content"] if len(messages) == 1 else messages or None
