"""A LoRA adapter, to merge into the weights, to run beside them, or to train on from."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load
from torch import Tensor

from juece_server.model.checkpoint import CHARACTER_ROWS, read_json
from juece_server.model.errors import LoadError

# With any of these, the adapted weight is not the base weight plus a product.
_VARIANTS = ("use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication", "target_parameters")
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")  # the others rewrite the base model


def plain_name(name: str) -> str:
    """A tensor's name without the wrappers around the text model."""
    return re.sub(r"^(base_model\.|model\.|language_model\.)+", "", name)


class Factors(NamedTuple):
    """A layer's weight changes by up @ down * alpha / rank."""

    down: Tensor  # [rank, inputs]
    up: Tensor
    alpha: float

    @property
    def scale(self) -> float:
        return self.alpha / len(self.down)


class Adapter:
    """Without a folder, it changes nothing."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._config = config = read_json(folder / "adapter_config.json") if folder else {}
        refused = [name for name in _VARIANTS if config.get(name)]
        if config.get("peft_type", "LORA") != "LORA":
            refused.append("peft_type")
        if config.get("init_lora_weights", True) not in _PLAIN_STARTS:
            refused.append("init_lora_weights")
        if refused:
            raise LoadError(f"{folder}: only plain LoRA can be merged, not {refused[0]}={config[refused[0]]}")
        self.flipped = bool(config.get("fan_in_fan_out"))
        self._tensors = load((folder / "adapter_model.safetensors").read_bytes()) if folder else {}
        self.characters = self._tensors.pop(CHARACTER_ROWS, None)
        names = {plain_name(name): name for name in self._tensors}
        # No text passes through the vision tower of a multimodal model.
        self._unused = {plain: name for plain, name in names.items() if not plain.startswith("visual.")}
        if folder and not self._unused:
            raise LoadError(f"{folder}: the adapter holds no tensors for the text model")

    def merge(self, name: str, weight: Tensor) -> Tensor:
        """The adapted weight in float32, or `weight` itself if the adapter leaves it alone."""
        if not (factors := self.take(name, weight)):
            return weight
        change = factors.up @ factors.down * factors.scale
        return (change.T if self.flipped else change) + weight

    def take(self, name: str, weight: Tensor) -> Factors | None:
        """This layer's factors, whichever class of the model the adapter was made on."""
        module = plain_name(name).removesuffix(".weight")
        names = [f"{module}.lora_{half}.weight" for half in "AB"]
        if not all(name in self._unused for name in names):
            return None
        saved = [self._unused.pop(name) for name in names]
        down, up = (self._tensors[name].to(weight.device).float() for name in saved)
        path = saved[0].removeprefix("base_model.model.").removesuffix(".lora_A.weight")
        rank = self._setting("r", "rank_pattern", path)
        sides = weight.shape[::-1] if self.flipped else weight.shape  # outputs and inputs
        if weight.ndim != 2 or up.shape != (sides[0], rank) or down.shape != (rank, sides[1]):
            raise LoadError(
                f"{self.folder}: {path} has factors {list(up.shape)} and {list(down.shape)}, "
                f"which do not fit rank {rank} and the base model's {list(weight.shape)}"
            )
        alpha = self._setting("lora_alpha", "alpha_pattern", path)
        return Factors(down, up, alpha * rank**0.5 if self._config.get("use_rslora") else alpha)

    def extend(self, embedding: Tensor) -> Tensor:
        """With rows for the adapter's characters."""
        return embedding if self.characters is None else torch.cat([embedding, self.characters.to(embedding)])

    def keep(self, wanted: Callable[[str], bool]) -> None:
        self._unused = {plain: name for plain, name in self._unused.items() if wanted(plain)}

    def check_used(self) -> None:
        if self._unused:
            raise LoadError(
                f"{self.folder}: {len(self._unused)} of the adapter's tensors are not LoRA factors of "
                f"a linear layer of this model, such as {min(self._unused.values())}"
            )

    def _setting(self, name: str, overrides: str, path: str) -> float:
        patterns = self._config.get(overrides) or {}
        matches = (value for key, value in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", path))
        value = next(matches, self._config.get(name, 8))
        if not isinstance(value, int | float):
            raise LoadError(f"{self.folder}: {name} in adapter_config.json must be a number")
        return value
