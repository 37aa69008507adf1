"""A ridge and a logistic regression, with all their folds.

Both are solved for a weight on each row, since there are far fewer rows than n-grams. They share one inverse.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky
from scipy.linalg.lapack import spotri

from juece.learning.head import Floats, chances

RIDGE, PENALTY = 0.5, 0.05  # of each regression
STEPS = 10
LONGEST_STEP = 6  # in any logit; the curvature says nothing of what lies further


def regressions(gram: Floats, targets: Floats, kept: NDArray[np.bool_], exclusive: bool) -> Iterator[Floats]:
    """The weights of each, [rows, folds, options]. `kept` says which rows a fold learns from.

    `gram` holds the rows' products with each other, and is overwritten.
    """
    gram[np.diag_indices_from(gram)] += RIDGE
    inverse = spotri(cholesky(gram.T, overwrite_a=True), overwrite_c=True)[0]
    inverse += np.triu(inverse, 1).T

    whole = inverse @ targets
    weights = np.stack([whole] * kept.shape[1], 1)
    for fold, out in enumerate(map(np.flatnonzero, ~kept.T)):
        weights[:, fold] -= inverse[:, out] @ np.linalg.solve(inverse[np.ix_(out, out)], whole[out])
    yield weights
    yield _logistic(inverse, targets[:, None], kept[..., None], exclusive)


def _logistic(inverse: Floats, targets: Floats, kept: NDArray[np.bool_], exclusive: bool) -> Floats:
    """By conjugate gradients on all the folds at once.

    The ridge's inverse is the preconditioner. It also tells how the scores move, so a step takes one product.
    """
    weights, scores, way, moves, last = np.zeros((5, *kept.shape[:2], targets.shape[2]), np.float32)
    size: Floats = np.ones(1, np.float32)
    for _ in range(STEPS):
        found = chances(scores, exclusive) * kept
        slope = found - targets * kept + PENALTY * weights
        down = (inverse @ slope.reshape(len(slope), -1)).reshape(slope.shape)
        moved = slope - RIDGE * down
        before, size = size, _dot(slope, moved)
        share = np.maximum(size - _dot(last, moved), 0) / np.maximum(before, 1e-12)  # Polak and Ribière's
        way, moves, last = down + share * way, moved + share * moves, slope
        pull = found * moves
        mean = pull.sum(2, keepdims=True) if exclusive else pull
        curvature = _dot(pull, moves) - _dot(mean, mean) + PENALTY * _dot(way, moves)
        furthest = LONGEST_STEP / np.maximum(abs(moves).max((0, 2)), 1e-6)[:, None]
        step = np.clip(_dot(slope, moves) / np.maximum(curvature, 1e-12), 0, furthest)
        weights, scores = weights - step * way, scores - step * moves
    fitted: Floats = weights
    return fitted


def _dot(one: Floats, other: Floats) -> Floats:
    """For each fold."""
    products: Floats = np.einsum("rfo,rfo->f", one, other)[:, None]
    return products
