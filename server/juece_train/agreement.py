"""Check that an export answers as its source does, each on the engine that will serve it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from juece.errors import InternalError, InvalidArgumentError
from juece.evaluation.records import Record, stratified_sample
from juece.requests import GROUP_SIZE, Ask
from juece_server.engines.interface import EngineOptions, Floats, Plan, Segment, load_engine
from juece_server.model.checkpoint import open_checkpoint
from juece_server.model.extraction import UNIT
from juece_server.model.letters import LetterFamily
from juece_server.model.reads import Read
from juece_server.model.span_head import SpanHead
from juece_train.base import letter_family
from juece_train.corpus import Part
from juece_train.run import Run

RECORDS, MAX_TOKENS = 16, 512
# The most that the answers may move on average. Rounding moves them by less, and a wrong tensor by more.
DECISIONS, QUANTISED_DECISIONS, SPANS = 0.03, 0.06, 0.2

_TEXTS = (
    "Maria Lopez was charged twice by Acme Bank in Madrid, and wants her money back today.",
    "The app closes whenever I open the settings.",
    "王小明在杭州的顺丰网点寄出的包裹，三天了还没有送到北京。",
    "请问年度套餐多少钱？",
)
_ASKS = (
    Ask(
        "team", "choice", "Who handles this?", (("billing", "payments"), ("technical", ""), ("物流", "包裹"))
    ),
    Ask("urgent", "noul", "是否紧急？", (("false", "否"), ("true", "是"))),
    Ask("anger", "score", "How angry is the writer?", (("0", "calm"), ("1", "annoyed"), ("2", "furious"))),
)
_TYPES = (("person", "The name of a person."), ("地点", "城市等地点的名称"))


def check_agreement(source: str, export: Path, run: Run | None, quantised: bool, threads: int | None) -> str:
    """Says how well the two agree, or raises."""
    records = [Record("", "", "", text, {ask: {} for ask in _ASKS}, text, _TYPES) for text in _TEXTS]
    if run:
        corpus = run.corpus()
        records += stratified_sample(list(corpus.read(corpus.numbers(Part.CALIBRATION))), RECORDS)
    (decisions, spans), (new_decisions, new_spans) = (
        _answers(one, records, threads) for one in (source, export)
    )
    if not decisions:
        raise InternalError("the model's max_length is too short for the questions of the check")
    moved = np.mean([abs(old - new).sum() / 2 for old, new in zip(decisions, new_decisions, strict=True)])
    verdict = (
        f"Against its source, the export moves {moved:.2%} of the probability in {len(decisions)} decisions"
    )
    agrees = moved <= (QUANTISED_DECISIONS if quantised else DECISIONS)
    if spans:  # the utilities, since any rounding may swap two spans that overlap and nearly tie
        old, new = np.concatenate(spans), np.concatenate(new_spans)
        error = np.sqrt(np.square(old - new).mean()) / old.std()
        verdict += f", and the spans' utilities by {error:.2%} of their spread"
        agrees &= error <= SPANS
    if not agrees:
        raise InternalError(f"{verdict}. That is too much, so nothing was written")
    return f"{verdict}."


def _answers(
    model: str | Path, records: list[Record], threads: int | None
) -> tuple[list[Floats], list[Floats]]:
    """Each decision's probabilities, and each text's utilities over that of no entity."""
    checkpoint = open_checkpoint(model)
    family, extraction = letter_family(checkpoint), checkpoint.decision.extraction
    precision = "auto" if checkpoint.is_gguf else "float32"
    options = EngineOptions("auto", "cpu", precision, threads or torch.get_num_threads(), 64 << 20)
    engine = load_engine(checkpoint, family.letters, options)
    head = SpanHead(checkpoint.head_files, extraction) if checkpoint.head and extraction else None
    decisions, spans = [], []
    for handle, (read, count) in enumerate(_reads(family, records)):
        if read.length > MAX_TOKENS:
            continue
        tokens = tuple(chain.from_iterable(read.pieces))
        outputs = engine.run(Plan([Segment(handle, None, 0, tokens, logits=bool(count), hidden=not count)]))()
        if head and read.spans:
            utilities = head.utilities(outputs.hidden[handle], read.spans)[2]
            spans.append((utilities[:, 1:] - utilities[:, :1]).ravel())
        else:
            decisions.append(softmax(outputs.logits[handle][:count] / checkpoint.decision.temperature))
    return decisions, spans


def _reads(family: LetterFamily, records: list[Record]) -> Iterator[tuple[Read, int]]:
    """Each read and its number of options. None is a tournament, where a near tie would change the course."""
    for record in records:
        with suppress(InvalidArgumentError):  # too long
            for ask in record.gold:
                options = ask.options[: min(GROUP_SIZE, family.config.max_options)]
                yield family.decision(record.state).read(ask.instructions, options, ""), len(options)
            if family.extracts and record.types and record.text.strip():
                yield family.extraction(record.types).read(UNIT.findall(record.text)), 0
