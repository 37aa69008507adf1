import gc
import json
import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from juece_server.workers.resources import WORKER_ENVIRONMENT
from tests.replicas import Replica
from tests.servers import TINY, Server, until

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.update(WORKER_ENVIRONMENT)  # tests run side by side, so their idle threads must not spin either


def pytest_collection_finish():
    gc.freeze()  # or every full collection would scan all that torch and the frameworks imported


def pytest_unconfigure():
    gc.unfreeze()  # or Triton would report its objects as leaked


@pytest.fixture(scope="session")
def server():
    """The tiny unified model, in float32."""
    with Server(TINY, "--precision", "float32", "--threads", 1) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with server.client() as client:
        yield client


class Fake:
    """Starts servers on the fake engine, and steers it."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack

    def serve(self, *options, model=TINY, env=None, **more):
        env = {"FAKE_ENGINE": str(self.folder), **(env or {})}
        return self._stack.enter_context(
            Server(model, "--engine", "tests.fake_engine", *options, env=env, **more)
        )

    def hold(self):
        (self.folder / "held").unlink(missing_ok=True)
        (self.folder / "hold").touch()

    def until_held(self):
        until((self.folder / "held").exists)

    def release(self):
        (self.folder / "hold").unlink()

    def prompts(self):
        file = self.folder / "prompts"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


@pytest.fixture
def fake(tmp_path_factory):
    with ExitStack() as stack:
        yield Fake(tmp_path_factory.mktemp("engine"), stack)


@pytest.fixture
def replica():
    """Starts a `Replica`."""
    with ExitStack() as stack:

        def start(*models, **options):
            stack.callback((started := Replica(*models, **options)).stop)
            return started

        yield start
