"""Weighs tools with a shortlist. A catalogue that is too large for one request goes in parts."""

from collections.abc import Iterator, Mapping

from juece.knockout import with_eliminated
from juece.requests import FINALISTS, MAX_OPTIONS
from juece.tools.asker import NO_TOOL, Asker

PART_BYTES = 500_000  # of text in English or Chinese, which keeps a request within its limit of tokens


async def weigh(asker: Asker, tools: Mapping[str, str], shortlist: str) -> dict[str, float]:
    """From each tool's key and description, a weight for each and for "no tool"."""
    parts = list(_parts(tools))
    if len(parts) == 1:
        return await asker.play(tools, shortlist)
    odds: dict[str, float] = {}  # against "no tool", which the shortlist weighs the same in each part
    for part in parts:
        weights = await asker.play(part, shortlist, alone=True)
        odds |= {key: weight / weights[NO_TOOL] for key, weight in weights.items()}
    best = sorted(tools, key=lambda key: -odds[key])[:FINALISTS]
    final = await asker.play({key: tools[key] for key in tools if key in best}, shortlist)
    return with_eliminated(final, [odds])


def _parts(tools: Mapping[str, str]) -> Iterator[dict[str, str]]:
    part: dict[str, str] = {}
    filled = 0
    for key, description in tools.items():
        size = len((key + description).encode())
        if part and (len(part) == MAX_OPTIONS - 1 or filled + size > PART_BYTES):
            yield part
            part, filled = {}, 0
        part[key] = description
        filled += size
    yield part
