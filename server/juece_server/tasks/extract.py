"""Typed spans of a text."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from juece.errors import FailedPreconditionError, InternalError
from juece.requests import MAX_OPTIONS, Described, ExtractRequest
from juece.results import Entity, ExtractResult
from juece_server.model.extraction import UNIT
from juece_server.model.family import Family
from juece_server.model.limits import check_total
from juece_server.model.reads import Task
from juece_server.tasks.limits import check_names, check_range
from juece_server.tasks.windows import windows


def extract(request: ExtractRequest, family: Family, scope: str = "") -> Task[ExtractResult]:
    check_range("threshold", request.threshold, 0, 1)
    check_extraction(request.types, family)
    found = yield from find(family, request.text, request.types, request.threshold, scope)
    return ExtractResult(by_start(found))


def check_extraction(types: Described, family: Family) -> None:
    check_names("types", [name for name, _ in types], MAX_OPTIONS)
    require_head(family)


def require_head(family: Family) -> None:
    if not family.extracts:
        raise FailedPreconditionError(
            "this model has no span head, so it cannot extract. These have one: "
            "starter, quincyqiang/chinese-decision-unified-0.8b, -unified-2b and -unified-4b"
        )


def find(
    family: Family, text: str, types: Described, threshold: float, scope: str, labels: tuple[str, ...] = ()
) -> Task[tuple[Entity, ...]]:
    """The entities, highest score first, labelled with their types' names unless `labels` gives others."""
    assert family.config.extraction
    prompts = yield from family.prepare_extraction(types, scope)
    if not text:
        return ()
    cuts, reads, offsets, total = [], [], [], 0
    for start, end in windows(text, family.config.extraction.head.max_span_units):
        units = UNIT.findall(text[start:end])
        cuts.append((start, end))
        reads.append(prompts.read(units))
        offsets.append(list(accumulate(map(len, units), initial=start)))
        total += len(reads[-1].pieces[-1])
        check_total(total, final=False)
    outputs = yield reads
    if None in outputs:
        raise InternalError("text: the model gave a value that is not finite")

    # Where windows overlap, a span is left to the one that sees more around its middle.
    seams = [0, *((end + start) / 2 for (_, end), (start, _) in pairwise(cuts)), len(text)]
    found = [
        (span.score, offset[span.first], offset[span.last + 1], span.type)
        for spans, offset, (low, high) in zip(outputs, offsets, pairwise(seams), strict=True)
        for span in spans
        if span.score >= threshold and low <= (offset[span.first] + offset[span.last + 1]) / 2 < high
    ]
    labels = labels or tuple(name for name, _ in types)
    taken, entities = bytearray(len(text)), []
    for score, start, end, kind in sorted(found, reverse=True):
        if 1 not in taken[start:end]:
            taken[start:end] = b"\1" * (end - start)
            entities.append(Entity(text[start:end], labels[kind], start, end, round(score, 4)))
    return tuple(entities)


def by_start(entities: Iterable[Entity]) -> tuple[Entity, ...]:
    return tuple(sorted(entities, key=lambda entity: entity.start))
