"""The GGUF engine: llama.cpp, with no PyTorch."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from juece_server.engines.gguf.engine import OWED_TOKENS, GgufEngine
from juece_server.engines.gguf.llama import Context, Model, has_gpu
from juece_server.engines.interface import Capacity, Engine, EngineOptions, Outputs, Plan, Segment
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError

_STEP_TOKENS = 512
_MAX_SEQUENCES = 256  # llama.cpp's limit
_MIN_SNAPSHOTS, _MIN_SEGMENTS = 6, 10


def load(checkpoint: Checkpoint, letters: Sequence[int], options: EngineOptions) -> Engine:
    path = checkpoint.weights[0]
    if options.precision != "auto":
        raise LoadError(f"{path.name} is a GGUF file, which fixes its own precision; leave `precision` out")
    device, gpu = _device(options.device)
    model = Model(path, gpu)
    _check_match(model, checkpoint, letters)

    capacity = _capacity(*_measure(model, options.threads), options.cache_bytes, checkpoint.max_length)
    tokens = capacity.max_tokens + capacity.step_tokens
    sequences = capacity.max_states + capacity.step_segments
    reserved = tokens * capacity.token_bytes + sequences * capacity.state_bytes
    notes = []
    if reserved > 1.25 * options.cache_bytes:
        notes.append(
            f"llama.cpp reserves {reserved >> 20:,} MiB, more than the cache budget, "
            f"to have room for a prompt of {checkpoint.max_length:,} tokens"
        )
    slack = sequences * OWED_TOKENS
    context = Context(
        model, letters, options.threads, tokens + slack, sequences, capacity.step_tokens + slack
    )
    engine = GgufEngine(context, capacity, device, model.file_type, notes)
    engine.run(Plan([Segment(-1, None, 0, tuple(letters), logits=True)]))
    return engine


def _device(name: str) -> tuple[str, int | None]:
    """The name to report, and the GPU's index. llama.cpp uses whichever kind of GPU it was built for."""
    if name == "cpu" or (name == "auto" and not has_gpu()):
        return "cpu", None
    match = re.fullmatch(r"(?:auto|gpu|cuda|mps)(?::([0-9]{1,3}))?", name)
    if not match:
        raise LoadError(f"the device {name!r} is unknown; the GGUF engine takes cpu, gpu or gpu:N")
    if not has_gpu():
        raise LoadError(
            f"the device {name!r} is not available: llama.cpp finds no GPU. "
            "Build llama-cpp-python for yours, such as with CMAKE_ARGS=-DGGML_CUDA=ON"
        )
    index = int(match[1] or 0)
    return f"gpu:{index}", index


def _check_match(model: Model, checkpoint: Checkpoint, letters: Sequence[int]) -> None:
    """Another model's tokenizer would give confident nonsense, so refuse it."""
    name = checkpoint.weights[0].name
    spelt = zip(map(model.spell, letters), ascii_uppercase, strict=False)
    if not all(text.endswith(letter) for text, letter in spelt):
        raise LoadError(f"{checkpoint.folder / 'tokenizer.json'} is not the tokenizer of {name}")
    if checkpoint.config.get("hidden_size", model.width) != model.width:
        raise LoadError(f"{checkpoint.folder / 'config.json'} does not describe {name}: hidden_size differs")


def _measure(model: Model, threads: int) -> tuple[int, int]:
    """Ask llama.cpp what a token and a snapshot take, which holds for any architecture."""
    context, sizes = Context(model, (), threads, cells=2, sequences=1, batch=1), []
    for position in range(2):
        context.decode([(0, Segment(0, None, position, (0,)))], Outputs({}, {}))
        sizes.append(context.size(0))
    token_bytes = max(sizes[1] - sizes[0], 1)
    return token_bytes, max(sizes[0] - token_bytes, 1)


def _capacity(token_bytes: int, state_bytes: int, budget: int, max_length: int) -> Capacity:
    """llama.cpp allocates all at the start: up to half of the budget for snapshots, the rest for tokens."""
    state_bytes += OWED_TOKENS * token_bytes
    share = min(budget // 2, budget - (max_length + _STEP_TOKENS) * token_bytes)
    sequences = min(max(share // state_bytes, _MIN_SNAPSHOTS + _MIN_SEGMENTS), _MAX_SEQUENCES)
    segments = max(sequences // 3, _MIN_SEGMENTS)
    snapshots = sequences - segments
    tokens = (budget - sequences * state_bytes) // token_bytes - _STEP_TOKENS
    tokens = min(max(tokens, max_length), 8 * max_length)
    return Capacity(token_bytes, state_bytes, snapshots, tokens, _STEP_TOKENS, segments)
