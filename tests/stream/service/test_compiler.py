"""Who needs the compiler, and what becomes of a kernel cache that is damaged or cannot be written."""

import os
import subprocess
import sys

import numpy as np
import pytest

import beltwise
from beltwise.detectors.kernels.vectors.lanes import zero_tiles

ONE_KERNEL = """
import logging
from beltwise.detectors.kernels.vectors.lanes import zero_tiles

logging.basicConfig(level=logging.INFO)
assert zero_tiles(1, 2).sum() == 0
"""


def said_by_one_kernel(**environment):
    done = subprocess.run([sys.executable, "-c", ONE_KERNEL], env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def test_without_a_writable_folder_it_compiles_in_memory(tmp_path):
    """Root may write anywhere, so numba is left just one folder, which cannot be made."""
    (tmp_path / "file").touch()
    only = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": f"{tmp_path}/file/cache"}
    assert "at every start, until NUMBA_CACHE_DIR" in said_by_one_kernel(**only)


def test_a_damaged_cache_is_compiled_anew(tmp_path):
    def with_a_flipped_bit(content):
        return content[:999] + bytes([content[999] ^ 1]) + content[1000:]

    assert "the first time only" in said_by_one_kernel(NUMBA_CACHE_DIR=tmp_path)
    for kernel, harm in (("zero_tiles", lambda content: b""), ("allocate", with_a_flipped_bit)):  # caller and callee
        (path,) = tmp_path.rglob(f"*.{kernel}-*.nbc")
        path.write_bytes(harm(path.read_bytes()))
        assert "Compiling" in said_by_one_kernel(NUMBA_CACHE_DIR=tmp_path)
    assert "Compiling" not in said_by_one_kernel(NUMBA_CACHE_DIR=tmp_path)


def test_an_error_in_a_kernel_reaches_the_caller_of_its_caller():
    with pytest.raises(ValueError, match="negative dimensions"):
        zero_tiles(-1, 2)


@pytest.mark.parametrize(
    "words",
    [
        "send frames.csv --to {endpoint}",
        "watch {endpoint} --timeout 0",
        "label labels.csv --to {endpoint}",
        "status",
        "freeze",
        "apply --model line.model",
        "rollback",
    ],
)
def test_clients_and_control_commands_load_no_compiler(serve, cli, model, ipc, tmp_path, words):
    serve(state=tmp_path / "beltwise-state")
    model.save(tmp_path / "line.model")
    (tmp_path / "frames.csv").write_text("weight,red\n0,0\n")
    (tmp_path / "labels.csv").write_text("item,label\n0,\n")
    imported = cli(*words.format(endpoint=ipc()).split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "zmq" in imported
    assert "numba" not in imported
    assert "llvmlite" not in imported


LOADED_AFTER_WARMING = """
import sys
import numpy as np
import beltwise
from beltwise.detectors.kernels.caching import KernelCache
from beltwise.stream.service.warming import warm_up

line = beltwise.Pipeline(beltwise.load(sys.argv[1]))
warm_up(line)
load = KernelCache.load_overload
KernelCache.load_overload = lambda cache, *asked: print(cache) or load(cache, *asked)
rng = np.random.default_rng(0)
for item in range(600):
    frame = rng.normal(size=2) + 100 + 3 * (item % 2) + 4 * (item > 300)
    line.push(np.where(rng.random(2) < 0.05, np.nan, frame))
    line.label(item, item % 2)
line.label(0, 1)
line.status(), line.models
"""


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}])
def test_a_running_line_never_waits_for_the_compiler(tmp_path, settings):
    y = np.arange(10_000) % 2
    X = np.random.default_rng(1).normal(size=(len(y), 2)) + 100 + 3 * y[:, None]
    beltwise.fit(X, y, **settings).save(tmp_path / "line.model")
    late = subprocess.check_output([sys.executable, "-c", LOADED_AFTER_WARMING, tmp_path / "line.model"], text=True)
    assert not late
