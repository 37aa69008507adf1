"""The parts of the tuned CUDA path that need no GPU."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from juece_server.engines.interface import Segment
from juece_server.engines.torch import cuda
from juece_server.engines.torch.cuda.layout import CHUNK, Chunk, Layout, Visit
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.shape import read_shape
from juece_server.engines.torch.store import Store
from juece_server.model.opening import open_checkpoint
from tests.engines.test_cuda_compile import SHAPES
from tests.engines.test_cuda_stand_in import card
from tests.engines.test_torch import LETTERS, ask, prompt, start_portable
from tests.servers import ROOT, TINY

CHECKPOINT = open_checkpoint(TINY)
SHAPE, CPU = read_shape(CHECKPOINT), torch.device("cpu")
ROWS, SPANS, TAPS = 4096, 128, 4
LAYOUT = Layout(ROWS, SPANS, TAPS)


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_kernels_on_the_interpreter():
    files = [f"tests/engines/test_cuda_{name}.py" for name in ("stand_in", "kernels")]
    env = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0 and " passed" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("cause", ["triton", cuda.SWITCH, "Ampere"])
def test_the_portable_path_serves_without_triton_on_an_old_gpu_or_on_request(monkeypatch, cause):
    if cause == "triton":
        for name in ("kernels", "tiles", "attention"):
            monkeypatch.delitem(sys.modules, f"{cuda.__name__}.{name}", raising=False)
            monkeypatch.delattr(cuda, name, raising=False)
        monkeypatch.setitem(sys.modules, "triton", None)
    elif cause == cuda.SWITCH:
        monkeypatch.setenv(cuda.SWITCH, "1")
    with patch.multiple(torch.cuda, **card(capability=(7, 5) if cause == "Ampere" else (8, 0))):
        engine = cuda.load(CHECKPOINT, LETTERS, Kernels(SHAPE, CPU, "float32", 1), 1 << 26)
    [note] = engine.notes
    assert "The tuned CUDA path is off" in note and cause in note
    np.testing.assert_allclose(ask(engine, prompt(9)), ask(start_portable(TINY), prompt(9)), atol=1e-5)


@pytest.mark.parametrize(("gib", "cut"), [(11.4, True), (23.0, False)])
def test_the_cache_of_the_4b_fits_the_gpu(gib, cut):
    """`gib` is what a card of 12 or 24 GB has beside CUDA's own context."""
    shape = replace(SHAPES["4b"], recurrent=(True, True, True, False) * 8)
    kernels, weights = Kernels(shape, torch.device("meta"), "bfloat16", 1), 2 * 4_210_000_000

    def left(budget):
        store = Store(shape, kernels, budget, 16384)
        return int(gib * 2**30) - weights - store.tokens.data.nbytes - store.snapshots.data.nbytes

    with patch.multiple(torch.cuda, **card(left(0))):
        budget = cuda._fit(1 << 30, kernels)
    assert (left(1 << 30) < 0, budget < 1 << 30, len(kernels.notes)) == (cut, cut, cut)
    assert budget > 256 << 20 and left(budget) >= cuda.WORKING_BYTES


def test_buckets_waste_little():
    assert (LAYOUT.buckets[0], LAYOUT.buckets[-1]) == (CHUNK, ROWS)
    for smaller, larger in zip(LAYOUT.buckets, LAYOUT.buckets[1:], strict=False):
        assert larger % CHUNK == 0 and 0 < larger - smaller <= max(CHUNK, larger / 5)


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 999), st.sampled_from([1, 2, 31, 32, 33, 200])), min_size=1, max_size=20
    )
)
@example([(0, ROWS)])
@example([(n, 1) for n in range(SPANS)])
@example([(n, 33) for n in range(124)] + [(0, 1)] * 4)  # the most chunks that a step can have
def test_tables_describe_the_forest(forest):
    kernels = Kernels(SHAPE, CPU, "float32", 1)
    paths, segments, row = {None: []}, [], 0  # the rows of each prompt
    for handle, (choice, length) in enumerate(forest):
        parent = list(paths)[choice % len(paths)]
        segments.append(Segment(handle, parent, len(paths[parent]), prompt(length), logits=True))
        paths[handle], row = paths[parent] + list(range(row, row + length)), row + length
    batch = Store(SHAPE, kernels, 0, 16384).place(segments)
    bucket, buffer = LAYOUT.pack(batch)
    tables = LAYOUT.tables(torch.from_numpy(buffer), bucket)
    assert all((table.data_ptr() - buffer.ctypes.data) % 16 == 0 for table in tables)
    assert tables.slots.tolist() == batch.slots.tolist() + [-1] * (bucket - row)

    chunks = [Chunk(*fields) for fields in tables.chunks.tolist() if fields[1] > 0]
    assert [n for chunk in chunks for n in range(chunk.row, chunk.row + chunk.rows)] == list(range(row))
    owners = {n: paths[s.handle] for s in segments for n in paths[s.handle][s.start :]}
    for chunk in chunks:
        path = owners[chunk.row][: chunk.position + chunk.rows]
        assert path[chunk.position] == chunk.row
        assert tables.context[chunk.context :][: len(path)].tolist() == batch.slots[path].tolist()
        windows = np.lib.stride_tricks.sliding_window_view([*range(1 - TAPS, 0), *path], TAPS)
        assert tables.history[chunk.row :][: chunk.rows].tolist() == windows[chunk.position :].tolist()

    visited = []
    for start, end in tables.lanes.tolist():
        finished = {-1}
        for visit in map(Visit._make, tables.visits[start:end].tolist()):
            assert visit.parent in finished and chunks[visit.chunk].row == visit.row
            finished.add(visit.final)
            visited.append(visit.row)
        assert max(finished) < len(tables.visits)
    assert sorted(visited) == [span.row for span in batch.spans]
