"""Supervision outlasts faults that nobody foresaw."""

import asyncio

import pytest

from juece import UnavailableError
from juece_server.engines.interface import Capacity
from juece_server.engines.runner import Description
from juece_server.model.reads import Read
from juece_server.scheduling.job import Job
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
            return Description("stub", "cpu", "float32", (), Capacity(1, 1), 0)

        async def receive(self):
            order = await self._orders.get()
            if "step" in faults:
                faults.remove("step")
                raise WorkerLostError("died")
            return [[1.0] for _ in order.readouts]

        async def stop(self):
            stumble("stop")

    async def ask(pool):
        pool.submit(job := Job([Read(((1, 2),))], 2))
        return await job.done

    async def main():
        pool = Pool([Worker], 0, None, lambda: stumble("listener"))
        await pool.start()
        faults.extend(["step", place])
        if place != "listener":
            with pytest.raises(UnavailableError):
                await ask(pool)
            assert pool.is_down
        while pool.is_down:
            await asyncio.sleep(0.02)
        assert await ask(pool) == [[1.0]] and not faults
        await pool.stop()

    asyncio.run(asyncio.wait_for(main(), 20))
    assert "KeyError: 'a bug'" in caplog.text
