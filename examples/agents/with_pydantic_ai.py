"""A Pydantic AI agent that finds its tools with Juece. A script stands in for the chat model.

With `juece serve starter` running: python examples/agents/with_pydantic_ai.py [HOST:PORT]
"""

import asyncio
import sys

from pydantic_ai import Agent
from pydantic_ai.capabilities import ToolSearch
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from juece import AsyncClient
from juece.integrations.pydantic_ai import JueceSearchStrategy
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


def script(messages, info):
    print("The model sees:", [tool.name for tool in info.function_tools])
    search = ToolCallPart("search_tools", {"queries": ["weather forecast"]})
    return ModelResponse([search if len(messages) == 1 else TextPart("Done.")])


async def main():
    async with AsyncClient(*sys.argv[1:]) as client:
        strategy = JueceSearchStrategy(AsyncToolSelector(client), limit=1)
        agent = Agent(
            FunctionModel(script),
            tools=[count_words, convert_currency, get_weather],
            capabilities=[ToolSearch(strategy=strategy, tools="all")],
        )
        await agent.run("What is the weather forecast for Hangzhou?")


asyncio.run(main())
