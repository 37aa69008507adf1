"""A FastMCP server whose `search_tools` asks Juece, and a client of it in the same process.

With `juece serve starter` running: python examples/agents/with_fastmcp.py [HOST:PORT]
"""

import asyncio
import sys

import fastmcp

from juece import AsyncClient
from juece.integrations.fastmcp import JueceSearchTransform
from juece.tools import AsyncToolSelector


def get_weather(city: str) -> str:
    """Look up the weather forecast for a city."""
    return f"Sunny in {city}"


def convert_currency(amount: float, rate: float) -> float:
    """Convert an amount into another currency."""
    return amount * rate


def count_words(text: str) -> int:
    """Count the words of a text."""
    return len(text.split())


async def main():
    server = fastmcp.FastMCP("example", tools=[count_words, convert_currency, get_weather])
    async with AsyncClient(*sys.argv[1:]) as client:
        server.add_transform(JueceSearchTransform(AsyncToolSelector(client), limit=1))
        async with fastmcp.Client(server) as host:
            print("The host sees:", [tool.name for tool in await host.list_tools()])
            found = await host.call_tool("search_tools", {"query": "weather forecast"})
            print("The search finds:", [tool["name"] for tool in found.data])


asyncio.run(main())
