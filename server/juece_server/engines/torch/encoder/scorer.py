"""A head on an encoder: it adds the question's type, runs a few more layers, and scores the marked tokens."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from juece_server.engines.torch.encoder.packing import Pack, Reach
from juece_server.engines.torch.weights import Weights
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.reads import Floats

if TYPE_CHECKING:
    from juece_server.engines.torch.encoder.tuned import Tuned

_HEAD_SIZE = 64


class _Layer:
    """torch's own encoder layer, with its norms first, on a pack."""

    def __init__(self, stock: Any) -> None:
        attention, project = stock.self_attn, nn.Linear(1, 1)
        project.weight, project.bias = attention.in_proj_weight, attention.in_proj_bias
        self.products: list[Any] = [project, attention.out_proj, stock.linear1, stock.linear2]
        self._norms, self._heads = (stock.norm1, stock.norm2), attention.num_heads

    def __call__(self, x: Tensor, pack: Pack, rows: Tensor | slice) -> Tensor:
        """After the attention, only `rows` go on."""
        project, output, up, down = self.products
        queries, keys, values = project(self._norms[0](x)).unflatten(1, (3, self._heads, -1)).unbind(1)
        mixed = pack.attend(queries, keys, values, queries.shape[2] ** -0.5, Reach(), None)
        stream: Tensor = x[rows] + output(mixed[rows])
        return stream.add_(down(up(self._norms[1](stream)).relu_()))


class Scorer:
    def __init__(self, checkpoint: Checkpoint, width: int, layers: int, device: torch.device) -> None:
        with torch.device("meta"):
            heads = max(width // _HEAD_SIZE, 1)
            stock = nn.ModuleList(nn.TransformerEncoderLayer(width, heads, 4 * width) for _ in range(layers))
            self._types = nn.Embedding(3, width)
            self._score = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1)
            )
        with ExitStack() as files:
            weights = Weights(checkpoint, files)
            for prefix, module in (
                ("head.layers.", stock),
                ("type_emb.", self._types),
                ("scorer.", self._score),
            ):
                weights.fill(module, prefix)
                module.to(device)
        self._layers = [_Layer(layer) for layer in stock]

    def tune(self, tuned: "Tuned") -> None:
        """Move the layers' products to the CPU kernels."""
        if self._types.embedding_dim % 16 == 0:
            for layer in self._layers:
                layer.products = [tuned.product(f"scorer {n}", one) for n, one in enumerate(layer.products)]

    def __call__(self, states: Tensor, pack: Pack, wholes: Sequence[Any]) -> list[Floats]:
        """For each sequence, a logit for each of its marks."""
        marks = [start + np.array(whole.marks) for start, whole in zip(pack.starts, wholes, strict=False)]
        kinds = np.repeat([whole.kind for whole in wholes], pack.lengths)
        rows = torch.from_numpy(np.concatenate(marks)).to(states.device)
        x = self._types(torch.from_numpy(kinds).to(states.device)).add_(states)
        for layer in self._layers:
            x = layer(x, pack, rows if layer is self._layers[-1] else slice(None))
        logits = self._score(x if self._layers else x[rows])[:, 0].cpu().numpy()
        return np.split(logits, np.cumsum([len(one) for one in marks[:-1]], dtype=int))
