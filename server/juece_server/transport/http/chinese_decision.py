"""The Chinese Decision server's routes for batches, health and information."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, ClassVar

import psutil
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from juece import values
from juece.errors import InvalidArgumentError, JueceError
from juece_server import metrics
from juece_server.fields import Fields, about
from juece_server.model.checkpoint import SETTINGS
from juece_server.service.deployment import Deployment
from juece_server.service.service import Service
from juece_server.service.stream import Input
from juece_server.service.teams import Caller
from juece_server.transport.http.body import Body, read_body
from juece_server.transport.http.connections import while_connected
from juece_server.transport.http.exchange import Reply, Usage, model_name
from juece_server.transport.http.guard import guarded, identified
from juece_server.transport.http.replies import Decided
from juece_server.transport.http.system_one import Decide
from juece_server.transport.security import Security
from juece_server.transport.streams import Streams

MAX_REQUESTS, MAX_DECISIONS = 512, 4096
_UNTRACKED = (
    *("decisions", "latency_p50_ms", "latency_p95_ms", "latency_p99_ms"),
    *("avg_forward_batch", "forward_p50_ms", "compile_p50_ms"),
)


class Batch(Fields, extra="ignore"):
    """Answer several requests. One that is invalid has an error in its place, and the others go on."""

    example: ClassVar[dict[str, Any]] = {"requests": [Decide.example]}
    requests: list[Any] = about("Each as for /v1/decide.", minItems=1, maxItems=MAX_REQUESTS)
    model: Any = about("For the requests that name none.", None)

    def inputs(self, has_names: bool) -> list[Input]:
        if not self.requests:
            raise InvalidArgumentError("requests must not be empty")
        inputs: list[Input] = []
        decisions = 0
        for given in values.few(self.requests, "requests", MAX_REQUESTS):
            try:
                body = Decide.read(given, "the request")
                body.model = self.model if body.model is None else body.model
                request: Any = body.asking(has_names)
                decisions += len(request.questions)
            except JueceError as error:
                request = error.with_traceback(None)
            if decisions > MAX_DECISIONS:
                raise InvalidArgumentError(f"requests has more questions than the limit of {MAX_DECISIONS:,}")
            inputs.append(("", request))
        return inputs


class Failed(Reply):
    error: str


class Batched(Reply):
    model: str
    results: list[dict[str, Any] | Failed] = about("In order, each as from /v1/decide or with an error.")
    usage: Usage
    decisions: int = about("Questions answered.")
    latency_ms: float


class ChineseDecision:
    def __init__(self, service: Service, security: Security, streams: Streams) -> None:
        self._service, self._security, self._streams = service, security, streams

    def routes(self) -> list[Route]:
        return [
            guarded(self._security, "POST", "/v1/batch", self._batch),
            guarded(self._security, "GET", "/v1/info", self._info),
            Route("/health", self._health),
        ]

    async def _batch(self, request: Request, caller: Caller) -> Batched:
        """As a stream, which waits for room in the queue and lets short calls go first."""
        self._service.check_serving()
        named = self._service.models.have_names

        def read(given: Body) -> tuple[str, list[Input]]:
            body = Batch.read(given)
            return model_name(body.model, named), body.inputs(named)

        name, inputs = await read_body(request, caller, read)
        model, start = self._service.described(name, caller).info.model, time.perf_counter()
        async with while_connected(request, caller), self._streams.holding(caller, inputs):
            items = await self._service.answer_all(inputs, caller)
        results, answered = list[dict[str, Any] | Failed](), list[Decided]()
        for item in items:
            if item.result is None:
                results.append(Failed(error=str(item.error)))
            else:
                answered.append(Decided.of(item.result))
                results.append(answered[-1].model_dump(exclude={"latency_ms", "task"}))
        return Batched(
            model=model,
            results=results,
            usage=Usage(
                input_tokens=sum(one.usage.input_tokens for one in answered),
                computed_tokens=sum(one.usage.computed_tokens for one in answered),
            ),
            decisions=sum(len(one.answers) for one in answered),
            latency_ms=round((time.perf_counter() - start) * 1000, 1),
        )

    async def _health(self, request: Request) -> Response:
        """A probe needs no key, but without one it learns nothing of the model."""
        serving = self._service.is_serving
        body = {"status": "ok" if serving else "unavailable"}
        with suppress(JueceError):
            body |= _about(self._asked(request, identified(self._security, Caller(), request)))
        return JSONResponse(body, 200 if serving else 503)

    async def _info(self, request: Request, caller: Caller) -> dict[str, Any]:
        self._service.check_serving()
        deployment = self._asked(request, caller)
        info, capacity = deployment.info, deployment.capacity
        checkpoint = {
            **_about(deployment),
            **dict.fromkeys(["adapter", "gguf"]),  # paths stay private
            **dict.fromkeys(["selection_metric", "selection_value", "load_seconds"]),
            "base": info.model,
            "loaded_at": datetime.fromtimestamp(deployment.loaded_at, UTC).isoformat(timespec="seconds"),
        }
        return {
            "model": info.model,
            "version": info.version,
            "prompt_version": deployment.family.version,
            "readout": "letters" if isinstance(deployment.family.network, list) else "pointer",
            "limits": {
                "max_length": info.limits.max_prompt_tokens,
                "max_questions": info.limits.max_questions,
                "max_candidates": info.limits.max_direct_options,
                "max_batch_requests": MAX_REQUESTS,
                "max_tournament_candidates": info.limits.max_options,
            },
            "checkpoint": checkpoint,
            "validation": {},
            "engine": {
                "backend": info.engine,
                "device": info.device,
                "threads": deployment.threads,
                "token_budget": capacity.step_tokens,
                "max_batch": capacity.step_segments,
                "max_wait_ms": 0,
            },
            "stats": _stats(),
            "gpu": None,
            "latest_best_step": None,
        }

    def _asked(self, request: Request, caller: Caller) -> Deployment:
        name = model_name(request.query_params.get("model"), self._service.models.have_names)
        return self._service.described(name, caller)


def _about(deployment: Deployment) -> dict[str, Any]:
    info, checkpoint = deployment.info, deployment.checkpoint
    return {
        "model": info.model,
        "temperature": checkpoint.decision.temperature,
        "calibrated": SETTINGS in checkpoint.present,
        "backend": info.engine,
        "device": info.device,
        "max_length": info.limits.max_prompt_tokens,
        "step": None,
    }


def _stats() -> dict[str, Any]:
    samples = [sample for metric in metrics.REGISTRY.collect() for sample in metric.samples]

    def total(name: str, **labels: str) -> int:
        return int(
            sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())
        )

    return dict.fromkeys(_UNTRACKED) | {
        "requests": total("juece_calls_total"),
        "errors": total("juece_calls_total", code="INTERNAL"),
        "input_tokens": total("juece_input_tokens_total"),
        "forward_passes": total("juece_step_tokens_count"),
        "uptime_s": round(time.time() - psutil.Process().create_time(), 1),
        "recent_forwards": [],
    }
