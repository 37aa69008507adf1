"""Sites in transformers' own modules. As torch does to parametrise a module, each gets a subclass."""

from functools import cache, partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, addmm, nn
from transformers.pytorch_utils import Conv1D

from juece_server.engines.torch.sites import (
    Sites,
    Source,
    add_pieces,
    characters_site,
    embed,
    place,
    product_site,
)


def name_layers(model: Any, sites: Sites) -> None:
    """Before any module moves, so that each is known by the name that adapters have for it."""
    for name, module in model.named_modules():
        weight = getattr(module, "weight", None)
        if isinstance(weight, nn.Parameter) and weight.ndim == 2 and not isinstance(module, nn.Embedding):
            module.sources = (sites.layer(name, weight.shape, isinstance(module, Conv1D)),)


def sources_of(module: Any) -> tuple[Source, ...]:
    return getattr(module, "sources", ())


def add_sites(model: Any, sites: Sites) -> None:
    """To the named layers that the model still has, once their weights have their final type."""
    for module in model.modules():
        if sources := sources_of(module):
            module.site = product_site(sources, partial(place, module.weight.device, module.weight.dtype))
            module.__class__ = _adaptable(module.__class__)
    embedding = model.get_input_embeddings()
    if issubclass(type(embedding), nn.Embedding):
        embedding.site = characters_site(sites, embedding.weight)
        embedding.__class__ = _extendable(embedding.__class__)


class _Merged:
    @property
    def weight(self: Any) -> Tensor:
        """Merged for the moment, for code that does not call the layer, as Mamba's does not."""
        weight: Tensor = self._parameters["weight"]
        for _, down, up, scale in self.site() or ():
            change = up.float() @ down.float() * scale
            weight = (weight + (change.T if isinstance(self, Conv1D) else change)).to(weight.dtype)
        return weight


class _Linear(_Merged):
    def forward(self: Any, x: Tensor) -> Tensor:
        return add_pieces(F.linear(x, self._parameters["weight"], self.bias), x, self.site())


class _Transposed(_Merged):
    def forward(self: Any, x: Tensor) -> Tensor:
        out = addmm(self.bias, x.flatten(0, -2), self._parameters["weight"])
        return add_pieces(out, x, self.site()).view(*x.shape[:-1], -1)


class _Embedding(nn.Embedding):
    def forward(self: Any, tokens: Tensor) -> Tensor:
        return embed(self.weight, self.site(), tokens)


@cache
def _adaptable(kind: type) -> Any:
    return type(kind.__name__, ({nn.Linear: _Linear, Conv1D: _Transposed}.get(kind, _Merged), kind), {})


@cache
def _extendable(kind: type) -> Any:
    """A subclass, which may scale the rows, still has the last word."""
    return _Embedding if kind is nn.Embedding else type(kind.__name__, (kind, _Embedding), {})
