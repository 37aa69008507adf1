"""Changes that should leave an answer as it is, and how often they do not. This needs no extra."""

import random
import string
from collections.abc import Sequence
from statistics import fmean

from juece.requests import Ask

TYPO_RATE = 0.04  # of a text's letters


def flipped_share(answer: str, others: Sequence[str]) -> float | None:
    return fmean(other != answer for other in others) if others else None


def can_shuffle(ask: Ask) -> bool:
    """Nouls and scores have an order of their own."""
    return ask.type == "choice" and len(set(ask.options)) > 1


def shuffle(ask: Ask, generator: random.Random) -> Ask:
    """The same options, never in the same order."""
    options = ask.options
    while options == ask.options:
        options = tuple(generator.sample(options, len(options)))
    return ask._replace(options=options)


def can_rename(ask: Ask) -> bool:
    """Only if the descriptions alone tell the options apart. A description of None is shown as "null"."""
    described = {description.strip() for _, description in ask.options} - {"", "null"}
    return can_shuffle(ask) and len(described) == len(ask.options)


def rename(ask: Ask, generator: random.Random) -> Ask:
    """The same descriptions in the same order, under keys that mean nothing."""
    numbers = generator.sample(range(10, 10 + 90 * len(ask.options)), len(ask.options))
    keys = (f"{generator.choice(string.ascii_lowercase)}{number}" for number in numbers)
    return ask._replace(
        options=tuple((key, about) for key, (_, about) in zip(keys, ask.options, strict=True))
    )


def add_typos(text: str, generator: random.Random) -> str:
    """Drop, double or space off a few letters. Digits stay, since another amount is another question."""
    characters = list(text)
    letters = [place for place, character in enumerate(text) if character.isalpha()]
    if not letters:
        return text + " "
    for place in generator.sample(letters, max(1, round(TYPO_RATE * len(letters)))):
        characters[place] = generator.choice(["", text[place] * 2, text[place] + " "])
    return "".join(characters)
