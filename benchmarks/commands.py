"""Time each command, or those in ONLY, on a small input and a tenfold one. Start-up is included.

Those that call a server get one whose engine does no work. `fit` gets its own base, `train` and `calibrate`
the tiny checkpoint, and `serve` and `export` a random Qwen3 with an adapter.
"""

import asyncio
import csv
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click
import psutil
import pyarrow.parquet as pq
from mcp import ClientSession, StdioServerParameters, stdio_client

from benchmarks.report import table
from benchmarks.serving.common import comments
from juece.tables import read_table, writer_for
from tests.adapters import write_adapter
from tests.servers import JUECE, ROOT, TINY, Server

MAX_RATIO = 10
MIN_RATE, MAX_GROWTH = 2500, 1.1  # of `juece label`: rows for each second of its own CPU, and memory
FULL = 100_000  # rows, by which the buffers of `juece label` have filled
IDLE = ("--engine", "benchmarks.serving.idle_engine")
TEAMS = dict.fromkeys(("billing", "technical", "sales", "other"), "")
QUESTIONS = {
    "team": {"type": "choice", "instructions": "Who handles this?", "criteria": TEAMS},
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
}


class Cost(NamedTuple):
    seconds: float
    cpu: float  # seconds, without those of a server that it calls
    peak: float  # resident MiB


class Case(NamedTuple):
    command: str
    size: int
    unit: str
    run: Callable[[int, Path], Cost]  # on an input of a size, in an empty folder


def text(number: int) -> str:
    return f"Order {number * 7919:x} was charged twice. 订单重复扣款，请退款。"


def labelled(count: int, folder: Path, suffix: str = "csv") -> tuple[Path, str, Path]:
    """The arguments that name some rows and their task.

    No text is repeated. The idle engine picks each first option, which is right in 99 rows of 100.
    """
    plain, path, task = (folder / name for name in ("plain.csv", f"in.{suffix}", "task.json"))
    with plain.open("w", encoding="utf-8", newline="") as file:
        rows = ((text(n), *(("billing", "no") if n % 100 else ("sales", "yes"))) for n in range(count))
        csv.writer(file).writerows([("text", "gold_team", "gold_urgent"), *rows])
    writer_for(path)(read_table(plain), {"id": int}).write(path, lambda row: [row.number])
    if path.suffix == ".parquet":
        pq.write_table(pq.read_table(path), path)  # as one large row group, which is most programs' default
    task.write_text(json.dumps({"questions": QUESTIONS}))
    return path, "--task", task


def random_model(layers: int) -> Path:
    """An adapter on a Qwen3 with 4.2 million weights a layer. It is kept for the next run."""
    base = ROOT / ".cache" / "models" / f"qwen3-{layers}"
    if not (base / "lora" / "decision_config.json").exists():
        import transformers

        transformers.set_seed(0)
        sizes = {"hidden_size": 512, "intermediate_size": 2048, "head_dim": 64, "vocab_size": 1472}
        heads = {"num_attention_heads": 8, "num_key_value_heads": 8}
        config = transformers.Qwen3Config(num_hidden_layers=layers, **sizes, **heads)
        transformers.Qwen3ForCausalLM(config).bfloat16().save_pretrained(base)
        for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
            shutil.copy(TINY / name, base)
        write_adapter(base / "lora", base, seed=0)
    return base / "lora"


def measure(*arguments: object, typed: Path | str = os.devnull) -> Cost:
    with tempfile.TemporaryFile("w+") as said, open(typed) as keys:
        start, cpu, peak = time.perf_counter(), 0, 0
        child = psutil.Popen([*JUECE, *map(str, arguments)], stdin=keys, stdout=said, stderr=said)
        while child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                cpu, peak = sum(child.cpu_times()[:2]), max(peak, child.memory_info().rss)
            time.sleep(0.005)
        if child.returncode:
            said.seek(0)
            raise click.ClickException(said.read())
    return Cost(time.perf_counter() - start, cpu, peak / 2**20)


def serve(layers: int, _: Path) -> Cost:
    """Until its first answer."""
    model, start = random_model(layers), time.perf_counter()
    with Server(model) as server, server.client() as client:
        client.decide(text(0), QUESTIONS)
        seconds, processes = (
            time.perf_counter() - start,
            [psutil.Process(server.process.pid), *server.workers()],
        )
        cpu = sum(sum(one.cpu_times()[:2]) for one in processes)
        return Cost(seconds, cpu, sum(one.memory_info().rss for one in processes) / 2**20)


def info(models: int, _: Path) -> Cost:
    with Server(None, *IDLE, *(f"--model=m{number}={TINY}" for number in range(models))) as server:
        return measure("info", "--target", server.target)


def decide(characters: int, _: Path) -> Cost:
    state = (text(characters) * characters)[:characters]
    with Server(TINY, *IDLE) as server:
        return measure("decide", state, "-q", "Is it urgent?", "--target", server.target)


def mcp(calls: int, _: Path) -> Cost:
    with Server(TINY, *IDLE) as server:
        return asyncio.run(use_mcp(calls, server.target))


async def use_mcp(calls: int, target: str) -> Cost:
    start, (program, *arguments) = time.perf_counter(), map(str, [*JUECE, "mcp", "--target", target])
    started = StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    async with stdio_client(started) as pipes, ClientSession(*pipes) as session:
        await session.initialize()
        for number in range(calls):
            result = await session.call_tool("decide", {"state": text(number), "questions": QUESTIONS})
            if result.is_error:
                raise click.ClickException(str(result.content))
        child = next(one for one in psutil.Process().children() if "mcp" in one.cmdline())
        return Cost(time.perf_counter() - start, sum(child.cpu_times()[:2]), child.memory_info().rss / 2**20)


def ask(command: str, suffix: str, rows: int, folder: Path) -> Cost:
    """`command` ends in the option that names its output."""
    with Server(TINY, *IDLE) as server:
        output, data = folder / f"out.{suffix}", labelled(rows, folder, suffix)
        return measure(*command.split(), output, *data, "--target", server.target)


def review(purpose: str, rows: int, folder: Path) -> Cost:
    ask("label --output", "csv", rows, folder)
    data = folder / "out.csv", "--task", folder / "task.json"
    return measure("review", *data, "--for", purpose, "--output", folder / "sheet.xlsx")


def learn(command: tuple[object, ...], rows: int, folder: Path) -> Cost:
    return measure(*command, *labelled(rows, folder), "--output", folder / "model")


def export(form: str, layers: int, folder: Path) -> Cost:
    return measure("export", random_model(layers), "--format", form, "--output", folder / "model")


def dialogue_train(dialogues: int, folder: Path, expert_width: int = 32) -> Cost:
    texts, data, settings = comments(0, 10), folder / "data.json", folder / "settings.json"
    data.write_text(json.dumps([[next(texts), next(texts)] for _ in range(dialogues)]))
    shape = {"width": 32, "expert_width": expert_width, "encoder_layers": 1, "decoder_layers": 1}
    settings.write_text(json.dumps({"model": shape, "data": {"vocabulary": 300}, "training": {"epochs": 1}}))
    return measure("dialogue", "train", data, "--config", settings, "--output", folder / "run")


def dialogue_chat(messages: int, folder: Path) -> Cost:
    dialogue_train(300, folder)
    (typed := folder / "typed.txt").write_text("\n".join(islice(comments(1, 10), messages)), "utf-8")
    return measure("dialogue", "chat", folder / "run", "--max-tokens", 20, "--seed", 0, typed=typed)


def dialogue_export(expert_width: int, folder: Path) -> Cost:
    dialogue_train(30, folder, expert_width)
    return measure("dialogue", "export", folder / "run")


def cases(rows: int) -> Iterator[Case]:
    yield Case("serve", 4, "layers", serve)
    yield Case("decide", 300, "characters", decide)
    yield Case("info", 1, "model", info)
    yield Case("mcp", rows // 20, "calls", mcp)
    for suffix in ("csv", "jsonl", "parquet", "xlsx"):
        yield Case("label", rows, f"{suffix} rows", partial(ask, "label --output", suffix))
    yield Case("label --agreement 95%", rows, "rows", partial(ask, "label --agreement 95% --output", "csv"))
    for purpose in ("audit", "training"):
        yield Case(f"review --for {purpose}", rows, "rows", partial(review, purpose))
    yield Case("eval", rows, "rows", partial(ask, "eval --html", "csv"))
    yield Case("thresholds", rows, "rows", partial(ask, "thresholds --output", "csv"))
    yield Case("fit", rows // 5, "rows", partial(learn, ("fit",)))
    yield Case("train", rows // 50, "rows", partial(learn, ("train", "--base", TINY, "--epochs", 1)))
    yield Case("calibrate", rows // 50, "rows", partial(learn, ("calibrate", TINY)))
    for form in ("safetensors", "gguf-q8_0"):
        yield Case(f"export --format {form}", 4, "layers", partial(export, form))
    yield Case("dialogue train", 300, "dialogues", dialogue_train)
    yield Case("dialogue chat", 10, "messages", dialogue_chat)
    yield Case("dialogue export", 32, "units in an expert", dialogue_export)


def meets_targets(case: Case, small: Cost, large: Cost) -> bool:
    if case.command == "label" and "xlsx" not in case.unit:
        slow = 10 * case.size < MIN_RATE * large.cpu
        if slow or (case.size >= FULL and large.peak > MAX_GROWTH * small.peak):
            return False
    return large.seconds <= MAX_RATIO * small.seconds


@click.command(help=__doc__)
@click.argument(
    "only", nargs=-1, type=click.Choice([*dict.fromkeys(one.command.split()[0] for one in cases(0))])
)
@click.option("--rows", default=2000, type=click.IntRange(1000), help="Of the small input.")
def main(only: tuple[str, ...], rows: int) -> None:
    lines = [
        ["Command", "Small input", "`--help`", "Small", "Tenfold", "Ratio", "Own CPU, tenfold", "Peak MiB"],
        ["`juece`", "", f"{measure('--help').seconds:.2f} s", *[""] * 5],
    ]
    missed = []
    for case in cases(rows):
        name, given = case.command.split()[0], f"{case.size:,} {case.unit}"
        if only and name not in only:
            continue
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            small, large = case.run(case.size, Path(first)), case.run(10 * case.size, Path(second))
        times = (f"{cost.seconds:.2f} s" for cost in (measure(name, "--help"), small, large))
        own = f"{large.cpu:.2f} s", f"{small.peak:.0f} to {large.peak:.0f}"
        lines.append([f"`{case.command}`", given, *times, f"{large.seconds / small.seconds:.1f}", *own])
        click.echo(" ".join(lines[-1]), err=True)
        if not meets_targets(case, small, large):
            missed.append(f"{case.command} on {given}")
    click.echo(table(lines))
    if missed:
        raise click.ClickException(f"a target is missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
