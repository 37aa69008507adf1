"""Putting a question's parts into words."""

import re

from juece.requests import NO, YES, Ask

_HAN, _KANA, _WORD = map(re.compile, (r"[\u4e00-\u9fff]", r"[\u3041-\u30fa]", "[A-Za-z]+"))


def is_absent(about: str) -> bool:
    """Whether a description says nothing. Clients of version 0.1 send a missing one as the text "null"."""
    return about in ("", "null")


def option_line(key: str, about: str) -> str:
    """An option's key, and its description if that adds anything."""
    name = key.replace("_", " ")
    return name if is_absent(about) or about in (key, name) else f"{name}: {about}"


def noul_criteria(ask: Ask) -> tuple[str, str]:
    """What no and yes mean, or "" where the caller did not say."""
    (_, no), (_, yes) = ask.options
    return "" if is_absent(no) or no == NO else no, "" if is_absent(yes) or yes == YES else yes


def option_text(ask: Ask, key: str, about: str) -> str:
    """A level is known by its description, as its number means nothing by itself."""
    return about if ask.type == "score" and not is_absent(about) else option_line(key, about)


def numbered(ask: Ask) -> Ask:
    """The question as a family gets it. Models know levels only as 0, 1 and so on, whatever their values."""
    if not ask.has_values:
        return ask
    described = (key if is_absent(about) else about for key, about in ask.options)
    return ask._replace(options=tuple((str(place), about) for place, about in enumerate(described)))


def tag_nouls(ask: Ask) -> list[Ask]:
    """A noul for each tag, whose yes is that tag."""
    criteria = {key: (("false", NO), ("true", option_line(key, about))) for key, about in ask.options}
    return [Ask(f"{ask.name}: {key}", "noul", ask.instructions, own) for key, own in criteria.items()]


def is_chinese(ask: Ask) -> bool:
    """By the instructions, or without them by the options. Any other language is put in English words."""
    text = ask.instructions or " ".join(
        noul_criteria(ask) if ask.type == "noul" else sorted(option_line(*option) for option in ask.options)
    )
    text = text[:400]
    return len(_HAN.findall(text)) > len(_WORD.findall(text)) and not _KANA.search(text)
