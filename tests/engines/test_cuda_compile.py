"""Every Triton kernel compiles for real GPUs at the real sizes, within its shared memory and registers.

This needs no GPU. Run as a module, it prints what each kernel uses:

    python -m tests.engines.test_cuda_compile 0.8b bfloat16 90
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import pytest
import torch

from juece_server.engines.torch.adapter import Adapter
from juece_server.engines.torch.cuda.layout import padded
from juece_server.engines.torch.kernels import Kernels
from juece_server.engines.torch.model import Model
from juece_server.engines.torch.shape import AttentionShape, DeltaShape, Shape
from juece_server.engines.torch.store import Store
from tests.servers import ROOT

SHARED_BYTES = {90: 227 << 10, 86: 99 << 10}  # for one block: on an H100, and the least from Ampere on
STACK_BYTES = 256  # for one thread; registers spill there


def shape(hidden, mlp, attention, delta_heads):
    layers = (bool(delta_heads), False)
    delta = DeltaShape(delta_heads or 16, 16, 128, 128, 4)
    return Shape(1024, hidden, mlp, layers, attention, delta, 1e-6, 1.0, frozenset(), True)


SHAPES = {
    "0.8b": shape(1024, 3584, AttentionShape(8, 2, 256, True, True, (1.0,) * 32), 16),
    "4b": shape(2560, 9216, AttentionShape(16, 4, 256, True, True, (1.0,) * 32), 32),
    "smollm2-1.7b": shape(2048, 8192, AttentionShape(32, 32, 64, False, False, (1.0,) * 32), 0),
}


def compile_pass(name, precision, capability="90"):
    """Run the real pass on tensors without memory, with each launch turned into a compilation."""
    import triton
    from triton.backends.compiler import GPUTarget

    from juece_server.engines.torch.cuda.kernels import CudaKernels

    triton.runtime.driver.set_active(
        MagicMock(get_current_target=lambda: GPUTarget("cuda", int(capability), 32))
    )
    compiled, launch = {}, triton.JITFunction.run

    def compile_only(function, *arguments, **options):
        kernel = launch(function, *arguments, **options | {"warmup": True})
        compiled[kernel.hash] = kernel

    kernels = CudaKernels(Kernels(SHAPES[name], torch.device("meta"), precision, 1), 16384)
    weights = MagicMock(read=lambda _, *size: torch.empty(size, device="meta"), adapter=Adapter(None))
    model = Model(weights, kernels, Store(kernels.shape, kernels, 1 << 30, 16384), range(26))
    layout = kernels.layout
    with patch.object(triton.JITFunction, "run", compile_only):
        for bucket in layout.buckets:
            buffer = torch.from_numpy(layout.blank(bucket, 1)).to("meta")
            model.forward(padded(layout.tables(buffer, bucket)))

    for kernel in compiled.values():
        with tempfile.NamedTemporaryFile() as file:
            file.write(kernel.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            usage = re.search(r"REG:(\d+) STACK:(\d+)", subprocess.check_output(command, text=True))
        registers, stack = map(int, usage.groups())
        yield {"name": kernel.name, "registers": registers, "stack": stack, "shared": kernel.metadata.shared}


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize(("name", "capability"), [("0.8b", 90), ("4b", 90), ("4b", 86), ("smollm2-1.7b", 90)])
def test_kernels_compile_once_and_fit(name, capability):
    command = [sys.executable, "-m", "tests.engines.test_cuda_compile", name, "bfloat16", str(capability)]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "0"}, text=True)
    kernels = [SimpleNamespace(**json.loads(line)) for line in output.splitlines()]
    expected = ["_add_norm", "_add_norm", "_attend", "_swiglu", "_turn_and_store"]  # the first has no update
    expected += ["_solve", "_walk"] * any(SHAPES[name].recurrent)
    assert sorted(kernel.name for kernel in kernels) == sorted(expected)
    for kernel in kernels:
        assert kernel.shared <= SHARED_BYTES[capability] and kernel.stack <= STACK_BYTES, kernel


if __name__ == "__main__":
    for line in compile_pass(*sys.argv[1:]):
        print(json.dumps(line))
