"""Typed spans of a text."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from juece.errors import FailedPreconditionError, InternalError
from juece.requests import MAX_OPTIONS, Described, ExtractRequest
from juece.results import Entity, ExtractResult
from juece_server.model.prompt import UNIT, Compiler
from juece_server.tasks.limits import check_names, check_range, check_total
from juece_server.tasks.rounds import Task
from juece_server.tasks.windows import windows


def extract(request: ExtractRequest, compiler: Compiler) -> Task[ExtractResult]:
    check_range("threshold", request.threshold, 0, 1)
    check_extraction(request.types, compiler)
    found = yield from find(compiler, request.text, request.types, request.threshold)
    return ExtractResult(by_start(found))


def check_extraction(types: Described, compiler: Compiler) -> None:
    check_names("types", [name for name, _ in types], MAX_OPTIONS)
    require_head(compiler)


def require_head(compiler: Compiler) -> None:
    if not compiler.extracts:
        raise FailedPreconditionError(
            "this model has no span head, so it cannot extract. These have one: "
            "starter, quincyqiang/chinese-decision-unified-0.8b, -unified-2b and -unified-4b"
        )


def find(
    compiler: Compiler, text: str, types: Described, threshold: float, labels: tuple[str, ...] = ()
) -> Task[tuple[Entity, ...]]:
    """The entities, highest score first, labelled with their types' names unless `labels` gives others."""
    assert compiler.config.extraction
    prompts = compiler.extraction(types)
    if not text:
        return ()
    cuts, reads, offsets, total = [], [], [], 0
    for start, end in windows(text, compiler.config.extraction.head.max_span_units):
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
    taken, entities = bytearray(len(text)), []
    for score, start, end, kind in sorted(found, reverse=True):
        if 1 not in taken[start:end]:
            taken[start:end] = b"\1" * (end - start)
            entities.append(
                Entity(
                    text[start:end], labels[kind] if labels else types[kind][0], start, end, round(score, 4)
                )
            )
    return tuple(entities)


def by_start(entities: Iterable[Entity]) -> tuple[Entity, ...]:
    return tuple(sorted(entities, key=lambda entity: entity.start))
