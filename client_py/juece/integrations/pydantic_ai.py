"""Tool search and the gate for Pydantic AI."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

from pydantic_ai import ApprovalRequired, RunContext, ToolFailed
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, TextContent, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.tools import ToolDefinition

from juece.integrations.common import Selector, rank
from juece.integrations.guard import Attempt, Guard
from juece.tools.selector import LIMIT


@dataclass(frozen=True)
class JueceSearchStrategy:
    """The `strategy` of a `ToolSearch`. `limit` counts the tools for each query."""

    selector: Selector
    limit: int = LIMIT

    async def __call__(
        self, context: object, queries: Sequence[str], tools: Sequence[ToolDefinition]
    ) -> list[str]:
        rankings = await asyncio.gather(*(rank(self.selector, query, tools, self.limit) for query in queries))
        # Every query's best tool comes before any runner-up, as the framework cuts the list short.
        in_turns = chain.from_iterable(zip_longest(*rankings))
        return list(dict.fromkeys(match.tool.name for match in in_turns if match))


class JueceGate(AbstractCapability[Any]):
    """A capability that applies the gate. `tools` are all the agent's, the risky ones with their tiers."""

    def __init__(self, selector: Selector, tools: Sequence[object]) -> None:
        self._guard = Guard(selector, tools, free=["search_tools"])

    @classmethod
    def get_serialization_name(cls) -> None:
        """A selector cannot be written in an agent's spec."""

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        if ctx.tool_call_approved or not self._guard.watches(tool_def.name):
            return args
        attempt = Attempt(tool_def.name, call.args_as_dict(), list(_said(ctx.messages)), tool_def)
        verdict = await self._guard.acheck(attempt)
        if verdict.outcome == "call":
            return args
        if verdict.outcome == "ask_back":
            raise ToolFailed(verdict.message)  # ModelRetry would tell the agent to try again
        raise ApprovalRequired({"reason": verdict.message})


def _said(messages: Sequence[ModelMessage]) -> Iterator[tuple[str, str]]:
    for message in messages:
        for part in message.parts:
            if isinstance(part, TextPart):
                yield "assistant", part.content
            elif isinstance(part, UserPromptPart):
                items = [part.content] if isinstance(part.content, str) else part.content
                texts = (item.content if isinstance(item, TextContent) else item for item in items)
                yield "user", "\n".join(text for text in texts if isinstance(text, str))
