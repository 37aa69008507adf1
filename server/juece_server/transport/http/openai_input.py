"""OpenAI's messages and tool calls, each validated into the text or JSON that the model reads."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, GetPydanticSchema, ValidationError, WrapValidator

from juece.values import Json, show, text
from juece_server.fields import Fields
from juece_server.transport.http.body import NO_IMAGES


def otherwise(wanted: str, default: str = "") -> WrapValidator:
    """Word the refusal of a union that goes by `type`, which has this default."""

    def validate(given: object, pick: Callable[[object], Any]) -> Any:
        try:
            return pick({"type": default} | given if isinstance(given, dict) else given)
        except ValidationError as error:
            raise (error if error.errors()[0]["loc"] else ValueError(f"must be {wanted}")) from None

    return WrapValidator(validate)


def _text_or_list(entry: Any, read: Callable[[list[Any]], Json]) -> GetPydanticSchema:
    """A string stays as it is, and `read` is given a list of such entries."""
    listed = Annotated[list[entry], Field(fail_fast=True)]

    def validate(given: object, as_list: Callable[[object], Any]) -> Json:
        if not isinstance(given, str | list):
            raise ValueError("must be a string or an array")
        return text(given, "a text") if isinstance(given, str) else read(as_list(given))

    checked = Annotated[listed, WrapValidator(validate, json_schema_input_type=str | listed)]
    return GetPydanticSchema(lambda _, schema_of: schema_of(checked))


class TextPart(Fields, extra="ignore"):
    type: Literal["input_text", "output_text"]
    text: str


class Refusal(Fields, extra="ignore"):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class JsonPart(Fields, extra="ignore"):
    type: Literal["input_json"]
    data: Any = None

    @property
    def text(self) -> str:
        return show(self.data, "input_json")


Part = Annotated[
    TextPart | Refusal | JsonPart,
    Discriminator("type"),
    otherwise(f"input_text, output_text, refusal or input_json; {NO_IMAGES}"),
]
Content = Annotated[str, _text_or_list(Part, lambda parts: "\n".join(part.text for part in parts))]


class Message(Fields, extra="ignore"):
    type: Literal["message"] = "message"
    role: str
    content: Content


class FunctionCall(Fields, extra="ignore"):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class CustomToolCall(Fields, extra="ignore"):
    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    input: str


class ToolOutput(Fields, extra="ignore"):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Content


def _state(turns: list[Fields]) -> Json:
    """A conversation becomes JSON, in which no text can pass for another turn. One user message is text."""
    match turns:
        case [Message(role="user", content=content)]:
            return content
    return [{name: value for name, value in turn if (name, value) != ("type", "message")} for turn in turns]


Turn = Annotated[
    Message | FunctionCall | CustomToolCall | ToolOutput,
    Discriminator("type"),
    otherwise("a message, a tool call or its output", default="message"),
]
Input = Annotated[Any, _text_or_list(Turn, _state)]
