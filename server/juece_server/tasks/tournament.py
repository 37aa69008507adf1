"""A choice among more options than one prompt holds."""

import random

from juece._tournament import deal, with_eliminated
from juece.errors import InvalidArgumentError
from juece.requests import Ask, TournamentRequest
from juece.results import Answer, Group, Round, TournamentResult
from juece.values import quote
from juece_server.model.family import Family
from juece_server.model.reads import Task
from juece_server.tasks.asking import Asker
from juece_server.tasks.limits import check_question, check_range


def tournament(request: TournamentRequest, family: Family, scope: str = "") -> Task[TournamentResult]:
    ask = request.question
    if ask.type != "choice":
        raise InvalidArgumentError(
            f"question {quote(ask.name)}: type must be choice in a tournament, not {ask.type}"
        )
    check_question(ask, family)
    check_range("group_size", request.group_size, 3, family.max_options)
    check_range("keep", request.keep, 1, request.group_size // 2)
    return play(Asker(family, request.state, scope), ask, request.group_size, request.keep, request.seed)


def play(asker: Asker, ask: Ask, group_size: int, keep: int, seed: int) -> Task[TournamentResult]:
    descriptions, field, rounds = dict(ask.options), list(ask.options), list[Round]()
    generator = random.Random(seed)
    while len(field) > group_size:
        generator.shuffle(field)
        played = yield from asker.ask(ask, [*map(tuple, deal(field, group_size))], not rounds)
        groups = tuple(Group(probabilities, tuple(_ranked(probabilities))[:keep]) for probabilities in played)
        rounds.append(Round(groups))
        field = [(key, descriptions[key]) for group in groups for key in group.advanced]
    (final,) = yield from asker.ask(ask, [tuple(field)], not rounds)
    answer = Answer("choice", final, windows=asker.decision.windows(ask))
    return TournamentResult(answer, _ranking(final, rounds), tuple(rounds))


def _ranking(final: dict[str, float], rounds: list[Round]) -> dict[str, float]:
    weights = final
    for played in reversed(rounds):
        weights = with_eliminated(weights, (group.probabilities for group in played.groups))
    total = sum(weights.values())
    return _ranked({key: weight / total for key, weight in weights.items()})


def _ranked(probabilities: dict[str, float]) -> dict[str, float]:
    return dict(sorted(probabilities.items(), key=lambda pair: -pair[1]))
