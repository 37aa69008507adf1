"""One form for functions, OpenAI tool schemas, MCP tools and the frameworks' tools."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Literal, TypeAlias

from juece.errors import InvalidArgumentError
from juece.values import mapping, quote, sequence, text, wrong_type

Tier: TypeAlias = Literal["read", "write", "money"]
TIERS: tuple[Tier, ...] = ("read", "write", "money")  # the strictest last

_SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema", "params_json_schema", "parameters_json_schema")


@dataclass(frozen=True, slots=True, eq=False)
class Tool:
    """What the model reads of a tool. Two tools are never equal, even if they have the same name."""

    name: str
    description: str = ""
    _: KW_ONLY
    required: Mapping[str, str] = field(default_factory=dict)  # parameters, with their descriptions
    tier: Tier | None = None
    source: Any = field(default=None, repr=False)  # what this was made from

    def __post_init__(self) -> None:
        if not text(self.name, "a tool's name").strip():
            raise InvalidArgumentError("a tool's name must not be empty")
        where = f"tool {quote(self.name)}"
        text(self.description, f"{where}: description")
        for name, about in mapping(self.required, f"{where}: required").items():
            text(about, f"{where}: parameter {quote(text(name, f'{where}: a parameter'))}")
        if self.tier not in (*TIERS, None):
            raise InvalidArgumentError(f"{where}: tier must be read, write or money, not {quote(self.tier)}")

    @staticmethod
    def of(source: object, tier: Tier | None = None) -> "Tool":
        """Read a function, an OpenAI tool schema, an MCP tool or a framework's tool, and declare its tier.

        An MCP tool's `readOnlyHint` declares nothing, since any server can claim it.
        """
        if isinstance(source, Tool):
            return source if tier is None else replace(source, tier=tier)
        definition = getattr(source, "tool_def", source)  # where a Pydantic AI tool keeps its schema
        if isinstance(source, Mapping):
            name, description, required = _from_schema(
                mapping(source.get("function", source), "function").get
            )
        elif hasattr(source, "tool_call_schema"):
            name, description, required = _from_langchain(source)
        elif any(hasattr(definition, key) for key in _SCHEMA_FIELDS):
            name, description, required = _from_schema(lambda key: getattr(definition, key, None))
        elif callable(source):
            name, description, required = _from_function(source)
        else:
            raise wrong_type(source, "a tool", "a function, an OpenAI tool schema or an MCP tool")
        return Tool(name, description or "", required=required, tier=tier, source=source)


def _from_function(function: Callable[..., object]) -> tuple[str, str | None, dict[str, str]]:
    inner = function.func if isinstance(function, partial) else function
    required = {
        name: ""
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    return getattr(inner, "__name__", type(inner).__name__), inspect.getdoc(inner), required


def _from_langchain(tool: Any) -> tuple[str, str | None, dict[str, str]]:
    """Its `tool_call_schema` leaves out the arguments that LangChain injects."""
    schema = tool.tool_call_schema
    parameters = schema if isinstance(schema, Mapping) else schema.model_json_schema()
    return _from_schema({"name": tool.name, "description": tool.description, "parameters": parameters}.get)


def _from_schema(get: Callable[[str], Any]) -> tuple[str, str | None, dict[str, str]]:
    where = f"tool {quote(get('name'))}: parameters"
    schema = mapping(next(filter(None, map(get, _SCHEMA_FIELDS)), {}), where)
    properties = mapping(schema.get("properties") or {}, f"{where}: properties")
    required = {}
    for name in sequence(schema.get("required") or (), f"{where}: required"):
        given = properties.get(text(name, f"{where}: a required name"))
        parameter = given if isinstance(given, Mapping) else {}  # `true` is a schema too
        if not _is_optional(parameter):
            required[name] = parameter.get("description") or ""
    return get("name"), get("description"), required


def _is_optional(parameter: Mapping[str, Any]) -> bool:
    """OpenAI's strict mode lists every parameter as required, and lets the optional ones be null."""
    types = parameter.get("type")
    nullable = isinstance(types, list) and "null" in types
    forms = sequence(parameter.get("anyOf") or (), "a parameter's anyOf")
    return nullable or "default" in parameter or {"type": "null"} in forms
