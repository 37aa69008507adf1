"""Gold labels as people write them, checked against the question."""

import math
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from juece import values
from juece.errors import InvalidArgumentError
from juece.questions import NO_TAGS
from juece.requests import NO, YES, Ask, level_key
from juece.routing.policies import check_share
from juece.tables import Table
from juece.tables.cells import as_text
from juece.values import quote

_WHOLE = re.compile(r"(\d+)([.,]00?)?(e\+00)?")
_DECIMAL_COMMA = re.compile(r",(?=\d\d?(e|$))")
_BETWEEN_TAGS = re.compile(r"[;|、\n]")  # beside commas; a key may hold these
_NOUL = dict.fromkeys(("yes", "y", "1", YES), "true") | dict.fromkeys(("no", "n", "0", NO), "false")


class Span(NamedTuple):
    label: str
    start: int
    end: int


def as_distribution(gold: Any, ask: Ask) -> dict[str, float]:
    """The options that have any probability, from one option or from a soft label. Of tags, all of them."""
    if ask.type == "tags":
        return {key: 0.0 for key, _ in ask.options} | _tags(gold, ask)
    if not isinstance(gold, Mapping):
        return {_option(gold, ask): 1.0}
    where = f"the soft label of question {quote(ask.name)}"
    shares = {_option(key, ask): check_share(p, where) for key, p in _shares(gold).items() if p is not None}
    total = sum(shares.values())
    if not math.isclose(total, 1, abs_tol=0.0101):  # thirds may be written as 0.33
        raise InvalidArgumentError(f"{where} adds up to {total:g}, not 1")
    return {key: share / total for key, share in shares.items() if share}


def _tags(gold: Any, ask: Ask) -> dict[str, float]:
    """From a list, a cell that lists them, or each tag's probability."""
    if isinstance(gold, Mapping):
        where = f"the soft label of question {quote(ask.name)}"
        return {
            _option(key, ask): check_share(float(share) if isinstance(share, bool) else share, where)
            for key, share in _shares(gold).items()
            if share is not None
        }
    parts = gold if isinstance(gold, list | tuple) else _split_tags(as_text(gold).strip(), ask)
    listed = [one for one in parts if _plain(one)]
    return {} if [*map(_plain, listed)] == [NO_TAGS] else {_option(one, ask): 1.0 for one in listed}


def _split_tags(cell: str, ask: Ask) -> Iterator[str]:
    keys = {_plain(key) for key, _ in ask.options}
    if cell[:1] + cell[-1:] in ("[]", "()", "{}") and _plain(cell) not in keys:  # a list saved as text
        cell = re.sub(r"""['"]\s*,?\s*['"]""", ",", cell[1:-1]).strip("'\", ")
    for part in re.split("[,，]", cell):
        yield from [part] if _plain(part) in keys else _BETWEEN_TAGS.split(part)


def _shares(gold: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Those of a soft label, which may have the form of a whole answer."""
    return inner if isinstance(inner := gold.get("probabilities"), Mapping) else gold


def from_cell(cell: Any, ask: Ask) -> Any:
    """In a column of its own, a score may also be given by its level's description, or as in "1: awful"."""
    if ask.type != "score":
        return cell
    typed, level = _plain(cell), _level(cell)
    meant = {
        key
        for key, description in ask.options
        if key == level or typed in (_plain(description), _plain(f"{key}: {description}"))
    }
    if len(meant) > 1:
        raise InvalidArgumentError(
            f"the label {quote(cell)} of question {quote(ask.name)} could mean level "
            f"{' or '.join(sorted(meant))}; describe each level in different words{_advice(ask)}"
        )
    return meant.pop() if meant else cell


class Counting:
    """Whether labels count from 0, as a list of levels does. Stars from 1 to 4 would fit five levels too."""

    def __init__(self) -> None:
        self._levels, self._question = set[str | None](), ""

    def add(self, gold: Any, ask: Ask) -> None:
        """Note a sound label."""
        named = _shares(gold) if isinstance(gold, Mapping) else [gold]
        if levels := set(map(_level, named)) & dict(ask.options).keys():
            self._levels |= levels
            self._question = ask.name

    def check(self, table: Table) -> None:
        if self._levels and "0" not in self._levels:
            doubt = (
                f"no label of question {quote(self._question)} is 0, so they may count from 0 or from 1. Say "
                "which by giving the levels values, as in {0: awful, 1: poor} or {1: awful, 2: poor}"
            )
            if len(self._levels) > 1:
                raise table.refuse(doubt)
            table.report(doubt)  # a sample of one level says nothing of a scale


def as_spans(gold: Any, text: str, names: Mapping[str, str]) -> tuple[Span, ...]:
    """`names` maps each label to the name of its type."""
    spans = []
    for entry in values.sequence(values.parse(gold, "gold") if isinstance(gold, str) else gold, "gold"):
        fields = values.mapping(entry, "a gold span")
        label = values.text(fields.get("label"), "a span's label")
        start, end = fields.get("start"), fields.get("end")
        if label not in names:
            raise InvalidArgumentError(f"the span label {quote(label)} is none of {quote(list(names))}")
        if not (type(start) is int and type(end) is int and 0 <= start < end <= len(text)):
            raise InvalidArgumentError(
                f"the span {quote(start)}:{quote(end)} does not lie in a text of {len(text):,} characters"
            )
        if fields.get("text") not in (None, text[start:end]):
            raise InvalidArgumentError(
                f"the span {start}:{end} does not hold its text; offsets count code points, end exclusive"
            )
        spans.append(Span(names[label], start, end))
    return tuple(dict.fromkeys(spans))


def _option(gold: Any, ask: Ask) -> str:
    keys = [key for key, _ in ask.options]
    if (exact := as_text(gold)) in keys:
        return exact
    typed = _plain(gold)
    if ask.type == "score":
        found = list({_level(gold)}.intersection(keys))
    else:
        typed = _NOUL.get(typed, typed) if ask.type == "noul" else typed
        found = [key for key in keys if _plain(key) == typed]
    if len(found) == 1:
        return str(found[0])
    if ask.type == "score" and not ask.has_values:
        known = f"a level from 0 to {len(keys) - 1}{_advice(ask)}"
    else:
        known = f"one of {quote(keys)}" + (f", or {NO_TAGS} by itself" if ask.type == "tags" else "")
    raise InvalidArgumentError(f"the label {quote(gold)} of question {quote(ask.name)} is not {known}")


def _level(gold: Any) -> str | None:
    return level_key(_DECIMAL_COMMA.sub(".", _plain(gold)).replace("\N{MINUS SIGN}", "-"))


def _advice(ask: Ask) -> str:
    return "" if ask.has_values else ". To count from 1, give the levels values, as in {1: awful, 2: poor}"


def _plain(value: Any) -> str:
    """Without what typing and spreadsheets add: spaces, capitals, full-width forms and a decimal point."""
    text = unicodedata.normalize("NFKC", as_text(value)).strip().casefold()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
