"""A tournament with a shortlist, which is the one request that takes two models."""

from collections.abc import Awaitable, Callable
from typing import Any

from juece.requests import TournamentRequest
from juece.results import TournamentResult
from juece_server.service.deployment import Deployment
from juece_server.tasks.shortlist import blend, final_of, with_method


async def shortlisted(
    request: TournamentRequest,
    near: Deployment,
    decider: Deployment,
    run: Callable[[Deployment, Any], Awaitable[Any]],
) -> TournamentResult:
    with near.held(), decider.held():  # so a reload between the two rounds changes neither
        result = await run(near, request)
        if decider is not near:
            decided = await run(decider, final_of(request, result))
            result = blend(result, decided, decider.family.trust, request.otherwise)
    return with_method(request, result, decider.family.trust)
