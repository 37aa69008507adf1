"""Dividing a machine with eight GPUs, on a stand-in for the driver and for torch."""

import ctypes
import os
from pathlib import PurePath
from types import SimpleNamespace

import pytest
import torch

from juece_server import LoadError
from juece_server.engines.torch.devices import choose_device
from juece_server.service.finding import find
from juece_server.workers import memory, resources
from juece_server.workers.placement import Settings, in_processes
from juece_server.workers.source import Source
from tests.servers import TINY

TOO_OLD = "The NVIDIA driver on your system is too old (found version 12040)"


@pytest.fixture
def place(tmp_path, monkeypatch):
    def count(pointer):
        ctypes.cast(pointer, ctypes.POINTER(ctypes.c_int))[0] = 8

    def place(cuda_init):
        (tmp_path / "torch.py").write_text(f"from unittest.mock import Mock\ncuda = Mock(init={cuda_init})")
        return in_processes([find(Source(TINY)).setup], Settings())

    driver, real = SimpleNamespace(cuInit=lambda _: 0, cuDeviceGetCount=count), ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver if name == "libcuda.so.1" else real(name))
    monkeypatch.setattr(resources.metadata, "files", lambda _: [PurePath("torch/lib/libtorch_cuda.so")])
    monkeypatch.setattr(resources, "gpus", resources.gpus.__wrapped__)
    monkeypatch.setattr(memory, "free_memory", lambda: 3600 << 20)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return place


def test_each_gpu_gets_a_worker_that_must_use_it_and_a_cache_whatever_the_host_has(place):
    each, workers, _ = place("Mock()")
    assert [worker.args[0].gpu for worker in workers] == list("01234567")
    assert (each.device, each.cache_bytes) == ("cuda", 1 << 30)


def test_gpus_that_torch_cannot_use_give_one_cpu_worker_and_a_warning(place, caplog):
    each, (worker,), _ = place(f"Mock(side_effect=RuntimeError({TOO_OLD!r}))")
    assert (worker.args[0].gpu, each.device, each.cache_bytes) == (None, "auto", 900 << 20)
    assert [record.cause for record in caplog.records] == [f"RuntimeError: {TOO_OLD}"]


def test_a_gpu_that_is_asked_for_and_cannot_be_used_names_the_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(LoadError, match="Update the driver"):
        choose_device("cuda")
