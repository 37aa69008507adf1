"""Any number of options: a noul for each, unless the family knows tags."""

from collections.abc import Sequence

from juece.requests import MAX_OPTIONS, Ask
from juece.results import Answer
from juece_server.model.family import Family
from juece_server.model.reads import Task
from juece_server.model.wording import tag_nouls
from juece_server.tasks.asking import Asker
from juece_server.tasks.limits import check_range
from juece_server.tasks.rounds import together


def as_nouls(questions: Sequence[Ask]) -> dict[str, list[Ask]]:
    """By the name of their question. Families keep work by name, so each gets one that no other has."""
    found: dict[str, list[Ask]] = {ask.name: [] for ask in questions if ask.type == "tags"}
    if found:
        count = sum(len(ask.options) for ask in questions if ask.name in found)
        check_range("the number of tags in the request", count, 1, MAX_OPTIONS)
        taken = {ask.name for ask in questions}
        for ask in questions:
            # A message shows no more of a name, and a long one would be copied for each tag.
            for noul in tag_nouls(ask._replace(name=ask.name[:100])) if ask.name in found else ():
                while noul.name in taken:
                    noul = noul._replace(name=f"{noul.name} ({len(taken)})")
                taken.add(noul.name)
                found[ask.name].append(noul)
    return found


def tagged(asker: Asker, ask: Ask, nouls: Sequence[Ask] | None, family: Family) -> Task[Answer]:
    if nouls:
        answers = yield from together([asker.ask(noul, [noul.options]) for noul in nouls])
        found = [probabilities["true"] for (probabilities,) in answers]
    else:
        found = yield from asker.each(ask)
    return Answer(
        "tags",
        dict(zip(dict(ask.options), found, strict=True)),
        windows=max(map(asker.decision.windows, nouls or [ask])),
        thresholds=family.thresholds(ask) | dict(ask.thresholds),
        learnt=asker.learnt,
    )
