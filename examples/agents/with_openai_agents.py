"""An OpenAI Agents SDK agent that sees only the tools that Juece picks. A script stands in for the model.

The script also tries a transfer that nobody asked for, and the gate stops it.

With `juece serve starter` running: python examples/agents/with_openai_agents.py [HOST:PORT [MODEL]]
"""

import asyncio
import sys

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from juece import AsyncClient
from juece.integrations.openai_agents import filter_tools
from juece.tools import AsyncToolSelector, Tool


def get_weather(city: str) -> str:
    """Look up the weather forecast for a city."""
    return f"Sunny in {city}"


def transfer(payee: str, amount: float) -> str:
    """Transfer money to a payee."""
    return f"Sent {amount} to {payee}"


async def main():
    pay = function_call("transfer", {"payee": "Li Lei", "amount": 200}, call_id="1")
    model = ScriptedModel([[pay], [assistant_message("Done.")]])
    tools = [Tool.of(function_tool(transfer), "money"), function_tool(get_weather)]
    async with AsyncClient(*sys.argv[1:2], model="".join(sys.argv[2:])) as client:
        agent = Agent("assistant", model=model, tools=filter_tools(AsyncToolSelector(client), tools))
        result = await Runner.run(agent, "What is the weather forecast for Hangzhou?")
        print("The model sees:", [tool.name for tool in model.calls[0].tools])
        if result.interruptions:
            state = result.to_state()
            for call in result.interruptions:
                print("Needs approval:", call.name, call.arguments)
                state.reject(call)  # or approve
            result = await Runner.run(agent, state)
    print("The model is told:", result.new_items[-2].output)


set_tracing_disabled(True)  # or the SDK would send traces to OpenAI
asyncio.run(main())
