"""Tool search and the gate for LangChain."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, TypeAlias

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    HumanInTheLoopMiddleware,
    InterruptOnConfig,
)
from langchain.agents.middleware.tool_search import SEARCH_TOOL_NAME, SearchHit
from langchain.agents.middleware.types import PrivateStateAttr, ToolCallRequest
from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from langgraph.types import Command

from juece.integrations.common import Selector, as_tools, blocking, rank
from juece.integrations.guard import Attempt, Guard, Verdict, confirm
from juece.tools import Match, Tool
from juece.tools.selector import LIMIT

_Result: TypeAlias = ToolMessage | Command[Any]


@dataclass(frozen=True)
class JueceToolRetriever:
    """The `retriever` of a `ToolSearchMiddleware`."""

    selector: Selector
    limit: int = LIMIT

    def retrieve(self, query: str, tools: Sequence[BaseTool], runtime: object) -> list[SearchHit]:
        return _hits(blocking(self.selector).rank(query, as_tools(tools), limit=self.limit))

    async def aretrieve(self, query: str, tools: Sequence[BaseTool], runtime: object) -> list[SearchHit]:
        return _hits(await rank(self.selector, query, tools, self.limit))


def _hits(matches: list[Match]) -> list[SearchHit]:
    return [SearchHit(match.tool.source, match.score) for match in matches]


class _State(AgentState[Any]):
    juece_verdicts: NotRequired[Annotated[list[dict[str, Any]], PrivateStateAttr]]


class JueceGate(AgentMiddleware[_State, Any, Any]):
    """Middleware that applies the gate. `tools` are all the agent's, the risky ones with their tiers.

    Verdicts are kept in the state, as a resumed run repeats `wrap_tool_call`. Were the gate asked again
    there, it might now pass a call that the user has just refused.
    """

    state_schema = _State

    def __init__(self, selector: Selector, tools: Sequence[object]) -> None:
        self._guard = Guard(selector, tools, free=[SEARCH_TOOL_NAME])
        # The agent makes tools of functions in the same way, and so hides parameters such as `runtime`.
        self._definitions = {
            tool.name: as_tool(tool.source, description=tool.description)
            for tool in map(Tool.of, tools)
            if inspect.isroutine(tool.source) and self._guard.watches(tool.name)
        }

    def after_model(self, state: _State, runtime: object) -> dict[str, Any]:
        calls = self._calls(state)
        return _kept(calls, [self._guard.check(self._attempt(call, state)) for call in calls])

    async def aafter_model(self, state: _State, runtime: object) -> dict[str, Any]:
        calls = self._calls(state)
        checks = (self._guard.acheck(self._attempt(call, state)) for call in calls)
        return _kept(calls, await asyncio.gather(*checks))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        step = self._step(request)
        return step if isinstance(step, ToolMessage) else step.wrap_tool_call(request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        step = self._step(request)
        return step if isinstance(step, ToolMessage) else await step.awrap_tool_call(request, handler)

    def _calls(self, state: _State) -> list[ToolCall]:
        replies = (message for message in reversed(state["messages"]) if isinstance(message, AIMessage))
        return [call for call in next(replies, AIMessage("")).tool_calls if self._guard.watches(call["name"])]

    def _attempt(self, call: ToolCall, state: _State) -> Attempt:
        said = [
            ("user" if isinstance(message, HumanMessage) else "assistant", str(message.text))
            for message in state["messages"]
            if isinstance(message, HumanMessage | AIMessage)
        ]
        return Attempt(call["name"], call["args"], said, self._definitions.get(call["name"]))

    def _step(self, request: ToolCallRequest) -> ToolMessage | HumanInTheLoopMiddleware[Any, Any, Any]:
        """The message that answers a call, or LangChain's approval step, set to pause only if it must."""
        call, name = request.tool_call, request.tool_call["name"]
        kept = request.state.get("juece_verdicts", ())
        verdicts = (Verdict(*one["verdict"]) for one in kept if one["call"] == _identity(call))
        verdict = next(verdicts, confirm(name, "it is not the call that the gate checked"))
        if not self._guard.watches(name) or verdict.outcome == "call":
            return HumanInTheLoopMiddleware({}, interrupt_mode="per_call")
        if verdict.outcome == "ask_back":
            return ToolMessage(verdict.message, name=name, tool_call_id=call["id"], status="error")
        review = InterruptOnConfig(
            allowed_decisions=["approve", "edit", "reject", "respond"], description=verdict.message
        )
        return HumanInTheLoopMiddleware({name: review}, interrupt_mode="per_call")


def _identity(call: ToolCall) -> list[object]:
    return [call["id"], call["name"], call["args"]]


def _kept(calls: Sequence[ToolCall], verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """As plain values, which any checkpointer stores."""
    pairs = zip(calls, verdicts, strict=True)
    return {"juece_verdicts": [{"call": _identity(call), "verdict": list(one)} for call, one in pairs]}
