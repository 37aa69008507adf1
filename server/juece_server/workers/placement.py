"""Where a model's workers run: in processes, on a thread, or on Ray (`cluster`)."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from juece_server.engines.interface import EngineOptions
from juece_server.engines.runner import Setup
from juece_server.model.checkpoint import DEFAULT_MODEL, Checkpoint
from juece_server.model.reads import Network
from juece_server.workers import memory, resources
from juece_server.workers.process import ProcessWorker
from juece_server.workers.worker import ThreadWorker, Worker

CACHE_MB = 1024  # by default, for each worker


@dataclass(frozen=True)
class Settings:
    """None means that the machine decides."""

    model: str | Path = DEFAULT_MODEL
    adapter: str | Path | None = None
    revision: str | None = None
    engine: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    workers: int | None = None
    threads: int | None = None  # for each worker
    cache_mb: int | None = None  # for each worker
    queue_tokens: int | None = None
    step_timeout: float | None = 30.0


class Opened(NamedTuple):
    """A model whose files the front has opened."""

    checkpoint: Checkpoint
    stamp: list[tuple[int, int]]
    network: Network
    digest: Future[str]  # taken while local workers load

    def setup(self, settings: Settings, threads: int, on_gpu: bool, usual_cache_mb: int = CACHE_MB) -> Setup:
        cache = (usual_cache_mb if settings.cache_mb is None else settings.cache_mb) << 20
        # A worker that was given a GPU must not quietly do without it.
        device = "cuda" if on_gpu and settings.device == "auto" else settings.device
        options = EngineOptions(settings.engine, device, settings.precision, threads, cache)
        return Setup(self.checkpoint, self.stamp, self.network, options)


# What the workers share, and for each of them the way to make it and its replacements.
Placed: TypeAlias = tuple[Setup, Sequence[Callable[[], Worker]]]
Placement: TypeAlias = Callable[[Opened, Settings], Placed]


def in_processes(model: Opened, settings: Settings) -> Placed:
    setup, places = _divide(model, settings, settings.workers)
    return setup, [partial(ProcessWorker, setup, place) for place in places]


def on_a_thread(model: Opened, settings: Settings) -> Placed:
    setup, _ = _divide(model, settings, 1)
    return setup, [partial(ThreadWorker, setup)]


def _divide(model: Opened, settings: Settings, workers: int | None) -> tuple[Setup, list[resources.Place]]:
    """Share out this machine, or refuse a model that does not fit it."""
    library = "llama-cpp-python" if model.checkpoint.is_gguf else "torch"
    cards = resources.gpus(library) if settings.device in ("auto", "cuda") else []
    count = workers or len(cards) or 1
    threads = settings.threads or max(resources.core_count() // count, 1)
    on_gpu = bool(cards) or settings.device not in ("auto", "cpu")
    usual_mb = CACHE_MB if on_gpu else min(CACHE_MB, memory.free_memory() // 4 // count >> 20)
    setup = model.setup(settings, threads, on_gpu, usual_mb)
    memory.check_memory(model.checkpoint, setup.options, count, on_gpu)
    return setup, resources.places(count, threads, cards)
