import csv
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file
from sentence_transformers import SentenceTransformer

import juece
from juece import Choice, FailedPreconditionError, InvalidArgumentError, Noul, Score, Tags
from juece.learning import Head
from juece.requests import as_ask
from juece_cli import main
from juece_server import LoadError, Pipeline
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from tests.families.test_embedding import write
from tests.fitting.test_learner import TOPICS, noise
from tests.servers import Server

QUESTIONS = {
    "team": Choice("Who?", dict.fromkeys([*TOPICS, "legal"])),
    "urgent": Noul("Urgent?"),
    "stars": Score("How was it?", {1: "awful", 5: "great"}),
    "moods": Tags("Which moods?", {"joy": None, "anger": "fury"}, {"joy": 0.6}),
}
HEADER = ["text", *QUESTIONS]


def labelled(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        team, (urgent, good, joy, anger) = rng.choice(list(TOPICS)), rng.random(4) < 0.5
        words = [rng.choice(TOPICS[team]), "hurry" * int(urgent), "superb" if good else "dreadful"]
        words += ["hooray" * int(joy), "outrage" * int(anger), noise(rng, 1)]
        moods = ", ".join(["joy"] * int(joy) + ["anger"] * int(anger)) or "none"
        yield [" ".join(words), team, "yes" if urgent else "no", 5 if good else 1, moods]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write(tmp_path_factory.mktemp("base"))


def fit(folder, base, rows, *options, header=HEADER, questions=QUESTIONS):
    task = {"questions": {name: as_ask(name, one).question for name, one in questions.items()}}
    (folder / "task.json").write_text(json.dumps(task))
    with open(folder / "rows.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    files = [folder / "rows.csv", "--task", folder / "task.json", "--output", folder / "fitted"]
    arguments = ["fit", *files, "--base", base, "--threads", 1, *options]
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, base):
    done = fit(folder := tmp_path_factory.mktemp("fit"), base, labelled(150))
    assert done.exit_code == 0, done.output
    return folder / "fitted", done.output


@pytest.fixture(scope="module")
def pipeline(fitted, base):
    with Pipeline.from_pretrained(fitted[0], precision="float32", threads=1) as pipeline:
        yield pipeline


def test_every_type_of_question_is_learnt(fitted, pipeline):
    folder, said = fitted
    assert sorted(path.name for path in folder.iterdir()) == [
        "fitted.json",
        "fitted.safetensors",
        "learnt.json",
    ]
    assert [float(one) > 85 for one in re.findall(r"expected accuracy ([\d.]+)%", said)] == [True] * 4
    assert "leaves them out: 'legal'" in said
    for text, expected in {
        "refund hurry superb hooray": ["billing", "true", "5", "joy"],
        "快递 dreadful": ["delivery", "false", "1", "none"],
    }.items():
        answers = pipeline.decide(text, QUESTIONS).answers
        assert [answer.best for answer in answers.values()] == expected
    assert answers["moods"].thresholds["joy"] == 0.6 != answers["moods"].thresholds["anger"] != 0.5


def test_the_head_gets_the_embedding_of_sentence_transformers(fitted, pipeline, base):
    tensors = load_file(fitted[0] / "fitted.safetensors")
    head = Head(**{name[2:]: one for name, one in tensors.items() if name.startswith("0.")})
    vectors = SentenceTransformer(str(base), device="cpu").encode(["a fox"], normalize_embeddings=True)
    found = pipeline.decide("a fox", QUESTIONS).answers["team"].probabilities
    assert list(found.values()) == pytest.approx(head.probabilities(["a fox"], vectors)[0], abs=1e-4)


def test_a_long_text_is_read_to_its_end(pipeline):
    asked = {"team": QUESTIONS["team"]}
    answers = [pipeline.decide("z " * 200 + end * 9, asked).answers["team"] for end in (" 发票", " 快递")]
    odds = [one.probabilities["billing"] / one.probabilities["delivery"] for one in answers]
    assert odds[0] > 10 * odds[1] and answers[0].windows > 1
    with pytest.raises(InvalidArgumentError, match="state"):
        pipeline.decide("z " * 20000, asked)


def test_a_question_is_known_by_its_wording(pipeline):
    same = Choice("Who?", dict.fromkeys(["legal", *reversed(TOPICS)], ""))
    one, other = pipeline.decide("login", {"team": QUESTIONS["team"], "x": same}).answers.values()
    assert one.probabilities == pytest.approx(other.probabilities)
    assert pipeline.tournament("login", same, group_size=3, keep=1).answer.choice == "account"


@pytest.mark.parametrize(
    ("name", "question", "cause"),
    [
        ("team", Choice("Who?", dict.fromkeys(TOPICS)), "has other criteria"),
        ("urgent", Noul("Not urgent?"), "has other instructions"),
        ("spam", Noul("Spam?"), "is not one of them"),
    ],
)
def test_any_other_question_is_refused(pipeline, name, question, cause):
    with pytest.raises(FailedPreconditionError, match=f"'{name}' {cause}.*'urgent' \\(noul: 'Urgent\\?'\\)"):
        pipeline.decide("x", {name: question})


def test_it_is_no_shortlist(pipeline):
    with pytest.raises(FailedPreconditionError, match="is not an embedding model"):
        pipeline.tournament("a", Choice("Which?", {"a": "", "b": ""}), shortlist=pipeline.info().model)


def test_an_intent_is_refused_too(pipeline):
    with pytest.raises(FailedPreconditionError, match="only the questions that it was fitted to"):
        pipeline.fill_slots("x", {"intents": {"a": {}, "b": {}}})


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([[f"text {n}", "yes"] for n in range(20)], "all 20 rows have the same label"),
        ([[f"text {n % 3}", n % 2] for n in range(20)], "labels for 3 different texts; it needs 10"),
        ([[f"text {n}", ""] for n in range(20)], "no row has a label"),
    ],
)
def test_rows_that_teach_nothing_are_refused(tmp_path, base, rows, cause):
    done = fit(tmp_path, base, rows, header=["text", "urgent"], questions={"urgent": QUESTIONS["urgent"]})
    assert (done.exit_code, cause in done.output, (tmp_path / "fitted").exists()) == (1, True, False)


def test_unchecked_answers_are_no_labels(tmp_path, base):
    header, rows = ["text", "q", "q_confidence", "error"], [[f"t {n}", n % 2, 0.5, ""] for n in range(20)]
    done = fit(tmp_path, base, rows, "--gold", "q", header=header, questions={"q": Noul("?")})
    assert (done.exit_code, "nobody checked" in done.output) == (1, True)


def test_learning_from_an_audit_spends_it(tmp_path, base, fitted):
    rows = [[*row, "audit" if n < 12 else "training"] for n, row in enumerate(labelled(20))]
    assert "from an audit: 12" in fit(tmp_path, base, rows, header=[*HEADER, "chosen_for"]).output
    assert "from an audit" not in fitted[1]


def test_rows_that_were_learnt_are_no_evidence(tmp_path, fitted):
    rows = [[f" {text.upper()}!", *labels] for text, *labels in labelled(190)]

    def run(command, rows, *options):
        with open(tmp_path / "rows.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([HEADER, *rows])
        files = [tmp_path / "rows.csv", "--task", fitted[0].with_name("task.json")]
        return CliRunner().invoke(main, [command, *map(str, files), "--target", server.target, *options])

    with Server(fitted[0]) as server:
        for command in "eval", "thresholds":
            done = run(command, rows[:150])
            assert (done.exit_code, "learnt from every one" in done.output) == (1, True)
        done = run("thresholds", rows, "--max-error", "30%", "--json")
        assert {question["rows"] for question in json.loads(done.stdout)["questions"]} == {40}
        assert "learnt from them: 150" in done.stderr


def test_a_tournament_leaves_them_out_too(fitted, pipeline):
    task = {"questions": {"team": QUESTIONS["team"]}, "tournament": {"group_size": 3, "keep": 1}}
    report = juece.evaluate(pd.DataFrame(labelled(160), columns=HEADER), task, pipeline)
    assert report["overall"]["decisions"] == 10


def test_only_an_earlier_fit_is_replaced(tmp_path, base, fitted):
    before = family_of(open_checkpoint(shutil.copytree(fitted[0], tmp_path / "fitted"))).identity
    assert "only a rough figure" in fit(tmp_path, base, labelled(20)).output
    assert family_of(open_checkpoint(tmp_path / "fitted")).identity != before
    (tmp_path / "fitted" / "notes.txt").touch()
    assert "exists already" in fit(tmp_path, base, labelled(20)).output


def test_heads_leave_the_network_of_their_base_as_it_is(fitted, base):
    own, bare = open_checkpoint(fitted[0]), open_checkpoint(base)
    assert (own.files, family_of(own).network) == (bare.files, family_of(bare).network)
    with pytest.raises(LoadError, match="take no adapter"):
        open_checkpoint(fitted[0], adapter=base)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("fitted.json", b'"base_digest": "', b'"base_digest": "0', "has changed since"),
        ("fitted.json", b'"legal": "null"', b'"legal": "", "more": ""', "does not hold the questions"),
        ("fitted.safetensors", b"0.bias", b"0.bia", "is damaged"),
    ],
)
def test_a_folder_that_would_answer_wrongly_is_refused(tmp_path, fitted, file, old, new, cause):
    path = shutil.copytree(fitted[0], tmp_path / "copy") / file
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(LoadError, match=cause):
        family_of(open_checkpoint(path.parent))
