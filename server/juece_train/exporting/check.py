"""Check that an export answers as its source does, each on the engine that will serve it."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from juece.errors import InternalError, InvalidArgumentError
from juece.evaluation.records import Record, stratified_sample
from juece.requests import Ask
from juece_server.engines.interface import Engine, EngineOptions
from juece_server.engines.loading import load_engine
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.extraction import UNIT
from juece_server.model.families import family_of
from juece_server.model.family import Family
from juece_server.model.opening import open_checkpoint
from juece_server.model.reads import Floats, Read, SpanLayout, T, Task
from juece_server.model.span_head import SpanHead
from juece_server.model.wording import numbered
from juece_train.corpus import Part
from juece_train.reading import run_reads
from juece_train.run import Run

RECORDS, MAX_TOKENS = 16, 512
OPTIONS = 8  # too few for a tournament or a shortlist, where a near tie would change the course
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


def check_export(
    source: Checkpoint, family: Family, folder: Path, quantised: bool, threads: int | None
) -> str:
    """Says how well the two agree, or raises."""
    records = [Record("", "", "", text, {ask: {} for ask in _ASKS}, text, _TYPES) for text in _TEXTS]
    if run := Run.around(source.adapter):
        records += stratified_sample(list(run.corpus().part(Part.CALIBRATION)), RECORDS)
    decisions, spans = _answers(source, family, records, threads)
    export = open_checkpoint(folder)
    new_decisions, new_spans = _answers(export, family_of(export), records, threads)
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
    checkpoint: Checkpoint, family: Family, records: list[Record], threads: int | None
) -> tuple[list[Floats], list[Floats]]:
    """Each decision's probabilities, and each text's utilities over that of no entity."""
    extraction = checkpoint.decision.extraction
    precision = "auto" if checkpoint.is_gguf else "float32"
    options = EngineOptions("auto", "cpu", precision, threads or torch.get_num_threads(), 64 << 20)
    engine = load_engine(checkpoint, family.network, options)
    head = SpanHead(checkpoint.head_files, extraction) if checkpoint.head and extraction else None
    decisions, spans = [], []
    for record in records:
        with suppress(InvalidArgumentError):  # too long
            for ask in record.gold:
                ask = numbered(ask)
                few = ask._replace(options=ask.options[: min(OPTIONS, family.max_options)])
                (logits,) = _finish(family.decision(record.state).logits(few, [few.options], True), engine)
                decisions.append(softmax(np.array(logits) / checkpoint.decision.temperature))
            if head and record.types and record.text.strip():
                prompts = _finish(family.prepare_extraction(record.types, ""), engine)
                read = prompts.read(UNIT.findall(record.text))
                assert isinstance(read.spans, SpanLayout)
                utilities = head.utilities(_run([read], engine)[0], read.spans)[2]
                spans.append((utilities[:, 1:] - utilities[:, :1]).ravel())
    return decisions, spans


def _finish(task: Task[T], engine: Engine) -> T:
    try:
        reads = next(task)
        while True:
            reads = task.send([output.tolist() for output in _run(reads, engine)])
    except StopIteration as stop:
        result: T = stop.value
        return result


def _run(reads: list[Read], engine: Engine) -> list[Floats]:
    if any(read.length > MAX_TOKENS for read in reads):
        raise InvalidArgumentError("too long for a quick check")
    outputs = dict(run_reads(engine, reads))
    return [outputs[read] for read in reads]
