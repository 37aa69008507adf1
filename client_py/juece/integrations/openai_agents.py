"""A tool filter and the gate for the OpenAI Agents SDK."""

import asyncio
import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any
from weakref import WeakKeyDictionary

from agents import (
    AgentBase,
    FunctionTool,
    RunContextWrapper,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
)

import juece.tools
from juece.api import awaited
from juece.errors import DeadlineExceededError, UnavailableError
from juece.integrations.common import MESSAGES, Selector, as_request, as_tools, rank
from juece.integrations.guard import GATED, Attempt, Guard, Verdict
from juece.tools.selector import LIMIT
from juece.values import Json, quote, wrong_type


def filter_tools(
    selector: Selector,
    tools: Iterable[Tool | juece.tools.Tool],
    limit: int = LIMIT,
    *,
    messages: int = MESSAGES,
) -> list[Tool]:
    """The `tools` of an Agent: copies, of which a run enables only the likeliest for its last `messages`.

    One given as `Tool.of(function_tool, "write")` or `"money"` must pass the gate. A tool's own `is_enabled`,
    `needs_approval` and guardrails still apply. Hosted tools are left as they are.
    """
    given = list(tools)
    plain = list(map(_plain, given))
    functions = [tool for tool in plain if isinstance(tool, FunctionTool)]
    declared = [replace(tool, name=tool.source.name) for tool in given if isinstance(tool, juece.tools.Tool)]
    gated = {id(tool.source) for tool in declared if tool.tier in GATED}
    ranker = _Ranker(selector, functions, limit, messages, outlasts_server=bool(gated))
    guard = Guard(selector, [*as_tools(functions), *declared], messages=messages)

    def filtered(tool: FunctionTool) -> FunctionTool:
        twin = copy.copy(tool)
        twin.is_enabled = partial(ranker.is_enabled, tool)
        if id(tool) in gated:
            gate = _Gate(guard, tool)
            twin.needs_approval = gate.needs_approval
            ask_back = ToolInputGuardrail[Any](gate.ask_back, "juece_gate")
            twin.tool_input_guardrails = [ask_back, *(tool.tool_input_guardrails or ())]
        return twin

    return [filtered(tool) if isinstance(tool, FunctionTool) else tool for tool in plain]


def _plain(tool: Tool | juece.tools.Tool) -> Tool:
    if not isinstance(tool, juece.tools.Tool):
        return tool
    if not isinstance(tool.source, FunctionTool):
        raise wrong_type(tool.source, f"the source of tool {quote(tool.name)}", "made by function_tool")
    return tool.source


@dataclass
class _Run:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    request: Json = None
    # These hold the ids of tools.
    awaited: set[int] = field(default_factory=set)  # which the SDK has yet to ask about in this round
    enabled: set[int] = field(default_factory=set)  # by their own switches
    chosen: set[int] = field(default_factory=set)


@dataclass
class _Ranker:
    selector: Selector
    tools: list[FunctionTool]
    limit: int
    messages: int
    outlasts_server: bool  # a run that fails with the server would never reach the approval step
    runs: WeakKeyDictionary[RunContextWrapper[Any], _Run] = field(default_factory=WeakKeyDictionary)

    async def is_enabled(
        self, tool: FunctionTool, context: RunContextWrapper[Any], agent: AgentBase[Any]
    ) -> bool:
        run = self.runs.setdefault(context, _Run())
        async with run.lock:  # the SDK asks about all the tools at once, and again at each turn
            if id(tool) not in run.awaited:
                await self._begin_round(run, context, agent)
            run.awaited.discard(id(tool))
            return id(tool) in run.chosen and await _setting(tool.is_enabled, context, agent)

    async def _begin_round(self, run: _Run, context: RunContextWrapper[Any], agent: AgentBase[Any]) -> None:
        switches = await asyncio.gather(*(_setting(tool.is_enabled, context, agent) for tool in self.tools))
        tools = list(compress(self.tools, switches))
        request, enabled = as_request(_said(context), self.messages), set(map(id, tools))
        if (request, enabled) != (run.request, run.enabled):
            run.chosen = set(map(id, await self._choose(request, tools)))
            run.request, run.enabled = request, enabled
        run.awaited = set(map(id, self.tools))

    async def _choose(self, request: Json, tools: list[FunctionTool]) -> list[FunctionTool]:
        if request is None:  # such as an image alone: there is nothing to judge the tools by
            return tools
        try:
            return [match.tool.source for match in await rank(self.selector, request, tools, self.limit)]
        except (UnavailableError, DeadlineExceededError):
            if self.outlasts_server:
                return tools
            raise


class _Gate:
    """`needs_approval` can only say yes or no, so a guardrail, which runs next, delivers an "ask_back"."""

    def __init__(self, guard: Guard, tool: FunctionTool) -> None:
        self._guard, self._tool = guard, tool
        self._verdicts: WeakKeyDictionary[RunContextWrapper[Any], dict[str, Verdict]] = WeakKeyDictionary()

    async def needs_approval(
        self, context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        verdict = await self._guard.acheck(Attempt(self._tool.name, arguments, _said(context), self._tool))
        self._verdicts.setdefault(context, {})[call_id] = verdict
        if verdict.outcome != "call":
            return verdict.outcome == "confirm"
        return await _setting(self._tool.needs_approval, context, arguments, call_id)

    def ask_back(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        """A call runs only with a verdict or an approval, so one whose verdict is lost does not."""
        call = data.context
        # A guardrail gets a copy of the run's context, which shares the run's `usage`.
        runs = (verdicts for context, verdicts in list(self._verdicts.items()) if context.usage is call.usage)
        verdict = next((run[call.tool_call_id] for run in runs if call.tool_call_id in run), None)
        if verdict and verdict.outcome == "ask_back":
            return ToolGuardrailFunctionOutput.reject_content(verdict.message)
        if verdict or call.is_tool_approved(call.qualified_tool_name, call.tool_call_id):
            return ToolGuardrailFunctionOutput.allow()
        unchecked = (
            f"{quote(self._tool.name)} was not run: neither the gate nor the user has passed the call."
        )
        return ToolGuardrailFunctionOutput.reject_content(unchecked)


async def _setting(setting: object, *arguments: object) -> bool:
    """The SDK's settings are a bool, a function or a coroutine function."""
    value = setting(*arguments) if callable(setting) else setting
    return bool(await awaited(value))


def _said(context: RunContextWrapper[Any]) -> list[tuple[str, str]]:
    """The conversation's text, without images, files and tool results."""
    items: list[Any] = context.turn_input
    said = []
    for item in items:
        if item.get("role") in ("user", "assistant"):
            content = item.get("content") or ""
            parts = [content] if isinstance(content, str) else [part.get("text") for part in content]
            said.append((item["role"], "\n".join(filter(None, parts))))
    return said
