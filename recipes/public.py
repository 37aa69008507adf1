"""The public sets' train files: as they are, and recast as questions of other forms."""

import json
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from recipes.rows import Row, about, choice, is_chinese, noul, score
from recipes.written import other_option

# GoEmotions' feelings in Chinese, from the negative ones over the ambiguous to the positive.
_FEELINGS = (
    "anger 愤怒 annoyance 恼火 disappointment 失望 disapproval 反对 disgust 厌恶 embarrassment 尴尬 "
    "fear 恐惧 grief 悲痛 nervousness 紧张 remorse 懊悔 sadness 难过",
    "confusion 困惑 curiosity 好奇 realization 恍然大悟 surprise 惊讶",
    "admiration 赞赏 amusement 觉得好笑 approval 赞同 caring 关心 desire 渴望 excitement 兴奋 "
    "gratitude 感谢 joy 喜悦 love 喜爱 optimism 乐观 pride 自豪 relief 如释重负",
)
_CHINESE = {en: zh for line in _FEELINGS for en, zh in zip(*[iter(line.split())] * 2, strict=True)}
_SIDES = {name: side for side, line in enumerate(_FEELINGS) for name in line.split()[::2]}
_FELT = (
    "Does the text express {}?",
    "Does the writer show {}?",
    "Is there {} in this?",
    "这句话是否表达了{}？",
)
_MENTIONED = (
    ["Does the text mention this: {}?", 'Does the message give the "{}"?', "Is any {} named?"],
    ["文中是否提到了具体的{}？", "这句话里有没有给出{}？"],
)
_MISSING = (
    ["Is the {} missing?", "Does the text leave out the {}?"],
    ["是否缺少{}？", "这句话没有提到{}吗？"],
)
_REWORDED = {
    "person": ["who: Somebody's full name or first name, not a pronoun", "individual: a named human being"],
    "location": ["where: A town, region or country, not a building's owner", "geography: any named place"],
    "corporation": ["business: A firm or a brand, but none of its products", "employer: a named company"],
    "人物": ["姓名: 文中出现的人名，不包括代词和头衔", "person: The name of somebody, with no honorific"],
    "地点": ["地名: 省、市、县或国家，不包括机构", "place: A named town, region or country"],
    "机构": ["组织: 企业、院校或政府机关的全称或简称", "organisation: A named firm, school or agency"],
}
_WHICH = (
    ["Which one fits the request?", "What should handle this?", "Pick the best match.", ""],
    ["这属于哪一类？", "哪一项最合适？", ""],
)


def as_given(folder: Path) -> list[Row]:
    """Each row with its set's question or types."""
    task = json.loads((folder / "task.json").read_bytes()) if (folder / "task.json").exists() else {}
    return [json.loads(line) | task for line in (folder / "train.jsonl").read_bytes().splitlines()]


def few_options(rows: list[Row], count: int, rng: random.Random) -> Iterator[Row]:
    """Choices among a few of a set's options, often beside one that stands for all the rest."""
    question, texts = rows[0]["questions"]["q"], defaultdict(list)
    for row in rows:
        texts[row["gold"]["q"]].append(row["state"])
    texts.pop("oos", None)
    chinese = is_chinese(question["instructions"])
    for _ in range(count // 6):
        keys = rng.sample(list(texts), 6)
        listed = keys[: rng.randint(2, 5)]
        criteria = {key: question["criteria"][key] for key in listed}
        other, meaning = other_option(chinese, rng)
        wording = rng.choice([question["instructions"], *_WHICH[chinese]])
        for key in [*rng.choices(listed, k=4), *rng.choices(keys[len(listed) :], k=2)]:
            gold = key if key in listed else other
            yield choice(rng.choice(texts[key]), wording, criteria | {other: meaning}, gold)


def topics(rows: list[Row], count: int, rng: random.Random) -> Iterator[Row]:
    """Is a text about its own option, or about one that shares no word with that?"""
    keys = [key for key in rows[0]["questions"]["q"]["criteria"] if key != "oos"]
    for row in rng.sample([row for row in rows if row["gold"]["q"] in keys], count // 2):
        own = row["gold"]["q"]
        other = rng.choice([key for key in keys if set(key.split("_")).isdisjoint(own.split("_"))])
        for key in (own, other):
            yield about(row["state"], [key], key == own, rng)


def mentions(rows: list[Row], count: int, rng: random.Random) -> Iterator[Row]:
    """Does a text hold a span of a type?"""
    for row in rng.sample([row for row in rows if row["gold"] and len(row["text"]) < 90], count // 2):
        present = {span["label"] for span in row["gold"]}
        words = {word for name in present for word in name.split("_")}
        absent = [name for name in row["types"] if words.isdisjoint(name.split("_"))]
        for name in [rng.choice(sorted(present)), *rng.sample(absent, min(len(absent), 1))]:
            denied = rng.random() < 0.3
            wording = rng.choice((_MISSING if denied else _MENTIONED)[is_chinese(name)])
            yield noul(row["text"], wording.format(name.replace("_", " ")), (name in present) != denied)


def feelings(rows: list[Row], count: int, rng: random.Random) -> Iterator[Row]:
    """GoEmotions lists only some of a comment's feelings, so a wrong answer is one from another side."""
    texts = defaultdict(list)
    for row in rows:
        if len(row["gold"]["q"]) == 1:
            texts[row["gold"]["q"][0]].append(row["state"])
    names = list(texts)
    for own in rng.choices(names, [len(texts[name]) ** 0.5 for name in names], k=count // 2):
        text, others = rng.choice(texts[own]), [name for name in names if _SIDES[name] != _SIDES[own]]
        if rng.random() < 0.15 and _SIDES[own] != 1:
            yield score(
                text, "What is the tone of the comment?", ["negative", "neutral", "positive"], _SIDES[own]
            )
            continue
        for name in (own, rng.choice(others)):
            wording = rng.choice(_FELT)
            yield noul(text, wording.format(_CHINESE[name] if is_chinese(wording) else name), name == own)


def other_types(rows: list[Row], count: int, rng: random.Random) -> Iterator[Row]:
    """Spans by their types' names alone, or by other words."""
    for row in rng.sample([row for row in rows if row["gold"]], count):
        turn = rng.randrange(3)
        named = {
            name: [*_REWORDED.get(name, [name] * 2), name][turn].partition(": ") for name in row["types"]
        }
        gold = [span | {"label": named[span["label"]][0]} for span in row["gold"]]
        yield row | {"types": {name: meaning for name, _, meaning in named.values()}, "gold": gold}
