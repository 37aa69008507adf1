"""Time laya or decider through gRPC, beside its authors' library, with random weights of the real shape.

    python -m benchmarks.published laya|laya-multilingual|decider-2b|decider-4b|FOLDER [--turns N] [--prepare]

In each turn everybody gets the same new requests. The library runs in this process, on its defaults.
"""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import click
import torch
import transformers
from safetensors.torch import save_file

from benchmarks import shapes, workloads
from benchmarks.contenders import Juece, Turn
from benchmarks.report import table
from juece_server.workers.resources import core_count

WORKLOADS = "single", "triage", "bulk"
# The requests are Chinese, so both shapes get a multilingual tokenizer.
TOKENIZER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SIZES = "num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads"
LAYAS = {"laya": ((28, 1024, 2624, 16), 512, 192), "laya-multilingual": ((22, 768, 1152, 12), 1024, 256)}


def build(name: str) -> Path:
    folder = Path(name) if Path(name).is_dir() else shapes.CACHE / "models" / name
    if not folder.exists():
        with shapes.publish(folder) as draft:
            (_laya if name in LAYAS else _decider)(name, draft)
    return folder


def _laya(name: str, folder: Path) -> None:
    from laya.common import DecisionModel

    sizes, row, question = LAYAS[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.save_pretrained(folder / "tokenizer")
    config = transformers.ModernBertConfig(vocab_size=len(tokenizer), **dict(zip(_SIZES, sizes, strict=True)))
    config.save_pretrained(folder / "encoder")
    with torch.device("meta"):
        tensors = DecisionModel(transformers.AutoModel.from_config(config)).state_dict()
    torch.manual_seed(0)
    for key, tensor in tensors.items():
        scales = tensor.ndim == 1 and key.endswith("weight")
        tensors[key] = torch.randn(tensor.shape).mul_(tensor.shape[-1] ** -0.5).add_(scales).half()
    save_file(tensors, folder / "model.safetensors")
    settings = {"encoder": name, "head_layers": 2, "act_costs": {"escalate": 0.5}}
    (folder / "rl_agent_config.json").write_text(
        json.dumps(settings | {"max_len": row, "head_max_len": question})
    )


def _decider(name: str, folder: Path) -> None:
    for path in shapes.build(name.removeprefix("decider-")).iterdir():
        (folder / path.name).hardlink_to(path)
    (folder / "decision_config.json").unlink()
    (folder / "decision_config.json").write_text("{}")  # the span head among these weights is not used
    (folder / "decider_config.json").write_text(
        json.dumps({"isolated_levels": True, "neutralize_none": False})
    )


def library(folder: Path) -> Callable[[list[workloads.Request]], Turn]:
    torch.set_num_threads(core_count())
    if (folder / "rl_agent_config.json").exists():
        from laya import Agent

        answer = Agent(str(folder), device="cpu").predict_batch
    else:
        from decider.infer import Decider

        model = Decider(str(folder), device="cpu", use_graphs=False)

        def answer(states, questions):
            return [model.system_one(state, questions) for state in states]

    def run(requests: list[workloads.Request]) -> Turn:
        start = time.perf_counter()
        results = answer([request["state"] for request in requests], requests[0]["questions"])
        return Turn(time.perf_counter() - start, results)

    return run


def difference(ours: Turn, theirs: Turn) -> float:
    """The largest in any probability."""
    return max(
        abs(one.answers[name].probabilities[key] - share)
        for one, other in zip(ours.results, theirs.results, strict=True)
        for name, answer in other["answers"].items()
        for key, share in (answer.get("probabilities") or {"true": answer["noul"]}).items()
    )


@click.command(help=__doc__)
@click.argument("model")
@click.option("--turns", default=3, show_default=True)
@click.option("--prepare", is_flag=True, help="Only write the checkpoint.")
def main(model: str, turns: int, prepare: bool) -> None:
    folder, loads = build(model), workloads.generate(0)
    if prepare:
        return
    times, differences = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        servers = [Juece(stack, folder, precision) for precision in ("auto", "int8")]
        field = {"Library": library(folder)} | {f"Juece, {one.precision}": one.run for one in servers}
        for run in field.values():
            run(loads["single"].requests[-1:])
        for load in WORKLOADS:
            for requests in loads[load].turns(turns):
                found = {name: run(requests) for name, run in field.items()}
                for name, turn in found.items():
                    click.echo(f"{load}, {name}: {1000 * turn.seconds:.0f} ms", err=True)
                    times[name, load].append(turn.seconds)
                    differences[name].append(name != "Library" and difference(turn, found["Library"]))

    def cell(name: str, load: str) -> str:
        ratios = (
            theirs / ours for theirs, ours in zip(times["Library", load], times[name, load], strict=True)
        )
        return f"{1000 * statistics.median(times[name, load]):.0f} ({statistics.median(ratios):.2f})"

    rows = [
        [name, *(cell(name, load) for load in WORKLOADS), f"{max(differences[name]):.4f}"] for name in field
    ]
    click.echo(table([["ms a turn (times as fast)", *WORKLOADS, "Largest difference"], *rows]))


if __name__ == "__main__":
    main()
