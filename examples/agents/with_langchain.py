"""A LangChain agent that finds its tools with Juece. A script stands in for the chat model.

The script also tries a transfer that nobody asked for, and the gate stops it.

With `juece serve starter` running: python examples/agents/with_langchain.py [HOST:PORT [MODEL]]
"""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from juece import Client
from juece.integrations.langchain import JueceGate, JueceToolRetriever
from juece.tools import Tool, ToolSelector


def get_weather(city: str) -> str:
    """Look up the weather forecast for a city."""
    return f"Sunny in {city}"


def transfer(payee: str, amount: float) -> str:
    """Transfer money to a payee."""
    return f"Sent {amount} to {payee}"


def count_words(text: str) -> int:
    """Count the words of a text."""
    return len(text.split())


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        print("The model sees:", [tool.name for tool in tools])
        return self


tools = [count_words, transfer, get_weather]
search = {"name": "tool_search", "args": {"query": "weather forecast"}, "id": "1"}
pay = {"name": "transfer", "args": {"payee": "Li Lei", "amount": 200}, "id": "2"}
turns = [AIMessage("", tool_calls=[search]), AIMessage("", tool_calls=[pay]), "Done."]
model = ScriptedModel(messages=iter(turns))

with Client(*sys.argv[1:2], model="".join(sys.argv[2:])) as client:
    selector = ToolSelector(client)
    retriever = JueceToolRetriever(selector, limit=1)
    middleware = ToolSearchMiddleware(retriever=retriever, searchable_tools=[tool.__name__ for tool in tools])
    gate = JueceGate(selector, [count_words, Tool.of(transfer, "money"), get_weather])
    agent = create_agent(model, tools, middleware=[gate, middleware], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    result = agent.invoke({"messages": ["What is the weather forecast for Hangzhou?"]}, thread)
    for pause in result.get("__interrupt__", ()):
        print(pause.value["description"])
        result = agent.invoke(Command(resume={pause.id: {"type": "reject"}}), thread)  # or "approve"
    print("The model is told:", result["messages"][-2].content)
