"""The cache of the CPU kernels' machine code, and their check at start-up."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from juece_server.engines.torch import cpu
from juece_server.engines.torch.cpu import compiling
from tests.engines.test_torch import ask, prompt, start, start_portable
from tests.engines.test_torch_loading import refusal
from tests.servers import TINY


def test_every_file_of_the_kernels_names_the_cache_and_their_place_does_not(tmp_path):
    copy = shutil.copytree(Path(cpu.__file__).parent, tmp_path / "cpu")
    assert compiling.cache_folder(copy) == compiling.FOLDER
    folders, files = {compiling.FOLDER}, list(copy.glob("*.py"))
    for file in files:
        file.write_text(file.read_text() + "\n")
        folders.add(compiling.cache_folder(copy))
    assert len(folders) == len(files) + 1 > 8


@pytest.fixture
def kernels(tmp_path):
    """Runs a kernel that calls one in another file. Gives its result, and whether the cache had it."""
    package = tmp_path / "kernels"
    package.mkdir()
    shutil.copy(compiling.__file__, package)
    head = "from compiling import compiler\n@compiler()\n"
    (package / "inner.py").write_text(head + "def inner(x): return x + 1")
    (package / "outer.py").write_text(
        "from inner import inner\n" + head + "def outer(x): return 2 * inner(x)"
    )
    script = "from outer import outer; print(outer(1), bool(outer.stats.cache_hits))"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    return lambda: subprocess.check_output([sys.executable, "-Bc", script], cwd=package, env=env, text=True)


def test_old_or_damaged_machine_code_is_never_run(tmp_path, kernels):
    assert [kernels(), kernels()] == ["4 False\n", "4 True\n"]
    inner = tmp_path / "kernels" / "inner.py"
    inner.write_text(inner.read_text().replace("+ 1", "+ 2"))
    assert kernels() == "6 False\n"
    for file in (tmp_path / "cache").rglob("*er-*"):
        data = file.read_bytes()
        file.write_bytes(data[:100] if "inner" in file.name else data.replace(b"ELF", b"ELK"))
    assert [kernels(), kernels()] == ["6 False\n", "6 True\n"]


def test_a_new_version_prunes_the_oldest_folders(tmp_path, kernels):
    old = [tmp_path / "cache" / "juece" / "kernels" / str(age) for age in range(10)]
    for age, folder in enumerate(old):
        folder.mkdir(parents=True)
        (folder / "code").touch()
        os.utime(folder, (0, 1e9 - age))
    assert [kernels(), kernels()] == ["4 False\n", "4 True\n"]
    assert [folder.exists() for folder in old] == [True] * 7 + [False] * 3


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, kernels):
    (tmp_path / "cache").write_text("not a folder")
    assert kernels() == "4 False\n"


def fail(*_):
    raise RuntimeError("LLVM cannot select")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("kernel", "fault", "reason"),
    [
        ("norm.add_norm", fail, "RuntimeError: LLVM cannot select"),
        ("attention.store_keys", lambda *_: None, "differ by"),
        ("delta.delta_rule", lambda *_: None, "differ by"),
    ],
)
def test_faulty_kernels_are_named_and_not_used(monkeypatch, precision, kernel, fault, reason):
    monkeypatch.setattr(f"{cpu.__name__}.{kernel}", fault)
    engine = start(TINY, precision)
    [note] = engine.notes
    assert "The fast CPU kernels are off" in note and reason in note
    if precision == "float32":
        np.testing.assert_array_equal(ask(engine, prompt(9)), ask(start_portable(TINY), prompt(9)))
    elif cpu.HAS_INT8:
        assert reason in refusal(TINY, "int8")


def test_arms_bfloat16_goes_to_onednn_though_llvm_does_not_report_it():
    script = (
        "import torch\n"
        "torch.cpu.get_capabilities = lambda: {'architecture': 'arm64', 'neon': True, 'bf16': True}\n"
        "from juece_server.engines.torch import cpu\n"
        "print(cpu.OWN_BFLOAT16)"
    )
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "False\n"
