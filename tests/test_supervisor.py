"""Supervision outlasts faults that nobody foresaw."""

import asyncio
import gc
import weakref
from types import SimpleNamespace

import pytest

from juece import UnavailableError
from juece_server.engines.interface import Capacity
from juece_server.engines.loading import Description
from juece_server.engines.runner import Runner
from juece_server.model.reads import Read
from juece_server.scheduling.job import Job, Party
from juece_server.service.finding import find
from juece_server.workers.pool import Pool
from juece_server.workers.source import Source
from juece_server.workers.worker import WorkerLostError
from tests.servers import TINY


@pytest.mark.parametrize("place", ["making", "start", "stop", "listener"])
def test_an_unforeseen_error_in_a_replacement_is_logged_and_it_is_tried_again(caplog, place):
    faults = []

    def stumble(here):
        if here in faults:
            faults.remove(here)
            raise KeyError("a bug")

    class Worker:
        def __init__(self):
            stumble("making")
            self._orders = asyncio.Queue()
            self.send = self._orders.put_nowait

        async def start(self):
            stumble("start")

        async def load(self, _):
            return Description("stub", "cpu", "float32", (), Capacity(1, 1), 0, "")

        async def receive(self):
            order = await self._orders.get()
            if "step" in faults:
                faults.remove("step")
                raise WorkerLostError("died")
            return [[1.0] for _ in order.readouts]

        async def stop(self):
            stumble("stop")

    async def ask(pool):
        pool.submit(job := Job([Read(((1, 2),))], 2, Party()))
        return await job.done

    async def main():
        pool = Pool([Worker], 0, None, lambda: stumble("listener"))
        await pool.load(
            SimpleNamespace(setup=SimpleNamespace(key="", checkpoint=SimpleNamespace(name="stub")))
        )
        faults.extend(["step", place])
        if place != "listener":
            with pytest.raises(UnavailableError):
                await ask(pool)
            assert not pool.holding("")
        while not pool.holding(""):
            await asyncio.sleep(0.02)
        assert await ask(pool) == [[1.0]] and not faults
        await pool.stop()

    asyncio.run(asyncio.wait_for(main(), 20))
    assert "KeyError: 'a bug'" in caplog.text


@pytest.mark.parametrize("owns_process", [True, False])
def test_a_loaded_model_is_hidden_from_the_collector_until_it_goes(tmp_path, monkeypatch, owns_process):
    monkeypatch.setenv("FAKE_ENGINE", str(tmp_path))
    setup, runner = find(Source(TINY, engine="tests.fake_engine")).setup, Runner(owns_process)
    try:
        runner.load("tiny", lambda: setup).result()
        engine = weakref.ref(runner.models[setup.key].engine)
        engine().cycle = engine()
        assert any(one is engine() for one in gc.get_objects()) != owns_process
        runner.unload(setup.key)
        assert engine() is None
    finally:
        gc.unfreeze()
