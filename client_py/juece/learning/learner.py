"""Fit a head: several ridge regressions, blended by how well each predicts the rows that it has not seen.

A ridge regression gives every row's leave-one-out prediction exactly, for the price of one fit. So one small
convex problem on those predictions both chooses the regularisation and calibrates the probabilities.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cholesky
from scipy.linalg.lapack import spotri
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_expit, log_softmax

from juece.learning.head import Floats, Head, chances, matrix, vocabulary

BLOCK = 5000  # rows solved at once; more are split and averaged, so that the time grows in step with them
FOLDS = 5  # for the blend
# Each regression's weight on the n-grams and on the vectors, and its penalty.
_ON_NGRAMS = ((1, 0, 0.3), (1, 0, 3.0))
_ON_BOTH = ((1, 0, 0.3), (0, 1, 3.0), (1, 0.5, 0.5))
_PRIOR = 3.0  # the total weight that a blend has without evidence
_SPREAD, _OWN_SPREAD = 5.0, 0.1  # how far a weight, and an option's own bias and scale, are expected to stray


class Fitted(NamedTuple):
    head: Head
    held_out: Floats  # [rows, options]: the probabilities that each row gets without it and its duplicates
    groups: NDArray[np.intp]  # the same number for rows that are duplicates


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
) -> Fitted:
    """`targets` are probabilities, [texts, options]. `names` has a text for each option, to start from.

    Where options are not exclusive, each has a probability of its own.
    """
    wanted, count = np.asarray(targets, np.float32), len(names)
    if not len(texts) or wanted.shape != (len(texts), count):
        raise ValueError("there must be texts, and a target for each text and name")
    distinct, first, place = _numbered(texts)
    means = np.zeros((len(distinct), count), np.float32)  # a text counts once, however often it is given
    np.add.at(means, place, wanted / np.bincount(place)[place, None])
    groups = _numbered([_letters(text) for text in distinct])[2]

    known, rarity = vocabulary([*names, *distinct])
    sparse = matrix([*names, *distinct], known, rarity)
    dense, centre, spread = np.empty((len(distinct) + count, 0), np.float32), np.empty(0), 1.0
    if vectors is not None:
        dense = np.concatenate([np.asarray(name_vectors), vectors[first]], dtype=np.float32)
        centre = dense.mean(0)
        spread = math.sqrt(dense.var(0).sum()) or 1.0  # some models keep all their vectors close together
        dense = (dense - centre) / spread
    members = list(_members(sparse, dense, means, groups))

    scores = np.stack([member.held_out for member in members])
    blend, held_out = _Blend(scores, means, exclusive), np.empty_like(means)
    for fold in range(FOLDS):
        out = groups % FOLDS == fold
        held_out[out] = _Blend(scores[:, ~out], means[~out], exclusive).logits(scores[:, out])
    _, on_ngrams, on_vectors, bias = (blend.mixed(np.stack(part)) for part in zip(*members, strict=True))
    vector_weights = dense.T @ on_vectors / spread
    bias = bias + blend.bias - centre @ vector_weights
    head = Head(known, rarity, sparse.T @ on_ngrams, vector_weights, bias, np.array(exclusive))
    return Fitted(head, chances(held_out, exclusive)[place], groups[place])


def _numbered(texts: Sequence[str]) -> tuple[list[str], NDArray[np.intp], NDArray[np.intp]]:
    """The distinct texts, where each first stands, and each text's place among them."""
    numbers: dict[str, int] = {}
    place = np.array([numbers.setdefault(text, len(numbers)) for text in texts])
    return list(numbers), np.unique(place, return_index=True)[1], place


def _letters(text: str) -> str:
    """What duplicates share, whatever their case, spacing, punctuation and numbers."""
    return "".join(filter(str.isalpha, text.casefold())) or text


def _members(
    sparse: csr_array, dense: Floats, targets: Floats, groups: NDArray[np.intp]
) -> Iterator[_Member]:
    """The features have a row for each option's name, and then one for each target."""
    rows, count = targets.shape
    recipes = _ON_BOTH if dense.size else _ON_NGRAMS
    wanted = np.concatenate([np.eye(count, dtype=np.float32), targets])
    duals = np.zeros((len(recipes), count + rows, count), np.float32)
    held_out = np.zeros((len(recipes), rows, count), np.float32)
    blocks = math.ceil(rows / BLOCK)
    for block in range(blocks):
        inside = groups % blocks == block
        taken = np.flatnonzero(np.append(np.ones(count), inside))
        some, their_vectors = sparse[taken], dense[taken]
        by_ngrams, by_vectors = _gram(some), their_vectors @ their_vectors.T
        for n, (ngram_part, vector_part, penalty) in enumerate(recipes):
            gram = ngram_part * by_ngrams + vector_part * by_vectors + 1  # the 1 is for the bias
            dual, errors = _ridge(gram, penalty, wanted[taken], groups[inside])
            duals[n, taken] += dual / blocks
            held_out[n, inside] += (targets[inside] - errors) / blocks
            if blocks > 1:
                others = count + np.flatnonzero(~inside)
                found = ngram_part * (sparse[others] @ (some.T @ dual)) + dual.sum(0)
                found += vector_part * (dense[others] @ (their_vectors.T @ dual))
                held_out[n, ~inside] += found / blocks
    for (ngram_part, vector_part, _), dual, scores in zip(recipes, duals, held_out, strict=True):
        yield _Member(scores, ngram_part * dual, vector_part * dual, dual.sum(0))
    # How near a text is to each name, which is all that is known of an option without rows.
    names, nothing = np.eye(count + rows, count, dtype=np.float32), np.zeros(count, np.float32)
    yield _Member((sparse[count:] @ sparse[:count].T).toarray(), names, 0 * names, nothing)
    if dense.size:
        yield _Member(dense[count:] @ dense[:count].T, 0 * names, names, nothing)


def _gram(rows: csr_array) -> Floats:
    """Common n-grams make most of the work, and go far faster as a dense product."""
    common = np.bincount(rows.indices, minlength=rows.shape[1]) > rows.shape[0] / 25
    full, rare = rows[:, common].toarray(), rows[:, ~common]
    gram: Floats = full @ full.T + (rare @ rare.T).toarray()
    return gram


def _ridge(gram: Floats, penalty: float, wanted: Floats, groups: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """The dual weights, and for the last rows, which have groups, the error with that group left out."""
    gram[np.diag_indices_from(gram)] += penalty
    inverse = spotri(cholesky(gram.T, overwrite_a=True), overwrite_c=True)[0]
    inverse += np.triu(inverse, 1).T
    dual = inverse @ wanted
    errors, start = dual / inverse.diagonal()[:, None], len(gram) - len(groups)
    for group in np.flatnonzero(np.bincount(groups) > 1):
        same = start + np.flatnonzero(groups == group)
        errors[same] = np.linalg.solve(inverse[np.ix_(same, same)], dual[same])
    return dual, errors[start:]


class _Blend:
    """Logistic regression on the members' scores: a weight for each, and a scale and bias for each option."""

    def __init__(self, scores: Floats, targets: Floats, exclusive: bool) -> None:
        members, _, count = scores.shape
        self._cuts = [members, members + count]
        start = np.r_[np.full(members, _PRIOR / members), np.ones(count), np.zeros(count)]
        spread = np.r_[np.full(members, _SPREAD), np.full(2 * count, _OWN_SPREAD)]
        if not exclusive:
            share = (targets.sum(0) + 0.5) / (len(targets) + 1)
            start[-count:], spread[-count:] = np.log(share / (1 - share)), _SPREAD

        def loss(values: Floats) -> tuple[float, Floats]:
            weights, scale, bias = np.split(values.astype(np.float32), self._cuts)
            mixed = np.tensordot(weights, scores, 1)
            logits = mixed * scale + bias
            logs = log_softmax(logits, 1) if exclusive else log_expit(logits)
            wrong, strayed = np.exp(logs) - targets, (values - start) / spread
            total = -np.sum(targets * logs if exclusive else logs - (1 - targets) * logits, dtype=float)
            slope = np.r_[np.tensordot(scores, wrong * scale), (wrong * mixed).sum(0), wrong.sum(0)]
            return total + strayed @ strayed / 2, slope + strayed / spread

        # A negative weight could only be using that a row's absence lowers its own option's score.
        bounds: list[Any] = [(0, None)] * (members + count) + [(None, None)] * count
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5).x
        self.weights, self.scale, self.bias = np.split(found.astype(np.float32), self._cuts)

    def mixed(self, parts: Floats) -> Floats:
        mixed: Floats = np.tensordot(self.weights, parts, 1) * self.scale
        return mixed

    def logits(self, scores: Floats) -> Floats:
        return self.mixed(scores) + self.bias
