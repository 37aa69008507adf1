"""Supervision outlasts faults that nobody foresaw."""

import asyncio
from types import SimpleNamespace

import pytest

from juece import UnavailableError
from juece_server.engines.interface import Capacity
from juece_server.engines.loading import Description
from juece_server.model.reads import Read
from juece_server.scheduling.job import Job, Party
from juece_server.workers.pool import Pool
from juece_server.workers.worker import WorkerLostError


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
