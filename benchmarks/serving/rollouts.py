"""Streams and calls to named models, while those are swapped, added and removed, and workers are killed."""

import json
import shutil
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice, takewhile
from pathlib import Path
from threading import Event

from benchmarks.serving.common import QUESTIONS, comments
from juece import NotFoundError
from juece_server import Pipeline
from tests.adapters import write_adapter
from tests.servers import TINY, Server

RELOADS, KILL_EVERY = 24, 10
TEXTS = list(islice(comments(0, 4), 101))
# The sources that each name goes through. None: it is not served. "apart" has weights of its own.
TURNS = {"steady": ["base"], "swapped": ["one", "two", "apart"], "guest": [None, "three", "three", "copy"]}


def sources(folder):
    found = {name: write_adapter(folder / name, TINY, n) for n, name in enumerate(["one", "two", "three"])}
    copy = shutil.copytree(TINY, folder / "copy")
    settings = json.loads((copy / "decision_config.json").read_text())
    (copy / "decision_config.json").write_text(json.dumps(settings | {"temperature": 2}))
    apart = write_adapter(folder / "apart", shutil.copytree(TINY, folder / "other"), 9)
    return found | {"base": TINY, "copy": copy, "apart": apart}


def alone(source):
    with Pipeline.from_pretrained(source, precision="float32") as model:
        return model.info().fingerprint, [model.decide(text, QUESTIONS).answers["q"].noul for text in TEXTS]


def measure():
    with tempfile.TemporaryDirectory() as name:
        return _measure(Path(name))


def _measure(folder):
    paths, file, done = sources(folder), folder / "juece.yaml", Event()
    known = {source: alone(path) for source, path in paths.items()}
    expected = {name: dict(known[source] for source in turns if source) for name, turns in TURNS.items()}

    def write(turn):
        now = {name: turns[turn % len(turns)] for name, turns in TURNS.items()}
        file.write_text(json.dumps({"models": {name: str(paths[one]) for name, one in now.items() if one}}))

    def verdict(name, number, result):
        answers = expected[name].get(result.fingerprint) if result and result.model == name else None
        right = answers and abs(result.answers["q"].noul - answers[number % len(TEXTS)]) < 2e-4
        return result.fingerprint if right else "wrong"

    def stream(name):
        sent = count()
        texts = (TEXTS[next(sent) % len(TEXTS)] for _ in takewhile(lambda _: not done.is_set(), count()))
        seen = Counter(
            verdict(name, number, item.result) if item.id == str(number) else "wrong"
            for number, item in enumerate(client.decide_stream(texts, QUESTIONS, model=name))
        )
        return seen + Counter(wrong=abs(next(sent) - seen.total()))

    def call(name):
        seen = Counter()
        for number, text in takewhile(lambda _: not done.is_set(), enumerate(cycle(TEXTS))):
            try:
                seen[verdict(name, number, once.decide(text, QUESTIONS, model=name))] += 1
            except NotFoundError:
                seen["wrong"] += None not in TURNS[name]
                time.sleep(0.01)
        return +seen

    write(0)
    options = "--config", file, "--precision", "float32", "--workers", 2, "--cache-mb", 16
    with Server(None, *options) as server, server.client() as client, server.client(retry=False) as once:
        with ThreadPoolExecutor(5) as threads:
            running = {f"a stream to {name}": threads.submit(stream, name) for name in ("steady", "swapped")}
            running |= {f"calls to {name}": threads.submit(call, name) for name in TURNS}
            try:
                reloaded, memory = 0, []
                for turn in range(1, RELOADS + 1):
                    write(turn)
                    reloaded += server.reload()
                    time.sleep(0.5)
                    memory.append(server.workers()[0].memory_info().rss / 1e6)
                    if turn % KILL_EVERY == 0:
                        server.workers()[-1].kill()
            finally:
                done.set()
        restarts = server.metric("worker_restarts_total")
    lines = [(f"{reloaded} of {RELOADS} reloads; {restarts:.0f} workers replaced", reloaded == RELOADS)]
    for what, future in running.items():
        seen = future.result()
        wrong = seen.pop("wrong", 0)
        complete = len(seen) == len(expected[what.split()[-1]])
        lines.append(
            (
                f"{what}: {seen.total():,} right from {len(seen)} versions, {wrong} wrong",
                complete and not wrong,
            )
        )
    # Each half goes through every set of models. One reading would depend on the step that was running.
    early, late = statistics.median(memory[: RELOADS // 2]), statistics.median(memory[RELOADS // 2 :])
    return [
        *lines,
        (
            f"a worker: {early:.0f} MB in the first half, {late:.0f} MB in the second (target: within 10%)",
            late < 1.1 * early,
        ),
    ]
