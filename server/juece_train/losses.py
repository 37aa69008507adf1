"""The losses. No example's depends on another, so a step can be divided among passes and processes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from juece_train.examples import OptionLabel, SpanLabel
from juece_train.head import Candidates

SAMPLES, SPHERICAL = 4, 0.75
FIRST_SIGMA, LAST_SIGMA = 0.4, 0.1

_ABSENT = -1e4  # the logit of a letter with no option


class Letters:
    """The letters' logits of several decisions, beside their labels."""

    def __init__(self, logits: Tensor, labels: Sequence[OptionLabel]) -> None:
        width = logits.shape[1]
        self.targets = logits.new_tensor([(*one.target, *[0] * (width - len(one.target))) for one in labels])
        self._counts = logits.new_tensor([len(label.target) for label in labels])
        self._ordered = logits.new_tensor([label.ordered for label in labels])
        self._present = torch.arange(width, device=logits.device) < self._counts[:, None]
        self.logits = logits.masked_fill(~self._present, _ABSENT)

    def cross_entropy(self) -> Tensor:
        return F.cross_entropy(self.logits, self.targets, reduction="none")

    def correct(self) -> Tensor:
        return self.targets.gather(1, self.logits.argmax(1, True))[:, 0] == self.targets.amax(1)

    def reward(self, logits: Tensor) -> Tensor:
        logs = logits.log_softmax(-1)
        p = logs.exp()
        ranked = (p - self.targets).cumsum(-1).square().sum(-1) / (self._counts - 1)
        spherical = (p * self.targets).sum(-1) / p.norm(dim=-1)
        total: Tensor = (logs * self.targets).sum(-1) + SPHERICAL * spherical - self._ordered * ranked
        return total

    def rlcd(self, progress: float, seed: int) -> Tensor:
        """Its gradient estimates that of minus the expected reward, when the logits get Gaussian noise."""
        sigma = FIRST_SIGMA + (LAST_SIGMA - FIRST_SIGMA) * progress
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(SAMPLES, *self.logits.shape, generator=generator).to(self.logits) * self._present
        # A shift of all logits changes no reward, so that direction would only add variance.
        noise = (noise - noise.sum(-1, keepdim=True) / self._counts[:, None]) * self._present
        rewards = self.reward(self.logits.detach() + sigma * noise)
        advantages = (rewards - rewards.mean(0)) * SAMPLES / (SAMPLES - 1)  # against the other samples' mean
        return -((advantages[..., None] * noise).mean(0) / sigma * self.logits).sum()


def span_loss(candidates: Candidates, marks: SpanLabel) -> Tensor:
    """Cross-entropy over every candidate. A span with several types shares its label among them."""
    targets = torch.zeros_like(candidates.utilities)
    for first, last, kind in marks.spans:
        targets[:, kind + 1] += (candidates.first == first) & (candidates.last == last)
    targets[:, 0] = targets.sum(1) == 0
    return F.cross_entropy(candidates.utilities, targets / targets.sum(1, keepdim=True), reduction="sum")
