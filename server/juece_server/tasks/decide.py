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
    finding: list[Task[Any]] = []
    if request.types:
        check_extraction(request.types, family)
        text = request.state if request.text is None else request.text
        finding.append(find(family, text, request.types, request.threshold, scope))
    asker = Asker(family, request.state, scope)
    nouls = {} if family.knows_tags else as_nouls(request.questions)
    asker.decision.expect([one for ask in request.questions for one in nouls.get(ask.name, [numbered(ask)])])
    answering = [
        tagged(asker, ask, nouls.get(ask.name)) if ask.type == "tags" else answer(asker, ask, request.orders)
        for ask in request.questions
    ]
    results: list[Any] = yield from together(answering + finding)
    entities = by_start(results.pop()) if finding else ()
    return DecideResult(dict(zip(names, results, strict=True)), entities)


def answer(asker: Asker, given: Ask, orders: int = 1) -> Task[Answer]:
    ask = numbered(given)
    options, count = ask.options, len(ask.options)
    most = asker.decision.group_size(ask) or asker.family.max_options
    if played := count > most:
        tournaments = [play(asker, ask, min(GROUP_SIZE, most), KEEP, seed) for seed in range(orders)]
        results: list[Any] = yield from together(tournaments)
        tries = [result.ranking for result in results]
    else:
        # Evenly spaced rotations: with as many orders as options, each option has had each letter.
        turns = min(orders, count) if ask.type == "choice" else 1
        shifts = [turn * count // turns for turn in range(turns)]
        tries = yield from asker.ask(ask, [options[shift:] + options[:shift] for shift in shifts])
    probabilities = tries[0]
    if played or len(tries) > 1:
        probabilities = {key: sum(one[key] for one in tries) / len(tries) for key, _ in options}
    legend = dict(given.options) if ask.type == "score" else {}
    if given is not ask:  # the levels get their own values back
        probabilities = dict(zip(legend, probabilities.values(), strict=True))
    return Answer(ask.type, probabilities, legend, played, asker.decision.windows(ask), learnt=asker.learnt)
