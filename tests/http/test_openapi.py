"""The OpenAPI description is true, and its page stands alone."""

import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from juece_server.transport.http.api import TRANSLATIONS

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_5xx_and_no_undescribed_reply(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = ["--checks", CHECKS, "--phases", "examples,fuzzing", "--max-examples", "20", "--seed", "0"]
    done = subprocess.run(
        [*command, *options, "--suppress-health-check", "all"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={**os.environ, "no_proxy": "127.0.0.1"},
    )
    assert done.returncode == 0, done.stdout


def shape(value):
    """The fields of a reply, but for those in lists, whose lengths depend on the model."""
    if not isinstance(value, dict):
        return "number" if isinstance(value, int | float) else type(value)
    return {key: key == "slots" or shape(inner) for key, inner in value.items()}


def test_the_page_has_a_working_example_for_each_route(http):
    page = html.unescape(http.get("/docs").text)
    examples = dict(re.findall(r"curl http://[\d.:]+(\S+) .*?-d '(.*?)'", page, re.DOTALL))
    assert set(examples) == {*TRANSLATIONS, "/v1/batch"}
    shown = re.findall(r"curl .*?An example\">(.*?)</pre>", page, re.DOTALL)
    for (path, body), reply in zip(examples.items(), map(json.loads, shown), strict=True):
        response = http.post(path, json=json.loads(body))
        assert response.status_code == 200 and shape(reply) == shape(response.json()), path


def test_the_page_loads_nothing_from_elsewhere(http):
    response = http.get("/docs")
    assert "default-src 'none'" in response.headers["content-security-policy"]
    anchors = {f"#{name}" for name in re.findall(r' id="(.*?)"', response.text)}
    assert set(re.findall(r'(?:href|src)="(.*?)"', response.text)) - anchors == {"data:,", "openapi.json"}
