"""The table of scores in the starter's card."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import click
import numpy as np

from benchmarks.answers import read
from benchmarks.process import serve
from benchmarks.report import table
from juece import Client
from juece.evaluation import metrics
from juece.evaluation.predict import predict
from juece.evaluation.records import Record
from juece.evaluation.runs import Decision
from juece.questions import QUESTION_TYPES
from recipes.public import as_given

UNSEEN = ("plain", "hwu64", "bfcl_tools")
SEEN = ("banking77", "clinc150", "csl_category", "cold", "sgd_slots", "crosswoz_slots", "uner_zh", "wnut17")


def scores(model: Path, data: Path, sample: int) -> str:
    with ExitStack() as stack:
        client = serve(stack, model)[1]
        rows = [["Set", "Trained on", f"Score in {client.info().precision}", "Of", "ECE", "If calibrated"]]
        for name in (*UNSEEN, *SEEN):
            for part, *cells in _rows(client, _records(data / name, sample)):
                rows.append([f"`{name}`{part}", "yes" if name in SEEN else "no", *cells])
                click.echo(" ".join(rows[-1]))
    return table(rows)


def _records(folder: Path, sample: int) -> list[Record]:
    """But for those that are out of clinc150's scope, and for SGD's services that have a train file."""
    records = [one for one in read(folder, sample) if not any("oos" in gold for gold in one.gold.values())]
    if folder.name != "sgd_slots":
        return records
    known = {frozenset(row["types"]) for row in as_given(folder)}
    return [record for record in records if frozenset(record.type_keys) not in known]


def _rows(client: Client, records: list[Record]) -> Iterator[list[str]]:
    run = predict(client, records)
    if failed := [case for case in run.cases if case.error]:
        raise click.ClickException(str(failed[0].error))
    if run.extractions:
        yield ["", f"F1 {metrics.span_metrics(run.extractions)['span_f1']:.1%}", f"{len(records)}", "", ""]
        return
    parts = metrics.grouped(run.decisions, lambda one: (one.source, QUESTION_TYPES.index(one.ask.type)))
    for (source, kind), some in sorted(parts.items()) if len(parts) > 1 else ():
        yield [f", {source[-2:]} {QUESTION_TYPES[kind]}s", *_accuracy(some), "", ""]
    errors = metrics.ece(run.decisions), _calibrated_ece(run.decisions)
    yield ["", *_accuracy(run.decisions), *(f"{error:.1%}" for error in errors)]


def _accuracy(decisions: list[Decision]) -> tuple[str, str]:
    return f"{fmean(bool(one.correct) for one in decisions):.1%}", f"{len(decisions)}"


def _calibrated_ece(decisions: list[Decision]) -> float:
    """The mean ECE if each answer were right just as often as its probability says."""
    tops = np.array([max(one.answer.probabilities.values()) for one in decisions])
    bins = np.minimum((tops * metrics.BINS).astype(int), metrics.BINS - 1)
    draws = np.random.default_rng(0).random((1000, len(tops))) < tops
    return fmean(np.abs(np.bincount(bins, right - tops)).sum() / len(tops) for right in draws)
