"""A LangChain agent that finds its tools with Juece. A script stands in for the chat model.

With `juece serve starter` running: python examples/agents/with_langchain.py [HOST:PORT]
"""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from juece import Client
from juece.integrations.langchain import JueceToolRetriever
from juece.tools import ToolSelector


def get_weather(city: str) -> str:
    """Look up the weather forecast for a city."""
    return f"Sunny in {city}"


def convert_currency(amount: float, rate: float) -> float:
    """Convert an amount into another currency."""
    return amount * rate


def count_words(text: str) -> int:
    """Count the words of a text."""
    return len(text.split())


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        print("The model sees:", [tool.name for tool in tools])
        return self


tools = [count_words, convert_currency, get_weather]
search = {"name": "tool_search", "args": {"query": "weather forecast"}, "id": "1"}
model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[search]), "Done."]))

with Client(*sys.argv[1:]) as client:
    retriever = JueceToolRetriever(ToolSelector(client), limit=1)
    middleware = ToolSearchMiddleware(retriever=retriever, searchable_tools=[tool.__name__ for tool in tools])
    agent = create_agent(model, tools, middleware=[middleware])
    agent.invoke({"messages": ["What is the weather forecast for Hangzhou?"]})
