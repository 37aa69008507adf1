"""Records dealt from the text files in this folder. A language model wrote those, and gave them their labels.

A line lists its items between bars, in English and Chinese. Its first character says what they are:

    #  a topic: its kind and its field. A `degree` is a score whose levels may also be called low to high
    ?  wordings of its question          <  wordings that turn its scale round
    =  the names of an answer; the nth names of a topic's answers go together
    +  nouls that are true of that answer's texts, and false of the topic's others
    *  nouls that are also false of texts from other fields
    -  that answer's texts

    >  a text on its own, followed by the nouls that are true (+) and false (-) of it

Under `# spans`, each `=` line has a letter and a type's names, and texts mark their spans as [letter span].
"""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recipes.rows import Row, about, choice, is_chinese, noul, score

CROSSED = 0.08  # the share of questions that are not in their text's language
_DEGREES = (
    [("low", "medium", "high"), ("not at all", "somewhat", "very"), ("none", "a little", "a lot")],
    [("低", "中", "高"), ("完全不", "有一点", "非常"), ("很低", "一般", "很高")],
)
_SUBJECTS = ("news", "shop", "goods", "software", "work", "assistant")  # fields whose answers are subjects
_PLAIN_CRITERIA = (
    [("it is so", "it is not so"), ("clearly", "not at all"), ("that applies", "nothing of the kind")],
    [("确实如此", "并非如此"), ("符合", "不符合"), ("有这种情况", "没有这种情况")],
)
_MARK = re.compile(r"\[([A-Z]) (.*?)\]")


@dataclass
class Answer:
    names: list[str]
    nouls: list[str] = field(default_factory=list)
    rare: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)


@dataclass
class Topic:
    kind: str
    field: str
    wordings: dict[str, list[str]]  # by their mark
    answers: list[Answer]


def lines(name: str) -> Iterator[tuple[str, list[str]]]:
    for line in Path(__file__).with_name(f"{name}.txt").read_text("utf-8").splitlines():
        if line:
            yield line[0], line[2:].split(" | ")


def read(name: str) -> tuple[list[Topic], list[tuple[str, str, bool]]]:
    """The topics, and the nouls on single texts."""
    topics, facts, text = list[Topic](), list[tuple[str, str, bool]](), None
    for mark, items in lines(name):
        if mark == ">":
            text = items[0]
        elif text:
            facts += [(text, question, mark == "+") for question in items]
        elif mark == "#":
            kind, _, meaning = items[0].partition(" ")
            topics.append(Topic(kind, meaning, {}, []))
        elif mark in "?<":
            topics[-1].wordings[mark] = items
        elif mark == "=":
            topics[-1].answers.append(Answer(items))
        else:
            answer = topics[-1].answers[-1]
            {"+": answer.nouls, "*": answer.rare, "-": answer.texts}[mark].extend(items)
    return topics, facts


def decisions(names: Sequence[str], rng: random.Random) -> list[Row]:
    """Each text about once under its topic's question, and under a few nouls."""
    topics, rows = list[Topic](), list[Row]()
    for some, facts in map(read, names):
        topics += some
        rows += [noul(*fact, _plain_criteria(fact[1], rng)) for fact in facts]
    for topic in topics:
        rows += _choices(topic, rng) if topic.kind == "choice" else _scores(topic, rng)
        foreign = [
            one for other in topics if other.field != topic.field for a in other.answers for one in a.rare
        ]
        rows += _nouls(topic, foreign, rng)
        if topic.kind == "choice" and topic.field in _SUBJECTS:
            rows += _subjects(topic, rng)
    return rows


def buried(names: Sequence[str], count: int, rng: random.Random) -> Iterator[Row]:
    """Nouls on several texts in a row, of which one or none makes the answer yes."""
    topics = [topic for name in names for topic in read(name)[0]]
    asked = [(topic.field, answer) for topic in topics for answer in topic.answers if answer.rare]
    for meaning, answer in rng.choices(asked, k=count):
        chinese, truth = rng.random() < 0.4, rng.random() < 0.5
        others = [text for one in topics if one.field != meaning for a in one.answers for text in a.texts]
        texts = rng.sample(_spoken(others, chinese), rng.randint(2, 14))
        if truth:
            texts[rng.randrange(len(texts))] = rng.choice(_spoken(answer.texts, chinese))
        yield noul(" ".join(texts), rng.choice(_spoken(answer.rare, chinese)), truth)


def spans(rng: random.Random) -> Iterator[Row]:
    """Each text once, under some of its topic's types."""
    for topic in read("spans")[0]:
        texts = topic.answers[-1].texts
        for chinese in (False, True):
            turn = rng.randrange(3) + 3 * _language(chinese, rng)
            kept = rng.sample(topic.answers, rng.randint(len(topic.answers) // 2, len(topic.answers)))
            named = {
                one.names[0][0]: [one.names[0][2:], *one.names[1:]][turn].partition(": ") for one in kept
            }
            types = {name: meaning for name, _, meaning in named.values()}
            for marked in (text for text in texts if is_chinese(text) == chinese):
                gold = []
                for match in _MARK.finditer(marked):
                    start = len(_MARK.sub(r"\2", marked[: match.start()]))
                    if match[1] in named:
                        gold.append(
                            {"label": named[match[1]][0], "start": start, "end": start + len(match[2])}
                        )
                yield {"text": _MARK.sub(r"\2", marked), "types": types, "gold": gold}


def _choices(topic: Topic, rng: random.Random) -> Iterator[Row]:
    for chinese in (False, True):
        left = [(answer, text) for answer in topic.answers for text in _spoken(answer.texts, chinese)]
        rng.shuffle(left)
        while left:
            batch, left = left[:6], left[6:]
            language, turn = _language(chinese, rng), rng.random()
            answers = [answer for answer in topic.answers if any(answer is one for one, _ in batch)]
            others = [answer for answer in topic.answers if answer not in answers]
            answers += rng.sample(others, min(len(others), max(4 - len(answers), 0)))
            names = [_nth(_spoken(answer.names, language), turn).partition(": ") for answer in answers]
            keys = [name for name, _, _ in names]
            criteria = {name: meaning if turn < 0.4 else None for name, _, meaning in names}
            if len(answers) > 3 and rng.random() < 0.3:  # one answer gives way to "other"
                lost = rng.randrange(len(keys))
                del criteria[keys[lost]]
                keys[lost], meaning = other_option(language, rng)
                criteria[keys[lost]] = meaning
            question = rng.choice(_spoken(topic.wordings["?"], language))
            yield from (choice(text, question, criteria, keys[answers.index(one)]) for one, text in batch)


def other_option(chinese: bool, rng: random.Random) -> tuple[str, str | None]:
    if chinese:
        return rng.choice(["其他", "都不是", "无"]), rng.choice([None, "以上都不符合", "别的情况"])
    abouts = [None, "anything else", "none of the above", "No listed option fits"]
    return rng.choice(["other", "none", "unknown", "something_else"]), rng.choice(abouts)


def _scores(topic: Topic, rng: random.Random) -> Iterator[Row]:
    for level, answer in enumerate(topic.answers):
        for text in answer.texts:
            language, turn, draw = _language(is_chinese(text), rng), rng.random(), rng.random()
            levels: Sequence[str] = [_nth(_spoken(one.names, language), turn) for one in topic.answers]
            turned = "<" in topic.wordings and draw < 0.15
            if topic.kind == "degree" and draw < 0.4:
                levels = rng.choice(_DEGREES[language])
            wordings = _spoken(topic.wordings["<" if turned else "?"], language)
            if levels in _DEGREES[language]:  # "How soon...?" would not go with "low"
                wordings = [one for one in wordings if not re.search("soon|register|多快", one)] or wordings
            gold = len(levels) - 1 - level if turned else level
            yield score(text, rng.choice(wordings), levels, gold)


def _nouls(topic: Topic, foreign: list[str], rng: random.Random) -> Iterator[Row]:
    for number, answer in enumerate(topic.answers):
        others = [(n, one) for n, one in enumerate(topic.answers) if n != number and one.nouls + one.rare]
        for text in answer.texts:
            language = _language(is_chinese(text), rng)
            own = _spoken(answer.nouls + answer.rare, language)
            for question in rng.sample(own, min(len(own), 2)):
                yield noul(text, question, True, _criteria(topic, number, language, rng))
            if others:
                n, other = rng.choice(others)
                question = rng.choice(_spoken(other.nouls + other.rare, language))
                near = topic.kind != "choice" and abs(n - number) == 1
                yield noul(text, question, 0.15 * near, _criteria(topic, n, language, rng))
            if foreign and rng.random() < 0.5:
                yield noul(text, rng.choice(_spoken(foreign, language)), False)


def _subjects(topic: Topic, rng: random.Random) -> Iterator[Row]:
    """Is a text about one of some subjects, or about none of them?"""
    for answer in topic.answers:
        for text in answer.texts:
            chinese, truth = is_chinese(text), rng.random() < 0.5
            listed = rng.sample([one for one in topic.answers if one is not answer], rng.randint(1, 3))
            if truth:
                listed[rng.randrange(len(listed))] = answer
            names = [_spoken(one.names, chinese)[1].partition(": ")[0] for one in listed]
            yield about(text, names, truth, rng)


def _plain_criteria(question: str, rng: random.Random) -> dict[str, Any] | None:
    yes, no = rng.choice(_PLAIN_CRITERIA[is_chinese(question)])
    return {"true": yes, "false": no} if rng.random() < 0.1 else None


def _criteria(topic: Topic, number: int, chinese: bool, rng: random.Random) -> dict[str, Any] | None:
    """Now and then, what yes and no stand for."""
    if rng.random() > 0.2:
        return None
    yes, opposite = (
        rng.choice(_spoken(topic.answers[n].names, chinese)).rpartition(": ")[2]
        for n in (number, -1 - number)
    )
    if topic.kind == "choice" or yes == opposite:
        opposite = rng.choice(["不是这样", "别的情况"] if chinese else ["It is not", "Something else"])
    return {"true": yes, "false": opposite}


def _language(chinese: bool, rng: random.Random) -> bool:
    return chinese != (rng.random() < CROSSED)


def _spoken(items: list[str], chinese: bool) -> list[str]:
    """Those in the language, or failing that all."""
    return [item for item in items if is_chinese(item) == chinese] or items


def _nth(items: list[str], share: float) -> str:
    return items[int(share * len(items))]
