import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import juece
from juece import Client, FailedPreconditionError, InvalidArgumentError, Noul
from juece.tables import frames
from tests.labelling.conftest import QUESTIONS
from tests.labelling.topics import EVERY, TEAM, Model

TEXTS = ["my invoice", None, "a crash", "my invoice", "refuse"]


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(frames, "PAGE", 2)


@pytest.mark.parametrize(
    "index", [[7, 7, 3, 1, 0], pd.MultiIndex.from_arrays([list("aabbc"), [1, 1, 2, 3, 4]], names=["a", "b"])]
)
def test_pandas_keeps_its_index_and_columns(index):
    frame = pd.DataFrame({"body": TEXTS, 3: pd.Categorical(list("xyxyx"))}, index=index)
    before, model = frame.copy(), Model()
    labelled = juece.label(frame, EVERY, model, text="body")
    assert (
        frame.equals(before) and labelled.index.identical(frame.index) and labelled[["body", 3]].equals(frame)
    )
    assert labelled.team.fillna("").tolist() == ["billing", "", "faults", "billing", ""]
    assert labelled.error.dropna().tolist() == ["there is no text in 'body'", "too long"]
    assert [str(labelled[name].dtype) for name in ("urgent", "anger", "anger_level")] == [
        "boolean",
        "float64",
        "Int64",
    ]
    assert model.asked.count("my invoice") == 1


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_gets_what_a_file_gets(desk, library):
    desk.put('{"text": "a"}\n{"text": null}\n{"text": "中"}\n', "in.jsonl")
    desk.label("--band", "spam", 0.2, 0.8, source="in.jsonl", output="out.jsonl", status=3)
    frame = library.DataFrame({"text": ["a", None, "中"]})
    with Client(desk.target) as client:
        labelled = juece.label(frame, {"spam": Noul("Is it spam?")}, client, bands={"spam": (0.2, 0.8)})
        empty = juece.label(frame[:0], desk / "task.json", client)
    assert type(labelled) is type(frame) and list(empty.columns)[:2] == ["text", "spam"] and not len(empty)
    assert (pl.from_pandas(labelled) if library is pd else labelled).to_dicts() == desk.rows("out.jsonl")


@pytest.mark.parametrize("library", [pd, pl])
def test_spans_are_lists(client, library):
    text, types = "我在北京被重复扣款", {"城市": "地级行政区划"}
    labelled = juece.label(library.DataFrame({"text": [None, None, text]}), {"types": types}, client)
    found = [span["text"] for span in labelled["entities"].to_list()[2]]
    assert found and found == [span.text for span in client.extract(text, types).entities]


def test_an_interrupted_call_goes_on(tmp_path):
    frame, model, state = pl.DataFrame({"text": list("abcd")}), Model(most=2), tmp_path / "state"
    with pytest.raises(FailedPreconditionError, match="stopped"):
        juece.label(frame, TEAM, model, state=state)
    with pytest.raises(FailedPreconditionError, match="the task has changed"):
        juece.label(frame, QUESTIONS, model, state=state)
    model.most = None
    for _ in range(2):
        assert juece.label(frame, TEAM, model, state=state).equals(juece.label(frame, TEAM, Model()))
    assert model.asked == list("abcd")


def test_a_text_read_in_windows_says_so(capsys):
    labelled = juece.label(pl.DataFrame({"text": ["a", "long long", None]}), TEAM, Model())
    assert labelled["read_in_windows"].to_list() == [None, 2, None]
    assert "read in windows: 1" in capsys.readouterr().err


@pytest.mark.parametrize("library", [pd, pl])
def test_evaluation(client, library):
    task = {"q": EVERY["about"], "s": QUESTIONS["spam"]}
    answers = [client.decide(text, task).answers for text in "ab"]
    tags = [list(one["q"].tags) for one in answers]
    frame = library.DataFrame(
        {
            "text": list("abc"),
            "q": [*(map(np.array, tags) if library is pd else tags), None],
            "truth": [float(answers[0]["s"].noul > 0.5), float(answers[1]["s"].noul < 0.5), np.nan],
        }
    )
    scores = juece.evaluate(frame, task, client, gold={"s": "truth"})["by_question"]
    assert (scores["q"]["accuracy"], scores["s"]["accuracy"]) == (1, 0.5)


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (pd.Series(["a"]), {}, "to_frame"),
        (pl.LazyFrame({"text": ["a"]}), {}, "collect"),
        (["a"], {}, "not list"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), {}, "2 columns"),
        (pd.DataFrame({"text": ["a"], "team": ["b"]}), {}, "`prefix`"),
        (pd.DataFrame({"a": ["a"], "b": ["b"]}), {}, "name the column"),
        (pd.DataFrame({"text": ["a"]}), {"agreement": 95}, "below 1"),
    ],
)
def test_refusals(rows, options, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        juece.label(rows, TEAM, Model(), **options)


def test_the_import_needs_no_extra():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['numpy', 'yaml', 'tqdm', 'pandas']));"
        "from juece import *; import juece; juece.label"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "juece.label needs the 'data' extra" in done.stderr
