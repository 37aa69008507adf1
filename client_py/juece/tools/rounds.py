"""Weighs tools on the deciding model alone, in knock-out rounds.

They are played here, as `Tournament` has one group size for all options, must fit in one request, and could
eliminate "no tool". Only the server can count tokens, so what it refuses as too large is halved.
"""

import random
from collections.abc import Mapping, Sequence

from juece.errors import InvalidArgumentError
from juece.knockout import deal, with_eliminated
from juece.questions import Choice
from juece.requests import KEEP
from juece.tools.asker import NO_TOOL, Asker
from juece.values import quote


class Rounds:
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
