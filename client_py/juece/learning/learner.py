"""Fit a head: a few linear models, blended by how well each predicts the rows that it has not seen.

They range from the options' names alone to a logistic regression that follows the rows closely. So one small
convex problem on their cross-validated scores both settles the regularisation and calibrates the result.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import log_expit, log_softmax

from juece.learning.head import MAX_NGRAMS, Floats, Head, chances, matrix, vocabulary
from juece.learning.regressions import regressions

Numbers: TypeAlias = NDArray[np.intp]

BLOCK = 6000  # rows solved at once. Of more, such blocks are averaged, so time grows in step with them
FOLDS = 3, 20  # the fewest and the most
MAX_WEIGHTS = 1 << 25  # for n-grams, over all the options
_EFFORT = 7e9  # multiplications in a step of the regressions, which settle how many folds there are
_USUAL = 1, 0.5, 1, 1, 3  # each member's weight in the blend, until the rows show otherwise
_SPREAD, _BIAS_SPREAD = 5.0, 0.02  # how far a weight, and the bias of an exclusive option, may well stray
_BLEND_FOLDS, _PLENTY = 5, 2000  # on fewer rows, the blend itself could flatter the held-out probabilities


class Fitted(NamedTuple):
    head: Head
    held_out: Floats  # [rows, options]: the probabilities that each row gets without its group
    groups: Numbers  # the same number for rows that are duplicates, or have the same parent


class _Member(NamedTuple):
    """A linear function of the features."""

    held_out: Floats  # [rows, options]
    on_ngrams: Floats  # [names and rows, options]: each one's n-grams are added to the weights this much
    on_vectors: Floats
    bias: Floats


def learn(
    texts: Sequence[str],
    targets: ArrayLike,
    names: Sequence[str],
    *,
    exclusive: bool = True,
    vectors: Floats | None = None,
    name_vectors: Floats | None = None,
    parents: Sequence[str] | None = None,
) -> Fitted:
    """`targets` are probabilities, [texts, options]. `names` has a text for each option, to start from.

    Where options are not exclusive, each has a probability of its own.
    """
    wanted, count = np.asarray(targets, np.float32), len(names)
    if not len(texts) or wanted.shape != (len(texts), count):
        raise ValueError("there must be texts, and a target for each text and name")
    place, groups = _numbered(texts), _groups(texts, parents)
    first = np.unique(place, return_index=True)[1]
    means = np.zeros((len(first), count), np.float32)  # a text counts once, however often it is given
    np.add.at(means, place, wanted / np.bincount(place)[place, None])

    everything = [*names, *dict.fromkeys(texts)]
    known, rarity = vocabulary(everything, min(MAX_NGRAMS, MAX_WEIGHTS // count))
    sparse, dense = matrix(everything, known, rarity), np.empty((len(everything), 0), np.float32)
    if vectors is not None:
        dense = np.concatenate([np.asarray(name_vectors), vectors[first]], dtype=np.float32)
    # Some models keep all their vectors close together.
    centre, spread = dense.mean(0), math.sqrt(dense.var(0).sum()) or 1.0
    dense = (dense - centre) / spread
    members = _members(sparse, dense, means, groups[first], exclusive)
    scores, on_ngrams, on_vectors, biases = map(np.stack, zip(*members, strict=True))

    weights, bias = _blend(scores, means, exclusive)
    held_out = np.tensordot(weights, scores, 1) + bias
    for fold in range(_BLEND_FOLDS if len(first) < _PLENTY else 0):
        out = groups[first] % _BLEND_FOLDS == fold
        own_weights, own_bias = _blend(scores[:, ~out], means[~out], exclusive)
        held_out[out] = np.tensordot(own_weights, scores[:, out], 1) + own_bias
    ngram_weights = sparse.T @ np.tensordot(weights, on_ngrams, 1)
    vector_weights = dense.T @ np.tensordot(weights, on_vectors, 1) / spread
    bias = bias + weights @ biases - centre @ vector_weights
    head = Head(known, rarity, ngram_weights, vector_weights, bias, np.array(exclusive))
    return Fitted(head, chances(held_out, exclusive)[place], groups)


def _numbered(names: Iterable[Hashable]) -> Numbers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def _groups(texts: Sequence[str], parents: Sequence[str] | None) -> Numbers:
    """Duplicates have the same letters, whatever their case, spacing, punctuation and numbers."""
    groups = _numbered("".join(filter(str.isalpha, text.casefold())) or text for text in texts)
    if parents is not None:
        ties = coo_array(
            (np.ones(len(texts)), (groups, len(texts) + _numbered(parents))), (2 * len(texts),) * 2
        )
        groups = _numbered(connected_components(ties, directed=False)[1][groups])
    return np.random.default_rng(0).permutation(groups.max() + 1)[groups]  # a file may have a pattern


def _members(
    sparse: csr_array, dense: Floats, targets: Floats, groups: Numbers, exclusive: bool
) -> Iterator[_Member]:
    """The features have a row for each option's name, and then one for each target."""
    rows, count = targets.shape
    wanted = np.concatenate([np.eye(count, dtype=np.float32), targets])
    blocks, shuffled = math.ceil(rows / BLOCK), np.argsort(groups, kind="stable")
    many = int(np.clip(_EFFORT / blocks / (min(rows, BLOCK) + count) ** 2 / count, *FOLDS))
    folds = np.append(np.zeros(count, int), 1 + groups % many)
    kept = (folds[:, None] != np.arange(many + 1)) | (folds[:, None] == 0)  # without fold 0 is with all

    def member(by_fold: Iterable[Floats], biased: bool) -> _Member:
        """From the rows' weights without each fold."""
        whole, *parts = by_fold
        held_out = np.zeros_like(wanted)
        for fold, weights in enumerate(parts, 1):
            out = folds == fold
            held_out[out] = sparse[out] @ (sparse.T @ weights) + dense[out] @ (dense.T @ weights)
            held_out[out] += biased * weights.sum(0)
        return _Member(held_out[count:], whole, whole, biased * whole.sum(0))

    weights = np.zeros((2, count + rows, many + 1, count), np.float32)
    for block in range(blocks):
        inside = np.append(np.arange(count), count + np.roll(shuffled, block * rows // blocks)[:BLOCK])
        gram = _gram(sparse[inside]) + dense[inside] @ dense[inside].T + 1  # the 1 is for the bias
        for n, some in enumerate(regressions(gram, wanted[inside], kept[inside], exclusive)):
            weights[n, inside] += some / blocks
    for by_fold in weights:
        yield member(by_fold.swapaxes(0, 1), biased=True)

    def centres(some: Floats) -> Floats:
        """Of each option's rows, at unit length."""
        squares = np.square(sparse.T @ some).sum(0) + np.square(dense.T @ some).sum(0)
        return some / np.sqrt(squares + 1e-12)  # type: ignore[no-any-return]

    yield member(map(centres, kept.T[..., None] * wanted), biased=False)
    # How near a text is to each name, which is all that is known of an option without rows.
    names, nothing = np.eye(count + rows, count, dtype=np.float32), np.zeros(count, np.float32)
    yield _Member((sparse[count:] @ sparse[:count].T).toarray(), names, 0 * names, nothing)
    yield _Member(dense[count:] @ dense[:count].T, 0 * names, names, nothing)


def _gram(rows: csr_array) -> Floats:
    """Common n-grams make most of the work, and go far faster as a dense product."""
    common = np.bincount(rows.indices, minlength=rows.shape[1]) > rows.shape[0] / 25
    full, rare = rows[:, common].toarray(), rows[:, ~common]
    gram: Floats = full @ full.T + (rare @ rare.T).toarray()
    return gram


def _blend(scores: Floats, targets: Floats, exclusive: bool) -> list[Floats]:
    """Logistic regression on the members' scores: a weight for each member, and a bias for each option."""
    members, rows, count = scores.shape
    usual = np.append(_USUAL, np.zeros(count))
    spread = np.append(np.full(members, _SPREAD), np.full(count, _BIAS_SPREAD if exclusive else _SPREAD))
    # So that all the values move about as readily: a weight meets every row, and a bias only its own.
    unit = 1 / np.sqrt(1 / spread**2 + np.append(scores.var(2).sum(1), np.full(count, rows / count)) / 4)

    def loss(steps: Floats) -> tuple[float, Floats]:
        weights, bias = np.split((usual + unit * steps).astype(np.float32), [members])
        logits = np.tensordot(weights, scores, 1) + bias
        logs = log_softmax(logits, 1) if exclusive else log_expit(logits)
        wrong, strayed = np.exp(logs) - targets, unit * steps / spread
        total = -np.sum(targets * logs if exclusive else logs - (1 - targets) * logits, dtype=float)
        slope = np.append(np.tensordot(scores, wrong), wrong.sum(0)) + strayed / spread
        return total + strayed @ strayed / 2, unit * slope

    # A negative weight could only be using that a row's absence lowers its own option's score.
    bounds = [(least if n < members else None, None) for n, least in enumerate(-usual / unit)]
    steps = minimize(loss, 0 * usual, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x
    return np.split((usual + unit * steps).astype(np.float32), [members])
