"""A pointer head: an option's logit is the product of its mark's key with its question's query."""

from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor, nn

from juece_server.engines.torch.weights import Weights
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.head_file import NOT_PLAIN
from juece_server.model.reads import Floats, Marks


class PointerHead(nn.Module):
    """In float32, on the CPU. The one among a model's weights also has a norm and a prior."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        width, config = checkpoint.config["hidden_size"], checkpoint.decision.pointer
        if config:
            self.query, self.key = nn.Linear(width, config.dim), nn.Linear(width, config.dim)
            self.norm: nn.Module = nn.LayerNorm(width)
            self.prior: nn.Module | None = nn.Linear(config.dim, 1)
            with ExitStack() as files:
                Weights(checkpoint, files).fill(self, "pointer_head.")
        else:
            assert checkpoint.pointer_file
            self.query, self.key = _read_file(checkpoint.pointer_file, width)
            self.norm, self.prior = nn.Identity(), None

    @torch.inference_mode()
    def score(self, states: Floats, marks: Marks) -> Floats:
        return torch.cat(
            [self._logits(torch.from_numpy(states[list(one)])) for one in marks.questions]
        ).numpy()

    def _logits(self, marked: Tensor) -> Tensor:
        marked = self.norm(marked)
        keys, query = self.key(marked[:-1]), self.query(marked[-1])
        logits: Tensor = keys @ query * len(query) ** -0.5
        return logits + self.prior(keys)[:, 0] if self.prior else logits


def _read_file(path: Path, width: int) -> tuple[nn.Linear, nn.Linear]:
    """The query and key layers of a head in a file of its own."""
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)["head"]
    except Exception as error:  # torch's own message advises running the file
        raise LoadError(f"{path} {NOT_PLAIN}") from error
    size = len(tensors.get("q.bias", ()))
    query, key = nn.Linear(width, size), nn.Linear(width, size)
    try:
        nn.ModuleDict({"q": query, "k": key}).load_state_dict(tensors)
    except RuntimeError as error:
        raise LoadError(f"{path}: {' '.join(str(error).split()[6:])}") from error
    return query, key
