"""Any number of options: a noul for each, unless the family knows tags."""

from collections.abc import Sequence

from juece.requests import MAX_OPTIONS, Ask
from juece.results import Answer
from juece_server.model.reads import Task
from juece_server.model.wording import tag_nouls
from juece_server.tasks.asking import Asker
from juece_server.tasks.limits import check_range
from juece_server.tasks.rounds import together


def as_nouls(questions: Sequence[Ask]) -> dict[str, list[Ask]]:
    """By the name of their question. Families keep work by name, so each gets one that no other has."""
    tags = [ask for ask in questions if ask.type == "tags"]
    if not tags:
        return {}
    check_range("the number of tags in the request", sum(len(ask.options) for ask in tags), 1, MAX_OPTIONS)
    taken = {ask.name for ask in questions}

    def renamed(noul: Ask) -> Ask:
        while noul.name in taken:
            noul = noul._replace(name=f"{noul.name} ({len(taken)})")
        taken.add(noul.name)
        return noul

    # A message shows no more of a name, and a long one would be copied for each tag.
    return {ask.name: list(map(renamed, tag_nouls(ask._replace(name=ask.name[:100])))) for ask in tags}


def tagged(asker: Asker, ask: Ask, nouls: Sequence[Ask] | None) -> Task[Answer]:
    if nouls:
        answers = yield from together([asker.ask(noul, [noul.options]) for noul in nouls])
        found = [probabilities["true"] for (probabilities,) in answers]
    else:
        found = yield from asker.each(ask)
    return Answer(
        "tags",
        dict(zip(dict(ask.options), found, strict=True)),
        windows=max(map(asker.decision.windows, nouls or [ask])),
        thresholds=asker.family.thresholds(ask) | dict(ask.thresholds),
        learnt=asker.learnt,
    )
