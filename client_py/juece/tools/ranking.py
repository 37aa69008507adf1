"""Gives every tool, and "no tool", a probability.

Without a shortlist the rounds are played here, as `Tournament` has one group size for all options, must fit
in one request, and could eliminate "no tool". Only the server can count tokens, so what it refuses as too
large is halved.
"""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice

from juece.errors import InvalidArgumentError
from juece.knockout import deal, with_eliminated
from juece.questions import Choice
from juece.requests import GROUP_SIZE, KEEP
from juece.results import Answer
from juece.tools.asker import NO_TOOL, Asker, one_line
from juece.tools.shortlist import weigh
from juece.tools.tool import Tool
from juece.values import quote, wrong_type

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
        rounds = _Rounds(asker, descriptions, min(GROUP_SIZE, info.limits.max_direct_options))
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


class _Rounds:
    def __init__(self, asker: Asker, descriptions: Mapping[str, str], group_size: int) -> None:
        self._asker, self._group_size = asker, group_size
        self._descriptions = {**descriptions, NO_TOOL: asker.wording.no_tool}

    async def weigh(self, field: list[str]) -> dict[str, float]:
        if len(field) < self._group_size:
            try:
                (final,) = await self._ask([[*field, NO_TOOL]])
                return final
            except InvalidArgumentError as error:
                if len(field) == 1:
                    raise _unfit(field, error) from None
        # Catalogues list similar tools together, and those should not knock each other out early.
        groups = await self._play(deal(random.Random(0).sample(field, len(field)), self._group_size))
        weights = await self.weigh([key for group in groups for key in _best(group)])
        return with_eliminated(weights, groups)

    async def _play(self, groups: list[Sequence[str]]) -> list[dict[str, float]]:
        try:
            return await self._ask(groups)
        except InvalidArgumentError as error:
            if len(groups) > 1:
                first, second = groups[::2], groups[1::2]
            elif len(groups[0]) > 2:
                first, second = [groups[0][::2]], [groups[0][1::2]]
            else:
                raise _unfit(groups[0], error) from None
        return await self._play(first) + await self._play(second)

    async def _ask(self, groups: list[Sequence[str]]) -> list[dict[str, float]]:
        questions = {
            f"tools {number}": Choice(
                self._asker.wording.which, {key: self._descriptions[key] for key in keys}
            )
            for number, keys in enumerate(groups, 1)
        }
        answers = await self._asker.ask(questions)
        return [answer.probabilities for answer in answers.values()]


def _best(group: dict[str, float]) -> list[str]:
    keep = KEEP if len(group) >= 2 * KEEP else 1
    return sorted(group, key=lambda key: -group[key])[:keep]


def _unfit(keys: Sequence[str], error: InvalidArgumentError) -> InvalidArgumentError:
    unfit = InvalidArgumentError(f"the request does not fit with {' and '.join(map(quote, keys))}: {error}")
    unfit.request_id = error.request_id
    return unfit
