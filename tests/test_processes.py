"""Clients and pipelines in a second event loop, a pool's workers or a forked child."""

import asyncio
import subprocess
import sys

import pytest

from juece import AsyncClient, Noul
from tests.servers import ROOT, TINY

QUESTIONS = {"q": Noul("?")}
PRELUDE = """
import functools, multiprocessing, queue, sys, juece
questions = {"q": juece.Noul("?")}

def in_pool(method, function):
    with multiprocessing.get_context(method).Pool(2) as pool:
        try:
            print(len(pool.map_async(function, "abcd").get(60)))
        except juece.FailedPreconditionError as error:
            print(error)
"""


def printed(program, *arguments):
    command = [sys.executable, "-c", PRELUDE + program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_an_async_client_outlasts_its_event_loop(server):
    client = AsyncClient(server.target)

    async def ask():
        (item,) = [item async for item in client.decide_stream(["x"], QUESTIONS)]
        return [result.answers["q"].noul for result in (item.result, await client.decide("x", QUESTIONS))]

    assert asyncio.run(ask()) == pytest.approx(asyncio.run(ask()), abs=1e-4)
    asyncio.run(client.close())


def test_a_client_goes_to_a_pools_workers_with_its_options(fake):
    program = """
client = juece.Client(sys.argv[1], api_key="right")
client.info()
for method in "spawn", "fork":
    in_pool(method, functools.partial(client.decide, questions=questions))

def inherited(text):
    return next(client.decide_stream([text], questions)).unwrap()

in_pool("fork", inherited)
source = queue.Queue()
source.put("a")
items = client.decide_stream(iter(source.get, None), questions)
next(items)
in_pool("fork", inherited)
source.put("b")
print(next(items).id)
"""
    *answered, refusal, last = printed(program, fake.serve("--api-key", "right").target)
    assert answered == ["4"] * 3 and "forked during a call or a stream" in refusal and last == "1"


def test_a_program_ends_with_a_stream_open_whatever_its_threads_were_doing(fake):
    program = """
import gc, threading
from juece._client.stream import Stream
source = queue.Queue()
source.put("a")
items = juece.Client(sys.argv[1]).decide_stream(iter(source.get, None), questions)
print(next(items).id)
(lock,) = [one._lock for one in gc.get_objects() if isinstance(one, Stream)]
holder = threading.Thread(target=lock.acquire, daemon=True)  # as one that Python stops at its exit may be
holder.start()
holder.join()
"""
    assert printed(program, fake.serve().target) == ["0"]


def test_a_pipeline_refuses_a_forked_child_which_may_load_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_ENGINE", str(tmp_path))
    program = """
from juece_server import Pipeline
load = functools.partial(Pipeline.from_pretrained, sys.argv[1], engine="tests.fake_engine")
pipeline = load()

def inherited(text):
    with pipeline:
        return pipeline.decide(text, questions)

def own(text):
    with load() as mine:
        return mine.decide(text, questions)

in_pool("fork", inherited)
in_pool("fork", functools.partial(pipeline.decide, questions=questions))
in_pool("fork", own)
print(list(pipeline.decide("x", questions).answers))
"""
    inherited, pickled, *others = printed(program, TINY)
    assert "only in the process that loaded it" in inherited and pickled == inherited
    assert others == ["4", "['q']"]
