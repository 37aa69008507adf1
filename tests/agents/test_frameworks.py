"""Each adapter in its framework, with that framework's scripted model."""

import asyncio
import runpy

import agents
import fastmcp
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from pydantic_ai.capabilities import ToolSearch
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from juece import AsyncClient, InternalError
from juece.integrations.fastmcp import JueceSearchTransform
from juece.integrations.langchain import JueceToolRetriever
from juece.integrations.openai_agents import filter_tools
from juece.integrations.pydantic_ai import JueceSearchStrategy
from juece.tools import AsyncToolSelector, Tool
from tests.servers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")


def make(name):
    def function(city: str) -> str:
        return f"{name} ran in {city}"

    function.__name__, function.__doc__ = name, "A tool."
    return function


NAMES = [f"t{number}" for number in range(20)]
FUNCTIONS = list(map(make, NAMES))
QUERY, CITY = "查一下 <t17=0.6><t2=0.3><no_tool=0.1>", {"city": "杭州"}


@pytest.fixture(params=["blocking", "asyncio"])
def run(request, scripted, selector):
    """Runs a coroutine function with each kind of selector."""

    async def main(function):
        async with AsyncClient(scripted.target) as client:
            return await function(selector if request.param == "blocking" else AsyncToolSelector(client))

    return lambda function: asyncio.run(main(function))


def langchain_agent(selector, seen):
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            seen.append([tool.name for tool in tools])
            return self

    calls = [("tool_search", {"query": "<no_tool=1>"}), ("tool_search", {"query": QUERY}), ("t17", CITY)]
    turns = [AIMessage("", tool_calls=[{"name": n, "args": a, "id": str(id(a))}]) for n, a in calls]
    search = ToolSearchMiddleware(retriever=JueceToolRetriever(selector, 2), searchable_tools=NAMES)
    return create_agent(Model(messages=iter([*turns, "done"])), FUNCTIONS, middleware=[search])


def test_langchain(selector, run):
    seen, start = [], {"messages": ["hello"]}
    blocking = langchain_agent(selector, seen).invoke(start)
    awaited = run(lambda selector: langchain_agent(selector, seen).ainvoke(start))
    assert seen == ([["tool_search"]] * 2 + [["tool_search", "t17", "t2"]] * 2) * 2
    assert blocking["messages"][-2].content == awaited["messages"][-2].content == "t17 ran in 杭州"


def test_pydantic_ai(run):
    seen = []
    queries = {"queries": [QUERY, "<no_tool=1>", "<t5=0.2><t17=0.1>"]}
    turns = [ToolCallPart("search_tools", queries), ToolCallPart("t17", CITY), TextPart("done")]

    def model(messages, info):
        seen.append({tool.name for tool in info.function_tools} - {"search_tools"})
        return ModelResponse([turns.pop(0)])

    async def main(selector):
        search = ToolSearch(strategy=JueceSearchStrategy(selector), tools="all", max_results=2)
        return await pydantic_ai.Agent(FunctionModel(model), tools=FUNCTIONS, capabilities=[search]).run("hi")

    assert run(main).all_messages()[-2].parts[0].content == "t17 ran in 杭州"
    assert seen == [set(), {"t17", "t5"}, {"t17", "t5"}]


def test_fastmcp(run):
    async def main(selector):
        server = fastmcp.FastMCP("test", tools=FUNCTIONS)
        server.add_transform(JueceSearchTransform(selector, 2, always_visible=["t0"]))
        async with fastmcp.Client(server) as host:
            listed = await host.list_tools()
            assert [tool.name for tool in listed] == ["t0", "search_tools", "call_tool"]
            assert Tool.of(listed[0]).required == {"city": ""}
            found = await host.call_tool("search_tools", {"query": QUERY})
            assert [tool["name"] for tool in found.data] == ["t17", "t2"]
            assert not (await host.call_tool("search_tools", {"query": "<no_tool=1>"})).data
            return await host.call_tool("call_tool", {"name": "t17", "arguments": CITY})

    assert run(main).content[0].text == "t17 ran in 杭州"


def openai_agent(selector, *turns, tools=None):
    tools = tools or map(agents.function_tool, FUNCTIONS)
    model = ScriptedModel([[turn] for turn in turns])
    return agents.Agent("test", model=model, tools=filter_tools(selector, tools, 2))


def offered(agent):
    return [[tool.name for tool in call.tools] for call in agent.model.calls]


@pytest.mark.parametrize("streamed", [False, True])
def test_openai_agents_rank_once_a_run(run, asked, streamed):
    async def main(selector):
        agent = openai_agent(selector, function_call("t17", CITY, call_id="1"), assistant_message("done"))
        if streamed:
            result = agents.Runner.run_streamed(agent, QUERY)
            async for _ in result.stream_events():
                pass
        else:
            result = await agents.Runner.run(agent, QUERY)
        assert result.new_items[1].output == "t17 ran in 杭州"
        return offered(agent)

    assert run(main) == [["t2", "t17"]] * 2
    assert [question.state for question in asked() if "no_tool" in question.keys] == [QUERY]


def test_openai_agents_keep_runs_apart(run):
    async def main(selector):
        agent = openai_agent(selector, *[assistant_message("done")] * 3)
        requests = QUERY, "<t4=2><t5=1>", "<no_tool=1>"
        await asyncio.gather(*(agents.Runner.run(agent, request) for request in requests))
        with pytest.raises(InternalError):
            await agents.Runner.run(agent, "<t4=nan>")
        return offered(agent)

    assert sorted(run(main)) == [[], ["t2", "t17"], ["t4", "t5"]]


def test_openai_agents_keep_a_tools_own_switch_and_send_only_text(selector, asked):
    switches = [False, lambda context, agent: False, True, True]
    tools = [agents.function_tool(f, is_enabled=on) for f, on in zip(FUNCTIONS, switches, strict=False)]
    agent = openai_agent(selector, assistant_message("done"), tools=[*tools, agents.WebSearchTool()])
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}
    conversation = [
        {"role": "user", "content": [{"type": "input_text", "text": "<t0=9><t1=8><t3=7>"}, image]},
        {"role": "assistant", "content": "Shall I?"},
        {"role": "user", "content": "Yes"},
    ]
    asyncio.run(agents.Runner.run(agent, conversation))
    assert offered(agent) == [["t2", "t3", "web_search"]]
    assert "Shall I?" in asked()[0].state
    assert "AAAA" not in asked()[0].state
    assert [tool.is_enabled for tool in tools] == switches
    assert Tool.of(tools[0]).required == {"city": ""}


def test_openai_agents_resume_after_approval(run):
    async def main(selector):
        tools = [agents.function_tool(function, needs_approval=True) for function in FUNCTIONS]
        turns = function_call("t17", CITY, call_id="1"), assistant_message("done")
        agent = openai_agent(selector, *turns, tools=tools)
        paused = await agents.Runner.run(agent, QUERY)
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        result = await agents.Runner.run(agent, state)
        assert "t17 ran in 杭州" in [getattr(item, "output", None) for item in result.new_items]
        return offered(agent)

    assert run(main) == [["t2", "t17"]] * 2


@pytest.mark.parametrize("example", sorted((ROOT / "examples" / "agents").glob("*.py")), ids=lambda p: p.stem)
def test_example(example, scripted, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [str(example), scripted.target])
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert "get_weather" in printed
    assert "count_words" not in printed
    assert example.stem == "gate" or "needs approval" in printed.lower()
    assert "Sent 200" not in printed
