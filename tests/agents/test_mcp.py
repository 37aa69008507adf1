"""A real MCP client starts `juece mcp`, lists its tools and calls them."""

import asyncio
import json
import os
import subprocess

import mcp
import pytest
from click.testing import CliRunner

from juece_cli import main
from tests.servers import JUECE, ROOT, TINY

QUESTIONS = {
    "team": {"type": "choice", "instructions": "谁来处理？", "criteria": {"账务": "退款", "销售": ""}}
}
PLACES = {"text": "张伟明天去上海。", "types": {"人名": "人物的姓名", "城市": "地级行政区划"}}
WEATHER = {"name": "weather", "description": "Forecasts.", "inputSchema": {"type": "object"}}
PAY = {"type": "function", "function": {"name": "pay"}}


def session(arguments, *calls):
    async def main():
        command = [*JUECE[1:], "mcp", *map(str, arguments)]
        started = mcp.StdioServerParameters(command=JUECE[0], args=command, env=dict(os.environ))
        async with mcp.Client(started) as host:
            return (await host.list_tools()).tools, [await host.call_tool(*call) for call in calls]

    return asyncio.run(main())


def test_a_running_server_answers(server, client):
    bad = {
        "the call lacks questions": ("decide", {"state": "x", "questions": None}),
        "unknown field 'treshold'": ("extract", PLACES | {"treshold": 0.5}),
        "type must be noul": ("decide", {"state": "x", "questions": {"q": {"type": "yes"}}}),
        "the call lacks tools": ("select_tools", {"request": "x"}),
        "there is no tool 'label'": ("label", {}),
    }
    state = '{"looks like": "JSON"}'
    good = ("decide", {"state": state, "questions": QUESTIONS}), ("extract", PLACES)
    tools, (*refused, decided, found) = session(["--target", server.target], *bad.values(), *good)
    assert [tool.name for tool in tools] == ["decide", "extract", "select_tools"]
    for message, result in zip(bad, refused, strict=True):
        assert result.is_error and message in result.content[0].text
    expected = client.decide(state, QUESTIONS).answers["team"].probabilities
    assert decided.structured_content["answers"]["team"]["probabilities"] == pytest.approx(expected, abs=1e-5)
    assert json.loads(decided.content[0].text) == decided.structured_content
    spans = [entity["text"] for entity in found.structured_content["entities"]]
    assert spans == [entity.text for entity in client.extract(**PLACES).entities] != []


def test_tools_are_selected_from_a_catalogue_or_the_call(scripted, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps({"tools": [WEATHER, PAY]}), "utf-16")
    _, results = session(
        ["--target", scripted.target, "--tools", tmp_path / "tools.json"],
        ("select_tools", {"request": "<weather=3><pay=1>", "limit": 1}),
        ("select_tools", {"request": "<weather=3><pay=1>", "tools": [PAY]}),
        ("select_tools", {"request": "<no_tool=1>"}),
    )
    assert [result.structured_content["tools"] for result in results] == [
        [{"score": pytest.approx(0.75), "tool": WEATHER}],
        [{"score": pytest.approx(1), "tool": PAY}],
        [],
    ]


def test_a_shortlist_picks_the_tools_that_are_read(scripted, asked):
    tools = [WEATHER, *({"name": f"t{number}"} for number in range(100))]
    call = "select_tools", {"request": "forecasts", "tools": tools}
    _, (result,) = session(["--target", scripted.target, "--shortlist", "near"], call)
    assert result.structured_content["tools"][0]["tool"] == WEATHER
    assert [len(question.keys) for question in asked()] == [6]


NOISY = """
import os, juece_cli, juece_server.pipeline as module
load = module.Pipeline.from_pretrained
def noisily(*given, **options):
    print("loading"), os.write(1, b"loading\\n")
    return load(*given, **options, engine="tests.fake_engine")
module.Pipeline.from_pretrained = noisily
juece_cli.main()
"""


@pytest.mark.parametrize(("model", "said"), [(TINY, "probabilities"), (ROOT / "docs", "could not be loaded")])
def test_a_model_in_process_leaves_stdout_to_the_protocol(model, said, monkeypatch, tmp_path):
    monkeypatch.setenv("FAKE_ENGINE", str(tmp_path))
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    call = {"name": "decide", "arguments": {"state": "x", "questions": QUESTIONS}}
    command = [JUECE[0], "-c", NOISY, "mcp", model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as process:
        for number, (method, given) in enumerate([("initialize", hello), ("tools/call", call)]):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": given}
            process.stdin.write(json.dumps(message).encode() + b"\n")
            process.stdin.flush()
            reply = json.loads(process.stdout.readline())
        assert said in reply["result"]["content"][0]["text"]
        assert (process.communicate()[0], process.returncode) == (b"", 0)


def test_bad_settings_are_named(tmp_path):
    (tmp_path / "tools.json").write_text('{"name": "pay"}')
    odd = {"name": "pay", "parameters": {"required": ["to"], "properties": {"to": {"anyOf": 3}}}}
    (tmp_path / "odd.json").write_text(json.dumps([odd]))
    for message, arguments in {
        "anyOf must be an array": ["--tools", str(tmp_path / "odd.json")],
        "tools.json must be an array": ["--tools", str(tmp_path / "tools.json")],
        "give MODEL or --target": ["starter", "--target", "localhost:1"],
    }.items():
        assert message in CliRunner().invoke(main, ["mcp", *arguments]).stderr
