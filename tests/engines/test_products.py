"""The int8 product, on the inputs that come nearest to overflowing its sums, and on many threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard

from juece_server.engines.torch import cpu
from juece_server.engines.torch.cpu.linear import Int8Linear
from juece_server.engines.torch.cpu.threads import torch_threads
from juece_server.engines.torch.cpu.workspace import Workspace
from juece_server.engines.torch.kernels import Dense

pytestmark = pytest.mark.skipif(not cpu.HAS_INT8, reason="needs AVX2")


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 40), st.sampled_from([1e-12, 1, 1e12]))
@example(16, 1)
@example(36, 1)
def test_no_sum_overflows_when_an_input_equals_a_row_of_weights(sixteens, size):
    torch.manual_seed(sixteens)
    width = 16 * sixteens
    # What the rounding sees: rows that are flat, in runs of one sign, or all in a few neighbouring numbers.
    places = torch.arange(256)
    seen = [
        torch.ones(256),
        *((places < count).float() for count in (1, 2, 4, 8, 16, 32)),
        *torch.randn(5, 256),
    ]
    rows = (torch.stack(seen) @ torch.tensor(hadamard(256)).float()).repeat(1, 3)[:, :width]
    signs = torch.tensor(Int8Linear(Workspace(1), "", Dense(torch.ones(4, width), None))._balance(rows))
    rows = rows * signs[:width].sign()
    rows = torch.cat([rows, -rows]) / rows.norm(dim=1).repeat(2)[:, None]

    layer = Int8Linear(Workspace(1), "", Dense(rows, None))
    layer._balance = lambda _: signs.sign().numpy()
    torch.testing.assert_close(layer(rows * size) / size, rows @ rows.T, atol=0.02, rtol=0)


def test_callers_get_the_same_product_whoever_helps_them():
    """More threads than cores, three callers that want them, and pauses in which the helpers fall asleep."""
    torch.manual_seed(0)
    dense, x = Dense(torch.randn(700, 528), torch.randn(700)), torch.randn(100, 528)
    alone, shared = (Int8Linear(Workspace(threads), "", dense) for threads in (1, 5))
    expected = alone(x).clone()
    shared(x)

    def call(turn):
        time.sleep(turn % 3 / 1000)
        with torch_threads(1):
            return torch.equal(shared(x[turn % 90 :]), expected[turn % 90 :])

    with torch_threads(1), ThreadPoolExecutor(3) as callers:
        assert all(callers.map(call, range(600)))
    assert sum(thread.name == "juece-kernels" for thread in threading.enumerate()) >= 4
