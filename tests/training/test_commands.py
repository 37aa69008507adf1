"""Train, calibrate, export and serve, on the tiny Qwen3.5 checkpoint."""

import json
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from juece import Choice, JueceError
from juece.evaluation import metrics
from juece.evaluation.predict import predict
from juece.evaluation.records import read_records
from juece.files import recover, replacing
from juece.task_file import load_task
from juece_server import Pipeline
from juece_server.engines.torch import cpu
from juece_server.engines.torch.adapter import Adapter
from juece_server.model.errors import LoadError
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from juece_server.model.span_head import load_head
from juece_train.corpus import Part
from juece_train.run import Run
from tests.servers import JUECE, TINY, TINY_GGUF, Server, until
from tests.training.conftest import QUICK, juece, rows, write


def weights(folder):
    return load_file(folder / "adapter_model.safetensors") | load_file(folder / "span_head.safetensors")


def config(folder):
    return json.loads((folder / "decision_config.json").read_text())


@pytest.fixture(scope="module")
def calibrated(trained):
    best = trained[0] / "best"
    (best / "decision_config.json").write_text(
        json.dumps(config(best) | {"temperature": 0.1})
    )  # far too sure
    assert "Temperature 0.1 ->" in juece("calibrate", best, "--threads", 1, "--precision", "float32")
    return best


def test_a_run_says_what_it_did_and_keeps_its_models(trained):
    run, _, said = trained
    assert "72 for training, 24 for selection, 24 for calibration" in said
    assert "Prompt: question-first" in said and config(run / "best")["prompt_version"] == "question-first-v1"
    assert config(run / "last")["temperature"] == 1  # the base's was fitted to the other prompt
    assert {"best", "last", "step-10", "curves.png"} <= {path.name for path in run.iterdir()}


@pytest.mark.parametrize("form", ["safetensors", "gguf-bf16", "gguf-q8_0"])
def test_an_export_serves_what_was_learnt(calibrated, tmp_path, form):
    model = tmp_path / "model"
    juece("export", calibrated, "--output", model, "--format", form, "--threads", 1)
    assert config(model)["temperature"] == config(calibrated)["temperature"] != 1
    assert len({path.stat().st_mode for path in model.iterdir()}) == 1
    assert "tiny-unified" in (model / "README.md").read_text()
    path, _, task = write(tmp_path, rows(40, seed=1))
    with Server(model, "--threads", 1) as server, server.client() as client:
        run = predict(client, list(read_records(path, load_task(task))))
    assert (
        metrics.decision_metrics([one for one in run.decisions if one.ask.name == "urgent"])["accuracy"] > 0.9
    )
    assert metrics.span_metrics(run.extractions)["span_f1"] > 0.7
    if form == "safetensors":
        exported, published = (load_file(folder / "model.safetensors") for folder in (model, TINY))
        assert {n: t.dtype for n, t in exported.items()} == {n: t.dtype for n, t in published.items()}


def test_gguf_holds_the_tensors_of_llama_cpps_own_converter(tmp_path):
    base = shutil.copytree(TINY, tmp_path / "base")
    (base / "LICENSE").write_text("terms")
    juece("export", base, "--output", tmp_path / "out", "--format", "gguf-bf16", "--threads", 1)
    assert (tmp_path / "out" / "LICENSE").read_text() == "terms"
    ours, theirs = (
        {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}
        for path in (tmp_path / "out" / "out-BF16.gguf", TINY_GGUF / "tiny-F32.gguf")
    )
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        np.testing.assert_allclose(ours[name], tensor, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("Adapter", lambda _: Adapter(None)),
        ("load_head", lambda *given: {name: np.array(-tensor) for name, tensor in load_head(*given).items()}),
    ],
)
def test_an_export_that_answers_differently_is_not_written(calibrated, tmp_path, monkeypatch, name, fault):
    monkeypatch.setattr(f"juece_train.exporting.weights.{name}", fault)
    said = juece("export", calibrated, "--output", tmp_path / "out", "--threads", 1, fails=True)
    assert "too much" in said and not list(tmp_path.iterdir())


def test_calibration_finds_the_temperature_of_a_tournament_in_any_model(tmp_path):
    """The labels are the model's own probabilities at another temperature."""
    model = shutil.copytree(TINY, tmp_path / "model")
    (model / "decision_config.json").write_text(json.dumps(config(TINY) | {"temperature": 2.5}))
    criteria = {f"k{number}": "" for number in range(28)}
    states = [f"第{number}条" for number in range(20)]
    with Pipeline.from_pretrained(model, precision="float32", threads=1) as pipeline:
        items = list(pipeline.decide_stream(states, {"q": Choice("?", criteria)}))
    questions = {"q": {"type": "choice", "instructions": "?", "criteria": criteria}}
    records = [
        {"state": state, "questions": questions, "gold": {"q": item.unwrap().answers["q"].probabilities}}
        for state, item in zip(states, items, strict=True)
    ]
    juece("calibrate", TINY, write(tmp_path, records)[0], "--output", tmp_path / "out", *QUICK[2:])
    assert config(tmp_path / "out") == config(TINY) | {"temperature": pytest.approx(2.5, rel=0.05)}
    assert config(TINY)["temperature"] == 1.37


def test_calibration_leaves_out_what_training_and_selection_saw(trained, tmp_path):
    run, arguments, _ = trained
    said = juece("calibrate", run / "last", *arguments[1:4], "--output", tmp_path / "out", *QUICK[2:])
    held = Run(run).corpus()
    decisions = sum(len(record.gold) for record in held.read(held.numbers(Part.CALIBRATION)))
    assert "parent: 96" in said and f"on {decisions} decisions" in said


def test_no_model_of_a_run_is_scored_on_the_rows_that_it_learnt(trained, tmp_path):
    run, arguments, _ = trained
    options = ("--epochs", 0.1, "--validations", 1, "--base", run / "best", "--output", tmp_path / "more")
    juece("train", *write(tmp_path, rows(20, seed=1)), *QUICK, *options)
    juece("export", tmp_path / "more" / "last", "--output", tmp_path / "model", "--threads", 1)
    corpus, task = Run(run).corpus(), load_task(arguments[3])
    held_out = {record.state for part in (Part.SELECTION, Part.CALIBRATION) for record in corpus.part(part)}
    with Pipeline.from_pretrained(tmp_path / "model", threads=1) as pipeline:
        scored = predict(pipeline, list(read_records(arguments[1], task))).decisions
    assert {decision.text for decision in scored} == held_out


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """The arguments of a run of a few steps with RLCD, and its result in one process."""
    folder = tmp_path_factory.mktemp("short")
    options = ("--epochs", 1, "--rlcd", "--batch-tokens", 150, "--validations", 1, "--rank", 2)
    arguments = ("train", *write(folder, rows(40)), *QUICK, *options)
    juece(*arguments, "--output", folder / "run", "--keep-every", 1)
    return tuple(map(str, arguments)), folder / "run"


def test_a_killed_run_resumes_exactly_and_two_processes_make_the_same_updates(short, tmp_path):
    arguments, whole = short
    killed, spread = tmp_path / "killed", tmp_path / "spread"
    with subprocess.Popen([*JUECE, *arguments, "--output", killed, "--save-every", "1"]) as process:
        until(lambda: (killed / "last").exists() or process.poll() is not None, 200)
        process.kill()
    assert not (killed / "best").exists()
    shutil.copytree(killed, spread)

    assert "from step 0" not in juece(*arguments, "--output", killed, "--resume")
    expected = weights(whole / "last")
    torch.testing.assert_close(weights(killed / "last"), expected, rtol=0, atol=0)

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    options = ["--output", spread, "--resume", "--recompute", "--pass-tokens", "1"]
    subprocess.run([*torchrun, "--nproc-per-node", "2", "-m", "juece", *arguments, *options], check=True)
    actual, first = weights(spread / "last"), weights(whole / "step-1")
    error, moved = (torch.cat([(w[n] - expected[n]).flatten() for n in w]).norm() for w in (actual, first))
    assert error < 1e-3 * moved
    ours, theirs = (json.loads((run / "last" / "progress.json").read_text()) for run in (spread, whole))
    assert ours["losses"] == pytest.approx(theirs["losses"], rel=1e-4)
    assert ours["validations"][1]["loss"] == pytest.approx(theirs["validations"][1]["loss"], rel=1e-4)


def test_a_run_is_neither_overwritten_nor_resumed_with_changes(short, tmp_path):
    arguments, run = short
    before = weights(run / "last")
    assert "add --resume" in juece(*arguments, "--output", run, fails=True)
    assert "--epochs was 1.0, not 2.0" in juece(
        *arguments, "--output", run, "--resume", "--epochs", 2, fails=True
    )
    other = ("train", *write(tmp_path, rows(40, seed=1)), *arguments[4:])
    assert "records have changed" in juece(*other, "--output", run, "--resume", fails=True)
    assert "other files" in juece(*arguments, "--output", tmp_path, fails=True)
    assert "exists already" in juece("export", run / "best", "--output", tmp_path, fails=True)
    torch.testing.assert_close(weights(run / "last"), before, rtol=0, atol=0)


def test_training_goes_on_from_an_adapter_and_counts_long_records(trained, tmp_path):
    long = [{"text": f"{n}" + "很长" * 200, "gold": {"urgent": True}} for n in range(3)]
    data = write(tmp_path, [*rows(20), *long])
    options = ("--base", trained[0] / "last", "--learning-rate", 1e-9, "--head-learning-rate", 1e-9)
    more = ("--epochs", 1, "--validations", 1, "--max-length", 150, "--hold-out", 0.01)
    assert "too long: 3" in juece("train", *data, *QUICK, *options, *more, "--output", tmp_path / "run")
    torch.testing.assert_close(weights(tmp_path / "run" / "last"), weights(trained[0] / "last"))


@pytest.mark.parametrize(
    ("records", "options", "named"),
    [
        ([*rows(9), {"text": "a", "gold": {"team": "x"}}], (), "row 10"),
        (list(rows(2)), (), "too few"),
        (list(rows(9)), ("--repeat", "other=2"), "the sources are"),
        (list(rows(9)), ("--epochs", "nan"), "finite"),
        (list(rows(9)), ("--base", TINY_GGUF), "GGUF"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, records, options, named):
    run = tmp_path / "run"
    assert named in juece("train", *write(tmp_path, records), *QUICK, *options, "--output", run, fails=True)
    assert not list(run.glob("*"))


def test_a_folder_is_whole_after_any_failure(tmp_path):
    folder = tmp_path / "best"
    with replacing(folder, folder=True) as draft:
        (draft / "a").write_text("whole")
    with pytest.raises(JueceError, match="full"), replacing(folder, folder=True) as draft:
        (draft / "b").touch()
        raise OSError("the disk is full")
    folder.rename(tmp_path / ".best.juece-old")  # as a kill between the two renames leaves it
    recover(folder)
    assert [path.name for path in tmp_path.rglob("*")] == ["best", "a"]


@pytest.fixture(scope="module")
def glossed(tmp_path_factory):
    """A finished run with characters of its own, in int8 where the CPU has it."""
    folder = tmp_path_factory.mktemp("glossed")
    glossary = folder / "glossary.csv"
    glossary.write_text("Words\n\nCharacter;Meaning\n故;fault\n障;block\n\n杭;city\n·;.\n", "utf-16")
    options = ("--epochs", 3, "--learning-rate", 0.004, "--hold-out", 0.2, "--no-echo", "--validations", 1)
    more = ("--batch-tokens", 200, "--head-learning-rate", 0.001, "--glossary", glossary)
    arguments = ("train", *write(folder, rows(120)), *QUICK, *options, *more)
    arguments += ("--precision", "int8") * cpu.HAS_INT8
    juece(*arguments, "--output", folder / "run")
    return folder / "run" / "best", arguments


@pytest.mark.parametrize("form", [None, "safetensors", "gguf-bf16"])
def test_a_glossary_gives_characters_tokens_that_are_learnt_and_served(glossed, tmp_path, form):
    model = glossed[0]
    if form:
        juece("export", glossed[0], "--output", model := tmp_path / "model", "--format", form, "--threads", 1)
    first = open_checkpoint(TINY).config["vocab_size"]
    plain, tokenizer = (family_of(open_checkpoint(one)).tokenizer for one in (TINY, model))
    assert tokenizer.encode("a·故障") == (*plain.encode("a·"), first, first + 1)
    path, _, task = write(tmp_path, rows(40, seed=1))
    with Pipeline.from_pretrained(model, threads=1) as pipeline:
        run = predict(pipeline, list(read_records(path, load_task(task))))
    urgent = [one for one in run.decisions if one.ask.name == "urgent"]
    assert metrics.decision_metrics(urgent)["accuracy"] > 0.9
    assert metrics.span_metrics(run.extractions)["span_f1"] > 0.7


def test_training_goes_on_with_the_characters_of_its_base(glossed, tmp_path):
    model, arguments = glossed
    refusal = juece(*arguments, "--base", model, "--output", tmp_path / "refused", fails=True)
    assert "leave --glossary out" in refusal
    options = ("--base", model, "--learning-rate", 1e-9, "--head-learning-rate", 1e-9, "--validations", 1)
    juece("train", *write(tmp_path, rows(12)), *QUICK, *options, "--epochs", 1, "--output", tmp_path / "run")
    torch.testing.assert_close(weights(tmp_path / "run" / "last"), weights(model))
    assert config(tmp_path / "run" / "last")["characters"] == config(model)["characters"]


def test_characters_without_their_rows_are_refused(glossed, tmp_path):
    model = shutil.copytree(glossed[0], tmp_path / "model")
    settings = config(model)
    settings["characters"]["text"] += "多"
    (model / "decision_config.json").write_text(json.dumps(settings))
    with pytest.raises(LoadError, match="characters in decision_config"):
        open_checkpoint(model)


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("character,meaning\n故障,fault", "row 2: '故障' is not one character"),
        ("character,meaning\na,one", "outside ASCII"),
        ("character,meaning\n故,", "row 2: the meaning"),
        ("character,meaning\n故,fault\n故,story", "row 3: 故 already has"),
        ("word,meaning\n故,fault", "no column"),
    ],
)
def test_a_bad_glossary_is_named(tmp_path, lines, named):
    (tmp_path / "glossary.csv").write_text(lines, "utf-8-sig")
    options = ("--glossary", tmp_path / "glossary.csv", "--output", tmp_path / "run")
    assert named in juece("train", *write(tmp_path, rows(9)), *QUICK, *options, fails=True)


def test_only_its_owner_can_read_a_runs_records(trained):
    data = trained[0] / "data"
    assert not any(path.stat().st_mode & 0o077 for path in [data, *data.iterdir()])


@contextmanager
def room_for(size):
    """Writing more than this to a file fails, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("size", "name"), [(100, "data"), (30_000, "best")])
def test_a_full_disk_ends_training_with_its_cause(short, tmp_path, size, name):
    with room_for(size):
        said = juece(*short[0], "--output", tmp_path, fails=True)
    assert f"{name} was not written" in said and "File too large" in said
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("form", ["safetensors", "gguf-q8_0"])
def test_a_full_disk_ends_an_export_with_its_cause(tmp_path, form):
    with room_for(300_000):
        said = juece("export", TINY, "--output", tmp_path / "model", "--format", form, fails=True)
    assert "model was not written" in said and not list(tmp_path.iterdir())
