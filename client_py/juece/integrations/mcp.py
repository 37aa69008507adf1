"""An MCP server that offers decisions, extraction and tool selection. `juece mcp` runs it."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server

from juece.api import Api
from juece.errors import InvalidArgumentError, JueceError
from juece.questions import QUESTION_TYPES
from juece.tools import Tool, ToolSelector
from juece.tools.selector import LIMIT
from juece.values import mapping, quote

_QUESTION = {
    "type": "object",
    "properties": {
        "type": {"enum": list(QUESTION_TYPES), "description": "A noul is a yes-or-no question."},
        "instructions": {"type": "string", "description": "The question."},
        "criteria": {
            "anyOf": [{"type": "object"}, {"type": "array", "items": {"type": "string"}}],
            "description": "An object of each option's key and description. For a score, an array that "
            "describes the levels, lowest first. A noul needs none.",
        },
    },
    "required": ["type", "instructions"],
}
_TOOL = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "description": {"type": "string"}},
    "required": ["name"],
}


def server(client: Future[Api], catalogue: Sequence[Tool] = (), shortlist: str | None = None) -> Server:
    """It lists its tools while `client` is still loading, since hosts give a server little time to start."""

    def decide(api: Api, given: Mapping[str, Any]) -> dict[str, Any]:
        return api.decide(given["state"], given["questions"]).to_json()

    def extract(api: Api, given: Mapping[str, Any]) -> dict[str, Any]:
        return api.extract(given["text"], given["types"], threshold=given.get("threshold", 0)).to_json()

    def select_tools(api: Api, given: Mapping[str, Any]) -> dict[str, Any]:
        tools, limit = given.get("tools", catalogue), given.get("limit", LIMIT)
        matches = ToolSelector(api, shortlist=shortlist).rank(given["request"], tools, limit=limit)
        return {"tools": [{"score": match.score, "tool": match.tool.source} for match in matches]}

    work: dict[str, Callable[[Api, Mapping[str, Any]], dict[str, Any]]] = {
        function.__name__: function for function in (decide, extract, select_tools)
    }
    offered = {tool.name: tool for tool in _definitions(len(catalogue))}

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(offered.values()))

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in offered:
                raise InvalidArgumentError(f"there is no tool {quote(call.name)}, only {', '.join(offered)}")
            given = _checked(call.arguments or {}, offered[call.name].input_schema)
            api = await asyncio.shield(asyncio.wrap_future(client))
            result = json.dumps(await asyncio.to_thread(work[call.name], api, given), ensure_ascii=False)
        except JueceError as error:
            return types.CallToolResult(content=[types.TextContent(text=error.message)], is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(text=result)], structured_content=json.loads(result)
        )

    return Server("juece", version=version("juece"), on_list_tools=list_tools, on_call_tool=call_tool)


def _checked(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Only the names: the SDK checks the values. Agents often write null for what they leave out."""
    named = mapping(arguments, "the call", list(schema["properties"]))
    given = {name: value for name, value in named.items() if value is not None}
    if missing := [name for name in schema["required"] if name not in given]:
        raise InvalidArgumentError(f"the call lacks {' and '.join(missing)}")
    return given


def _definitions(catalogued: int) -> list[types.Tool]:
    def tool(name: str, description: str, *required: str, **properties: object) -> types.Tool:
        schema = {"properties": properties, "required": list(required), "additionalProperties": False}
        return types.Tool(
            name=name,
            description=description,
            input_schema={"type": "object", **schema},
            annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
        )

    return [
        tool(
            "decide",
            "Classify a text. Gives a probability for each answer to each question.",
            "state",
            "questions",
            state={"type": "string", "description": "The text that the questions are about."},
            questions={
                "type": "object",
                "additionalProperties": _QUESTION,
                "description": "Each question, under a name of your choice.",
            },
        ),
        tool(
            "extract",
            "Find names, amounts, times and other spans in a text, with their offsets and scores.",
            "text",
            "types",
            text={"type": "string"},
            types={
                "type": "object",
                "additionalProperties": {"type": "string"},
                "description": "The name and description of each kind of span to find.",
            },
            threshold={"type": "number", "description": "The lowest score to return, from 0 to 1."},
        ),
        tool(
            "select_tools",
            "Rank tools for a request, best first. Gives none if none fits. It calls no tool."
            + (f" Leave out `tools` to search a catalogue of {catalogued:,}." if catalogued else ""),
            *(["request"] if catalogued else ["request", "tools"]),
            request={"type": "string", "description": "What the user wants, in their words."},
            tools={"type": "array", "items": _TOOL},
            limit={"type": "integer", "description": f"The most tools to return; {LIMIT} by default."},
        ),
    ]
