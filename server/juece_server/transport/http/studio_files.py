"""The Studio's page, scripts and scenarios, which need no key."""

from functools import cache
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from juece_server import studio
from juece_server.transport.http.errors import HttpError

_FOLDER = Path(studio.__file__).parent
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # With no policy allowed to make trusted types, the page cannot turn any string into markup or script.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-cache",
}


@cache
def _files() -> dict[str, Path]:
    return {path.name: path for path in (_FOLDER / "static").iterdir() if path.suffix in _MEDIA_TYPES}


@cache
def _read_scenarios() -> list[Any]:
    import yaml

    return [yaml.safe_load(path.read_bytes()) for path in sorted((_FOLDER / "scenarios").glob("*.yaml"))]


# Not coroutines, so Starlette runs them on a thread.
def _file(request: Request) -> Response:
    path = _files().get(request.path_params.get("name", "index.html"))
    if path is None:
        raise HttpError(404, "the Studio has no such file; its page is at /")
    return FileResponse(path, headers=_HEADERS, media_type=_MEDIA_TYPES[path.suffix])


def _scenarios(_: Request) -> Response:
    return JSONResponse(_read_scenarios(), headers=_HEADERS)


ROUTES = [Route("/", _file), Route("/studio/scenarios.json", _scenarios), Route("/studio/{name}", _file)]
