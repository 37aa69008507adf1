"""The room that this server holds in a Ray cluster."""

from collections.abc import Sequence
from functools import partial

from ray._private import state  # no public call tells what is free on a node, without a dashboard
from ray.util.placement_group import placement_group
from tenacity import retry, stop_after_delay, wait_fixed

from juece_server.engines.loading import Setup
from juece_server.model.errors import LoadError
from juece_server.workers.memory import worker_memory
from juece_server.workers.placement import Placed, Settings, division
from juece_server.workers.ray.actor import ROOM_SECONDS, ActorWorker


def on_ray(models: Sequence[Setup], settings: Settings) -> Placed:
    """Each worker's room outlives it, for its replacements.

    When a node dies, Ray moves that room to another node as soon as one has it to spare.
    """
    count, threads, on_gpu = _divide_what_is_free(settings)
    each = division(settings, threads, on_gpu)
    memory = sum(worker_memory(models, each.cache_bytes, on_gpu))
    bundle = {"CPU": threads, "memory": memory, **({"GPU": 1} if on_gpu else {})}
    groups = [placement_group([dict(bundle)]) for _ in range(count)]
    return Placed(
        each, [partial(ActorWorker, group, bool(settings.threads)) for group in groups], local=False
    )


@retry(stop=stop_after_delay(ROOM_SECONDS), wait=wait_fixed(0.5), reraise=True)  # a server may just have left
def _divide_what_is_free(settings: Settings) -> tuple[int, int, bool]:
    device, nodes = settings.device, state.available_resources_per_node().values()
    has_gpus = any({"CPU", "GPU"} <= set(one) for one in state.total_resources_per_node().values())
    if device == "auto" and has_gpus:
        device = "cuda"  # even if others hold them all
    sizes = [(int(free.get("CPU", 0)), int(free.get("GPU", 0))) for free in nodes]
    return divide(sizes, device, settings.workers, settings.threads)


def divide(
    nodes: list[tuple[int, int]], device: str, workers: int | None, threads: int | None
) -> tuple[int, int, bool]:
    """For nodes with these CPUs and GPUs free: how many workers, their CPUs, and whether each gets a GPU."""
    on_gpu = device != "cpu" and (device != "auto" or any(cores and gpus for cores, gpus in nodes))

    def fitting(each: int) -> list[int]:
        return [min(cores // each, gpus if on_gpu else cores) for cores, gpus in nodes]

    room = fitting(threads or 1)
    count = workers or max(sum(room) if on_gpu or threads else sum(map(bool, room)), 1)
    if sum(room) < count:
        raise LoadError(
            f"the Ray cluster has room for {sum(room)} of {count} workers, each with {threads or 1} of its "
            f"{sum(cores for cores, _ in nodes)} free CPUs{' and a GPU' if on_gpu else ''}. "
            "Add nodes, or lower `workers` or `threads`"
        )
    if not threads:
        threads = 1
        while sum(fitting(threads + 1)) >= count:
            threads += 1
    return count, threads, on_gpu
