"""What is typed, pasted or opened is what is asked, and none of it is lost."""

import ast
import json
import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from juece import Score, Tags
from juece.errors import InvalidArgumentError
from juece.evaluation.records import only_labelled, read_records
from juece.routing import load_thresholds
from juece.tables import Layout
from juece.task_file import Task, load_task
from tests.http.calling import BODY, QUESTIONS, message
from tests.servers import ROOT
from tests.studio.driving import (
    CLIPBOARD,
    DESKTOP,
    PHONE,
    Studio,
    hidden_parts,
    keep_one_question,
    percents,
    shown,
)

TASK = """
questions:
  "2": {type: choice, instructions: {a: 1.0}, criteria: {"9": "two\\nlines", "1": , no: 007}}
  stars: {type: score, instructions: How good, criteria: {1: awful, 2.5: "", 5: great}}
  plain: {type: score, instructions: How loud, criteria: [quiet, loud]}
  rude: {type: noul, instructions: Rude, criteria: {yes: It insults}}
  feel: {type: tags, instructions: Which, criteria: {joy: glad, fear: afraid}, thresholds: {fear: 0.25}}
types: {place: a city}
threshold: 0.5
orders: 2
"""


def test_pasted_rows_replace_the_list_or_join_it(visit, steered):
    studio = visit(steered.server, **CLIPBOARD)
    studio.choose("Tournament")
    example, keys = studio.values("Key"), [f"k{number}" for number in range(40)]
    studio.paste(studio.field("Key").first, "".join(f"{key}\tabout {key}\r\n" for key in keys))
    expect(studio.view.locator(".size")).to_have_text("40 rows")
    studio.run()
    assert sorted(studio.texts(".bars:not(.group) .key")) == sorted(keys)
    studio.press("Keep both")
    assert studio.values("Key") == keys + example and studio.texts(".size") == ["70 rows"]
    studio.paste(studio.field("Key").nth(1), "a\nb")
    assert studio.values("Key")[:4] == ["k0", "a", "b", "k1"]
    studio.press("Keep only those")
    studio.press("Clear")
    studio.press("Undo")
    assert studio.values("Key") == ["a", "b"]

    for pasted, rows in {
        'a\t"two\r\nlines"\r\n\t\r\nb\t"say ""hi"""\r\n': [("a", "two\nlines"), ("b", 'say "hi"')],
        'a\t"Hi" he said\nb\t5" nails\tsteel': [("a", '"Hi" he said'), ("b", '5" nails steel')],
        "one\trow\r\n": [("one", "row"), ("b", '5" nails steel')],
        "cell\r\n": [("cell", "row"), ("b", '5" nails steel')],
    }.items():
        studio.paste(studio.field("Key").first, pasted)
        assert list(zip(studio.values("Key"), studio.values("Description"), strict=True)) == rows


def test_a_score_keeps_its_levels_and_tags_their_thresholds(visit, steered):
    studio = visit(steered.server, **CLIPBOARD)
    keep_one_question(studio)
    studio.field("State").fill("text")
    studio.field("Question").fill("?")
    studio.choose("Tags")
    studio.paste(studio.field("Key").first, "joy\tglad\nfear\tafraid\nanger\tcross")
    studio.field("Threshold").first.fill("0.999")
    studio.field("Threshold").last.fill("0.001")
    studio.run()
    levels = {1: "awful", 2: "", 3: "", 4: "", 10: "great"}
    questions = {
        "tags": Tags(
            "?", {"joy": "glad", "fear": "afraid", "anger": "cross"}, {"joy": 0.999, "anger": 0.001}
        ),
        "score": Score("?", levels),
    }
    with steered.server.client() as client:
        tags, score = client.decide("text", questions).answers.values()
    assert shown(studio, ".bar") == percents(tags.probabilities.values())
    assert (
        tuple(studio.texts(".chosen .key")) == tags.tags and "anger" in tags.tags and "joy" not in tags.tags
    )
    studio.go("robustness")
    studio.run()
    assert studio.texts(".answer .tag") == [tags.best]

    studio.go("playground")
    studio.choose("Score")
    for _ in range(3):
        studio.press("Add a level")
    studio.field("Description").first.fill("awful")
    studio.field("Description").last.fill("great")
    assert studio.refused() == ("Question “team”: describe level 1, or remove it.", "Description")
    for place, value in enumerate(levels):
        studio.field("Value").nth(place).fill(str(value))
    studio.run()
    assert shown(studio, ".bar") == percents(score.probabilities.values())
    assert (
        studio.texts(".bar .key") == list(score.probabilities)
        and studio.texts(".hint b")[0] == f"{score.score:.2f}"
    )


def test_a_task_is_saved_as_it_was_opened(visit, steered, tmp_path):
    studio, given, saved = visit(steered.server), tmp_path / "task.yaml", tmp_path / "task.json"
    studio.field("State").fill("mine")
    given.write_text(TASK)
    studio.upload(given.name, TASK)
    expect(studio.field("Name")).to_have_value("2")
    saved.write_text(studio.saved("Save the task"))
    before, after = load_task(given), load_task(saved)
    assert repr(after.asks) == repr(before.asks) and after.questions["2"]["criteria"]["1"] is None
    assert (after.types, after.threshold, after.orders) == (before.types, 0.5, 2)
    studio.run()
    expect(studio.view.locator("pre")).to_contain_text('Noul("Rude", {"true": "It insults"})')
    assert not {"否", "是"} & set(studio.view.evaluate("view => view.outerHTML"))
    assert studio.values("State") == ["mine"]
    studio.press("Bring back")
    assert studio.values("Name") == ["team"]


def test_thresholds_come_with_their_task_and_promise_only_what_is_certified(visit, steered, tmp_path):
    studio, texts = visit(steered.server, **DESKTOP), [f"text {number}" for number in range(40)]
    keep_one_question(studio)
    (task := tmp_path / "task.json").write_text(studio.saved("Save the task"))
    questions = load_task(task).questions
    with steered.server.client() as client:
        labels = [item.result.answers["team"].choice for item in client.decide_stream(texts, questions)]
    rows = [f"{min(number, 35)},{text},{labels[number]}\n" for number, text in enumerate(texts)]
    studio.go("evaluation")
    studio.upload("tickets.csv", "id,text,team\n" + "".join(rows))
    studio.view.get_by_text("Columns and more").click()
    studio.field("Option shuffles").fill("1")
    studio.run()
    assert (
        "No threshold is certified" in studio.texts("h2") and "confidence" not in studio.texts(".promise")[0]
    )
    assert "sharing an id or a parent with another: 4." in studio.texts(".certificate")[0]
    assert "Nothing is certified" in studio.saved("Save report")

    studio.field("Wrong at most, %").fill("20")
    expect(studio.view.get_by_text("Out of date")).to_be_visible()
    studio.run()
    assert "at most 20% of the answers" in studio.texts(".promise")[0] and not studio.texts(".stale")
    assert studio.saved("Save the task") == task.read_text()
    (file := tmp_path / "thresholds.json").write_text(studio.saved("Save thresholds"))
    assert load_thresholds(file, questions)["team"].certificate.rows == 36
    assert "Flips" in studio.texts("th") and hidden_parts(studio.page, ".figures td") == []


def test_results_are_marked_once_their_draft_is_edited(visit, steered):
    studio = visit(steered.server)
    studio.field("State").fill("old text")
    for view in ("playground", "robustness"):
        studio.go(view)
        studio.run()
        assert not studio.texts(".stale")
    studio.go("playground")
    studio.field("State").fill("new text")
    assert "old text" in studio.texts(".stale")[0]
    studio.go("robustness")
    assert "old text" in studio.texts(".stale")[0] and studio.texts(".borrowed .excerpt") == ["new text"]
    studio.go("playground")
    studio.field("State").fill("old text")
    assert not studio.texts(".stale")


def test_work_outlasts_other_views_languages_and_a_reload(visit, held):
    studio = visit(held.server, "scenarios")
    studio.field("Urgency").fill("0.13")
    studio.field("A text of your own").fill("my first")
    studio.start()
    held.until_held()
    studio.field("A text of your own").fill("my second")
    studio.choose("Guardrails")
    held.release()
    studio.choose("Ticket triage")
    studio.finish()
    answers = studio.texts(".sample .value")
    studio.switch_language()
    assert answers and studio.texts(".sample .value") == answers
    studio.switch_language()

    studio.go("playground")
    studio.field("State").fill("my draft")
    studio.run()
    bars = studio.texts(".bar")
    studio.choose("Slots")
    studio.choose("Decide")
    assert bars and studio.texts(".bar") == bars
    studio.go("scenarios")
    studio.view.locator(".sample summary").first.click()
    studio.press("Open in the Playground")
    expect(studio.field("State")).to_have_value("my first")

    other = Studio(studio.page.context.new_page(), held.server.url, "playground")
    expect(other.field("State")).to_have_value("my first")
    other.field("State").fill("another tab's")
    other.page.close()
    studio.page.reload()
    expect(studio.field("State")).to_have_value("my first")
    studio.press("Bring back")
    assert studio.values("State") == ["my draft"] and studio.texts(".aside .excerpt")[0].startswith(
        "my first"
    )
    studio.go("scenarios")
    assert studio.values("Urgency") == ["0.13"] and studio.values("A text of your own") == ["my second"]
    assert studio.texts(".sample .text")[0] == "my first"

    studio.page.get_by_role("button", name="Clear drafts").click()
    studio.page.get_by_role("button", name="Delete").click()
    expect(studio.field("Urgency")).to_have_value("0.7")
    assert "my " not in studio.page.evaluate("() => JSON.stringify([localStorage, sessionStorage])")


def test_samples_are_marked_against_what_they_expect(visit, steered, scenarios):
    studio, intents = visit(steered.server, "scenarios"), scenarios[4]
    studio.page.get_by_label("Model", exact=True).select_option("near")
    expect(studio.view.get_by_text("near cannot answer “urgent”")).to_be_visible()
    studio.choose(intents["title"])
    studio.run()
    with steered.server.client(model="near") as client:
        played = [
            client.tournament(one["text"], intents["questions"]["intent"]) for one in intents["samples"]
        ]
    expected = [one["answers"]["intent"][0] for one in intents["samples"]]
    missed = [key for key, one in zip(expected, played, strict=True) if one.answer.choice != key]
    assert missed and studio.texts(".missed b") == missed
    assert studio.texts(".score b") == [f"near answers {5 - len(missed)} of 5 samples as expected."]
    studio.choose("Extraction")
    expect(studio.view.get_by_text("near has no span head")).to_be_visible()


def test_two_models_are_compared_on_a_call_and_on_a_file(visit, steered, scenarios):
    studio, team = visit(steered.server, **DESKTOP), {"team": scenarios[0]["questions"]["team"]}
    texts = ["invoices and refunds", "errors and outages", "passwords, signing", "prices of plans"]
    labels = list(team["team"]["criteria"])
    with steered.server.client() as client:
        names = ["near", client.info().model]
        answers = [
            [client.decide(text, team, model=name).answers["team"] for text in texts] for name in names
        ]
    keep_one_question(studio)
    studio.field("State").fill(texts[0])
    studio.page.get_by_label("Model", exact=True).select_option("near")
    studio.view.get_by_label("Compare with").select_option(names[1])
    studio.run()
    assert studio.texts(".versus h2") == names
    assert shown(studio, ".bar") == percents(p for own in answers for p in own[0].probabilities.values())
    assert ("agree" in studio.texts(".agreement")[0]) == (answers[0][0].choice == answers[1][0].choice)
    expect(studio.view.locator("pre")).to_contain_text('model="near"')
    exec(studio.texts("pre")[0], found := {})
    assert found["result"].model == "near"

    studio.go("evaluation")
    studio.upload("rows.tsv", "text\tteam\n" + "".join(map("{}\t{}\n".format, texts, labels)))
    studio.view.get_by_label("Compare with").select_option(names[1])
    studio.run()
    right = [sum(one.choice == label for one, label in zip(own, labels, strict=True)) for own in answers]
    assert studio.texts(".comparison th")[1:3] == names and right[0] != right[1]
    assert studio.texts(".comparison td")[:3] == ["Accuracy", *(f"{count / 4:.1%}" for count in right)]
    for name in names:
        studio.choose(name)
        assert json.loads(studio.saved("JSON"))["model"] == name


def test_a_shortlist_picks_the_finalists(visit, steered, scenarios):
    studio, intents = visit(steered.server), scenarios[4]
    studio.choose("Tournament")
    studio.field("Group size").fill("5")  # which a shortlist would refuse, if it were sent
    studio.view.get_by_label("Shortlist").select_option("near")
    studio.field("Finalists").fill("3")
    studio.field("Key of “none of these”").fill("other")
    studio.run()
    rules = {"shortlist": "near", "finalists": 3, "otherwise": "other"}
    with steered.server.client() as client:
        played = client.tournament(intents["samples"][0]["text"], intents["questions"]["intent"], **rules)
    assert studio.texts(".round h4") == ["Shortlist by near", "Final"]
    assert shown(studio, ".bars:not(.group)") == percents(played.ranking.values())
    expect(studio.view.locator("pre")).to_contain_text("shortlist=")
    exec(studio.texts("pre")[0], found := {})
    assert found["result"].ranking == played.ranking
    studio.press("Save the task")
    expect(studio.view.get_by_role("alert")).to_contain_text("a task cannot name one")


def test_answers_and_errors_come_into_the_window(visit, steered):
    studio = visit(steered.server, **DESKTOP)
    for place in range(1, 4):
        studio.view.locator(".question > summary").nth(place).click()
    for state, part in (("fine", ".result h2"), ("NAN", ".problem")):
        studio.field("State").fill(state)
        studio.page.evaluate("() => scrollTo(0, 1e5)")
        expect(studio.view.locator(".output > *").first).not_to_be_in_viewport(ratio=1)
        studio.start()
        expect(studio.view.locator(part)).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize("locale", ["en", "zh-CN"])
def test_a_phone_hides_nothing(visit, steered, locale):
    studio, alike = visit(steered.server, locale=locale, **PHONE), "a_rather_long_beginning_of_a_key_"
    for place in range(4):
        studio.view.locator(".of-choice .mono").nth(place).fill(f"{alike}{place}")
    studio.run()
    assert hidden_parts(studio.page, ".label, textarea, nav a") == [] and studio.fits()
    boxes = [link.bounding_box() for link in studio.page.locator("nav a").all()]
    assert all(b["y"] > a["y"] or b["x"] - a["x"] - a["width"] > 4 for a, b in pairwise(boxes))
    studio.go("evaluation")
    studio.upload(
        "mine.csv", "text,team,urgent,mood,leaving\n" + "".join(f"t{n},{alike}0,yes,0,no\n" for n in range(9))
    )
    studio.run()
    assert studio.texts("td .text") and hidden_parts(studio.page, ".figures td") == [] and studio.fits()

    report = studio.page.context.new_page()
    report.set_content(studio.saved("Save report" if locale == "en" else "保存报告"))
    assert re.search(r"mine\.csv\. This report was made on 2\d{3}-\d\d-\d\d", report.inner_text("body"))
    assert report.get_by_text("Not certified").count() == 4 and report.locator("td.text").count()
    for size in (PHONE, DESKTOP):
        report.set_viewport_size(size["viewport"])
        assert hidden_parts(report, "table:not(.matrix) td") == []


def test_a_mistake_is_named_beside_its_field_in_the_page_s_language(visit, steered):
    studio = visit(steered.server, locale="zh-CN", **DESKTOP)
    for place in (0, 1):
        studio.field("键").nth(place).fill("")
    studio.view.locator(".question summary").first.click()  # folded away
    assert studio.refused() == ("问题“team”：缺少键。", "键")
    studio.switch_language()
    assert studio.texts(".problem") == ["Question “team”: a key is missing."]
    studio.switch_language()
    studio.go("robustness")
    studio.start()
    expect(studio.view.get_by_role("alert")).to_have_text("问题“team”：缺少键。")

    studio.go("playground")
    studio.choose("淘汰赛")
    studio.field("每组数量").fill("99")
    assert studio.refused() == ("每组数量：请输入 3 到 26 之间的整数。", "每组数量")
    studio.field("每组数量").fill("3")
    assert studio.refused() == ("晋级数：最多为每组数量的一半，即 1。", "晋级数")
    studio.choose("槽位")
    studio.field("意图与槽位（JSON）").fill('{"intents": {}}')
    assert studio.refused() == ("意图与槽位：schema: intents 不能为空", "意图与槽位（JSON）")
    studio.choose("决策")
    studio.press("恢复示例")
    studio.go("evaluation")
    studio.upload("rows.csv", "a,b,team,urgent,mood,leaving\nx,y,sales,,,\n")
    said, field = studio.refused()
    assert "请在“文本列”里填写" in said and field == "文本列，每行一个"


FILES = [
    ("", {}),
    ("text,q\nx,maybe\ny,perhaps\n", {}),
    ("text,q\n,yes\n", {}),
    ("text,q\nx,\n", {}),
    ("text,r\nx,yes\n", {}),
    ("text,text,q\nx,y,yes\n", {}),
    ("text,q,q_confidence\nx,yes,1\n", {}),
    ("a,b,q\nx,y,yes\n", {}),
    ("text,q\nx,yes\n", {"text": ("body",)}),
    ("text,q\nx,yes\n", {"text": ("q",)}),
    ("text,q\nx,yes\n", {"separator": "ab"}),
    ("text,q\nx,yes\n", {"encoding": "hex"}),
    ("text,q\n汉,yes\n", {"encoding": "ascii"}),
    ("text,q\nx,yes\n", {"header_row": 1, "no_header": True}),
]
CALLS = [
    ("decide", BODY | {"state": "word " * 20_000}),
    ("decide", BODY | {"state": "NAN"}),
    ("decide", BODY | {"model": "gone"}),
    ("decide", BODY | {"model": "near"}),
    ("decide", BODY | {"questions": {"q": {"type": "score", "criteria": ["a"] * 27}}}),
    ("extract", {"text": "a", "types": ["b"], "model": "near"}),
    ("slots", {"query": "a", "schema": {"intent": {}}}),
    ("slots", {"query": "a", "schema": {"intents": {"a": {"slots": 1}}}}),
]


def test_the_page_has_words_for_what_the_server_says(visit, steered, tmp_path):
    messages = [message(steered.http.post(f"/v1/{route}", json=body)) for route, body in CALLS]
    for name, text, layout in [("rows.xlsx", "damaged", {}), *(("rows.csv", *one) for one in FILES)]:
        (path := tmp_path / name).write_text(text, "utf-8")
        with pytest.raises(InvalidArgumentError) as raised:
            list(only_labelled(read_records(path, Task(QUESTIONS), Layout(**layout))))
        messages.append(raised.value.message.replace(f"{tmp_path}/", ""))
    script = "async (all) => all.map((await import('./studio/complaints.js')).reworded)"
    worded = visit(steered.server).page.evaluate(script, messages)
    assert [one["zh"] for one in worded if "英文原文" in one["zh"]] == []
    assert [one["en"] for one in worded if re.search("`|QUESTION|criteria|body is", one["en"])] == []


def test_a_field_is_found_by_its_name_whatever_the_wording(visit, steered):
    script = "async (text) => (await import('./studio/complaints.js')).reworded(text)"
    worded = visit(steered.server).page.evaluate(script, "'`gold`' is odd: try `sheet=two` or `juece eval`")
    assert worded["en"] == "'`gold`' is odd: try two in “Sheet” or `juece eval`"
    assert worded["fields"] == ["sheet"] and "“工作表”" in worded["zh"]


def test_every_translation_s_english_is_in_the_source(visit, steered):
    files = [*(ROOT / "client_py" / "juece").rglob("*.py"), *(ROOT / "server" / "juece_server").rglob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    source = "\n".join(texts)
    known = visit(steered.server).page.evaluate("async () => ({ ...(await import('./studio/messages.js')) })")
    parts = [part for english, *_ in known["MESSAGES"] for part in re.split(r"\{\w*\}", english)]
    assert [part for part in parts if part not in source] == []
    assert known["HEADINGS"].keys() - texts == set()
