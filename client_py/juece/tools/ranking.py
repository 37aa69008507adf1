"""Gives every tool, and "no tool", a probability."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count, islice

from juece.errors import InvalidArgumentError
from juece.requests import GROUP_SIZE
from juece.results import Answer
from juece.tools.asker import NO_TOOL, Asker, one_line
from juece.tools.rounds import Rounds
from juece.tools.shortlist import weigh
from juece.tools.tool import Tool
from juece.values import wrong_type

MAX_TOOLS = 1024
MAX_SHORTLISTED = 10_000  # the server's caches hold as many


@dataclass(frozen=True, slots=True)
class Match:
    tool: Tool
    score: float  # its probability among all the tools and "no tool"


@dataclass(frozen=True, slots=True)
class Ranking:
    matches: tuple[Match, ...]  # every tool, the likeliest first
    answer: Answer

    @property
    def found(self) -> bool:
        """Whether a tool is likelier than "no tool"."""
        return bool(self.matches) and self.matches[0].score > self.answer.probabilities[NO_TOOL]


async def rank(
    asker: Asker, tools: Mapping[str, Tool], shortlist: str | None, no_tool_weight: float
) -> Ranking:
    descriptions = {key: one_line(tool.description) for key, tool in tools.items()}
    if not tools:
        weights = {NO_TOOL: 1.0}
    elif shortlist:
        weights = await weigh(asker, descriptions, shortlist)
    elif "shortlist" in (info := await asker.info()).abilities:
        weights = await weigh(asker, descriptions, info.model)
    elif len(tools) > MAX_TOOLS:
        raise InvalidArgumentError(
            f"there are more tools than the limit of {MAX_TOOLS:,} without a shortlist"
        )
    else:
        rounds = Rounds(asker, descriptions, min(GROUP_SIZE, info.limits.max_direct_options))
        weights = await rounds.weigh(list(tools))
    weights[NO_TOOL] *= no_tool_weight
    total = sum(weights.values())
    scores = {key: weights[key] / total for key in (*tools, NO_TOOL)}
    matches = sorted((Match(tool, scores[key]) for key, tool in tools.items()), key=lambda one: -one.score)
    return Ranking(tuple(matches), Answer("choice", scores))


def keyed(sources: Iterable[object]) -> dict[str, Tool]:
    """Each tool under the key that the model sees: its name, with a number if that is taken."""
    if isinstance(sources, str | bytes | Mapping) or not isinstance(sources, Iterable):
        raise wrong_type(sources, "tools", "a list of tools")
    given = list(islice(sources, MAX_SHORTLISTED + 1))
    if len(given) > MAX_SHORTLISTED:
        raise InvalidArgumentError(f"there are more tools than the limit of {MAX_SHORTLISTED:,}")
    tools: dict[str, Tool] = {}
    for tool in map(Tool.of, given):
        key = name = one_line(tool.name)
        numbers = count(2)
        while key in tools or key == NO_TOOL:
            key = f"{name} ({next(numbers)})"
        tools[key] = tool
    return tools
