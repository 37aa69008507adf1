"""Every view, in Chromium, against real servers."""

import csv
import json
from collections import Counter

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from juece import Choice
from juece.routing import Band, Confident, Strictest
from juece_cli import main
from tests.servers import until
from tests.studio.driving import CLIPBOARD, MARKUP, PHONE, in_language, keep_one_question, percents, shown


def texts_of(scenario):
    return [sample["text"] for sample in scenario["samples"]]


def test_the_playground_sends_what_was_typed_and_shows_markup_as_text(visit, steered):
    studio = visit(steered.server, **CLIPBOARD)
    keep_one_question(studio)
    state = f'{{"b": 1.0, "2": {json.dumps(MARKUP)}}}'
    criteria = {"10": MARKUP, "__proto__": "b", "2": "c", MARKUP: "d"}  # an order that JavaScript would lose
    studio.field("State").fill(state)
    studio.view.get_by_role("checkbox", name="JSON").check()
    studio.field("Name").fill(MARKUP)
    studio.field("Question").fill(MARKUP)
    for place, (key, about) in enumerate(criteria.items()):
        studio.field("Key").nth(place).fill(key)
        studio.field("Description").nth(place).fill(about)
    studio.run()

    with steered.server.client() as client:
        answer = client.decide(json.loads(state), {MARKUP: Choice(MARKUP, criteria)}).answers[MARKUP]
    assert shown(studio, ".bar") == percents(answer.probabilities.values())
    assert studio.texts(".bar .key") == list(criteria) and studio.texts(".chosen .key") == [answer.choice]
    assert studio.texts(".bar .about") == list(criteria.values()) and studio.texts("h3 > *") == [MARKUP] * 2

    expect(studio.view.locator("pre")).to_contain_text("import Choice")
    studio.view.get_by_role("button", name="Copy").click()
    expect(studio.view.get_by_text("Copied")).to_be_visible()
    exec(studio.page.evaluate("() => navigator.clipboard.readText()"), names := {})
    assert names["result"].answers[MARKUP] == answer
    studio.choose("grpcurl")
    expect(studio.view.locator("pre")).to_contain_text(f"{steered.server.target} juece.v1.DecisionService/")

    studio.field("Key").first.fill("2")
    expect(studio.view.get_by_text("edited since")).to_be_visible()
    studio.start()
    expect(studio.view.get_by_role("alert")).to_contain_text("the key “2” is given twice")
    assert studio.texts(".stale") and not studio.view.locator("img, script").count()


def test_the_playground_shows_rounds_and_spans(visit, server, client, scenarios):
    studio, intents, extraction = visit(server), scenarios[4], scenarios[5]
    studio.choose("Tournament")
    studio.field("Group size").fill("5")
    studio.run()
    played = client.tournament(intents["samples"][0]["text"], intents["questions"]["intent"], group_size=5)
    groups = [group for one in played.rounds for group in one.groups]
    assert studio.texts(".round h4") == ["Round 1", "Round 2", "Round 3", "Final"]
    advanced = [key for group in groups for key in group.advanced]
    assert studio.texts(".group .chosen .key") == [*advanced, played.answer.choice]
    assert shown(studio, ".bars:not(.group)") == percents(played.ranking.values())
    (winner, why), key, final = studio.texts(".winner p"), played.answer.choice, played.answer.probabilities
    assert winner.startswith(f"Winner: {key}")
    assert f"{final[key]:.1%} among the {len(final)} finalists" in why
    assert "all 30 options" in why and why.count("%") == 1

    text = f"😀𠮷 {MARKUP} 张伟明天去上海😀，然后去北京。"
    studio.choose("Extract")
    studio.field("Text").fill(text)
    studio.run()
    entities = client.extract(text, dict(extraction["types"])).entities
    assert entities and studio.texts("mark") == [entity.text for entity in entities]
    assert studio.texts(".answer .text") == [text]

    studio.choose("Decide")
    studio.field("State").fill(json.dumps(text))  # offsets are into the string, not into its escapes
    studio.view.get_by_role("checkbox", name="JSON").check()
    studio.view.get_by_text("Option orders and extraction").click()
    studio.view.get_by_role("button", name="Add a type").click()
    studio.page.keyboard.type("name")
    studio.run()
    entities = client.extract(text, {"name": ""}).entities
    assert entities and studio.texts("mark") == [entity.text for entity in entities]


def test_the_keyboard_is_enough(visit, steered):
    studio = visit(steered.server, **CLIPBOARD)
    keys = studio.page.keyboard

    def tab_to(target):
        target.wait_for()
        for _ in range(60):
            keys.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab never gets there")

    tab_to(studio.view.get_by_role("button", name="Add an option"))
    keys.press("Enter")
    studio.page.evaluate("() => navigator.clipboard.writeText('legal\\tContracts\\r\\npress\\r\\n')")
    keys.press("Control+v")
    tab_to(studio.view.get_by_role("button", name="Add a question"))
    keys.press("Enter")
    keys.type("Is it rude?")
    keys.press("Control+Enter")
    expect(studio.view.locator("h3").last).to_have_text("q5Is it rude?")
    assert studio.texts(".bar .label")[4:6] == ["legalContracts", "press"]

    tab_to(studio.page.get_by_role("link", name="Scenarios"))
    keys.press("Enter")
    expect(studio.view.get_by_role("heading", name="Scenarios")).to_be_focused()
    keys.press("Tab")
    keys.press("ArrowRight")
    tab_to(studio.field("Review from"))
    keys.press("ArrowRight")
    assert studio.texts("h2") == ["Guardrails"] and studio.texts(".amount")[0] == "36%"
    assert studio.view.get_by_role("group", name="Thresholds").get_by_role("slider").count() == 2


@pytest.mark.parametrize(("locale", "language"), [("en", "en"), ("zh-CN", "zh")])
def test_each_scenario_runs_on_a_phone(visit, server, steered, locale, language):
    studio = visit(server, "scenarios", locale=locale, **PHONE)
    scenarios = in_language(steered.http.get("/studio/scenarios.json").json(), language)
    assert len(scenarios) == 8
    for scenario in scenarios:
        studio.choose(scenario["title"])
        studio.run()
        assert studio.texts(".sample > summary .text") == texts_of(scenario) and studio.fits()
        routed = Counter(studio.texts(".sample > summary .badge"))
        assert routed.total() == len(scenario["samples"])
        assert sorted(studio.texts(".tally .badge")) == sorted(f"{say}{n}" for say, n in routed.items())


def test_sliders_route_as_the_sdk_does_and_ask_nothing(visit, steered, scenarios):
    studio, (triage, guardrails) = visit(steered.server, "scenarios"), scenarios[:2]
    with steered.server.client() as client:
        tickets = [client.decide(text, triage["questions"]) for text in texts_of(triage)]
        texts = [client.decide(text, guardrails["questions"]) for text in (MARKUP, *texts_of(guardrails))]

    def routes():
        badges = studio.view.locator(".sample > summary .badge")
        return badges.evaluate_all("badges => badges.map((badge) => badge.classList[1])")

    studio.run()
    for sure in (0.1, 0.3, 0.6):
        studio.field("Confidence to assign").fill(str(sure))
        reviewed = [Confident("team", sure)(result).route == "review" for result in tickets]
        assert [route == "review" for route in routes()] == reviewed

    studio.choose("Guardrails")
    studio.run()
    studio.field("A text of your own").fill(MARKUP)
    studio.run()
    asked, seen = len(steered.prompts()), set()
    for review, reject in ((0.3, 0.6), (0.7, 0.9), (0.95, 0.99)):
        studio.field("Review from").fill(str(review))
        studio.field("Block from").fill(str(reject))
        policy = Strictest(*(Band(name, review=review, reject=reject) for name in guardrails["questions"]))
        assert routes() == [policy(result).route for result in texts]
        seen.update(routes())
    assert len(seen) == 3 and len(steered.prompts()) == asked

    studio.view.locator(".sample summary").first.click()
    studio.view.get_by_role("button", name="Open in the Playground").first.click()
    expect(studio.field("State")).to_have_value(MARKUP)


def test_robustness_shows_each_try_and_its_answer(visit, steered, scenarios):
    studio, team = visit(steered.server, **PHONE), scenarios[0]["questions"]["team"]
    keep_one_question(studio)
    studio.field("State").fill(MARKUP)
    studio.go("robustness")
    studio.run()
    tried, answers = studio.texts(".trials .text"), studio.texts(".trials .badge")

    def ask(state, criteria):
        return client.decide(state, {"team": team | {"criteria": criteria}}).answers["team"].choice

    criteria = team["criteria"]
    with steered.server.client() as client:
        original = ask(MARKUP, criteria)
        expected = [ask(MARKUP, {key: criteria[key] for key in order.split(", ")}) for order in tried[:5]]
        for keys in (listed.split(", ") for listed in tried[5:10]):
            renamed = ask(MARKUP, dict(zip(keys, criteria.values(), strict=True)))
            expected.append(list(criteria)[keys.index(renamed)])
        expected += [ask(state, criteria) for state in tried[10:]]
    assert len(answers) == 15 and answers == expected and MARKUP not in tried
    flips = [sum(answer != original for answer in answers[first : first + 5]) for first in (0, 5, 10)]
    assert studio.texts(".change b") == [f"{20 * count}% flip" for count in flips] and any(flips)
    assert studio.texts(".borrowed .excerpt") == [MARKUP] and studio.fits()


def test_an_evaluation_takes_a_file_with_no_header_and_its_own_separator(visit, steered, tmp_path):
    rows, task = tmp_path / "rows.csv", tmp_path / "task.json"
    rows.write_text("late, again~yes\nfine, thanks~no\nbroken, sadly~yes\n")
    task.write_text(json.dumps({"questions": {"q": {"type": "noul", "instructions": "Bad?"}}}))
    studio = visit(steered.server, "evaluation")
    studio.choose("Task file")
    for place, path in enumerate((rows, task)):
        studio.view.locator("[type=file]").nth(place).set_input_files(path)
    studio.view.get_by_text("Columns and more").click()
    studio.view.get_by_label("No header").check()
    for label, value in {"Separator": "~", "Text columns": "column1", "Label columns": "q=column2"}.items():
        studio.view.get_by_label(label).fill(value)
    studio.run()
    assert studio.texts(".stats dd")[0] == "3"


def test_an_evaluation_gives_what_the_commands_give(visit, steered, tmp_path):
    questions = {"q": {"type": "choice", "instructions": "哪个？", "criteria": {MARKUP: "", "乙": ""}}}
    texts = [f"{MARKUP} 第 {number} 行：这是一条用来评测的留言" for number in range(150)]
    with steered.server.client() as client:
        answers = [item.result.answers["q"] for item in client.decide_stream(texts, questions)]
    wrong = {MARKUP: "乙", "乙": MARKUP}
    labels = [one.best if one.confidence >= 0.3 else wrong[one.best] for one in answers]
    rows, task = tmp_path / "<b>rows.csv", tmp_path / "task.yaml"
    with rows.open("w", newline="", encoding="gbk") as file:
        lines = [("留言", "答案", "备注"), *zip(texts, labels, strict=True), ("没有标签", ""), ("NAN", "乙")]
        csv.writer(file, delimiter=";").writerows(lines)
    task.write_text(json.dumps({"questions": questions}))

    studio = visit(steered.server, "evaluation", **PHONE)
    studio.field("Wrong at most, %").fill("10")
    studio.start()
    expect(studio.view.get_by_role("alert")).to_have_text("Choose a file first.")
    studio.choose("Task file")
    for place, path in enumerate((rows, task)):
        studio.view.locator("[type=file]").nth(place).set_input_files(path)
    studio.view.get_by_text("Columns and more").click()
    studio.view.get_by_label("Text columns").fill("留言")
    studio.view.get_by_label("Label columns").fill("q=答案")
    studio.start()
    studio.finish()

    def juece(*command):
        shared = [rows, "--task", task, "--text", "留言", "--gold", "答案", "--json"]
        return (
            CliRunner().invoke(main, [*command, *map(str, shared), "--target", steered.server.target]).stdout
        )

    assert studio.texts(".problem") == ["Cases that failed, and are in no metric: 1."]
    assert studio.texts(".notice") == ["_b_rows.csv: read as gb18030. If that is wrong, give “Encoding”"]
    report, saved = json.loads(juece("eval")), json.loads(studio.saved("JSON"))
    assert list(saved.pop("by_source").values()) == list(report.pop("by_source").values()) and saved == report
    assert studio.texts(".stats dd")[:2] == ["151", f"{report['overall']['accuracy']:.1%}"]
    thresholds = studio.saved("Save thresholds")
    assert thresholds == juece("thresholds", "--max-error", "10%")
    least = json.loads(thresholds)["questions"][0]["min_confidence"]
    assert studio.texts(".certificate .badge") == [f"confidence ≥ {least:.9g}"]
    assert studio.texts("td .text") == [one["text"] for one in report["details"]["q"]["mistakes"]]
    assert MARKUP in studio.texts(".matrix th") and studio.texts("h2")[0] == rows.name
    assert "<script" not in studio.saved("Save report") and not studio.view.locator("img, script").count()
    assert studio.fits() and "onerror" not in steered.server.log()


def test_a_dropped_file_is_checked_against_the_playground_s_questions(visit, steered, tmp_path):
    studio, path = visit(steered.server, "evaluation"), tmp_path / "rows.csv"
    tools = studio.page.context.new_cdp_session(studio.page)
    for content, said in (
        ("x" * 3_000_001, "up to 3 MB"),
        ("text,team,urgent,mood,leaving\nHi,hr", "rows.csv: row 2: "),
    ):
        path.write_text(content)
        box = studio.view.locator(".drop").first.bounding_box()
        drag = {"x": box["x"] + 20, "y": box["y"] + 20}
        drag["data"] = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            tools.send("Input.dispatchDragEvent", drag | {"type": step})
        expect(studio.view.locator(".chosen-file").first).to_have_text(path.name)
        studio.start()
        expect(studio.view.get_by_role("alert")).to_contain_text(said)
        assert str(steered.scratch) not in studio.texts(".problem")[0]
        studio.page.reload()


def test_a_load_test_reports_and_can_be_stopped(visit, steered):
    studio, before = visit(steered.server, "load", **PHONE), len(steered.prompts())
    studio.field("Seconds").fill("1")
    studio.run()
    figures = [float(text.replace(",", "").rstrip("ms")) for text in studio.texts(".stats dd")]
    rate, _, calls, seconds, *latencies = figures
    assert len(set(steered.prompts()[before:])) == 4 * calls  # four questions, and no call like another
    assert rate == pytest.approx(calls / seconds, rel=0.06) and latencies == sorted(latencies)
    assert studio.view.locator("svg rect").count() and studio.fits()

    studio.field("Seconds").fill("60")
    left = steered.server.metric("calls_total", method="/studio/api/load", code="CANCELLED")
    studio.start()
    expect(studio.view.locator("progress + * .stats").first).to_be_visible()
    studio.view.get_by_role("button", name="Stop").click()
    expect(studio.view.get_by_text("Stopped.")).to_be_visible()
    until(lambda: steered.server.metric("calls_total", method="/studio/api/load", code="CANCELLED") > left)
    stopped, finished = (
        row.locator("td").all_text_contents() for row in studio.view.locator("tbody tr").all()
    )
    assert studio.texts(".stats dd")[2] == stopped[3] != "0" and finished[3] == f"{calls:,.0f}"
    assert studio.view.locator("svg rect").count()


def test_the_page_asks_for_the_key_and_says_what_the_server_lacks(visit, bare):
    studio = visit(bare)
    dialog = studio.page.get_by_role("dialog")
    dialog.get_by_label("API key").fill("wrong")
    studio.page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_have_text("The server refused that key.")
    studio.page.keyboard.press("Escape")
    studio.page.get_by_role("button", name="Try again").click()
    dialog.get_by_label("API key").fill("sesame")
    studio.page.keyboard.press("Enter")
    studio.run()
    studio.choose("curl")
    expect(studio.view.locator("pre")).to_contain_text("$JUECE_API_KEY")
    assert "sesame" not in studio.page.content() + studio.page.evaluate("() => JSON.stringify(localStorage)")

    studio.page.reload()
    studio.choose("Extract")
    expect(studio.view.get_by_text("no span head")).to_be_visible()
    studio.choose("Decide")
    studio.go("evaluation")
    studio.view.locator("[type=file]").first.set_input_files({"name": "a.csv", "mimeType": "", "buffer": b""})
    studio.start()
    expect(studio.view.get_by_role("alert")).to_contain_text("needs the 'data' extra")


def test_changing_the_language_keeps_the_user_s_work(visit, steered):
    studio = visit(steered.server)
    studio.field("State").fill("mine")
    studio.run()
    bars = studio.texts(".bar")
    studio.page.get_by_role("button", name="中文").click()
    expect(studio.field("上下文")).to_have_value("mine")
    assert studio.texts(".bar") == bars and studio.field("键").count() == 4
    studio.choose("淘汰赛")
    expect(studio.field("问题")).to_have_value("客户想办什么事？")
    studio.page.reload()
    expect(studio.page.locator("html")).to_have_attribute("lang", "zh-Hans")
