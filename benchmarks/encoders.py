"""Time an NLI or embedding model through gRPC, beside its peers in their own processes.

    python -m benchmarks.encoders DATA MODEL [--turns N] [--prepare]

DATA holds banking77 and crossner, whose texts are the inputs. In each turn everybody gets the same new texts.
"""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import click

from benchmarks.peers import install
from benchmarks.process import Process, serve
from benchmarks.report import table
from juece import Choice, Client
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint
from juece_server.workers.resources import core_count

Contender = Callable[[list[str], list[str], bool], tuple[list[int], float]]  # -> best options, seconds
PEERS = [
    ("library", None),  # in Juece's default precision
    ("ONNX Runtime", "float32"),
    ("ONNX Runtime", "int8"),
    ("OpenVINO", "auto"),
    ("OpenVINO", "int8"),
]
TOPICS = ["cards", "transfers", "music", "politics"]
OPERATIONS = 6e11  # in a stream's turn; single calls get a third


def lines(path: Path, field: str) -> list[str]:
    return [json.loads(line)[field] for line in path.read_text().splitlines()]


def paragraphs(sentences: list[str], count: Callable[[str], int], tokens: int) -> Iterator[str]:
    """Texts of up to that many tokens, each starting at another sentence."""
    for first in range(len(sentences)):
        text = ""
        for sentence in sentences[first : first + 40]:
            if count(longer := f"{text} {sentence}".strip()) > tokens:
                break
            text = longer
        if count(text) > tokens // 2:
            yield text


def ours(client: Client) -> Contender:
    def run(texts: list[str], options: list[str], single: bool) -> tuple[list[int], float]:
        questions, started = {"q": Choice("", dict.fromkeys(options))}, time.perf_counter()
        if single:
            results = [client.decide(text, questions) for text in texts]
        else:
            results = [item.unwrap() for item in client.decide_stream(texts, questions)]
        seconds = time.perf_counter() - started
        return [options.index(result.answers["q"].choice) for result in results], seconds

    return run


def theirs(process: Process, wording: str) -> Contender:
    def run(texts: list[str], options: list[str], single: bool) -> tuple[list[int], float]:
        process.write(json.dumps([texts, [wording.format(option) for option in options], single]))
        return json.loads(process.read())

    process.read()
    return run


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("model")
@click.option("--turns", default=3, show_default=True)
@click.option("--peer", "peers", multiple=True, help="Only this peer, such as OpenVINO.")
@click.option("--prepare", is_flag=True, help="Only install the peers and convert the model.")
def main(data: Path, model: str, turns: int, peers: tuple[str, ...], prepare: bool) -> None:
    checkpoint = open_checkpoint(model)
    family, config = family_of(checkpoint), checkpoint.config
    nli = family.network.classifies
    kind, wording = ("nli", "This example is {}.") if nli else ("embedding", "{}")
    intents = json.loads((data / "banking77" / "task.json").read_text())["questions"]["q"]["criteria"]
    options = TOPICS if nli else [key.replace("_", " ") for key in intents]

    def count(text: str) -> int:
        return len(family.tokenizer.encode(text))

    short, longest = lines(data / "banking77" / "pool.jsonl", "state"), min(family.positions - 16, 300)
    sources = {
        "short": iter(short),
        "long": paragraphs(lines(data / "crossner" / "train.jsonl", "text"), count, longest),
    }
    sample = [[text, wording.format(options[n % 4])] if nli else text for n, text in enumerate(short[-48:])]
    exported = install.encoder_files(checkpoint, kind, sample)
    if prepare:
        return

    width = config.get("hidden_size") or config["d_model"]
    layers = config["num_hidden_layers"] * (7 / 3 if config.get("is_encoder_decoder") else 1)
    budget = OPERATIONS / (24 * width**2 * layers) / (len(options) if nli else 1)  # in tokens
    times, same, sizes = defaultdict(list), defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        clients = {one: serve(stack, model, one)[1] for one in ("auto", "int8")}
        field = {f"Juece, {one}": ours(client) for one, client in clients.items()}
        for peer, named in PEERS:
            precision = named or clients["auto"].info().precision
            if peer in peers or not peers:
                arguments = peer, precision, checkpoint.folder, kind, exported, core_count()
                process = stack.enter_context(Process(install.encoder_python(), install.ENCODER, *arguments))
                name = peer if peer != "library" else "transformers" if nli else "sentence-transformers"
                field[f"{name}, {precision}"] = theirs(process, wording)
        for contender in field.values():
            for single in (True, False):
                contender(short[-3:], options, single)
        for _ in range(turns):
            for length, source in sources.items():
                for single in (False, True):
                    column = f"{length}, {'single' if single else 'stream'}"
                    amount = (
                        budget / (20 if length == "short" else longest) / (3 if single else 1) * (1 + 2 * nli)
                    )
                    texts = list(
                        islice(source, min(max(round(amount), 1 if single else 2), 200 if single else 2000))
                    )
                    sizes[column] += map(count, texts)
                    answers = {name: contender(texts, options, single) for name, contender in field.items()}
                    for name, (best, seconds) in answers.items():
                        times[name, column].append(seconds / len(texts))
                        same[name] += [a == b for a, b in zip(best, answers["Juece, auto"][0], strict=True)]

    def against(name: str, others: list[str]) -> list[str]:
        def ratio(other: str, column: str) -> float:
            return statistics.median(
                b / a for a, b in zip(times[name, column], times[other, column], strict=True)
            )

        return [f"{min(ratio(other, column) for other in others):.2f}" for column in sizes]

    rows = [
        ["ms a text", *sizes, "Same choice"],
        ["Tokens a text", *(f"{statistics.mean(one):.0f}" for one in sizes.values()), ""],
    ]
    for name in field:
        medians = (f"{1000 * statistics.median(times[name, column]):.3g}" for column in sizes)
        rows.append([name, *medians, f"{statistics.mean(same[name]):.1%}"])
    everyone = list(field)[2:]
    unquantised = [name for name in everyone if "int8" not in name]
    rows.append(["Juece against unquantised peers (target 1.3)", *against("Juece, auto", unquantised), ""])
    rows.append(["Its int8 against them (target 2)", *against("Juece, int8", unquantised), ""])
    rows.append(["Its int8 against all (target 1)", *against("Juece, int8", everyone), ""])
    click.echo(table(rows))


if __name__ == "__main__":
    main()
