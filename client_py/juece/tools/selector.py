"""The blocking and the asyncio selector."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import ClassVar, Generic, TypeVar

from juece.api import Api, AsyncApi, finish
from juece.errors import InvalidArgumentError
from juece.requests import as_count
from juece.tools.asker import Asker, ReloadedError
from juece.tools.gate import Gate, Selection, ToolCall, judge
from juece.tools.ranking import Match, Ranking, keyed, rank
from juece.tools.tool import Tool
from juece.tools.wording import Wording
from juece.values import Json, mapping, quote, wrong_type

LIMIT = 5
RESTARTS = 3

C = TypeVar("C", Api, AsyncApi)
T = TypeVar("T")


@dataclass
class _Selector(Generic[C]):
    client: C
    _: KW_ONLY
    shortlist: str | None = None  # a served embedding model, which picks the few tools that are read
    no_tool_weight: float = 1.0  # multiplies the odds of "no tool"
    gate: Gate = field(default_factory=Gate)
    wording: Wording | None = None  # by default Chinese if the request has Chinese characters, else English

    _takes: ClassVar[tuple[type, str]]

    def __post_init__(self) -> None:
        kind, wanted = self._takes
        if not isinstance(self.client, kind):
            raise wrong_type(self.client, f"the client of {type(self).__name__}", wanted)
        if not (isinstance(self.no_tool_weight, int | float) and 1e-9 <= self.no_tool_weight <= 1e9):
            raise InvalidArgumentError("no_tool_weight must be a number from 1e-9 to 1e9")

    async def _rank(self, request: Json, tools: Iterable[object], limit: int) -> list[Match]:
        if not as_count(limit, "limit"):
            raise InvalidArgumentError("limit must be at least 1")

        async def best(_: Asker, ranking: Ranking) -> list[Match]:
            return list(ranking.matches[:limit]) if ranking.found else []

        return await self._ranked(request, keyed(tools), best)

    async def _select(self, request: Json, tools: Iterable[object]) -> Selection:
        return await self._ranked(request, keyed(tools), partial(judge, gate=self.gate))

    async def _check(
        self, request: Json, tools: Iterable[object], name: str, arguments: Mapping[str, Json]
    ) -> Selection:
        arguments, listed = mapping(arguments, "arguments"), keyed(tools)
        named = [tool for tool in listed.values() if tool.name == name]
        if len(named) != 1:
            raise InvalidArgumentError(f"one of the tools must be called {quote(name)}, and {len(named)} are")
        return await self._ranked(
            request, listed, partial(judge, gate=self.gate, call=ToolCall(named[0], arguments))
        )

    async def _ranked(
        self, request: Json, tools: Mapping[str, Tool], then: Callable[[Asker, Ranking], Awaitable[T]]
    ) -> T:
        """It starts again if a model is reloaded meanwhile, so that no result mixes two."""

        async def attempt() -> T:
            asker = Asker(self.client, request, self.wording)
            return await then(asker, await rank(asker, tools, self.shortlist, self.no_tool_weight))

        for _ in range(RESTARTS):
            with suppress(ReloadedError):
                return await attempt()
        return await attempt()


class ToolSelector(_Selector[Api]):
    """Picks among 1,024 tools, or 10,000 with a shortlist: each a `Tool`, or what `Tool.of` reads.

    A request is a string or any JSON value, such as a list of messages. Threads may share a selector.
    """

    _takes = Api, "a Client or a Pipeline"

    def rank(self, request: Json, tools: Iterable[object], *, limit: int = LIMIT) -> list[Match]:
        """The likeliest tools, best first; none if "no tool" is likelier than each."""
        return finish(self._rank(request, tools, limit))

    def select(self, request: Json, tools: Iterable[object]) -> Selection:
        """The likeliest tool, and whether to call it, ask back or have the user confirm."""
        return finish(self._select(request, tools))

    def check(
        self, request: Json, tools: Iterable[object], name: str, arguments: Mapping[str, Json]
    ) -> Selection:
        """Whether to run a call that an agent has written, ask back or have the user confirm."""
        return finish(self._check(request, tools, name, arguments))


class AsyncToolSelector(_Selector[AsyncApi]):
    """The methods of `ToolSelector`, to await."""

    _takes = AsyncApi, "an AsyncClient"

    async def rank(self, request: Json, tools: Iterable[object], *, limit: int = LIMIT) -> list[Match]:
        return await self._rank(request, tools, limit)

    async def select(self, request: Json, tools: Iterable[object]) -> Selection:
        return await self._select(request, tools)

    async def check(
        self, request: Json, tools: Iterable[object], name: str, arguments: Mapping[str, Json]
    ) -> Selection:
        return await self._check(request, tools, name, arguments)
