"""An intent, then its slots."""

from juece.requests import MAX_OPTIONS, Ask, FillSlotsRequest
from juece.results import Entity, FillSlotsResult, SlotSpan
from juece.values import quote
from juece_server.model.family import Family
from juece_server.model.reads import Task
from juece_server.tasks.asking import Asker
from juece_server.tasks.decide import answer
from juece_server.tasks.extract import find, require_head
from juece_server.tasks.limits import check_names, check_range


def fill_slots(request: FillSlotsRequest, family: Family, scope: str = "") -> Task[FillSlotsResult]:
    check_range("threshold", request.threshold, 0, 1)
    check_names("schema: intents", [intent.name for intent in request.intents], MAX_OPTIONS)
    for intent in request.intents:
        if intent.keys:
            where = f"intent {quote(intent.name)}: slots"
            check_names(where, intent.keys, MAX_OPTIONS)
            for name, _ in intent.types:  # two slots may have the same name
                check_names(where, [name], 1)
            require_head(family)

    options = tuple((intent.name, intent.description) for intent in request.intents)
    asker = Asker(family, family.utterance(request.query), scope, temperature=1.0)
    picked = yield from answer(asker, Ask("intent", "choice", request.instructions, options))
    best = max(request.intents, key=lambda intent: (picked.probabilities[intent.name], intent.name))
    found: tuple[Entity, ...] = ()
    if best.keys:
        found = yield from find(family, request.query, best.types, request.threshold, scope, best.keys)
    spans = [SlotSpan(entity.label, entity.text, entity.start, entity.end, entity.score) for entity in found]
    return FillSlotsResult(best.name, picked.probabilities[best.name], tuple(spans))
