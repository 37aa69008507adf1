import json
from contextlib import closing
from http.client import HTTPConnection

import httpx2

QUESTIONS = {"q": {"type": "noul", "instructions": "?"}}
BODY = {"state": "x", "questions": QUESTIONS}


def connect(server, **options):
    return httpx2.Client(base_url=server.url, trust_env=False, timeout=60, **options)


def begin(server, body=BODY, headers=None, path="/v1/systemone"):
    """Send a request, or only its start, and leave the connection open."""
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", path, body and json.dumps(body), headers or {})
    return closing(connection)


def message(response):
    """An error's text, in whichever form the route has."""
    match response.json():
        case {"detail": [{"msg": text}] | {"message": text} | text} | {"error": {"message": text}}:
            return text
    raise AssertionError(f"not an error: {response.text}")
