"""A choice among more options than one prompt holds."""

import random

from juece.errors import InvalidArgumentError
from juece.knockout import deal
from juece.requests import FINALISTS, Ask, TournamentRequest
from juece.results import Answer, Group, Round, TournamentResult
from juece_server.model.family import Family, place
from juece_server.model.reads import Task
from juece_server.tasks.asking import Asker
from juece_server.tasks.limits import check_question, check_range
from juece_server.tasks.rounds import ranked, ranking
from juece_server.tasks.shortlist import draw


def tournament(request: TournamentRequest, family: Family, scope: str = "") -> Task[TournamentResult]:
    ask = request.question
    if ask.type != "choice":
        raise InvalidArgumentError(f"{place(ask)}: type must be choice in a tournament, not {ask.type}")
    if request.shortlist:
        return draw(request, family, scope)
    check_question(ask, family)
    if request.otherwise or request.finalists != FINALISTS:
        raise InvalidArgumentError("finalists and otherwise need a shortlist")
    check_range("group_size", request.group_size, 3, family.max_options)
    check_range("keep", request.keep, 1, request.group_size // 2)
    return play(Asker(family, request.state, scope), ask, request.group_size, request.keep, request.seed)


def play(asker: Asker, ask: Ask, group_size: int, keep: int, seed: int) -> Task[TournamentResult]:
    descriptions, field, rounds = dict(ask.options), list(ask.options), list[Round]()
    generator = random.Random(seed)
    while len(field) > group_size:
        generator.shuffle(field)
        played = yield from asker.ask(ask, [*map(tuple, deal(field, group_size))], not rounds)
        groups = tuple(Group(probabilities, tuple(ranked(probabilities))[:keep]) for probabilities in played)
        rounds.append(Round(groups))
        field = [(key, descriptions[key]) for group in groups for key in group.advanced]
    (final,) = yield from asker.ask(ask, [tuple(field)], not rounds)
    answer = Answer("choice", final, windows=asker.decision.windows(ask), learnt=asker.learnt)
    return TournamentResult(answer, ranking(final, rounds), tuple(rounds))
