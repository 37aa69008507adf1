"""Several questions on one state."""

from typing import Any

from juece.requests import GROUP_SIZE, KEEP, MAX_QUESTIONS, Ask, DecideRequest
from juece.results import Answer, DecideResult
from juece_server.model.family import Family
from juece_server.model.reads import Task
from juece_server.model.wording import numbered
from juece_server.tasks.asking import Asker
from juece_server.tasks.extract import by_start, check_extraction, find
from juece_server.tasks.limits import MAX_ORDERS, check_names, check_question, check_range
from juece_server.tasks.rounds import together
from juece_server.tasks.tags import as_nouls, tagged
from juece_server.tasks.tournament import play


def decide(request: DecideRequest, family: Family, scope: str = "") -> Task[DecideResult]:
    names = [ask.name for ask in request.questions]
    check_names("questions", names, MAX_QUESTIONS)
    check_range("orders", request.orders, 1, MAX_ORDERS)
    check_range("threshold", request.threshold, 0, 1)
    for ask in request.questions:
        check_question(ask, family)
    tasks: list[Task[Any]] = []
    if request.types:
        check_extraction(request.types, family)
        text = request.state if request.text is None else request.text
        tasks.append(find(family, text, request.types, request.threshold, scope))
    asker = Asker(family, request.state, scope)
    nouls = {} if family.knows_tags else as_nouls(request.questions)
    asker.decision.expect([one for ask in request.questions for one in nouls.get(ask.name, [numbered(ask)])])
    answers = [
        tagged(asker, ask, nouls.get(ask.name), family)
        if ask.type == "tags"
        else answer(asker, ask, request.orders)
        for ask in request.questions
    ]
    results: list[Any] = yield from together(answers + tasks)
    return DecideResult(
        dict(zip(names, results, strict=False)), by_start(results[-1] if request.types else ())
    )


def answer(asker: Asker, ask: Ask, orders: int = 1) -> Task[Answer]:
    given, ask = ask, numbered(ask)
    options, count = ask.options, len(ask.options)
    most = asker.decision.group_size(ask) or asker.max_options
    played = count > most
    if played:
        size = min(GROUP_SIZE, most)
        results: list[Any] = yield from together(
            [play(asker, ask, size, KEEP, seed) for seed in range(orders)]
        )
        tries = [result.ranking for result in results]
    else:
        # Evenly spaced rotations: with as many orders as options, each option has had each letter.
        turns = min(orders, count) if ask.type == "choice" else 1
        shifts = [turn * count // turns for turn in range(turns)]
        tries = yield from asker.ask(ask, [options[shift:] + options[:shift] for shift in shifts])
    if played or len(tries) > 1:
        tries = [{key: sum(one[key] for one in tries) / len(tries) for key, _ in options}]
    legend = dict(given.options) if ask.type == "score" else {}
    if given is not ask:
        tries = [dict(zip(legend, tries[0].values(), strict=True))]
    return Answer(ask.type, tries[0], legend, played, asker.decision.windows(ask), learnt=asker.learnt)
