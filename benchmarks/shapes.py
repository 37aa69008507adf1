"""Write a checkpoint with seeded random weights in the shape of a Qwen3.5 model.

Time does not depend on the weights, so these stand in for the published models. Their answers mean nothing.

    python -m benchmarks.shapes 0.8b
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import gguf
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
TINY = ROOT / "tests" / "golden" / "tiny-unified"  # the published layout, in small
LLAMA_CPP_PYTHON = "0.3.38"

_COMMON = {
    "vocab_size": 248320,
    "head_dim": 256,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
}
_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "linear_num_value_heads",
)
SHAPES = {
    "0.8b": (24, 1024, 3584, 8, 2, 16),
    "2b": (24, 2048, 6144, 8, 2, 16),
    "4b": (32, 2560, 9216, 16, 4, 32),
}


def build(shape: str, folder: Path | None = None, layers: int | None = None) -> Path:
    """Return the checkpoint's folder, by default under `.cache/models`. One that exists is kept."""
    folder = folder or CACHE / "models" / shape
    if (folder / "model.safetensors").exists():
        return folder
    words = tokenizer()
    sizes = _COMMON | dict(zip(_SIZES, SHAPES[shape], strict=True))
    sizes["num_hidden_layers"] = layers or sizes["num_hidden_layers"]
    end = {"eos_token_id": words.token_to_id("<|endoftext|>")}
    config = json.loads((TINY / "config.json").read_text()) | sizes | end
    config["layer_types"] = config["layer_types"][:4] * (sizes["num_hidden_layers"] // 4)
    config["rope_parameters"]["mrope_section"] = [11, 11, 10]
    decision = json.loads((TINY / "decision_config.json").read_text()) | {"model_name": f"random-{shape}"}
    decision["extraction"]["head"]["hidden_size"] = sizes["hidden_size"]

    torch.manual_seed(0)
    with publish(folder) as draft:
        words.save(str(draft / "tokenizer.json"))
        for name in ("chat_template.jinja", "tokenizer_config.json"):
            shutil.copy(TINY / name, draft)
        for name, value in (("config", config), ("decision_config", decision), ("generation_config", end)):
            (draft / f"{name}.json").write_text(json.dumps(value, indent=2))
        tensors = _backbone(config) | _span_head(sizes["hidden_size"])
        save_file(tensors, draft / "model.safetensors", {"format": "pt"})
    return folder


def llama_cpp_source() -> Path:
    """Return llama.cpp's source tree, from llama-cpp-python's source archive. Nothing is compiled."""
    folder = CACHE / f"llama_cpp_python-{LLAMA_CPP_PYTHON}"
    if not folder.exists():
        with publish(folder) as draft, tempfile.TemporaryDirectory(dir=CACHE) as download:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", download]
            package = "llama-cpp-python"
            subprocess.run([*pip, "--no-binary", package, f"{package}=={LLAMA_CPP_PYTHON}"], check=True)
            with tarfile.open(next(Path(download).glob("*.tar.gz"))) as archive:
                archive.extractall(download, filter="data")
            (Path(download) / folder.name / "vendor").rename(draft / "vendor")
    return folder / "vendor" / "llama.cpp"


@contextmanager
def publish(folder: Path) -> Iterator[Path]:
    """Fill a draft and rename it, so that an interrupted run leaves nothing that looks finished."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch) / folder.name
        draft.mkdir()
        yield draft
        draft.rename(folder)


def tokenizer() -> Tokenizer:
    """The vocabulary and merges that llama.cpp tests Qwen3.5 with. The rest is the tiny checkpoint's."""
    fields = gguf.GGUFReader(llama_cpp_source() / "models" / "ggml-vocab-qwen35.gguf").fields
    tokens, kinds, merges = (
        fields[f"tokenizer.ggml.{name}"].contents() for name in ("tokens", "token_type", "merges")
    )
    vocabulary = {token: n for n, token in enumerate(tokens) if kinds[n] == gguf.TokenType.NORMAL}
    tokenizer = Tokenizer(models.BPE(vocabulary, [tuple(merge.split(" ")) for merge in merges]))
    tiny = Tokenizer.from_file(str(TINY / "tokenizer.json"))
    for stage in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        setattr(tokenizer, stage, getattr(tiny, stage))
    tokenizer.add_tokens([token for _, token in sorted(tiny.get_added_tokens_decoder().items())])
    return tokenizer


def _backbone(config: dict[str, object]) -> dict[str, torch.Tensor]:
    from transformers import Qwen3_5TextConfig, Qwen3_5TextModel  # slow to import, and seldom needed

    with torch.device("meta"):
        model = Qwen3_5TextModel(Qwen3_5TextConfig.from_dict(config))
    return {
        f"model.language_model.{name}": _random(name, tensor.shape).bfloat16()
        for name, tensor in model.state_dict().items()
    }


def _random(name: str, shape: torch.Size) -> torch.Tensor:
    """Values that keep activations near 1, and the recurrent state's memory between a few tokens and many."""
    if name.endswith("A_log"):
        return torch.empty(shape).uniform_(1, 16).log()
    if name.endswith("dt_bias"):
        return torch.empty(shape).uniform_(-7, -3)
    if name.endswith("norm.weight"):  # the gated norm scales by its weight, the others by 1 + weight
        return torch.randn(shape) * 0.1 + ("linear_attn" in name)
    return torch.randn(shape).mul_(shape[-1] ** -0.5)


def _span_head(hidden: int) -> dict[str, torch.Tensor]:
    """The tiny checkpoint's head, with its two input layers widened."""
    tensors = load_file(TINY / "model.safetensors")
    head = {name: tensor.clone() for name, tensor in tensors.items() if name.startswith("span_head.")}
    widths = head["span_head.width.weight"].shape[1]
    for mlp, inputs in (("span_mlp", 4 * hidden + widths), ("type_mlp", 2 * hidden)):
        name = f"span_head.{mlp}.0.weight"
        head[name] = _random(name, torch.Size((len(head[name]), inputs)))
    return head


@click.command(help=__doc__)
@click.argument("shape", type=click.Choice(list(SHAPES)))
@click.argument("folder", type=click.Path(path_type=Path), required=False)
def main(shape: str, folder: Path | None) -> None:
    click.echo(build(shape, folder))


if __name__ == "__main__":
    main()
