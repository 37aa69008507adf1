"""Random LoRA adapters for a causal checkpoint."""

import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file


def write_adapter(folder, base, seed, rank=4):
    random, tensors = np.random.default_rng(seed), {}
    with safe_open(base / "model.safetensors", "numpy") as file:
        for name in (name for name in file.offset_keys() if name.endswith("_proj.weight")):
            outputs, inputs = file.get_slice(name).get_shape()
            for half, shape in ("A", (rank, inputs)), ("B", (outputs, rank)):
                factor = random.standard_normal(shape, np.float32) * (0.3 / shape[1]) ** 0.5
                tensors[f"base_model.model.{name.removesuffix('weight')}lora_{half}.weight"] = factor
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"r": rank, "lora_alpha": rank, "base_model_name_or_path": str(base)}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    (folder / "decision_config.json").write_text("{}")
    return folder
