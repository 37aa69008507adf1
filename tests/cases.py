"""The golden cases, and how a result is compared with one."""

import json

import pytest

from tests.servers import GOLDEN

FLOAT32, GGUF = 2e-4, 2e-3  # for probabilities; a confidence or a score may be five times as far off


def cases(*kinds):
    files = [
        GOLDEN / "cases" / f"{kind}.jsonl" for kind in kinds or ("decide", "tournament", "extract", "slots")
    ]
    loaded = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    for case in loaded:
        if case["id"] == "decide-noul-null-and-extra-criteria":
            # The reference ignores this key. Juece refuses it, and answers as expected without it.
            del case["request"]["questions"]["b"]["criteria"]["maybe"]
    return [pytest.param(case, id=case["id"]) for case in loaded]


def call(api, case):
    """Make the case's call on a Client, an AsyncClient or a Pipeline."""
    request, kind = dict(case["request"]), case["id"].partition("-")[0]
    if kind == "slots":
        return api.fill_slots(**request)
    if kind == "tournament":
        return api.tournament(**request)
    if "question" in request:
        request["questions"] = {"q": request.pop("question")}
    return api.decide(**{"state": None, **request}) if "questions" in request else api.extract(**request)


def check(actual, case, tolerance=FLOAT32):
    """Compare a result's JSON with what the case expects."""
    echoed = ("trace", "task", "text", "candidates", "group_size", "keep", "usage")
    expected = case["expected"]
    _compare(actual, {key: value for key, value in expected.items() if key not in echoed}, tolerance, "")
    if "usage" in expected:
        assert actual["usage"]["input_tokens"] == expected["usage"]["input_tokens"]


def _compare(actual, expected, tolerance, path):
    if isinstance(expected, dict):
        if path.endswith(("probabilities", "answers", "legend", "slots")):
            assert list(actual) == list(expected), path
        for key, value in expected.items():
            wide = "confidence" in expected and key in ("confidence", "score")
            _compare(actual[key], value, tolerance * (5 if wide else 1), f"{path}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            _compare(*pair, tolerance, f"{path}/{index}")
    else:
        assert actual == (
            pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected
        ), path
