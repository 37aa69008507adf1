"""Cutting a long text into overlapping windows of the size that the span head was trained on."""

import re
from collections.abc import Iterator

from juece_server.model.extraction import UNIT

WHOLE = 400  # characters that need no cutting
SIZE = 300
MAX_OVERLAP = 120

_SENTENCE_END = re.compile(r"""(?:[。！？；!?;\n]+|\.(?=\s))[”’"'」』）)]*""")


def windows(text: str, span_units: int) -> Iterator[tuple[int, int]]:
    """Yield each window's start and end. Neighbours share `span_units` units, so no span is cut."""
    start = 0
    while len(text) > WHOLE and len(text) - start > SIZE:
        ahead = text[start : start + SIZE + 1]
        units = [match.start() for match in UNIT.finditer(ahead)]
        sentences = [match.end() for match in _SENTENCE_END.finditer(ahead)]
        end = _cut(2 * SIZE // 3, SIZE, sentences, units)
        yield start, start + end
        back = [unit for unit in units if unit < end][-span_units:][0]
        earliest = end - MAX_OVERLAP
        start += _cut(earliest, max(back, earliest + SIZE // 10), sentences, units)
    yield start, len(text)


def _cut(earliest: int, latest: int, sentences: list[int], units: list[int]) -> int:
    """The last place in a range that ends a sentence, or failing that a unit."""
    places = ([place for place in kind if earliest <= place <= latest] for kind in (sentences, units))
    return next((found[-1] for found in places if found), latest)
