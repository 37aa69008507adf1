"""An OpenAI Agents SDK agent that sees only the tools that Juece picks. A script stands in for the model.

With `juece serve starter` running: python examples/agents/with_openai_agents.py [HOST:PORT]
"""

import asyncio
import sys

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message

from juece import AsyncClient
from juece.integrations.openai_agents import filter_tools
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
    model = ScriptedModel([[assistant_message("Done.")]])
    tools = [function_tool(function) for function in (count_words, convert_currency, get_weather)]
    async with AsyncClient(*sys.argv[1:]) as client:
        agent = Agent("assistant", model=model, tools=filter_tools(AsyncToolSelector(client), tools, limit=1))
        await Runner.run(agent, "What is the weather forecast for Hangzhou?")
    print("The model sees:", [tool.name for tool in model.calls[0].tools])


set_tracing_disabled(True)  # or the SDK would send traces to OpenAI
asyncio.run(main())
