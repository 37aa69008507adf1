"""One team's short calls on the 0.8B shape, beside another that sends ten times the capacity."""

import asyncio
import json
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from benchmarks import shapes
from benchmarks.serving.common import QUESTIONS, comments, judge
from juece import AsyncClient, ResourceExhaustedError
from tests.servers import Server

LENGTH = 25  # characters, for prompts of about 70 tokens


async def measure(server, seconds):
    texts, generator, outcomes = comments(1, LENGTH), random.Random(0), Counter()

    async def call(client, team):
        start = time.perf_counter()
        try:
            await client.decide(next(texts), QUESTIONS)
            outcomes[team, "answered"] += 1
        except ResourceExhaustedError:
            outcomes[team, "refused"] += 1
        return 1000 * (time.perf_counter() - start)

    async def flood():
        start, sent = time.monotonic(), 0
        async with asyncio.TaskGroup() as group:
            while True:
                for _ in range(int((time.monotonic() - start) * 10 * capacity) - sent):
                    group.create_task(call(loud, "loud"))
                    sent += 1
                await asyncio.sleep(0.01)

    async with (
        AsyncClient(server.target, api_key="loud", retry=False) as loud,
        AsyncClient(server.target, api_key="quiet", retry=False) as quiet,
    ):
        idle = statistics.median([await call(quiet, "idle") for _ in range(15)])
        before, start = [server.metric(f"step_seconds_{part}") for part in ("sum", "count")], time.monotonic()
        await asyncio.gather(*(call(loud, "burst") for _ in range(48)))
        capacity = 48 / (time.monotonic() - start)
        spent, steps = (server.metric(f"step_seconds_{part}") for part in ("sum", "count"))
        step = 1000 * (spent - before[0]) / (steps - before[1])
        flooding = asyncio.create_task(flood())
        await asyncio.sleep(3)
        times, start, had = [], time.monotonic(), outcomes["loud", "answered"]
        while time.monotonic() < start + seconds:
            times.append(await call(quiet, "quiet"))
            await asyncio.sleep(generator.uniform(0, 4 * idle / 1000))
        rate = (outcomes["loud", "answered"] - had + len(times)) / (time.monotonic() - start)
        flooding.cancel()
        await asyncio.wait([flooding])
    print(f"both teams together: {rate:.1f} calls a second, and {capacity:.1f} in a burst on a quiet machine")
    refused = outcomes["quiet", "refused"]
    return [
        (
            f"refused: {refused} of {len(times)} quiet calls, and {outcomes['loud', 'refused']:,} loud ones",
            not refused,
        ),
        (
            f"a short call: {idle:.0f} ms idle; beside the flood p50 {statistics.median(times):.0f}, "
            f"worst {max(times):.0f} (target: within two steps of {step:.0f} ms)",
            max(times) <= idle + 2 * step,
        ),
    ]


@click.command()
@click.option("--seconds", default=20.0)
def main(seconds):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "juece.yaml")
        file.write_text(json.dumps({"teams": {name: {"key": name} for name in ("loud", "quiet")}}))
        with Server(shapes.build("0.8b"), "--config", file) as server:
            server.key = "quiet"
            lines = asyncio.run(measure(server, seconds))
    judge(*lines)


if __name__ == "__main__":
    main()
