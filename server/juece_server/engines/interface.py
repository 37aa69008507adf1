"""The contract between the scheduler and an engine.

An engine knows nothing of requests, sharing or eviction. It maps handles to model state and runs plans.
"""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.reads import Encoder, Marks, Network, Pointer, Whole

if TYPE_CHECKING:
    from juece_server.model.span_head import SpanHead

Floats = NDArray[np.float32]
Pointing = Callable[[Floats, Marks], Floats]  # from a prompt's hidden states to its options' logits


class Segment(NamedTuple):
    """A run of tokens that continues from its parent's last token."""

    handle: int  # names the state after these tokens; never used twice
    parent: int | None  # a kept state or an earlier segment of the same plan; None at position 0
    start: int  # the position of the first token
    tokens: tuple[int, ...]
    keep: bool = False  # later plans may continue from here, until one frees the handle
    logits: bool = False  # read the letters' logits at the last token
    hidden: bool = False  # read every token's hidden state, after the final norm
    whole: Whole | None = None  # a read that shares no work. Such a segment has no parent or child


class Plan(NamedTuple):
    """One forward pass over a forest of segments, parents first.

    The states in `free` are gone once the plan has run, and may be parents in it. Freeing a state does no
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

    Between plans the kept states fit the cache budget, `max_states` and `max_tokens`. The budget alone may
    be passed, by up to four prompts in progress, so that a prompt larger than the cache is still answered.
    """

    token_bytes: int  # for each token that leads to a kept state, counted once however many share it
    state_bytes: int  # for each kept state, on top of its tokens
    max_states: int = 1024  # at least 3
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


# Gives a model's engine on a shared base, while the others serve. They have one store, and one capacity.
Adapting = Callable[[Checkpoint, Network], Engine]


def check_loadable(checkpoint: Checkpoint, engine: str) -> None:
    """Refuse what config.json alone rules out. It takes seconds, which is worth it before a download."""
    if engine not in ("auto", "torch") or checkpoint.is_gguf or not find_spec("transformers"):
        return
    kind = str(checkpoint.config.get("model_type"))
    # In another process, as the answer brings torch with it.
    script = "import sys, transformers; sys.exit(3 * (sys.argv[1] not in transformers.CONFIG_MAPPING))"
    if subprocess.run([sys.executable, "-P", "-c", script, kind], capture_output=True).returncode == 3:
        raise LoadError(
            f"{checkpoint.name} has the model_type {kind!r}, which transformers does not know. "
            "Juece runs no code from a model"
        )


def load_engine(checkpoint: Checkpoint, network: Network, options: EngineOptions) -> Engine:
    """The engine's module has `load`, and perhaps other loaders. Each gives a warm engine or a LoadError."""
    functions: dict[type, str] = {Encoder: "load_encoder", Pointer: "load_pointer"}
    function = functions.get(type(network), "load")
    engine: Engine = _loader(checkpoint, options, function)(checkpoint, network, options)
    return engine


def load_base(checkpoint: Checkpoint, network: Network, options: EngineOptions) -> Adapting | None:
    """Bare weights for several models to share, if the engine's module has a `load_base`."""
    if not hasattr(module := _module(checkpoint, options), "load_base"):
        return None
    adapting: Adapting = module.load_base(checkpoint, network, options)
    return adapting


def load_pointer_head(checkpoint: Checkpoint, options: EngineOptions) -> Pointing:
    head: Pointing = _loader(checkpoint, options, "load_pointer_head")(checkpoint)
    return head


def load_span_head(checkpoint: Checkpoint, options: EngineOptions) -> "SpanHead":
    """It runs on the arrays of the engine's `span_arrays`, or else on NumPy's."""
    from juece_server.model.span_head import SpanHead  # SciPy is slow to import

    assert checkpoint.decision.extraction
    arrays = getattr(_module(checkpoint, options), "span_arrays", None)
    return SpanHead(checkpoint.head_files, checkpoint.decision.extraction, arrays and arrays(options))


def _loader(checkpoint: Checkpoint, options: EngineOptions, function: str) -> Any:
    if not hasattr(module := _module(checkpoint, options), function):
        what = "an encoder" if function == "load_encoder" else "a kind of model"
        name = module.__name__.removeprefix("juece_server.engines.")
        raise LoadError(f"{checkpoint.name} is {what}, which the engine {name!r} does not run")
    return getattr(module, function)


def _module(checkpoint: Checkpoint, options: EngineOptions) -> ModuleType:
    name = options.engine
    if name == "auto":
        name = "gguf" if checkpoint.is_gguf else "torch"
    if name in ("torch", "gguf") and (name == "gguf") != checkpoint.is_gguf:
        raise LoadError(f"the {name} engine cannot read {checkpoint.weights[0].name}; leave `engine` out")
    try:
        return import_module(name if "." in name else f"juece_server.engines.{name}")
    except ModuleNotFoundError as error:
        hint = f"; install Juece with its '{name}' extra" if name in ("torch", "gguf") else ""
        raise LoadError(f"the engine {name!r} cannot be loaded: {error}{hint}") from error
