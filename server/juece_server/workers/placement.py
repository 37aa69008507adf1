"""Where the workers run: in processes, on a thread, or on Ray (`cluster`)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from juece_server.engines.loading import Setup
from juece_server.workers import memory, resources
from juece_server.workers.process import ProcessWorker
from juece_server.workers.worker import ThreadWorker, Worker

CACHE_MB = 1024  # by default, for each worker


@dataclass(frozen=True)
class Settings:
    """Of the workers, whatever their models. None means that the machine decides."""

    device: str = "auto"
    workers: int | None = None
    threads: int | None = None  # for each worker
    cache_mb: int | None = None  # for each worker
    queue_tokens: int | None = None
    step_timeout: float | None = 30.0


class Division(NamedTuple):
    """What each worker gets."""

    device: str
    on_gpu: bool
    threads: int
    cache_bytes: int


class Placed(NamedTuple):
    division: Division
    workers: Sequence[Callable[[], Worker]]  # the way to make each one, and its replacements
    local: bool = True  # they take this machine's memory


Placement: TypeAlias = Callable[[Sequence[Setup], Settings], Placed]  # given the first models


def in_processes(models: Sequence[Setup], settings: Settings) -> Placed:
    division, places = _divide(models, settings, settings.workers)
    return Placed(division, [partial(ProcessWorker, place) for place in places])


def on_a_thread(models: Sequence[Setup], settings: Settings) -> Placed:
    return Placed(_divide(models, settings, 1)[0], [ThreadWorker])


def division(settings: Settings, threads: int, on_gpu: bool, usual_cache_mb: int = CACHE_MB) -> Division:
    cache = (usual_cache_mb if settings.cache_mb is None else settings.cache_mb) << 20
    # A worker that was given a GPU must not quietly do without it.
    device = "cuda" if on_gpu and settings.device == "auto" else settings.device
    return Division(device, on_gpu, threads, cache)


def _divide(
    models: Sequence[Setup], settings: Settings, workers: int | None
) -> tuple[Division, list[resources.Place]]:
    """Share out this machine."""
    library = "llama-cpp-python" if all(model.checkpoint.is_gguf for model in models) else "torch"
    cards = resources.gpus(library) if settings.device in ("auto", "cuda") else []
    count = workers or len(cards) or 1
    threads = settings.threads or max(resources.core_count() // count, 1)
    on_gpu = bool(cards) or settings.device not in ("auto", "cpu")
    usual_mb = CACHE_MB if on_gpu else min(CACHE_MB, memory.free_memory() // 4 // count >> 20)
    return division(settings, threads, on_gpu, usual_mb), resources.places(count, threads, cards)
