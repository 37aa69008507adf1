"""A pointer head: an option's logit is the product of its mark's key with its question's query."""

from contextlib import ExitStack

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
        self.norm = nn.LayerNorm(width) if config else nn.Identity()
        self.prior = nn.Linear(config.dim, 1) if config else None
        if config:
            self.query, self.key = nn.Linear(width, config.dim), nn.Linear(width, config.dim)
            with ExitStack() as files:
                Weights(checkpoint, files).fill(self, "pointer_head.")
            return
        assert checkpoint.pointer_file
        try:
            tensors = torch.load(checkpoint.pointer_file, map_location="cpu", weights_only=True)["head"]
        except Exception as error:  # torch's own message advises running the file
            raise LoadError(f"{checkpoint.pointer_file} {NOT_PLAIN}") from error
        size = len(tensors.get("q.bias", ()))
        self.query, self.key = nn.Linear(width, size), nn.Linear(width, size)
        try:
            nn.ModuleDict({"q": self.query, "k": self.key}).load_state_dict(tensors)
        except RuntimeError as error:
            raise LoadError(f"{checkpoint.pointer_file}: {' '.join(str(error).split()[6:])}") from error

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
