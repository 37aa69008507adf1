"""A picture of a run's losses and scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from juece.files import replacing
from juece_train.run import Progress

POINTS, LINES = 60, 12  # at most: of the training loss, and for scores


def plot(path: Path, progress: Progress, names: Sequence[str]) -> None:
    """`names` are those of the scores to show."""
    figure = Figure((11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    steps = [one.step for one in progress.validations]
    stretches = np.array_split(np.array([*enumerate(progress.losses, 1)]), min(len(progress.losses), POINTS))
    left.plot(*np.array([stretch.mean(axis=0) for stretch in stretches]).T, label="training")
    left.plot(steps, [one.loss for one in progress.validations], "o-", label="held out")
    left.set(title="Loss", xlabel="step", ylim=0)
    left.legend()
    for name in names[:LINES]:
        # The default font has no Chinese, and a dollar would start a formula.
        label = name.encode("ascii", "backslashreplace").decode().replace("$", r"\$")
        right.plot(steps, [one.scores.get(name, np.nan) for one in progress.validations], "o-", label=label)
    if names:
        right.plot(steps, [one.score for one in progress.validations], "k--", label="mean")
        right.legend(fontsize="small")
    right.set(title="Held-out scores" if names else "Too few records to score", xlabel="step", ylim=(0, 1))
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)
