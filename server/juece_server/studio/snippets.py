"""A call as code to paste: Python, curl and grpcurl."""

import json
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict

from juece.requests import NO, YES, Ask, DecideRequest, ExtractRequest, Request, TournamentRequest
from juece.wire import RPCS, SERVICE

WIDTH = 72
# A key is never written out, so that a snippet can be shared. The SDK reads the same variable.
_KEY = '-H "Authorization: Bearer $JUECE_API_KEY"'


class Reach(NamedTuple):
    """How a client gets to this server."""

    url: str  # of the route
    target: str
    tls: bool
    key: bool
    certificate: bool


class _Built(NamedTuple):
    """A call in Python source."""

    name: str
    arguments: list[Any]
    keywords: Mapping[str, Any] = {}


def snippets(request: Request, body: Mapping[str, Any], reach: Reach) -> dict[str, str]:
    if not request.model:  # the page always names one, but a server's only model needs no name
        body = {name: value for name, value in body.items() if name != "model"}
    return {
        "python": _python(request, body, reach),
        "curl": _curl(body, reach),
        "grpcurl": _grpcurl(request, reach),
    }


def own_options(ask: Ask) -> dict[str, str]:
    """Without what stands for a noul's absent criteria."""
    absent = {("false", NO), ("true", YES)} if ask.type == "noul" else set()
    return dict(option for option in ask.options if option not in absent)


def _curl(body: Mapping[str, Any], reach: Reach) -> str:
    return _command(
        f"curl --url {shlex.quote(reach.url)}",
        reach.certificate and "--cert client.pem --key client.key",
        reach.key and _KEY,
        "-H 'Content-Type: application/json'",
        f"-d {_quoted_json(body)}",
    )


def _grpcurl(request: Request, reach: Reach) -> str:
    rpc = RPCS[type(request)]
    return _command(
        "grpcurl" if reach.tls else "grpcurl -plaintext",
        reach.certificate and "-cert client.pem -key client.key",
        reach.key and _KEY,
        f"-d {_quoted_json(MessageToDict(rpc.write_request(request)))}",
        f"{shlex.quote(reach.target)} {SERVICE}/{rpc.name}",
    )


def _command(*parts: str | bool) -> str:
    return " \\\n  ".join(part for part in parts if isinstance(part, str))


def _quoted_json(value: object) -> str:
    return shlex.quote(json.dumps(value, ensure_ascii=False, indent=2))


def _python(request: Request, body: Mapping[str, Any], reach: Reach) -> str:
    def given(*names: str) -> dict[str, Any]:
        return {name: body[name] for name in (*names, "model") if body.get(name) is not None}

    asks: tuple[Ask, ...] = ()
    match request:
        case DecideRequest(questions=asks):
            arguments = [body.get("state"), {ask.name: _question(ask) for ask in asks}]
            call = _Built("client.decide", arguments, given("types", "text", "threshold", "orders"))
        case TournamentRequest(question=ask):
            asks, arguments = (ask,), [body["state"], _question(ask)]
            rules = given("group_size", "keep", "seed", "shortlist", "finalists", "otherwise")
            call = _Built("client.tournament", arguments, rules)
        case ExtractRequest():
            call = _Built("client.extract", [body["text"], body["types"]], given("threshold"))
        case _:
            call = _Built("client.fill_slots", [body["query"], body["schema"]], given("threshold"))
    names = {"Client", *(ask.type.title() for ask in asks)}
    security: dict[str, Any] = {"tls": True} if reach.tls else {}
    if reach.certificate:
        names.add("Tls")
        security = {"tls": _Built("Tls", [], {"cert": "client.pem", "key": "client.key"})}
    return (
        f"from juece import {', '.join(sorted(names))}\n\n"
        + ("# The client reads its key from JUECE_API_KEY.\n" if reach.key else "")
        + f"with {_source(_Built('Client', [reach.target], security))} as client:\n"
        + f"    result = {_source(call, '    ')}\n"
        + "print(result)"
    )


def _question(ask: Ask) -> _Built:
    criteria = own_options(ask) if ask.type == "noul" else ask.criteria
    thresholds = {"thresholds": dict(ask.thresholds)} if ask.thresholds else {}
    return _Built(ask.type.title(), [ask.instructions, *filter(None, [criteria])], thresholds)


def _source(value: object, indent: str = "") -> str:
    inner = indent + "    "
    match value:
        case _Built(name, arguments, keywords):
            opening, closing = f"{name}(", ")"
            parts = [_source(one, inner) for one in arguments]
            parts += [f"{key}={_source(one, inner)}" for key, one in keywords.items()]
        case dict():
            opening, closing = "{", "}"
            parts = [f"{_source(key)}: {_source(one, inner)}" for key, one in value.items()]
        case list():
            opening, closing, parts = "[", "]", [_source(one, inner) for one in value]
        case str():
            return json.dumps(value, ensure_ascii=False)  # Python reads every escape that this writes
        case _:
            return repr(value)
    if len(joined := ", ".join(parts)) + len(inner) <= WIDTH and "\n" not in joined:
        return opening + joined + closing
    return "".join([opening, "\n", *(f"{inner}{part},\n" for part in parts), indent, closing])
