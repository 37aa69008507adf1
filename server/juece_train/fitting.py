"""Fit a head for each question to labelled rows, on a base's embeddings."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from juece.errors import InvalidArgumentError
from juece.evaluation.metrics import best_threshold, decision_metrics, grouped
from juece.evaluation.records import Record, require_checked
from juece.evaluation.runs import Decision
from juece.files import replacing, require_new
from juece.learning import Fitted, learn
from juece.progress import progress
from juece.requests import Ask
from juece.values import quote
from juece_server.engines.interface import Engine, EngineOptions
from juece_server.engines.loading import load_engine
from juece_server.model.errors import LoadError, load_errors
from juece_server.model.families.fitted import ABOUT, HEADS, About, Base
from juece_server.model.learnt import LEARNT, write_learnt
from juece_server.model.opening import open_checkpoint
from juece_server.model.reads import Floats, Read
from juece_server.model.wording import noul_criteria, option_text
from juece_train.base import base_of
from juece_train.reading import run_reads

FEWEST = 10  # different texts for a question
FEW = 100  # below this many, the estimate is rough
LISTED = 8  # options in a message
_FIGURES = {
    "micro_f1": "micro F1 {micro_f1:.1%}; the accuracy counts a row only if all its tags are right",
    "accuracy": "expected accuracy {accuracy:.1%} ({accuracy_interval[0]:.1%} to {accuracy_interval[1]:.1%})"
    ", where always answering {constant_answer!r} gets {constant_accuracy:.1%}",
    "score_mae": "mean error {score_mae:.2f}, where a constant has {constant_score_mae:.2f}",
    "brier": "Brier score {brier:.3f}",
}


def fit_model(
    records: Iterable[Record],
    base: str,
    revision: str | None,
    output: Path,
    options: EngineOptions,
    say: Callable[[str], object],
    sources: Sequence[Path] = (),
) -> None:
    if not (output.is_dir() and {path.name for path in output.iterdir()} == {ABOUT, HEADS, LEARNT}):
        require_new(output)
    rows = list(records)
    questions = _by_question(rows)
    with load_errors(base):
        checkpoint = open_checkpoint(base, revision=revision, check=Base)
        if checkpoint.heads or checkpoint.decision.layers:
            raise LoadError(f"{checkpoint.name} is made from another model; give that one as `base`")
        family = Base(checkpoint)
        engine = load_engine(checkpoint, family.network, options)
    vectors = _vectors(family, engine, _reads(family, rows, questions))
    tensors, stored = dict[str, Any](), {}
    for number, (ask, some) in enumerate(questions.items()):
        targets = np.array([[row.gold[ask].get(key, 0) for key, _ in ask.options] for row in some])
        fitted = learn(
            [row.state for row in some],
            targets,
            _names(ask),
            exclusive=ask.type != "tags",
            vectors=np.array([vectors[row.state] for row in some]),
            name_vectors=np.array([vectors[name] for name in _names(ask)]),
            parents=[row.parent for row in some],
        )
        # With calibrated probabilities, one threshold for all tags gives the best F1, and is the least noisy.
        cut = best_threshold(fitted.held_out, targets) if ask.type == "tags" else None
        thresholds = {key: round(cut, 6) for key, _ in ask.options} | dict(ask.thresholds) if cut else {}
        stored[ask.name] = ask._replace(thresholds=tuple(thresholds.items())).question
        tensors |= {
            f"{number}.{name}": np.array(one, order="C") for name, one in fitted.head.arrays().items()
        }
        for line in _account(ask, some, fitted, thresholds):
            say(line)
    name, commit = base_of(checkpoint)
    about = About(
        base=name, revision=commit, base_digest=None if commit else family.digest(), questions=stored
    )
    with replacing(output.resolve(), folder=True, sources=sources) as draft:
        (draft / ABOUT).write_text(about.model_dump_json(indent=1) + "\n", encoding="utf-8")
        save_file(tensors, draft / HEADS)
        write_learnt(draft, (row.state for row in rows))


def _by_question(rows: Sequence[Record]) -> dict[Ask, list[Record]]:
    require_checked(rows)
    if any(row.types for row in rows):
        raise InvalidArgumentError("a fitted model finds no spans: take the types out, or use juece train")
    pairs = grouped(((ask, row) for row in rows for ask in row.gold), lambda pair: pair[0])
    questions = {ask: [row for _, row in some] for ask, some in pairs.items()}
    wordings = Counter(ask.name for ask in questions)
    for ask, some in questions.items():
        where, texts = f"question {quote(ask.name)}", len({row.state for row in some})
        if wordings[ask.name] > 1:
            raise InvalidArgumentError(
                f"{where} differs between rows, but a head is for one wording; juece train takes such rows"
            )
        if texts < FEWEST:
            raise InvalidArgumentError(f"{where} has labels for {texts} different texts; it needs {FEWEST}")
        if all(row.gold[ask] == some[0].gold[ask] for row in some):
            raise InvalidArgumentError(
                f"all {len(some):,} rows have the same label for {where}, so there is nothing to tell apart"
            )
    return questions


def _names(ask: Ask) -> list[str]:
    """What each option is known by before any row."""
    if ask.type == "noul":
        return list(noul_criteria(ask))
    return [option_text(ask, key, about) for key, about in ask.options]


def _reads(family: Base, rows: Sequence[Record], asks: Iterable[Ask]) -> dict[str, list[Read]]:
    places = {name: f"an option of question {quote(ask.name)}" for ask in asks for name in _names(ask)}
    places |= {row.state: f"row {quote(row.id)} of {quote(row.source)}" for row in rows}
    reads = {}
    for text, place in places.items():
        try:
            reads[text] = family.state_reads(text)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{place}: {error.message}") from None
    return reads


def _vectors(family: Base, engine: Engine, reads: dict[str, list[Read]]) -> dict[str, Floats]:
    different = {read for some in reads.values() for read in some}
    outputs = dict(
        progress("Embedding", "texts", total=len(different), iterable=run_reads(engine, different))
    )
    return {text: family.vector(some, [outputs[read] for read in some]) for text, some in reads.items()}


def _account(ask: Ask, rows: Sequence[Record], fitted: Fitted, thresholds: dict[str, float]) -> Iterator[str]:
    """What to expect, from answers that were given without the row, its duplicates and its kin."""
    keys = [key for key, _ in ask.options]
    drawn = [n for n, row in enumerate(rows) if ask.name not in row.picked]
    at_random = len(drawn) >= min(len(rows), FEW / 2)
    counted = {rows[n].state: n for n in (drawn if at_random else range(len(rows)))}.values()
    found = decision_metrics(
        [
            Decision(
                id="",
                source="",
                text="",
                parent=str(fitted.groups[n]),
                ask=ask,
                gold=rows[n].gold[ask],
                probabilities=dict(zip(keys, fitted.held_out[n].tolist(), strict=True)),
                thresholds=thresholds,
            )
            for n in counted
        ]
    )
    yield f"{quote(ask.name)}: {len(rows):,} rows. Cross-validated on {len(counted):,} different texts:"
    yield from (f"  {line.format_map(found)}" for key, line in _FIGURES.items() if found[key] is not None)
    if not at_random:
        yield "  Most rows were picked as unsure, so this does not hold for others. Audit a random sample."
    if len(counted) < FEW:
        yield "  So few rows give only a rough figure, and probabilities that are barely calibrated."
    if absent := [key for key in keys if not any(row.gold[ask].get(key) for row in rows)]:
        more = f" and {len(absent) - LISTED:,} more" * (len(absent) > LISTED)
        yield (
            "  No row has these options, so they are seldom answered, and the figure leaves them out: "
            f"{', '.join(map(quote, absent[:LISTED]))}{more}"
        )
