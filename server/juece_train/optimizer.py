"""AdamW on the trained weights, with its rates over the run and the file that a run resumes from."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from juece_train.run import OPTIMIZER_FILE

WARM_UP, DECAY = 0.05, 0.6  # the shares of the run in which the learning rate rises and falls


class Optimizer:
    def __init__(self, weights: dict[str, nn.Parameter], rate: float, head_rate: float) -> None:
        self._weights = weights
        groups = [
            {"params": [weight for name, weight in weights.items() if name.startswith(part)], "peak": peak}
            for part, peak in ((("lora", "characters"), rate), ("head", head_rate))
        ]
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.0, fused=True)

    def step(self, done: float) -> None:
        """`done` is the share of the run."""
        for group in self._adam.param_groups:
            group["lr"] = group["peak"] * min(done / WARM_UP, 1, (1 - done) / DECAY)
        self._adam.step()
        self._adam.zero_grad()

    def save(self, folder: Path) -> None:
        tensors = {
            f"{kind}/{name}": tensor
            for name, weight in self._weights.items()
            for kind, tensor in {"weight": weight.data, **self._adam.state[weight]}.items()
        }
        save_file(tensors, folder / OPTIMIZER_FILE)

    def restore(self, folder: Path) -> None:
        """The weights too."""
        tensors = load_file(folder / OPTIMIZER_FILE)
        for name, weight in self._weights.items():
            weight.data.copy_(tensors[f"weight/{name}"])
            self._adam.state[weight] = {
                kind: tensors[f"{kind}/{name}"].to(weight.device, copy=True)
                for kind in ("step", "exp_avg", "exp_avg_sq")
            }
