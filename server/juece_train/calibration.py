"""Fit the temperature to the probabilities that Decide returns."""

import json
import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from tqdm import tqdm

from juece.errors import InvalidArgumentError
from juece.evaluation import metrics
from juece.evaluation.predict import predict
from juece.evaluation.records import Record, stratified_sample
from juece.evaluation.runs import Decision
from juece.files import replacing, require_new, write
from juece_server import Pipeline
from juece_server.model.checkpoint import SETTINGS, Checkpoint, read_optional
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from juece_train.base import on_hub
from juece_train.corpus import Part
from juece_train.run import OPTIMIZER_FILE, Run

LOWEST, HIGHEST = 0.05, 20.0
MIN_DECISIONS, FOLDS = 20, 5


def calibrate_model(
    model: str,
    records: Iterable[Record] | None,
    output: Path | None,
    sample: int,
    engine: dict[str, Any],
    say: Callable[[str], object],
) -> None:
    checkpoint = open_checkpoint(model)
    own = checkpoint.own
    if output:
        require_new(output)
    elif not Path(model).expanduser().exists() or on_hub(own):
        raise InvalidArgumentError(f"{model} is not a folder of your own; name a new one with `output`")
    chosen = _choose(Run.around(checkpoint.adapter), records, sample, say)
    with (
        Pipeline.from_pretrained(model, **engine) as pipeline,
        tqdm(total=len(chosen), disable=None, leave=False) as bar,
    ):
        asked = predict(pipeline, chosen, advance=bar.update).decisions
    if failed := [one for one in asked if one.error]:
        say(f"Decisions that failed and are left out: {len(failed):,}. The first: {failed[0].error}")
    decisions = [one for one in asked if not one.error and len(one.ask.options) > 1]
    if failed and not decisions:
        raise InvalidArgumentError(f"no decision was answered: {failed[0].error}")
    before = checkpoint.decision.temperature
    after = _temperature(decisions, before, say)
    if after == before and not output:
        return

    file = own / SETTINGS
    settings = read_optional(file)
    settings |= {"temperature": after, "prompt_version": family_of(checkpoint).version}
    content = json.dumps(settings, ensure_ascii=False, indent=2)
    if output:
        with replacing(output.resolve(), folder=True) as draft:
            _copy(checkpoint, own, draft)
            write(draft / file.name, content)
    else:
        write(file, content)
    say(f"Wrote {(output or own) / file.name}")


def _temperature(decisions: Sequence[Decision], before: float, say: Callable[[str], object]) -> float:
    count = f"{len(decisions):,} decisions"
    if len(decisions) < MIN_DECISIONS:
        say(f"The temperature stays at {before:.3g}: {count} are too few. It takes {MIN_DECISIONS}, in DATA.")
        return before
    if not improves(decisions, before):
        say(f"The temperature stays at {before:.3g}: no other does better on {count}.")
        return before
    after = fit(decisions, before)
    say(f"Temperature {before:.3g} -> {after:.3g}, on {count}.")
    for name, temperature in (("Before", before), ("After", after)):
        found = metrics.decision_metrics([rescale(one, before / temperature) for one in decisions])
        line = f"{name}: NLL {found['nll']:.3f}"
        if found["ece"] is not None:  # soft labels give none
            line += f", ECE {found['ece']:.1%}, accuracy {found['accuracy']:.1%}"
        say(line)
    if after > 0.99 * HIGHEST:
        say("That is the highest temperature: the model's answers say nearly nothing about these labels.")
    return after


def improves(decisions: Sequence[Decision], temperature: float) -> bool:
    """Whether fitting lowers the cross-entropy of decisions that it has not seen."""
    gain = 0.0
    for fold in range(FOLDS):
        start, end = (len(decisions) * edge // FOLDS for edge in (fold, fold + 1))
        power = temperature / fit([*decisions[:start], *decisions[end:]], temperature)
        gain += sum(metrics.nll(one) - metrics.nll(rescale(one, power)) for one in decisions[start:end])
    return gain > 0


def fit(decisions: Sequence[Decision], temperature: float) -> float:
    """The temperature with the least cross-entropy, from probabilities that were given at `temperature`.

    The temperature changes no tournament's course, and each odds in its result is a product of odds in its
    rounds. So a tournament's probabilities scale with the temperature exactly as one question's do.
    """
    # One decision's worth of doubt, or a sample with no mistake would drive the temperature to 0.
    doubt, pairs = 1 / (len(decisions) + 2), []
    for alike in metrics.grouped(decisions, lambda one: len(one.ask.options)).values():
        logs = np.array([_logs(one) for one in alike])
        targets = np.array([[one.gold.get(key, 0.0) for key in one.answer.probabilities] for one in alike])
        runner_up = np.arange(logs.shape[1]) == logs.argsort(axis=1)[:, -2:-1]
        pairs.append((logs, (1 - doubt) * targets + doubt * runner_up))

    def loss(log_temperature: float) -> float:
        power = temperature / math.exp(log_temperature)
        return -sum(float((targets * log_softmax(logs * power, axis=1)).sum()) for logs, targets in pairs)

    return round(math.exp(minimize_scalar(loss, bounds=np.log([LOWEST, HIGHEST])).x), 4)


def rescale(decision: Decision, power: float) -> Decision:
    shares = np.exp(log_softmax(np.array(_logs(decision)) * power)).tolist()
    return replace(decision, probabilities=dict(zip(decision.answer.probabilities, shares, strict=True)))


def _logs(decision: Decision) -> list[float]:
    return [math.log(max(p, 1e-300)) for p in decision.answer.probabilities.values()]


def _choose(
    run: Run | None, records: Iterable[Record] | None, size: int, say: Callable[[str], object]
) -> list[Record]:
    if records is not None:
        given = list(records)
        chosen = run.corpus().unseen(given) if run else given
        if len(chosen) < len(given):
            say(f"Left out, as the run saw their text or parent: {len(given) - len(chosen):,}")
    elif run:
        chosen = list(run.corpus().part(Part.CALIBRATION))
    else:
        raise InvalidArgumentError(
            "the model lies in no run's folder, so give DATA: rows that it has not seen"
        )
    return stratified_sample([replace(one, types=()) for one in chosen if one.gold], size)


def _copy(checkpoint: Checkpoint, source: Path, target: Path) -> None:
    nested = checkpoint.config_file.parent, checkpoint.tokenizer_folder
    for path in source.iterdir():
        other = path.suffix == ".gguf" and path not in checkpoint.weights
        if path.is_file() and not other and path.name != OPTIMIZER_FILE:
            shutil.copyfile(path, target / path.name)
        elif path in nested or path.match("[0-9]_*"):  # the latter is a module of an embedding model
            shutil.copytree(path, target / path.name, copy_function=shutil.copyfile)
