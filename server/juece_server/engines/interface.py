"""The contract between the scheduler and an engine.

An engine knows nothing of requests, sharing or eviction. It keeps snapshots and runs plans.
A snapshot is what the model remembers after some tokens, and is known by a handle.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from juece_server.model.checkpoint import Checkpoint
from juece_server.model.reads import Floats, Marks, Network, Whole

Pointing = Callable[[Floats, Marks], Floats]  # from a prompt's hidden states to its options' logits


class Segment(NamedTuple):
    """A run of tokens that continues from its parent's last token."""

    handle: int  # names the snapshot after these tokens; never used twice
    parent: int | None  # a kept snapshot or an earlier segment of the same plan; None at position 0
    start: int  # the position of the first token
    tokens: tuple[int, ...]
    keep: bool = False  # later plans may continue from here, until one frees the handle
    logits: bool = False  # read the letters' logits at the last token
    hidden: bool = False  # read every token's hidden state, after the final norm
    whole: Whole | None = None  # a read that shares no work. Such a segment has no parent or child


class Plan(NamedTuple):
    """One forward pass over a forest of segments, parents first.

    The snapshots in `free` are gone once the plan has run, and may be parents in it. Freeing one does no
    harm to those that continue from it. Unknown handles are ignored, and `segments` may be empty.
    """

    segments: Sequence[Segment]
    free: Sequence[int] = ()
    crowded: bool = False  # other engines share the cache's budget, so memory that is idle must go back


class Outputs(NamedTuple):
    """What a plan's segments asked for, by handle. The arrays belong to the caller."""

    logits: dict[int, Floats]  # [letters]
    hidden: dict[int, Floats]  # [tokens, hidden size]


@dataclass(frozen=True)
class Capacity:
    """What an engine can take. The scheduler plans within it.

    Between plans the snapshots fit the cache budget, `max_states` and `max_tokens`. The budget alone may be
    passed, by up to four prompts in progress, so that a prompt larger than the cache is still answered.
    """

    token_bytes: int  # for each token that leads to a snapshot, counted once however many share it
    state_bytes: int  # for each kept snapshot, on top of its tokens
    max_states: int = 1024  # kept snapshots; at least 3
    max_tokens: int = 1 << 30  # at least one prompt of the greatest length
    step_tokens: int = 512  # in one plan
    step_segments: int = 128  # in one plan
    plans_ahead: int = 0  # how many more plans to hand over while one runs


@dataclass(frozen=True)
class EngineOptions:
    engine: str = "auto"  # "torch", "gguf", or "package.module" for an engine of your own
    device: str = "auto"
    precision: str = "auto"
    threads: int = 1
    cache_bytes: int = 1 << 30


class Engine(Protocol):
    name: str
    device: str
    precision: str
    notes: Sequence[str]  # what an operator should know, such as a fast path that is turned off
    capacity: Capacity

    def run(self, plan: Plan) -> Callable[[], Outputs]:
        """Start a plan, and return a function that waits for its outputs.

        That function may be called on another thread while the next plan starts. Either call raises
        MemoryError if memory runs out; the next plan then frees every handle.
        """


# Gives a model's engine on a shared base, while the others serve. They have one store and one capacity.
Adapting = Callable[[Checkpoint, Network], Engine]
