"""Putting a question's parts into words."""

from juece.requests import NO, YES, Ask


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
