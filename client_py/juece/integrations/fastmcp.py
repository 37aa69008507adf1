"""Tool search and the gate for FastMCP.

Its one hook for a search strategy is the abstract `_search`. That name is private, so the `fastmcp` extra
caps the version.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from fastmcp import Context
from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_context
from fastmcp.server.elicitation import AcceptedElicitation
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import InputRequiredToolResult, Tool, ToolResult
from mcp_types import (
    CallToolRequestParams,
    ElicitRequest,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from juece.integrations.common import Selector, rank
from juece.integrations.guard import Attempt, Guard
from juece.tools.selector import LIMIT

REQUEST = "juece/request"  # the key in a call's `_meta` under which a host passes on the user's words

_YES_OR_NO = {
    "type": "object",
    "properties": {"value": {"type": "boolean", "title": "Approve"}},
    "required": ["value"],
}


class JueceSearchTransform(BM25SearchTransform):  # for its search tool, which takes plain language
    """Lists `search_tools` and `call_tool` in place of a server's tools. `options` are the parent's."""

    def __init__(self, selector: Selector, limit: int = LIMIT, **options: Any) -> None:
        super().__init__(**options)
        self._selector, self._limit = selector, limit

    async def _search(self, tools: Sequence[Tool], query: str) -> list[Tool]:
        return [match.tool.source for match in await rank(self._selector, query, tools, self._limit)]


class JueceGate(Middleware):
    """Middleware that applies the gate. `tools` are all the server's, the risky ones with their tiers."""

    def __init__(self, selector: Selector, tools: Sequence[object]) -> None:
        # What `call_tool` calls passes through the middleware again, under its own name.
        self._guard = Guard(selector, tools, free=["search_tools", "call_tool"])

    async def on_call_tool(
        self,
        context: MiddlewareContext[CallToolRequestParams],
        call_next: CallNext[CallToolRequestParams, ToolResult],
    ) -> ToolResult:
        name, arguments = context.message.name, context.message.arguments or {}
        if not self._guard.watches(name):
            return await call_next(context)
        ctx = get_context()
        shown = json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=str)
        # The client repeats a call with its answer, and the key ties that answer to this very call.
        key = "juece-" + hashlib.sha256(ascii((name, shown)).encode()).hexdigest()
        if answer := (ctx.input_responses or {}).get(key):
            accepted = isinstance(answer, ElicitResult) and answer.action == "accept" and answer.content
            approved = bool(accepted and accepted.get("value") is True)
        else:
            attempt = Attempt(name, arguments, _said(ctx), await ctx.fastmcp.get_tool(name))
            verdict = await self._guard.acheck(attempt)
            if verdict.outcome == "call":
                return await call_next(context)
            if verdict.outcome == "ask_back":
                raise ToolError(verdict.message)
            message = f"{verdict.message}\nArguments: {shown}"
            if ctx.request_context is None:
                raise ToolError(verdict.message)  # there is no client to ask
            if ctx.request_context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                form = ElicitRequestFormParams(message=message, requested_schema=_YES_OR_NO)
                asked = InputRequiredResult(input_requests={key: ElicitRequest(params=form)})
                return InputRequiredToolResult(asked)
            reply = await ctx.elicit(message, bool, response_title="Approve")
            approved = isinstance(reply, AcceptedElicitation) and reply.data is True
        if not approved:
            raise ToolError(f"{name!r} was not run: the user refused the call.")
        return await call_next(context)


def _said(ctx: Context) -> list[tuple[str, str]]:
    """An MCP server sees no conversation. The agent's own search query would let it vouch for itself."""
    request = ((ctx.request_context and ctx.request_context.meta) or {}).get(REQUEST)
    return [("user", request)] if isinstance(request, str) else []
