"""Giving each thread sequences of its own, where there are enough.

Threads that share a pass meet after every kernel, so all of them wait whenever the front or a client takes
a core. Apart they never wait, and their activations stay in their own caches.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import torch

from juece_server.engines.interface import Segment

FEWEST, MOST = 48, 256  # tokens in a share: with fewer, reading the weights takes longer than using them
UNEVEN = 1.2  # the longest share, against a thread's fair part


class Spread:
    def __init__(self, threads: int, space: Any) -> None:
        def keep_to_itself() -> None:
            space.threads = 1
            torch.get_num_threads()  # or torch would set this thread up later, and undo the next line
            torch.set_num_threads(1)

        self._threads, self._pool = threads, ThreadPoolExecutor(threads, "juece-encoder", keep_to_itself)

    def run(self, groups: Sequence[Sequence[Segment]], compute: Callable[[Sequence[Segment]], None]) -> bool:
        """False if all threads had better work together. A group's segments are longest first."""
        total = sum(map(_tokens, groups))
        if total < FEWEST * self._threads:
            return False
        size = total / (self._threads * math.ceil(total / self._threads / MOST))
        shares = sorted(
            (share for group in groups for share in _deal(group, size)), key=_tokens, reverse=True
        )
        loads = [0] * self._threads
        for share in shares:
            loads[loads.index(min(loads))] += _tokens(share)
        if max(loads) > UNEVEN * total / self._threads:
            return False
        futures = [self._pool.submit(compute, share) for share in shares]
        wait(futures)
        for future in futures:
            future.result()
        return True


def _deal(group: Sequence[Segment], size: float) -> list[list[Segment]]:
    count = min(max(round(_tokens(group) / size), 1), len(group))
    shares: list[list[Segment]] = [[] for _ in range(count)]
    loads = [0] * count
    for segment in group:
        lightest = loads.index(min(loads))
        shares[lightest].append(segment)
        loads[lightest] += len(segment.tokens)
    return shares


def _tokens(segments: Sequence[Segment]) -> int:
    return sum(len(segment.tokens) for segment in segments)
