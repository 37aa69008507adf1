"""A stand-in for a GPU, on Triton's interpreter, and tests that it is as strict as one.

Triton reads TRITON_INTERPRET when it is imported, so test_cuda.py runs this in a process of its own.
"""

import os
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import cycle
from unittest.mock import create_autospec, patch

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
pytestmark = pytest.mark.skipif(not INTERPRETED, reason="test_cuda.py runs this on Triton's interpreter")


class Graph(TorchDispatchMode):
    """Replays operations on the very tensors that it saw, with none of the Python between them."""

    recording = None

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        def run():
            return operation(*arguments, **options or {})

        def step():
            for old, new in zip(tree_leaves(result), tree_leaves(run()), strict=True):
                if "empty" in operation.name():
                    old.fill_(torch.nan)
                elif old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        result = run()
        if not all(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
            raise RuntimeError(f"{operation} waits for the GPU while a graph records")
        self.steps.append(step)
        return result

    def replay(self):
        for step in self.steps:
            step()


@contextmanager
def record(graph, *_, **__):
    with patch.object(Graph, "recording", graph), graph:
        yield


def card(free=80 << 30, capability=(9, 0)):
    """What torch.cuda would say of a GPU."""
    answers = {"mem_get_info": (free, 80 << 30), "get_device_capability": capability}
    return {name: create_autospec(getattr(torch.cuda, name), return_value=x) for name, x in answers.items()}


@contextmanager
def stand_in():
    """The CPU takes CUDA's calls, checks every address that a kernel uses, and computes in bfloat16."""
    import triton.language as tl
    from triton.runtime import interpreter
    from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, TensorHandle

    launch, load, store, cast, dot = (
        InterpretedFunction.run,
        InterpreterBuilder.create_masked_load,
        InterpreterBuilder.create_masked_store,
        InterpreterBuilder.cast_impl,
        InterpreterBuilder.create_dot,
    )
    bounds, patch_tensor = [], interpreter._patch_lang_tensor

    def checked_launch(function, *arguments, **options):
        if Graph.recording:
            return Graph.recording.steps.append(lambda: checked_launch(function, *arguments, **options))
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        bounds[:] = [(x.data_ptr(), x[(-1,) * x.ndim].data_ptr()) for x in tensors]
        with _disable_current_modes(), np.errstate(all="ignore"):
            return launch(function, *arguments, **options)

    def check(pointers, mask):
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if used.size:
            low, high = int(used.min()), int(used.max())
            assert any(first <= low and high <= last for first, last in bounds), "out of bounds"

    def checked_load(self, pointers, mask, *rest):
        check(pointers, mask)
        return load(self, pointers, mask, *rest)

    def checked_store(self, pointers, value, mask, *rest):
        check(pointers, mask)
        return store(self, pointers, value, mask, *rest)

    def widen(x):
        if x.dtype.scalar != tl.bfloat16:
            return x
        return TensorHandle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def rounding_cast(self, x, dtype):
        if dtype.scalar != tl.bfloat16:
            return cast(self, widen(x), dtype)
        return TensorHandle(torch.tensor(x.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)

    def patch_index(tensor, scope):  # Triton 3.6 turns an array into an int in a way that NumPy 2.4 refuses
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    # These mocks hold each call to the signature of the installed torch.
    cuda = {
        name: create_autospec(getattr(torch.cuda, name))
        for name in ("Stream", "Event", "graph_pool_handle", "synchronize")
    }
    cuda["Stream"].side_effect = cycle(range(32))  # torch's pool
    changes = {
        torch.cuda: cuda | card() | {"CUDAGraph": Graph, "stream": nullcontext},
        torch.Tensor: {"pin_memory": torch.Tensor.clone},
        interpreter: {"_patch_lang_tensor": patch_index},
        InterpretedFunction: {"run": checked_launch},
        InterpreterBuilder: {
            "create_masked_load": checked_load,
            "create_masked_store": checked_store,
            "cast_impl": rounding_cast,
            "create_dot": lambda self, a, b, *rest: dot(self, widen(a), widen(b), *rest),
        },
    }
    with ExitStack() as stack:
        stack.enter_context(patch.object(torch.cuda, "graph", autospec=True, side_effect=record))
        for target, attributes in changes.items():
            stack.enter_context(patch.multiple(target, **attributes))
        yield


def test_a_graph_follows_tensors_and_not_python():
    x, factor, graph = torch.ones(2), 2, Graph()
    with record(graph):
        y = x * factor
        with pytest.raises(RuntimeError, match="waits for the GPU"):
            x[0].item()
    x, factor = x.fill_(5), 3
    graph.replay()
    assert y.tolist() == [10, 10]


def test_a_stray_address_is_caught():
    from juece_server.engines.torch.cuda.rows import add_norm

    with stand_in(), pytest.raises(Exception, match="out of bounds"):
        add_norm(torch.ones(32, 16), None, torch.ones(16)[:15], 1e-6, torch.float32)
