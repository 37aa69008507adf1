"""Time another author's model through gRPC, beside its library and llama-server, with random weights.

    python -m benchmarks.published MODEL [--turns N] [--only WORKLOAD] [--prepare]

MODEL is laya, laya-multilingual, decider-SIZE, kev-SIZE, pointer-4b or a folder. SIZE is 0.8b, 2b or 4b.
In each turn everybody gets the same new requests. The library runs in this process, on its defaults.
"""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import click
import torch

from benchmarks import workloads
from benchmarks.contenders import Juece, LlamaServer, Turn
from benchmarks.peers import install
from benchmarks.peers.pointers import Pointers
from benchmarks.published_shapes import build
from benchmarks.report import table
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.families import Decider, Joint, Laya, family_of
from juece_server.model.opening import open_checkpoint
from juece_server.workers.resources import core_count

WORKLOADS = {"single": 3, "triage": 1, "bulk": 1}  # how many of each make a turn
SETTLE = 0.1  # seconds for the last contender's threads to stop spinning

Run = Callable[[list[workloads.Request]], Turn]


class SystemOne(LlamaServer):
    """For a model that llama-server knows. It gets the requests as they are, and all at once."""

    def run(self, requests: list[workloads.Request]) -> Turn:
        def post(request: workloads.Request) -> object:
            with self._open(f"{self._url}/v1/systemone", json.dumps(request).encode(), timeout=1800) as reply:
                return json.load(reply)

        with ThreadPoolExecutor(len(requests)) as pool:
            start = time.perf_counter()
            results = list(pool.map(post, requests))
            return Turn(time.perf_counter() - start, results)


class Finished(LlamaServer):
    """It does not know decider, so it gets finished prompts. Where their pieces meet, tokens may merge."""

    exact = False


def library(checkpoint: Checkpoint, family: object) -> Run:
    torch.set_num_threads(core_count())
    if isinstance(family, Laya):
        from laya import Agent

        answer = Agent(str(checkpoint.folder), device="cpu").predict_batch
    elif isinstance(family, Decider):
        from decider import infer

        model = infer.Decider(str(checkpoint.folder), device="cpu", use_graphs=False)

        def answer(states, questions):
            return [model.system_one(state, questions) for state in states]
    else:
        return Pointers(checkpoint)

    def run(requests: list[workloads.Request]) -> Turn:
        start = time.perf_counter()
        results = answer([request["state"] for request in requests], requests[0]["questions"])
        return Turn(time.perf_counter() - start, results)

    return run


def probabilities(turn: Turn) -> dict[tuple[int, str, str], float]:
    """By request, question and option, from Juece's results or from System One's JSON."""
    found = {}
    for number, result in enumerate(turn.results):
        for name, answer in (result["answers"] if isinstance(result, dict) else result.answers).items():
            if isinstance(answer, dict):
                shares = answer.get("probabilities") or {"false": 1 - answer["noul"], "true": answer["noul"]}
            else:
                shares = answer.probabilities
            found |= {(number, name, key): share for key, share in shares.items()}
    return found


@click.command(help=__doc__)
@click.argument("model")
@click.option("--turns", default=3, show_default=True)
@click.option("--only", multiple=True, default=list(WORKLOADS), type=click.Choice(list(WORKLOADS)))
@click.option("--prepare", is_flag=True, help="Only write and convert the checkpoint.")
def main(model: str, turns: int, only: tuple[str, ...], prepare: bool) -> None:
    folder, loads = build(model), workloads.generate(0)
    checkpoint = open_checkpoint(folder)
    family = family_of(checkpoint)
    files = {
        kind: install.gguf_file(checkpoint, kind)
        for kind in ("BF16", "Q8_0")
        if not isinstance(family, Joint)
    }
    if prepare:
        return
    times, gaps = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        field = {"Library": library(checkpoint, family)}
        for kind, file in files.items():
            peer = Finished if isinstance(family, Decider) else SystemOne
            field[f"llama-server, {kind}"] = peer(
                stack, family, kind, install.llama_server(), file, core_count()
            ).run
        peers = list(field)
        for server in [Juece(stack, folder, precision) for precision in ("auto", "int8")]:
            field[f"Juece, {server.precision}"] = server.run
        for run in field.values():
            run(loads["single"].requests[-1:])
        for load in only:
            for requests in loads[load].turns(WORKLOADS[load] * turns):
                found = {}
                for name, run in field.items():
                    time.sleep(SETTLE)
                    turn = run(requests)
                    click.echo(f"{load}, {name}: {1000 * turn.seconds:.0f} ms", err=True)
                    times[name, load].append(turn.seconds)
                    found[name] = probabilities(turn)
                    gaps[name] += [abs(found[name][key] - share) for key, share in found["Library"].items()]

    def cell(name: str, load: str) -> str:
        fastest = min(statistics.median(times[peer, load]) for peer in peers)
        seconds = statistics.median(times[name, load])
        return f"{1000 * seconds:,.0f}" + ("" if name in peers else f" ({fastest / seconds:.1f})")

    rows = [[name, *(cell(name, load) for load in only), f"{max(gaps[name]):.4f}"] for name in field]
    click.echo(table([["ms (times the fastest peer's speed)", *only, "Largest difference"], *rows]))


if __name__ == "__main__":
    main()
