"""What callers write is used or refused, the same way by every path."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from juece import InvalidArgumentError, Noul
from juece.requests import as_ask, as_state
from juece.routing import Cascade, Confident, Stage
from juece.task_file import load_task
from tests.http.calling import connect

QUESTIONS = {"q": Noul("坏了吗？")}
MEANT = {"true": "东西坏了", "false": "一切正常"}


@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("True", "False"), ("YES", "false"), (True, False)])
def test_a_nouls_criteria_are_read_alike_by_the_sdk_http_and_a_task(server, client, tmp_path, yes, no):
    question = {"type": "noul", "instructions": "坏了吗？", "criteria": {yes: "东西坏了", no: "一切正常"}}
    expected = client.decide("雨", {"q": Noul("坏了吗？", MEANT)}).answers["q"].noul
    assert abs(expected - client.decide("雨", QUESTIONS).answers["q"].noul) > 1e-3
    assert client.decide("雨", {"q": question}).answers["q"].noul == pytest.approx(expected, abs=1e-4)
    with connect(server) as http:
        reply = http.post("/v1/decide", json={"state": "雨", "questions": {"q": question}}).json()
    assert reply["answers"]["q"]["noul"] == pytest.approx(expected, abs=1e-4)
    (tmp_path / "task.json").write_text(json.dumps({"questions": {"q": question}}))
    assert load_task(tmp_path / "task.json").asks == (as_ask("q", Noul("坏了吗？", MEANT)),)


@pytest.mark.parametrize(
    ("criteria", "cause"),
    [
        ({"maybe": "x", "false": ""}, "unknown field 'maybe'"),
        ({"ture": "x"}, "unknown field 'ture'"),
        ({"true": "x", "Yes": "y"}, "'true' is given twice"),
    ],
)
def test_other_criteria_are_refused(server, client, criteria, cause):
    question = {"type": "noul", "instructions": "?", "criteria": criteria}
    with pytest.raises(InvalidArgumentError, match=cause):
        client.decide("x", {"q": question})
    with connect(server) as http:
        reply = http.post("/v1/decide", json={"state": "x", "questions": {"q": question}})
    assert reply.is_client_error and cause in reply.text


def test_a_misspelt_field_of_a_schema_is_refused(client):
    with pytest.raises(InvalidArgumentError, match="unknown field 'instruction'"):
        client.fill_slots("x", {"instruction": "?", "intents": {"a": {}}})


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_a_table_is_not_taken_for_a_list_of_its_columns(client, make):
    table = make({"text": ["雨", "雪"]})
    for api in (client, Cascade(Stage(client, Confident("q", 0.5)))):
        with pytest.raises(InvalidArgumentError, match=r'frame\["text"\].*to_dict\("records"\)'):
            list(api.decide_stream(table, QUESTIONS))


def test_the_ways_that_the_refusal_names_work(client):
    frame = pd.DataFrame({"text": ["雨", "雪"], "count": [1, 2]})
    for inputs in (frame["text"], frame.to_dict("records"), pa.table(frame).to_pylist()):
        assert [item.error for item in client.decide_stream(inputs, QUESTIONS)] == [None, None]


def test_numpys_values_read_as_pythons():
    state = {"n": np.int64(3), "x": np.float32(0.1), "ok": np.bool_(True), "rows": np.eye(2, dtype=np.uint8)}
    assert as_state(state) == '{"n":3,"x":0.1,"ok":true,"rows":[[1,0],[0,1]]}'


@pytest.mark.parametrize("value", [np.float32("nan"), np.datetime64(0, "ns"), pd.Series({"a": 1})])
def test_what_would_lose_its_meaning_is_refused(value):
    with pytest.raises(InvalidArgumentError, match="not a JSON value"):
        as_state({"value": value})
