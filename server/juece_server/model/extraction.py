"""Laying out the types and a text for the span head."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

from juece.requests import Described
from juece_server.model.family import Family
from juece_server.model.limits import too_long
from juece_server.model.reads import Read, SpanLayout, Tokens

MAX_EXTRACTION_TOKENS = 4096
UNIT = re.compile(r"[A-Za-z]+|[0-9]+|.", re.DOTALL)


class Wording(NamedTuple):
    opening: Tokens
    bullet: str
    colon: str
    end: str  # of the types
    echo: str  # between the text and its units


class TypesFirst:
    """The sequences for finding one set of types in several texts. They share the types' tokens."""

    def __init__(
        self, family: Family, types: Described, wording: Wording, unit: Callable[[str], Tokens]
    ) -> None:
        self._family, self._echo, self._unit = family, wording.echo, unit
        head, labels = list(wording.opening), []
        for name, description in types:
            head += self._encode(wording.bullet)
            label = self._encode(f"{name}{wording.colon}{description}" if description else name)
            labels.append((len(head), len(head) + len(label)))
            head += label + self._encode("\n")
            if len(head) > MAX_EXTRACTION_TOKENS:
                raise too_long("types: the list", f"more than {len(head) - 1:,}", MAX_EXTRACTION_TOKENS)
        self._head, self._labels = (*head, *self._encode(wording.end)), tuple(labels)

    def read(self, units: Sequence[str]) -> Read:
        extraction = self._family.config.extraction
        echoes = extraction and extraction.echo
        echo = self._encode("".join(units)) + self._encode(self._echo) if echoes else ()
        tokens = list(map(self._unit, self.pieces(units)))
        bounds = tuple(accumulate(map(len, tokens), initial=len(self._head) + len(echo)))
        limit = min(MAX_EXTRACTION_TOKENS, self._family.max_length)
        if bounds[-1] > limit:
            raise too_long(
                f"text: the sequence, with {len(self._head):,} tokens of types,", bounds[-1], limit
            )
        blank = tuple(unit.isspace() for unit in units)
        layout = SpanLayout(self._labels, bounds, blank, (*self.following(bounds), bounds[-1] - 1))
        return Read((self._head, echo + tuple(chain.from_iterable(tokens))), layout)

    def pieces(self, units: Sequence[str]) -> Sequence[str]:
        """What is encoded for each unit."""
        return units

    def following(self, bounds: tuple[int, ...]) -> Sequence[int]:
        """For each unit but the last, the token that shows what comes after it."""
        return bounds[1:-1]

    def _encode(self, text: str) -> Tokens:
        return self._family.encode(text, "types", MAX_EXTRACTION_TOKENS)
