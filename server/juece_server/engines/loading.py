"""Loading a model into a worker: its engine, and any head."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from juece_server.engines.interface import (
    Adapting,
    Capacity,
    Engine,
    EngineOptions,
    load_base,
    load_engine,
    load_pointer_head,
    load_span_head,
)
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.config import DecisionConfig
from juece_server.model.errors import LoadError
from juece_server.model.reads import Network, Pointer


@dataclass(frozen=True)
class Setup:
    """All that a worker needs in order to load a model."""

    key: str  # models that differ only in the front, as in their temperature, have the same
    base: str | None  # the key of the weights that it may share, or None to have its own
    checkpoint: Checkpoint
    stamp: list[tuple[int, int, int]]  # of the files that the fingerprint was taken from
    network: Network
    options: EngineOptions


@dataclass(frozen=True)
class Description:
    engine: str
    device: str
    precision: str
    notes: tuple[str, ...]
    capacity: Capacity
    hidden_bytes: int  # kept for each token of a span read
    base: str  # the setup's, if the engine could share it, or else its key


class Loaded(NamedTuple):
    engine: Engine
    head: Callable[..., Any] | None  # from a read's hidden states and layout to its output
    description: Description
    adapting: Adapting | None


def load(setup: Setup, others: Iterable[Loaded]) -> Loaded:
    checkpoint = setup.checkpoint
    check_unchanged(setup)
    head, hidden_size = _head(setup)
    adapting = next((other.adapting for other in others if other.description.base == setup.base), None)
    if setup.base and not adapting:
        adapting = load_base(bare(checkpoint), setup.network, setup.options)
    if adapting:
        engine = adapting(checkpoint, setup.network)
    else:
        engine = load_engine(checkpoint, setup.network, setup.options)
    check_unchanged(setup)
    about = engine.name, engine.device, engine.precision, tuple(engine.notes), engine.capacity
    base = setup.base if setup.base and adapting else setup.key
    return Loaded(engine, head, Description(*about, 4 * hidden_size, base), adapting)


def bare(checkpoint: Checkpoint) -> Checkpoint:
    """Its base model, with room for the prompts of any usual adapter."""
    usual = DecisionConfig().max_length
    window = checkpoint.config.get("sliding_window") or usual  # past which the fast path would be lost
    longest = max(checkpoint.decision.max_length, min(usual, window))
    decision = DecisionConfig(max_length=longest, layers=checkpoint.decision.layers)
    return replace(checkpoint, adapter=None, head=None, decision=decision)


def _head(setup: Setup) -> tuple[Callable[..., Any] | None, int]:
    """With the width of the states that it reads."""
    checkpoint, extraction = setup.checkpoint, setup.checkpoint.decision.extraction
    if isinstance(setup.network, Pointer):
        return load_pointer_head(checkpoint, setup.options), checkpoint.config["hidden_size"]
    if not (checkpoint.head and extraction):
        return None, 0
    head, width = load_span_head(checkpoint, setup.options), extraction.head.hidden_size
    if width != checkpoint.config.get("hidden_size", width):
        raise LoadError(f"the span head is for a model of width {width}, which this one is not")
    return head.find, width


def check_unchanged(setup: Setup) -> None:
    if setup.checkpoint.stamp() != setup.stamp:
        raise LoadError(f"the files of {setup.checkpoint.name} have changed since they were opened")
