"""Every golden case, through each way in and on each engine."""

import asyncio
import shutil

import psutil
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from juece import AsyncClient, FailedPreconditionError
from juece_server import Pipeline
from tests.cases import GGUF, call, cases, check
from tests.servers import TINY, TINY_GGUF, Server, python_path


@pytest.mark.parametrize("case", cases())
def test_client(client, case):
    check(call(client, case).to_json(), case)


def test_async_client_with_all_cases_at_once(server):
    every = [param.values[0] for param in cases()]

    async def ask():
        async with AsyncClient(server.target) as client:
            return await asyncio.gather(*(call(client, case) for case in every))

    for case, result in zip(every, asyncio.run(ask()), strict=True):
        check(result.to_json(), case)


@pytest.fixture(scope="module")
def pipeline():
    with Pipeline.from_pretrained(TINY, precision="float32", threads=1, cache_mb=1) as pipeline:
        yield pipeline


@pytest.mark.parametrize("case", cases())
def test_pipeline_with_a_small_cache(pipeline, case):
    check(call(pipeline, case).to_json(), case)


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    """The GGUF model with the unified model's head beside it, where torch cannot be imported."""
    folder = shutil.copytree(TINY_GGUF, tmp_path_factory.mktemp("gguf") / "model")
    shutil.copy(TINY / "decision_config.json", folder)
    with safe_open(TINY / "model.safetensors", "numpy") as file:
        head = {name: file.get_tensor(name) for name in file.keys() if name.startswith("span_head.")}  # noqa: SIM118
    save_file(head, folder / "span_head.safetensors")
    for name in ("torch", "transformers", "numba"):
        (folder.parent / f"{name}.py").write_text("raise ImportError('not installed')")
    with Server(folder / "tiny-F32.gguf", "--threads", 1, env=python_path(folder.parent)) as server:
        yield server


@pytest.mark.parametrize("case", cases())
def test_gguf(gguf, case):
    with gguf.client() as client:
        check(call(client, case).to_json(), case, GGUF)


def test_gguf_loads_no_torch(gguf):
    for process in [psutil.Process(gguf.process.pid), *gguf.workers()]:
        assert not [mapped.path for mapped in process.memory_maps() if "libtorch" in mapped.path]


def test_a_model_without_a_head_says_which_have_one():
    with Server(TINY_GGUF, "--threads", 1) as server, server.client() as client:
        info = client.info()
        assert (info.model, info.engine, info.abilities) == ("tiny", "gguf", ("decide", "tournament"))
        with pytest.raises(FailedPreconditionError, match="chinese-decision-unified"):
            client.extract("text", ["name"])
