"""Tool search for FastMCP.

Its one hook for a search strategy is the abstract `_search`. That name is private, so the `fastmcp` extra
caps the version.
"""

from collections.abc import Sequence
from typing import Any

from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool

from juece.integrations.common import Selector, rank
from juece.tools.selector import LIMIT


class JueceSearchTransform(BM25SearchTransform):  # for its search tool, which takes plain language
    """Lists `search_tools` and `call_tool` in place of a server's tools. `options` are the parent's."""

    def __init__(self, selector: Selector, limit: int = LIMIT, **options: Any) -> None:
        super().__init__(**options)
        self._selector, self._limit = selector, limit

    async def _search(self, tools: Sequence[Tool], query: str) -> list[Tool]:
        return [match.tool.source for match in await rank(self._selector, query, tools, self._limit)]
