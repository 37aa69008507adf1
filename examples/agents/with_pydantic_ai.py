"""A Pydantic AI agent that finds its tools with Juece. A script stands in for the chat model.

The script also tries a transfer that nobody asked for, and the gate stops it.

With `juece serve starter` running: python examples/agents/with_pydantic_ai.py [HOST:PORT [MODEL]]
"""

import asyncio
import sys

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.capabilities import ToolSearch
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from juece import AsyncClient
from juece.integrations.pydantic_ai import JueceGate, JueceSearchStrategy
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


turns = [
    ToolCallPart("search_tools", {"queries": ["weather forecast", "transfer money"]}),
    ToolCallPart("transfer", {"payee": "Li Lei", "amount": 200}),
    TextPart("Done."),
]


def script(messages, info):
    print("The model sees:", [tool.name for tool in info.function_tools])
    return ModelResponse([turns.pop(0)])


async def main():
    async with AsyncClient(*sys.argv[1:2], model="".join(sys.argv[2:])) as client:
        selector = AsyncToolSelector(client)
        strategy = JueceSearchStrategy(selector, limit=1)
        gate = JueceGate(selector, [count_words, Tool.of(transfer, "money"), get_weather])
        agent = Agent(
            FunctionModel(script),
            tools=[count_words, transfer, get_weather],
            capabilities=[gate, ToolSearch(strategy=strategy, tools="all")],
            output_type=[str, DeferredToolRequests],
        )
        result = await agent.run("What is the weather forecast for Hangzhou?")
        if isinstance(result.output, DeferredToolRequests):
            answers = DeferredToolResults()
            for call in result.output.approvals:
                print(result.output.metadata[call.tool_call_id]["reason"])
                answers.approvals[call.tool_call_id] = False  # or True
            result = await agent.run(message_history=result.all_messages(), deferred_tool_results=answers)
    print("The model is told:", result.all_messages()[-2].parts[0].content)


asyncio.run(main())
