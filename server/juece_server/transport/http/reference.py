"""The OpenAPI description, and a page made from it that runs no script and loads nothing."""

import json
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any, get_type_hints

from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from juece_server.transport.http import reference_examples as examples
from juece_server.transport.http.api import TRANSLATIONS
from juece_server.transport.http.chinese_decision import Batch, Batched
from juece_server.transport.http.errors import form
from juece_server.transport.http.replies import Models

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_ABOUT = (
    "Decisions and extraction from one forward pass. Bodies are JSON of up to 4 MiB, plain or compressed "
    'with zstd or gzip. A server with API keys needs the header "Authorization: Bearer KEY".'
)
_OPERATIONS = {
    "/v1/systemone": "systemOne",
    "/healthz": "health",
    "/health": "status",
}  # the others go by their last word
_FAILURES = (
    "{} malformed, past a limit or beyond this model, 401 no key or a wrong one, 403 another site, "
    "408 a slow upload, 413 too large, 415 an unknown encoding, 429 busy (see Retry-After), "
    "500 the engine failed, 503 stopping or no engine."
)


@cache
def _description() -> Any:
    schemas: dict[str, Any] = {}

    def content(kind: Any, mode: Any = "serialization", example: Any = None) -> Any:
        more = {"example": example} if example else {}
        if kind is str:
            return {"text/plain": {"schema": {"type": "string"}, **more}}
        schema = TypeAdapter(kind).json_schema(mode=mode, ref_template="#/components/schemas/{model}")
        schemas.update(schema.pop("$defs", {}))
        return {"application/json": {"schema": schema, **more}}

    def operation(path: str, summary: str | None, reply: Any, example: Any = None, **more: Any) -> Any:
        error, invalid = form(path)
        refused = error.of("the server is stopping", 503).model_dump()
        responses = {
            "200": {"description": "Done.", "content": content(reply, example=example)},
            "default": {"description": _FAILURES.format(invalid), "content": content(error, example=refused)},
        }
        return {
            "operationId": _OPERATIONS.get(path, path.rpartition("/")[2]),
            "summary": summary,
            "responses": responses,
            **more,
        }

    paths = {}
    for path, kind in TRANSLATIONS.items():
        body = {"required": True, "content": content(kind, "validation", example=kind.example)}
        reply = get_type_hints(kind.reply)["return"]
        paths[path] = {"post": operation(path, kind.__doc__, reply, examples.reply(kind), requestBody=body)}
    body = {"required": True, "content": content(Batch, "validation", example=Batch.example)}
    paths["/v1/batch"] = {
        "post": operation("/v1/batch", Batch.__doc__, Batched, examples.batched(), requestBody=body)
    }
    paths["/v1/info"] = {"get": operation("/v1/info", "Describe the model, limits and counts.", dict)}
    paths["/health"] = {"get": operation("/health", "Give the status, and with a key the model.", dict)}
    paths["/v1/models"] = {
        "get": operation("/v1/models", "Name the served models.", Models, examples.models())
    }
    paths["/metrics"] = {"get": operation("/metrics", "Report the metrics of both ports.", str)}
    health = operation(
        "/healthz", "Say whether the server takes calls. Needs no key.", str, "SERVING", security=[]
    )
    health["responses"]["503"] = {"description": "NOT_SERVING", "content": content(str)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Juece over HTTP", "description": _ABOUT, "version": version("juece")},
        "security": [{"key": []}, {}],
        "paths": paths | {"/healthz": {"get": health}},
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}, "schemas": schemas},
    }


@cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False, indent=2)
    return environment.from_string(files(__package__).joinpath("reference.html").read_text("utf-8"))


# Not coroutines, so Starlette runs them on a thread, and the first one's work stalls no call.
def _openapi(_: Request) -> Response:
    return JSONResponse(_description())


def _page(request: Request) -> Response:
    page = _template().render(_description(), url=str(request.base_url).rstrip("/"))
    return HTMLResponse(page, headers={"content-security-policy": _POLICY})


ROUTES = [Route("/openapi.json", _openapi), Route("/docs", _page)]
