"""A FastMCP server whose `search_tools` asks Juece, and a client of it in the same process.

The client also tries a transfer, and the gate asks its user first.

With `juece serve starter` running: python examples/agents/with_fastmcp.py [HOST:PORT [MODEL]]
"""

import asyncio
import sys

import fastmcp

from juece import AsyncClient
from juece.integrations.fastmcp import JueceGate, JueceSearchTransform
from juece.tools import AsyncToolSelector, Tool


def get_weather(city: str) -> str:
    """Look up the weather forecast for a city."""
    return f"Sunny in {city}"


def transfer(payee: str, amount: float) -> str:
    """Transfer money to a payee."""
    return f"Sent {amount} to {payee}"


def count_words(text: str) -> int:
    """Count the words of a text."""
    return len(text.split())


async def ask_user(message, *_):
    print(message)
    return {"value": False}  # or True, to approve


async def main():
    server = fastmcp.FastMCP("example", tools=[count_words, transfer, get_weather])
    async with AsyncClient(*sys.argv[1:2], model="".join(sys.argv[2:])) as client:
        selector = AsyncToolSelector(client)
        server.add_transform(JueceSearchTransform(selector, limit=1))
        server.add_middleware(JueceGate(selector, [count_words, Tool.of(transfer, "money"), get_weather]))
        async with fastmcp.Client(server, elicitation_handler=ask_user) as host:
            print("The host sees:", [tool.name for tool in await host.list_tools()])
            found = await host.call_tool("search_tools", {"query": "weather forecast"})
            print("The search finds:", [tool["name"] for tool in found.data])
            result = await host.call_tool(
                "transfer", {"payee": "Li Lei", "amount": 200}, raise_on_error=False
            )
            print("The host is told:", result.content[0].text)


asyncio.run(main())
