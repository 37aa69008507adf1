"""Loading a model into a worker: its engine, from that engine's module, and any head."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

from juece_server.engines.interface import Adapting, Capacity, Engine, EngineOptions
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.config import DecisionConfig
from juece_server.model.errors import LoadError
from juece_server.model.reads import Encoder, Network, Pointer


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
    if setup.base and not adapting and hasattr(module := _module(checkpoint, setup.options), "load_base"):
        adapting = module.load_base(bare(checkpoint), setup.network, setup.options)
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
    """With the width of the hidden states that it reads."""
    checkpoint, options, extraction = setup.checkpoint, setup.options, setup.checkpoint.decision.extraction
    if isinstance(setup.network, Pointer):
        return _loader(checkpoint, options, "load_pointer_head")(checkpoint), checkpoint.config["hidden_size"]
    if not (checkpoint.head and extraction):
        return None, 0
    width = extraction.head.hidden_size
    if width != checkpoint.config.get("hidden_size", width):
        raise LoadError(f"the span head is for a model of width {width}, which this one is not")
    from juece_server.model.span_head import SpanHead  # SciPy is slow to import

    arrays = getattr(_module(checkpoint, options), "span_arrays", None)  # or else NumPy's
    return SpanHead(checkpoint.head_files, extraction, arrays and arrays(options)).find, width


def check_unchanged(setup: Setup) -> None:
    if setup.checkpoint.stamp() != setup.stamp:
        raise LoadError(f"the files of {setup.checkpoint.name} have changed since they were opened")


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
