"""A tournament of one round, which an embedding model plays. The deciding model gets only the final."""

from dataclasses import replace

import numpy as np
import xxhash
from scipy.special import softmax

from juece.errors import FailedPreconditionError, InvalidArgumentError
from juece.requests import GROUP_SIZE, KEEP, DecideRequest, TournamentRequest
from juece.results import Answer, DecideResult, Group, Round, TournamentResult, Usage
from juece.values import quote
from juece_server.model.family import Family
from juece_server.model.nearness import METHOD, OTHERWISE
from juece_server.model.reads import Task
from juece_server.tasks.limits import check_question, check_range
from juece_server.tasks.rounds import ranked, ranking

MAX_FINALISTS = 25
SHARPNESS = 1.25  # two models that agree are surer than their mean
DOUBT = 1.5  # added to the deciding model's logit for "none of these", which it picks too seldom


def draw(request: TournamentRequest, family: Family, scope: str) -> Task[TournamentResult]:
    """The result by the shortlist's model alone."""
    if family.nearness is None:
        raise FailedPreconditionError(f"shortlist: {quote(request.shortlist)} is not an embedding model")
    check_question(request.question, family)
    if (request.group_size, request.keep, request.seed) != (GROUP_SIZE, KEEP, 0):
        raise InvalidArgumentError("a shortlist plays no groups, so it takes no group_size, keep or seed")
    check_range("finalists", request.finalists, 1, MAX_FINALISTS)
    options = tuple(option for option in request.question.options if option[0] != (request.otherwise or None))
    if request.otherwise and len(options) == len(request.question.options):
        raise InvalidArgumentError(f"otherwise is {quote(request.otherwise)}, which is no option's key")
    found, windows = yield from family.nearness.logits(request.state, options, scope)
    logits = dict(zip((key for key, _ in options), found, strict=True))
    advanced = set(sorted(logits, key=logits.__getitem__, reverse=True)[: request.finalists])
    field = _shares({key: logits.get(key, OTHERWISE) for key, _ in request.question.options})
    finalists = [key for key in field if key in advanced or key not in logits]
    final = _shares({key: logits.get(key, OTHERWISE) for key in finalists})
    rounds = (Round((Group(field, tuple(ranked(final))),)),)
    answer = Answer("choice", final, windows=windows * (windows > 1))
    return TournamentResult(answer, ranking(final, rounds), rounds, request.shortlist)


def final_of(request: TournamentRequest, drawn: TournamentResult) -> DecideRequest:
    finalists = tuple(
        option for option in request.question.options if option[0] in drawn.answer.probabilities
    )
    return DecideRequest(request.state, (request.question._replace(options=finalists),))


def blend(drawn: TournamentResult, decided: DecideResult, trust: float, otherwise: str) -> TournamentResult:
    """Each model errs where the other does not, so both have a say in the final."""
    (answer,) = decided.answers.values()
    near = drawn.answer.probabilities
    logs = np.log(np.maximum([list(near.values()), [answer.probabilities[key] for key in near]], 1e-300))
    if otherwise:
        logs[1, list(near).index(otherwise)] += DOUBT
    final = _shares(dict(zip(near, SHARPNESS * ([1 - trust, trust] @ logs), strict=True)))
    return replace(
        drawn,
        answer=replace(answer, probabilities=final, windows=max(answer.windows, drawn.answer.windows)),
        ranking=ranking(final, drawn.rounds),
        usage=Usage(
            drawn.usage.input_tokens + decided.usage.input_tokens,
            drawn.usage.computed_tokens + decided.usage.computed_tokens,
        ),
        model=decided.model,
        fingerprint=f"{decided.fingerprint}+{drawn.fingerprint}",
    )


def with_method(request: TournamentRequest, result: TournamentResult, trust: float) -> TournamentResult:
    method = xxhash.xxh32_hexdigest(repr((METHOD, SHARPNESS, DOUBT, trust, request.finalists)).encode())
    return replace(result, fingerprint=f"{result.fingerprint}+{method}")


def _shares(logits: dict[str, float]) -> dict[str, float]:
    return dict(zip(logits, softmax(list(logits.values())).tolist(), strict=True))
