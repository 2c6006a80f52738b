import os
import subprocess
import sys
from pathlib import Path

import pytest

from kmrt.kernels.simd import cpu as machine
from tests.kernels.builds import digest

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(("cpu", "lanes"), [("haswell", 8), ("generic", 4)])
def test_other_builds_give_the_same_bytes(cpu, lanes):
    if lanes > machine.REGISTER_LANES:
        pytest.skip("this CPU cannot run AVX2")
    printed = python("-m", "tests.kernels.builds", NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="").stdout
    assert printed.split() == [str(lanes), digest()]


KERNEL = """
import logging
from kmrt.kernels.simd.jit import kernel
logging.basicConfig(level=logging.INFO)

@kernel
def add(value):
    return value + {}

print(add(1))
"""


def test_the_cache_is_reused_but_never_when_stale_or_damaged(tmp_path):
    def call(step):
        (tmp_path / "adding.py").write_text(KERNEL.format(step))
        done = python("-B", "-c", "import adding", cwd=tmp_path, KMRT_CACHE_DIR=str(tmp_path / "cache"))
        return int(done.stdout), "Compiling" in done.stderr

    assert call(1) == (2, True)
    assert call(1) == (2, False)
    (stored,) = tmp_path.glob("cache/*/*")
    stored.write_bytes(stored.read_bytes()[:-1])
    assert call(1) == (2, True)
    assert call(7) == (8, True)


def test_a_process_that_outlives_its_source_does_not_cache_old_code_as_new(tmp_path):
    old, new = (KERNEL.format(step).replace("print(add(1))", "") for step in (1, 7))
    (tmp_path / "adding.py").write_text(old)
    upgrade = f"open('adding.py', 'w').write({new!r})"
    for between, expected in (upgrade, 2), ("pass", 8):
        script = f"import adding; {between}; print(adding.add(1))"
        assert int(python("-B", "-c", script, cwd=tmp_path, KMRT_CACHE_DIR=str(tmp_path / "cache")).stdout) == expected
