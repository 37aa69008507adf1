"""Time Juece through gRPC, in turns with its peers, on the same weights and prompts.

Each FILE is a JSONL workload, or a folder of them. It replaces the seeded workload of its name, or adds one.

    python -m benchmarks.speed --peers all
"""

import platform
import random
import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks import limit, report, shapes, workloads
from benchmarks.contenders import Contender, Juece, Library, LlamaServer, Turn
from benchmarks.peers import install
from benchmarks.report import LongPrompt, Record, Run
from benchmarks.workloads import Workload
from juece import InvalidArgumentError, JueceError
from juece.requests import NO, YES
from juece_server.engines.interface import EngineOptions
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from juece_server.workers.resources import core_count

PEERS = ("transformers", "llama", "openvino")
PATIENCE = 20.0  # seconds on one workload, after which a server sits out its remaining turns
SETTLE = 0.05  # for the last server's threads to stop spinning


class Bench:
    def __init__(self, checkpoint: Checkpoint, peers: list[str], judged: bool) -> None:
        self.checkpoint, self.peers, self.int8 = checkpoint, peers, []
        self.compiler, self.threads = family_of(checkpoint), core_count()
        weights, self.embeddings = limit.weights(checkpoint)
        machine = f"{self.threads} cores of {_processor()}"
        self.run = Run(model=checkpoint.name, machine=machine, judged=judged, weights=weights)

    def prepare(self, int8: bool) -> None:
        """Compile, build and convert first, so that none of it is timed."""
        with ExitStack() as stack:
            Juece(stack, self.checkpoint.folder)
        if int8:
            try:
                with ExitStack() as stack:
                    Juece(stack, self.checkpoint.folder, "int8")
                self.int8 = ["int8"]
            except click.ClickException as error:  # not every CPU and model has it
                click.echo(f"Leaving out int8. {error.message.splitlines()[-1]}", err=True)
        if "llama" in self.peers:
            install.llama_server()
            for file_type in ("BF16", "Q8_0"):
                install.gguf_file(self.checkpoint, file_type)
        if "openvino" in self.peers:
            for weight_format in ("fp16", "int8"):
                install.openvino_model(self.checkpoint, weight_format)

    def start(self, stack: ExitStack, heat: int) -> list[Contender]:
        """All the servers at once would need 24 GB, so the 8-bit peers have a second heat, with our int8."""
        checkpoint, compiler, threads = self.checkpoint, self.compiler, self.threads
        precisions = self.int8 if heat else ["auto", *self.int8]
        field: list[Contender] = [Juece(stack, checkpoint.folder, precision) for precision in precisions]
        if "transformers" in self.peers and not heat:
            dtype = field[0].precision
            arguments = sys.executable, checkpoint.folder, threads, dtype
            field.append(Library(stack, compiler, "transformers", dtype, *arguments))
        if "llama" in self.peers:
            file_type = "Q8_0" if heat else "BF16"
            file = install.gguf_file(checkpoint, file_type)
            field.append(Juece(stack, file))
            field.append(LlamaServer(stack, compiler, file_type, install.llama_server(), file, threads))
        if "openvino" in self.peers:
            folder = install.openvino_model(checkpoint, "int8" if heat else "fp16")
            arguments = install.openvino_python(), folder, threads
            field.append(Library(stack, compiler, "OpenVINO", "int8" if heat else "16-bit", *arguments))
        return field

    def heat(self, heat: int, work: list[Workload], turns: int | None, long_prompt: bool) -> None:
        with ExitStack() as stack:
            field = {
                each: Record(family=each.family, precision=each.precision, heat=heat, startup=each.startup)
                for each in self.start(stack, heat)
            }
            self.run.records += field.values()
            practice = workloads.generate(seed=1)
            for contender in field:
                for name in ("single", "bulk"):
                    contender.run(practice[name].requests[:2])
            for workload in work:
                click.echo(f"Heat {heat + 1}: {workload.name}", err=True)
                able = {
                    each: record for each, record in field.items() if record.ours or not workload.extracts
                }
                self.race(able, workload, turns)
            for contender, record in field.items():
                record.peak = contender.process.peak_bytes()
                if record.ours:
                    record.allowance = int(
                        1.15 * self.resident(contender) + EngineOptions.cache_bytes + report.GB
                    )
                if record.family == "Juece" and not heat:
                    rate = limit.rate(record.precision, self.threads)
                    self.run.limits[record.precision] = 2 * self.run.weights / rate
            if long_prompt and not heat:
                self.run.long_prompt = self.longest(next(iter(field)))

    def race(self, field: dict[Contender, Record], workload: Workload, turns: int | None) -> None:
        """Every server gets the same requests, in an order that changes from turn to turn."""
        rng, spent, tokens = random.Random(0), dict.fromkeys(field, 0.0), []
        first = next(iter(field))
        for requests in workload.turns(turns):
            played: dict[Contender, Turn] = {}
            for contender in rng.sample(list(field), len(field)):
                if contender is first or spent[contender] < PATIENCE:
                    time.sleep(SETTLE)
                    played[contender] = turn = contender.run(requests)
                    spent[contender] += turn.seconds
                    field[contender].times.setdefault(workload.name, []).append(turn.seconds / len(requests))
            for contender, turn in played.items():
                if contender is not first and not workload.extracts and (gaps := _gaps(turn, played[first])):
                    field[contender].drift = max(field[contender].drift or 0.0, *gaps)
            usages = [result.usage for result in played[first].results]
            tokens += [(usage.input_tokens, usage.computed_tokens) for usage in usages]
        self.run.tokens.setdefault(workload.name, tokens)

    def resident(self, server: Juece) -> int:
        """The bytes of the weights as they are served. int8 keeps its embeddings in 16 bits."""
        if server.model.is_file():
            return server.model.stat().st_size
        size = {"float32": 4, "bfloat16": 2, "int8": 1}[server.precision]
        return size * self.run.weights + max(size, 2) * self.embeddings

    def longest(self, server: Juece) -> LongPrompt:
        """Send the longest prompt that the model takes, and one that is a little longer."""
        compiler = self.compiler
        frame = compiler.decision("a").read("", (("false", NO), ("true", YES)), "").length
        state, questions = "a" + " a" * (compiler.max_length - frame), {"q": {"type": "noul"}}
        turn = server.run([{"state": state, "questions": questions}])
        peak, start = server.process.peak_bytes(), time.perf_counter()
        try:
            server.client.decide(state + " a", questions)
        except InvalidArgumentError:
            refusal, extra = time.perf_counter() - start, peak and peak - self.resident(server)
            tokens = turn.results[0].usage.input_tokens
            return LongPrompt(tokens=tokens, seconds=turn.seconds, extra=extra, refusal=refusal)
        raise click.ClickException("a prompt past the model's limit was answered")


def _gaps(one: Turn, other: Turn) -> list[float]:
    """Differences in probability, but not in tournaments: a near tie can send those different ways."""
    return [
        abs(probability - theirs.answers[name].probabilities[key])
        for ours, theirs in zip(one.results, other.results, strict=False)
        for name, answer in ours.answers.items()
        for key, probability in answer.probabilities.items()
        if not answer.tournament
    ]


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return named[1] if named else platform.machine()


@click.command(help=__doc__)
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--shape", type=click.Choice(list(shapes.SHAPES)), default="0.8b", help="Of the random weights."
)
@click.option("--model", help="A folder or hub id with safetensors weights, in the place of --shape.")
@click.option("--peers", multiple=True, type=click.Choice([*PEERS, "all", "none"]), default=["transformers"])
@click.option(
    "--only", multiple=True, help="Run this workload, or another that is given. `long` is the longest prompt."
)
@click.option("--turns", type=click.IntRange(1), help="Of each workload.  [default: 2 to 16]")
@click.option("--int8/--no-int8", default=True, help="Without it, a larger model fits in memory.")
def main(
    files: tuple[Path, ...],
    shape: str,
    model: str | None,
    peers: tuple[str, ...],
    only: tuple[str, ...],
    turns: int | None,
    int8: bool,
) -> None:
    known = workloads.generate(seed=0) | workloads.read(list(files))
    if unknown := set(only) - {*known, "long"}:
        raise click.BadParameter(
            f"{unknown.pop()} is not among {', '.join(known)}, long", param_hint="--only"
        )
    try:
        checkpoint = open_checkpoint(model or shapes.build(shape))
        if checkpoint.is_gguf or checkpoint.adapter:
            raise LoadError("the benchmark needs merged safetensors weights, and makes its own GGUF files")
        bench = Bench(
            checkpoint, [peer for peer in PEERS if {peer, "all"} & set(peers)], not model and shape == "0.8b"
        )
    except LoadError as error:
        raise click.ClickException(str(error)) from None
    work = [
        each
        for name, each in known.items()
        if name in (only or known) and (checkpoint.head or not each.extracts)
    ]

    bench.prepare(int8)
    try:
        for heat in range(2 if {"llama", "openvino"} & set(bench.peers) else 1):
            bench.heat(heat, work, turns, long_prompt=not only or "long" in only)
    except JueceError as error:
        raise click.ClickException(f"a request failed: {error}") from None
    run = bench.run
    run.judged &= run.records[0].precision == "bfloat16"
    (shapes.CACHE / "speed.json").write_text(run.model_dump_json(), "utf-8")
    click.echo(report.markdown(run))
    report.chart(run, shapes.CACHE / "speed.svg")


if __name__ == "__main__":
    main()
