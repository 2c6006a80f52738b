import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
FOLDERS = {"kmrt": "kmrt", "nodes": "kmrt/nodes", "tui": "kmrt/tui"}


def test_the_wheel_is_whole_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    expected = set()
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for folder, installed in FOLDERS.items():
        for parent, _, names in os.walk(source / folder):
            expected |= {str(installed / Path(parent, name).relative_to(source / folder)) for name in names}
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True)

    (wheel,) = (source / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
        archive.extractall(site)
    assert any(name.endswith(".tcss") for name in expected)

    np.save(tmp_path / "rows.npy", [[0.0], [1], [10], [11]])
    script = f"""
from importlib.metadata import entry_points
import kmrt.nodes
assert kmrt.nodes.__file__.startswith({str(site)!r})
entry_points(group="console_scripts")["kmrt"].load()()
"""
    command = [sys.executable, "-c", script, "fit", "rows.npy", "-k", "2", "--workers", "2", "--out", "result"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)}, check=True)
    assert sorted(np.load(tmp_path / "result" / "centroids.npy")[:, 0]) == [0.5, 10.5]
