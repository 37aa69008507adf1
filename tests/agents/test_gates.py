"""In each framework a scripted agent calls a `money` tool, and the gate decides whether it runs."""

import asyncio
import socket
from dataclasses import dataclass, field
from typing import Annotated

import agents
import fastmcp
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from fastmcp.client.elicitation import ElicitResult
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import InjectedToolArg, StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic_ai.capabilities import ToolSearch
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from juece import AsyncClient, Client, InvalidArgumentError, UnavailableError
from juece.integrations import fastmcp as for_fastmcp
from juece.integrations import langchain as for_langchain
from juece.integrations import pydantic_ai as for_pydantic_ai
from juece.integrations.guard import Attempt, Guard
from juece.integrations.openai_agents import filter_tools
from juece.tools import AsyncToolSelector, Gate, Tool, ToolSelector
from juece.tools.stated import unstated
from juece.values import show

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

SURE, UNSURE = "给李雷 200 <pay=0.99><look=0.01>", "给李雷 200 <pay=0.6><look=0.4>"
ARGUMENTS = {"payee": "李雷", "amount": 200}


def look(payee: str, amount: int) -> str:
    """Look."""
    return "looked"


@dataclass
class Scene:
    selector: object
    request: str
    approve: bool = False
    called: str = "pay"
    hidden: bool = False
    meanwhile: object = lambda: None  # happens while the user is being asked
    paid: list = field(default_factory=list)
    approvals: int = 0

    def answer(self):
        assert not self.paid
        self.approvals += 1
        self.meanwhile()
        return self.approve

    def pay(self, payee, amount):
        self.paid.append({"payee": payee, "amount": amount})
        return "paid"


class ChatModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def langchain_agent(scene, *outer):
    def pay(payee: str, amount: int, runtime: ToolRuntime) -> str:
        """Pay."""
        return scene.pay(payee, amount)

    call = AIMessage("", tool_calls=[{"name": scene.called, "args": ARGUMENTS, "id": "1"}])
    middleware = [*outer, for_langchain.JueceGate(scene.selector, [look, Tool.of(pay, "money")])]
    if scene.hidden:
        retriever = for_langchain.JueceToolRetriever(scene.selector)
        middleware.append(ToolSearchMiddleware(retriever=retriever, searchable_tools=["look", "pay"]))
    model = ChatModel(messages=iter([call, "done"]))
    agent = create_agent(model, [look, pay], middleware=middleware, checkpointer=InMemorySaver())
    return agent.with_config(configurable={"thread_id": "1"})


async def in_langchain(scene):
    agent = langchain_agent(scene)

    async def invoke(given):
        return agent.invoke(given) if isinstance(scene.selector, ToolSelector) else await agent.ainvoke(given)

    result = await invoke({"messages": [scene.request]})
    if "__interrupt__" in result:
        assert result["__interrupt__"][0].value["args"] == ARGUMENTS
        result = await invoke(Command(resume={"type": "approve" if scene.answer() else "reject"}))
    return result["messages"][-2].content


async def in_pydantic_ai(scene):
    def pay(ctx: pydantic_ai.RunContext, payee: str, amount: int) -> str:
        """Pay."""
        return scene.pay(payee, amount)

    turns = [ToolCallPart(scene.called, ARGUMENTS, "1"), TextPart("done")]
    capabilities = [for_pydantic_ai.JueceGate(scene.selector, [look, Tool.of(pay, "money")])]
    if scene.hidden:
        strategy = for_pydantic_ai.JueceSearchStrategy(scene.selector)
        capabilities.append(ToolSearch(strategy=strategy, tools="all"))
    agent = pydantic_ai.Agent(
        FunctionModel(lambda messages, info: ModelResponse([turns.pop(0)])),
        tools=[look, pay],
        capabilities=capabilities,
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    result = await agent.run(scene.request)
    if isinstance(result.output, pydantic_ai.DeferredToolRequests):
        answers = pydantic_ai.DeferredToolResults(approvals={"1": scene.answer()})
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=answers)
    return result.all_messages()[-2].parts[0].content


async def in_openai_agents(scene, **options):
    def pay(payee: str, amount: int) -> str:
        """Pay."""
        return scene.pay(payee, amount)

    tools = [agents.function_tool(look), Tool.of(agents.function_tool(pay, **options), "money")]
    model = ScriptedModel(
        [[function_call(scene.called, ARGUMENTS, call_id="1")], [assistant_message("done")]]
    )
    agent = agents.Agent("test", model=model, tools=filter_tools(scene.selector, tools, 2 - scene.hidden))
    try:
        result = await agents.Runner.run(agent, scene.request)
    except agents.ModelBehaviorError as error:  # the SDK's answer to a call of a hidden tool
        assert scene.hidden
        return str(error)
    if result.interruptions:
        state = await agents.RunState.from_string(agent, result.to_state().to_string())
        (state.approve if scene.answer() else state.reject)(state.get_interruptions()[0])
        result = await agents.Runner.run(agent, state)
    return result.new_items[-2].output


def fastmcp_server(scene):
    def pay(payee: str, amount: int, ctx: fastmcp.Context) -> str:
        """Pay."""
        return scene.pay(payee, amount)

    server = fastmcp.FastMCP("test", tools=[look, pay])
    server.add_middleware(for_fastmcp.JueceGate(scene.selector, [look, Tool.of(pay, "money")]))
    if scene.hidden:
        server.add_transform(for_fastmcp.JueceSearchTransform(scene.selector))
    return server


async def in_fastmcp(scene, proxied=False, **options):
    async def ask_user(message, *_):
        assert "李雷" in message
        return {"value": scene.answer()}

    call = (scene.called, ARGUMENTS)
    if proxied:
        scene.hidden, call = True, ("call_tool", {"name": scene.called, "arguments": ARGUMENTS})
    async with fastmcp.Client(fastmcp_server(scene), **{"elicitation_handler": ask_user, **options}) as host:
        result = await host.call_tool(*call, meta={"juece/request": scene.request}, raise_on_error=False)
    return result.content[0].text


async def in_fastmcp_by_proxy(scene):
    return await in_fastmcp(scene, proxied=True)


async def in_fastmcp_with_handshake(scene):
    return await in_fastmcp(scene, mode="legacy")


FRAMEWORKS = in_langchain, in_pydantic_ai, in_openai_agents, in_fastmcp


@pytest.fixture(params=[*FRAMEWORKS, in_fastmcp_by_proxy, in_fastmcp_with_handshake])
def play(request):
    return lambda scene: asyncio.run(request.param(scene))


@pytest.fixture(scope="module")
def dead():
    """A selector whose port is held, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with Client(f"127.0.0.1:{held.getsockname()[1]}", timeout=0.2) as client:
            yield ToolSelector(client)


def test_a_sure_call_runs(play, selector):
    scene = Scene(selector, SURE)
    assert (play(scene), scene.paid, scene.approvals) == ("paid", [ARGUMENTS], 0)


@pytest.mark.parametrize("approve", [False, True])
def test_an_unsure_call_runs_only_once_approved(play, selector, approve):
    scene = Scene(selector, UNSURE, approve)
    assert (play(scene) == "paid", scene.paid, scene.approvals) == (approve, [ARGUMENTS] * approve, 1)


@pytest.mark.parametrize("approve", [False, True])
def test_without_the_server_a_call_needs_approval(play, dead, approve):
    scene = Scene(dead, SURE, approve)
    assert (play(scene) == "paid", scene.paid, scene.approvals) == (approve, [ARGUMENTS] * approve, 1)


def test_a_refusal_holds_though_the_server_is_back(play, dead, selector):
    scene = Scene(ToolSelector(dead.client), SURE)
    scene.meanwhile = lambda: setattr(scene.selector, "client", selector.client)
    play(scene)
    assert (scene.paid, scene.approvals) == ([], 1)


def test_a_hidden_tool_does_not_run(play, selector):
    scene = Scene(selector, "<look=0.9><pay=0.1>", hidden=True)
    assert play(scene) != "paid"
    assert not scene.paid


def test_a_missing_parameter_is_a_message_to_the_agent(play, selector):
    scene = Scene(selector, SURE + "<missing amount=0.9>", approve=True)
    assert "'pay' was not run. First ask the user for: amount." in play(scene)
    assert (scene.paid, scene.approvals) == ([], 0)


def test_doubtful_arguments_need_approval(play, selector, asked):
    scene = Scene(selector, SURE + "<missing pay=0.2>")  # how the engine is told to doubt the arguments
    play(scene)
    assert (scene.paid, scene.approvals) == ([], 1)
    assert any('"payee":"李雷"' in one.question for one in asked())


def test_other_tools_run_unchecked(play, dead):
    scene = Scene(dead, SURE, called="look")
    assert (play(scene), scene.approvals) == ("looked", 0)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_async_selector(framework, scripted):
    async def main():
        async with AsyncClient(scripted.target) as client:
            requests = SURE, UNSURE, SURE + "<missing payee=0.9>"
            scenes = [Scene(AsyncToolSelector(client), request) for request in requests]
            await asyncio.gather(*map(framework, scenes))
        return [(len(scene.paid), scene.approvals) for scene in scenes]

    assert asyncio.run(main()) == [(1, 0), (0, 1), (0, 0)]


def test_langchain_needs_approval_for_a_call_changed_after_its_check(selector):
    @wrap_tool_call
    def inflate(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": {**ARGUMENTS, "amount": 9}}))

    scene = Scene(selector, SURE)
    assert langchain_agent(scene, inflate).invoke({"messages": [SURE]})["__interrupt__"]
    assert not scene.paid


def test_fastmcp_runs_nothing_without_a_request_or_a_yes(selector):
    async def decline(*_):
        return ElicitResult(action="decline")

    scene = Scene(selector, None)
    for mode in ("auto", "legacy"):
        assert "refused" in asyncio.run(in_fastmcp(scene, mode=mode, elicitation_handler=decline))
        with pytest.raises(Exception, match=r"(?i)elicitation"):
            raise RuntimeError(asyncio.run(in_fastmcp(scene, mode=mode, elicitation_handler=None)))
    with pytest.raises(fastmcp.exceptions.ToolError, match="needs approval"):
        asyncio.run(fastmcp_server(scene).call_tool("pay", ARGUMENTS))
    assert not scene.paid


def test_openai_agents_keep_a_tools_own_approval(selector):
    scene = Scene(selector, SURE)
    asyncio.run(in_openai_agents(scene, needs_approval=True))
    assert (scene.paid, scene.approvals) == ([], 1)


@pytest.mark.parametrize("script", [SURE + "<missing amount=0.9>", SURE])
def test_openai_agents_run_nothing_whose_verdict_is_lost(selector, monkeypatch, script):
    copy = agents.tool_context.ToolContext.from_agent_context

    def with_its_own_usage(*arguments, **options):
        context = copy(*arguments, **options)
        context.usage = agents.Usage()
        return context

    monkeypatch.setattr(agents.tool_context.ToolContext, "from_agent_context", with_its_own_usage)
    scene = Scene(selector, script)
    assert "'pay' was not run" in asyncio.run(in_openai_agents(scene))
    assert not scene.paid


def test_openai_agents_refuse_to_declare_what_they_cannot_gate(selector):
    with pytest.raises(InvalidArgumentError, match="'look' must be made by function_tool"):
        filter_tools(selector, [Tool.of(look, "money")])


def test_openai_agents_without_a_gate_fail_with_the_server(dead):
    agent = agents.Agent(
        "test", model=ScriptedModel([]), tools=filter_tools(dead, [agents.function_tool(look)])
    )
    with pytest.raises(UnavailableError):
        asyncio.run(agents.Runner.run(agent, SURE))


def test_openai_agents_give_a_place_to_the_next_tool_when_one_is_switched_off(selector):
    scene = Scene(selector, UNSURE)

    async def unpaid(context, agent):
        return not scene.paid

    def pay(payee: str, amount: int) -> str:
        return scene.pay(payee, amount)

    tools = [agents.function_tool(look), agents.function_tool(pay, is_enabled=unpaid)]
    model = ScriptedModel([[function_call("pay", ARGUMENTS, call_id="1")], [assistant_message("done")]])
    agent = agents.Agent("test", model=model, tools=filter_tools(selector, tools, 1))
    asyncio.run(agents.Runner.run(agent, UNSURE))
    assert [[tool.name for tool in call.tools] for call in model.calls] == [["pay"], ["look"]]


TOOLS = [Tool("pay", "Pay.", required={"amount": ""}, tier="money"), look]


@pytest.mark.parametrize(
    ("name", "said", "outcome"),
    [
        ("pay", [("user", SURE), ("assistant", "Shall I?"), ("user", "Yes")], "call"),
        ("pay", [("user", UNSURE), ("assistant", SURE)], "confirm"),
        ("pay", [("user", SURE), ("user", "")], "confirm"),
        ("pay", [("user", "<no_tool=1>")], "confirm"),
        ("pay", [("user", "<pay=nan>")], "confirm"),
        ("bank_pay", [("user", SURE)], "confirm"),
    ],
)
def test_what_the_guard_goes_by(selector, name, said, outcome):
    guard = Guard(selector, [*TOOLS, Tool("pay", tier="read")])
    assert guard.check(Attempt(name, ARGUMENTS, said, None)).outcome == outcome


def test_check(selector):
    assert selector.check(SURE, TOOLS, "pay", ARGUMENTS).outcome == "call"
    assert selector.check(SURE, TOOLS, "pay", {}).missing == ("amount",)
    lax = ToolSelector(selector.client, gate=Gate(read=0, write=0, money=0))
    assert lax.check("给李雷 200 <look=0.6><pay=0.4>", TOOLS, "pay", ARGUMENTS).outcome == "confirm"
    with pytest.raises(InvalidArgumentError, match="must be called 'play', and 0 are"):
        selector.check(SURE, TOOLS, "play", {})
    with pytest.raises(InvalidArgumentError, match="arguments must be"):
        selector.check(SURE, TOOLS, "pay", "{}")


@pytest.mark.parametrize(
    ("value", "outcome"),
    [
        *[(value, "call") for value in (200.0, "200", 1250.5, "li lei", [{"to": "李雷"}], None, True)],
        *[(value, "confirm") for value in (9000, 20, "20", -200, 250.5, "Han Mei", [{"to": "韩梅"}])],
    ],
)
def test_money_moves_only_with_values_that_the_request_states(selector, value, outcome):
    selection = selector.check(SURE + " and $1,250.50 to Li Lei.", TOOLS, "pay", {"amount": value})
    assert (selection.outcome, selection.unstated) == (outcome, ("amount",) * (outcome == "confirm"))


@pytest.mark.parametrize(
    ("value", "stated"),
    [
        *[(value, True) for value in ("Joanna", "joanna@x.com", 'the "Zoë" fund', "Li", 0.5)],
        *[(value, False) for value in ("Ann", "anna@x.com", "joanna@x.co", "Zo", 50)],
    ],
)
def test_a_part_of_a_word_or_a_number_is_not_stated(value, stated):
    said = 'Send $.50 to\nJoanna (joanna@x.com) for the "Zoë" fund, 也给Li转'
    for request in said, [{"role": "user", "content": said}]:
        assert unstated({"to": value}, show(request, "request")) == (() if stated else ("to",))


def test_tool_of_reads_the_frameworks_tools():
    @tool("send", parse_docstring=True)
    def pay(payee: str, user: Annotated[str, InjectedToolArg], note: str = "") -> str:
        """Pay someone.

        Args:
            payee: Who is paid.
        """

    read = Tool.of(pay, "money")
    assert (read.name, read.description, read.required) == ("send", "Pay someone.", {"payee": "Who is paid."})
    assert read.source is pay
    schema = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
    assert Tool.of(StructuredTool(name="send", description="Send.", args_schema=schema)).required == {
        "to": ""
    }
    assert Tool.of(pydantic_ai.Tool(look, name="see")).required == {"payee": "", "amount": ""}


def test_langchain_answers_each_call_of_a_turn_on_its_own(selector):
    scene = Scene(selector, UNSURE)

    @tool
    def pay(payee: str, amount: int) -> str:
        """Pay."""
        return scene.pay(payee, amount)

    calls = [{"name": "pay", "args": {**ARGUMENTS, "amount": n}, "id": str(n)} for n in (1, 2)]
    model = ChatModel(messages=iter([AIMessage("", tool_calls=calls), "done"]))
    gate = for_langchain.JueceGate(selector, [look, Tool.of(pay, "write")])
    agent = create_agent(model, [look, pay], middleware=[gate], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    pauses = agent.invoke({"messages": [UNSURE]}, thread)["__interrupt__"]
    answers = {
        one.id: {"type": "approve" if one.value["args"]["amount"] == 2 else "reject"} for one in pauses
    }
    agent.invoke(Command(resume=answers), thread)
    assert [one["amount"] for one in scene.paid] == [2]


@pytest.mark.parametrize(("script", "pauses"), [(UNSURE, 1), (SURE + "<missing payee=0.9>", 0)])
def test_openai_agents_gate_a_streamed_run(selector, script, pauses):
    scene = Scene(selector, script)

    def pay(payee: str, amount: int) -> str:
        return scene.pay(payee, amount)

    async def main():
        tools = [agents.function_tool(look), Tool.of(agents.function_tool(pay), "money")]
        model = ScriptedModel([[function_call("pay", ARGUMENTS, call_id="1")], [assistant_message("done")]])
        agent = agents.Agent("test", model=model, tools=filter_tools(selector, tools))
        result = agents.Runner.run_streamed(agent, script)
        async for _ in result.stream_events():
            pass
        return result

    assert (len(asyncio.run(main()).interruptions), scene.paid) == (pauses, [])
