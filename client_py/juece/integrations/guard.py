"""The gate as every adapter applies it. An adapter only turns a verdict into its framework's terms."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from juece.api import awaited, finish
from juece.errors import JueceError
from juece.integrations.common import MESSAGES, Selector, as_request, blocking
from juece.tools import AsyncToolSelector, Outcome, Selection, Tool
from juece.tools.tool import TIERS
from juece.values import Json, quote, sequence

log = logging.getLogger(__name__)

GATED = ("write", "money")


class Verdict(NamedTuple):
    outcome: Outcome
    message: str = ""  # for whoever approves the call or, with "ask_back", for the agent


class Attempt(NamedTuple):
    """A call that an agent wants to make."""

    name: str
    arguments: Mapping[str, Any]
    said: Sequence[tuple[str, str]]  # the conversation's roles and texts, without tool results
    definition: object  # the framework's, if it has one: it omits the parameters that are injected


class Guard:
    """`free` names the framework's own tools, such as its search, which nobody would think to list."""

    def __init__(
        self, selector: Selector, tools: Sequence[object], free: Sequence[str] = (), messages: int = MESSAGES
    ) -> None:
        self._selector, self._free, self._messages = selector, free, messages
        listed = map(Tool.of, sequence(tools, "tools"))
        # Of two tools with one name the stricter counts.
        self._tools = {tool.name: tool for tool in sorted(listed, key=lambda t: (None, *TIERS).index(t.tier))}

    def watches(self, name: str) -> bool:
        """An unlisted tool is watched, since it may be a declared one that the framework has renamed."""
        return self._tools[name].tier in GATED if name in self._tools else name not in self._free

    def check(self, attempt: Attempt) -> Verdict:
        return finish(self._judge(blocking(self._selector), attempt))

    async def acheck(self, attempt: Attempt) -> Verdict:
        if isinstance(self._selector, AsyncToolSelector):
            return await self._judge(self._selector, attempt)
        return await asyncio.to_thread(self.check, attempt)

    async def _judge(self, selector: Selector, attempt: Attempt) -> Verdict:
        name = attempt.name
        if not self.watches(name):
            return Verdict("call")
        if name not in self._tools:
            return confirm(name, "it is not among the gate's tools")
        if (request := self._request(attempt)) is None:
            return confirm(name, "there is no request from the user to check it against")
        try:
            reply = selector.check(request, self._tools_for(attempt), name, attempt.arguments)
            return _verdict(name, await awaited(reply))
        except JueceError as error:
            # Only the code: the message may quote the user, or name the server to an MCP client.
            log.warning("The gate could not check a call (%s), so it needs approval", error.code.name)
            return confirm(name, f"the gate could not check it ({error.code.name})")

    def _request(self, attempt: Attempt) -> Json:
        """It ends with the user's last message, so that the agent cannot vouch for its own call."""
        said = list(attempt.said)
        while said and said[-1][0] != "user":
            said.pop()
        # After an image alone, an earlier request would be taken for the present one.
        return as_request(said, self._messages) if said and said[-1][1] else None

    def _tools_for(self, attempt: Attempt) -> list[Tool]:
        """The called one has the parameters that the framework shows the agent."""
        declared = self._tools[attempt.name]
        required = Tool.of(attempt.definition or declared).required
        called = Tool(declared.name, declared.description, required=required, tier=declared.tier)
        return [called if tool is declared else tool for tool in self._tools.values()]


def confirm(name: str, reason: str) -> Verdict:
    return Verdict("confirm", f"The call of {quote(name)} needs approval: {reason}.")


def _verdict(name: str, selection: Selection) -> Verdict:
    if selection.outcome == "call":
        return Verdict("call")
    if selection.outcome == "ask_back":
        wanted = ", ".join(selection.missing)
        return Verdict("ask_back", f"{quote(name)} was not run. First ask the user for: {wanted}.")
    if selection.unstated:
        return confirm(name, f"the request does not state its {' or '.join(map(quote, selection.unstated))}")
    return confirm(name, f"a confidence of {selection.confidence:.2f} is too low for tier {selection.tier}")
