"""Loading a checkpoint into transformers' own model."""

from typing import Any

import torch
import transformers
from safetensors import safe_open
from torch import Tensor

from juece_server.engines.torch.adapter import Adapter
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError


def load_pretrained(
    kind: Any, checkpoint: Checkpoint, dtype: torch.dtype, unused: str | tuple[()] = (), **more: Any
) -> Any:
    """`kind` is one of transformers' Auto classes. Tensors whose names start with `unused` may be missing."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # what matters in its report is raised below
    try:
        config = transformers.AutoConfig.from_pretrained(checkpoint.config_file, trust_remote_code=False)
        if layers := checkpoint.decision.layers:
            text = config.get_text_config()
            text.num_hidden_layers = layers
            if getattr(text, "layer_types", None):
                text.layer_types = text.layer_types[:layers]
        model, report = kind.from_pretrained(
            checkpoint.folder,
            config=config,
            dtype=dtype,
            trust_remote_code=False,
            use_safetensors=True,
            local_files_only=True,
            ignore_mismatched_sizes=True,  # so that they are reported below
            output_loading_info=True,
            **more,
        )
    except MemoryError:
        raise
    except Exception as error:  # transformers has no error type of its own
        cause = str(error).strip().partition("\n")[0]
        raise LoadError(f"{checkpoint.folder}: transformers cannot load this model: {cause}") from error
    if missing := [name for name in report["missing_keys"] if not name.startswith(unused)]:
        raise LoadError(f"{checkpoint.folder}: the tensor {min(missing)} is missing")
    if report["mismatched_keys"]:
        name, found, expected = min(report["mismatched_keys"])
        raise LoadError(
            f"{checkpoint.folder}: {name} has shape {list(found)}, but config.json implies {list(expected)}"
        )
    return model.eval().requires_grad_(False)


def adapt(model: Any, checkpoint: Checkpoint) -> None:
    """Merge the checkpoint's adapter, if it has one."""
    if not checkpoint.adapter:
        return
    adapter = Adapter(checkpoint.adapter)
    for name, module in model.named_modules():
        weight = getattr(module, "weight", None)
        if isinstance(weight, Tensor) and (merged := adapter.merge(name, weight)) is not weight:
            module.weight = torch.nn.Parameter(merged.to(weight.dtype), False)  # new, as the old may be tied
    adapter.check_used()
    embedding = model.get_input_embeddings()
    embedding.weight = torch.nn.Parameter(adapter.extend(embedding.weight), False)


def stored_dtype(checkpoint: Checkpoint) -> torch.dtype:
    """The narrowest type that holds every weight exactly. config.json may claim another."""
    kinds = set()
    for path in checkpoint.weights:
        with safe_open(path, "pt") as file:
            kinds |= {file.get_slice(name).get_dtype() for name in file.offset_keys()}
    kinds.discard("I64")
    return torch.float16 if kinds == {"F16"} else torch.bfloat16 if kinds == {"BF16"} else torch.float32
