import functools
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from numba import types

from kmrt.kernels.simd import cache
from kmrt.kernels.simd.jit import kernel
from tests.kernels.interpreter import python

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
    (stored,) = tmp_path.glob("cache/*/add-*.kernel")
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


@pytest.fixture
def digest_of(tmp_path, monkeypatch):
    """Returns the digest that a new process would give `shop.sums.adding`, once the given files are written."""
    monkeypatch.setenv("KMRT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(__path__=[tmp_path], __file__=tmp_path / "__init__.py"))
    (tmp_path / "sums").mkdir()

    def digest_of(files):
        for name, source in files.items():
            (tmp_path / name).write_text(source)
        cache._summarise.cache_clear()
        return cache._code_digest.__wrapped__("shop.sums.adding")

    return digest_of


@pytest.mark.parametrize(
    "statement",
    [
        "from shop.sums.steps import STEP",
        "from shop.sums import steps",
        "from shop.sums import (\n    other,\n    steps as renamed,\n)",
        "import shop.sums.steps",
        "import os, shop.sums.steps as steps",
        "from . import steps",
        "from .steps import *",
        "from ..sums.steps import STEP",
        "if True: from .steps import STEP",
        "def late():\n    try: pass\n    except OSError: from .steps import STEP",
        "from shop import STEP",
        "import shop.sums",
    ],
)
def test_every_form_of_import_is_hashed(digest_of, statement):
    front_doors = {"__init__.py": "from .front import STEP", "sums/__init__.py": ""}
    if statement in ("from shop import STEP", "import shop.sums"):
        front_doors["front.py"] = "from shop.sums.steps import STEP"
    before = digest_of(
        {**front_doors, "sums/adding.py": statement, "sums/steps.py": "import shop.sums.adding\nSTEP = 1"}
    )
    assert digest_of({"sums/unused.py": "STEP = 2"}) == before
    assert digest_of({"sums/steps.py": "import shop.sums.adding\nSTEP = 2"}) != before


def test_a_cache_that_cannot_be_written_says_so_and_what_to_set(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KMRT_CACHE_DIR", str(tmp_path / "file" / "cache"))  # unlike a mode, this stops root too
    with caplog.at_level(logging.INFO, "kmrt.compile"):
        monkeypatch.setattr(cache, "_announce", functools.cache(cache._announce.__wrapped__))
        assert kernel(lambda value: value + 1)(1) == 2
    (message,) = caplog.messages
    assert f"{tmp_path / 'file' / 'cache'} cannot be written" in message and "set KMRT_CACHE_DIR" in message
    assert "reuse" not in message


@pytest.mark.parametrize("holder_ends", [True, False])
def test_a_kernel_that_another_compiles_is_waited_for_but_not_for_ever(tmp_path, monkeypatch, holder_ends):
    def add(value):
        return value + 1

    monkeypatch.setenv("KMRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "LONGEST_WAIT_S", 60 if holder_ends else 0.05)
    holder, waiter, signature = kernel(add), kernel(add), (types.int64,)
    with ThreadPoolExecutor() as pool, holder._cache.turn(signature):
        added = pool.submit(waiter, 1)
        if holder_ends:
            type(holder).compile(holder, signature)
        else:
            added.result()
    assert added.result() == 2
    assert len(waiter.stats.cache_misses) == (not holder_ends)
