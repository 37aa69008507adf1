"""The scenarios' files, and the changes that the robustness view makes."""

import random
import re
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from juece.evaluation import perturb
from juece.requests import Ask

SEEDS = st.integers(0, 1000).map(random.Random)


def wordings(value):
    if isinstance(value, dict) and {"en", "zh"} & set(value):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from wordings(inner)


def test_every_scenario_has_both_languages_and_rules_that_can_hold(steered):
    for scenario in steered.http.get("/studio/scenarios.json").json():
        for wording in wordings(scenario):  # a comma in YAML's braces would start a third key
            assert (
                list(wording) == ["en", "zh"] and wording["en"] and re.search("[一-鿿]", str(wording["zh"]))
            )
        options = {
            name: set(map(str, range(len(one["criteria"]))) if one["type"] == "score" else one["criteria"])
            for name, one in scenario.get("questions", {}).items()
        } or {"intent": set(scenario.get("schema", {}).get("intents", ()))}
        *rules, otherwise = scenario["rules"]
        assert set(otherwise) == {"route", "say"}
        used = {rule[key] for rule in rules for key in ("from", "below", "spans") if key in rule}
        assert used == set(scenario["sliders"])
        for rule in rules:
            names = rule.get("question", [])
            keys = {*rule.get("is", ()), *(() if rule.get("of") == "best" else rule.get("of", ()))}
            assert all(keys <= options[name] for name in ([names] if isinstance(names, str) else names))
        for sample in scenario["samples"]:
            assert sample.get("answers") or "spans" in sample
            assert all(keys and {*keys} <= options[name] for name, keys in sample.get("answers", {}).items())
            for (_, texts), language in product(sample.get("spans", ()), ("en", "zh")):
                assert all(text in sample["text"][language] for text in texts[language])


@given(st.text(), SEEDS)
def test_typos_change_the_text_but_only_its_letters(text, generator):
    def others(text):
        return [character for character in text if not character.isalpha() and character != " "]

    noisy = perturb.add_typos(text, generator)
    assert noisy != text and others(noisy) == others(text)


@given(st.dictionaries(st.text(), st.sampled_from(["", "null", *"abcdef"]), max_size=4), SEEDS)
def test_shuffling_and_renaming_keep_the_options_meanings(criteria, generator):
    ask, meanings = Ask("q", "choice", "", tuple(criteria.items())), list(criteria.values())
    if perturb.can_shuffle(ask):
        shuffled = perturb.shuffle(ask, generator).options
        assert shuffled != ask.options and dict(shuffled) == criteria
    if perturb.can_rename(ask):
        assert list(dict(perturb.rename(ask, generator).options).values()) == meanings
        assert len(set(meanings) - {"", "null"}) == len(meanings)
