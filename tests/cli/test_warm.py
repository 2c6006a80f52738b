from pathlib import Path

import numpy as np
import pytest

from kmrt import KMeans
from tests.kernels.interpreter import python


def kernels_in(cache):
    return {path.name for path in cache.glob("*/*.kernel")}


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_nothing_in_the_guides_compiles_after_warming(tmp_path):
    python("-m", "kmrt", "warm", KMRT_CACHE_DIR=str(tmp_path))
    warmed = kernels_in(tmp_path)
    python("-m", "pytest", "tests/cli/test_guides.py", KMRT_CACHE_DIR=str(tmp_path))
    assert kernels_in(tmp_path) - warmed == set()


@pytest.mark.long
def test_nothing_that_a_warmed_model_labels_compiles(kmrt, blobs, tmp_path):
    kmrt("fit blobs.csv -k 5 --scale standard --out model")
    python("-m", "kmrt", "warm", "model", cwd=tmp_path, KMRT_CACHE_DIR="cache")
    warmed = kernels_in(tmp_path / "cache")
    for more in ["--out", "plain"], ["--out", "top", "--top", "3"]:
        python("-m", "kmrt", "predict", "model", "blobs.csv", *more, cwd=tmp_path, KMRT_CACHE_DIR="cache")
    assert warmed
    assert kernels_in(tmp_path / "cache") - warmed == set()


@pytest.mark.long
def test_a_large_codebook_is_warmed_for_many_rows(tmp_path):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(60_000, 8)) @ rng.normal(size=(8, 256))).astype(np.float32)
    np.save(tmp_path / "rows.npy", rows)
    KMeans(4096, init=rows[:4096], max_iter=1).fit(rows[:8192]).save(tmp_path / "model")
    python("-m", "kmrt", "warm", "model", cwd=tmp_path, KMRT_CACHE_DIR="cache")
    warmed = kernels_in(tmp_path / "cache")
    python("-m", "kmrt", "predict", "model", "rows.npy", "--out", "out", cwd=tmp_path, KMRT_CACHE_DIR="cache")
    assert kernels_in(tmp_path / "cache") == warmed


def test_warming_refuses_what_it_cannot_do(kmrt, monkeypatch):
    assert "not 'float8'" in kmrt("warm --types float32,float8", status=2).err
    assert "nowhere" in kmrt("warm nowhere", status=2).err
    Path("file").touch()
    monkeypatch.setenv("KMRT_CACHE_DIR", "file/cache")
    assert "set KMRT_CACHE_DIR" in kmrt("warm", status=1).err
