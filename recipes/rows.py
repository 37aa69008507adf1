"""Labelled rows with one question each, as `juece train` reads them."""

import random
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]
# In English and Chinese: nouls that ask whether a text is about a subject, and whether it is not.
_ABOUT = (
    ["Is this about {}?", "Does the message concern {}?", "Is the text related to {}?"],
    ["内容是否和{}有关？", "这段话说的是{}吗？", "是否涉及{}？"],
)
_NOT_ABOUT = (
    ["Is this about anything except {}?", "Is the text unrelated to {}?", "Is its subject other than {}?"],
    ["内容是否与{}无关？", "说的是{}以外的事吗？", "这段话不涉及{}吗？"],
)


def is_chinese(text: str) -> bool:
    return bool(re.search("[\u4e00-\u9fff]", text))


def noul(text: str, question: str, truth: float, criteria: Mapping[str, Any] | None = None) -> Row:
    gold = bool(truth) if truth in (0, 1) else {"true": truth, "false": 1 - truth}
    return _row(text, "noul", question, criteria, gold)


def about(text: str, subjects: Sequence[str], truth: bool, rng: random.Random) -> Row:
    chinese, denied = is_chinese(subjects[0]), rng.random() < 0.45
    listed = ("或" if chinese else " or ").join(subjects).replace("_", " ")
    return noul(text, rng.choice((_NOT_ABOUT if denied else _ABOUT)[chinese]).format(listed), truth != denied)


def choice(text: str, question: str, criteria: Mapping[str, str | None], key: str) -> Row:
    return _row(text, "choice", question, criteria, key)


def score(text: str, question: str, levels: Sequence[str], level: int) -> Row:
    return _row(text, "score", question, levels, level)


def _row(text: str, kind: str, instructions: str, criteria: object, gold: object) -> Row:
    question = {"type": kind, "instructions": instructions, "criteria": criteria}
    return {"state": text, "questions": {"q": question}, "gold": {"q": gold}}
