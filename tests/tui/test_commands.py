import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from kmrt.cli.app import run
from kmrt.data.model import load_model
from kmrt.tui.figure import draw
from kmrt.tui.history import load_history
from scripts.terminal import Terminal


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "$a_$.npy"  # to matplotlib, a broken formula
    np.save(path, np.random.default_rng(0).random((5000, 2), np.float32))
    return path


@pytest.mark.long
def test_the_demo_tells_its_story_as_lines():
    demo = subprocess.run([sys.executable, "-m", "kmrt", "demo", "--pace", "0.05"], capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    for part in ["slowed to 0.05 s", "✖ worker", "◆ master", "resumed from", "same bytes, with 1 worker and 1 master"]:
        assert part in demo.stdout


def test_a_watched_fit_can_be_cancelled_and_left(rows, tmp_path):
    fit = ["fit", rows, "-k", "30", "--init", "first", "--tol", "0", "--max-iter", "25", "--out", tmp_path, "--watch"]
    with Terminal(*fit, "--pace", "0.5") as terminal:
        terminal.expect("behind")
        terminal.press("c")
        terminal.expect("Cancel this job?")
        terminal.press("y")
        status, said = terminal.finish()
    assert (status, (tmp_path / "model.json").exists()) == (130, False)
    assert "Run the same command to resume" in said

    with Terminal(*fit, "--pace", "0.1") as terminal:
        terminal.expect("resumed from")
        terminal.press("q")
        assert terminal.finish()[0] == 0
    assert json.loads((tmp_path / "model.json").read_text())["n_iter"] == 25


def test_plot_draws_the_saved_labels(rows, tmp_path, capsys):
    assert run(["fit", str(rows), "-k", "4", "--init", "random", "--n-init", "3", "-o", str(tmp_path), "-q"]) == 0
    assert run(["plot", str(tmp_path)]) == 0
    assert capsys.readouterr().out.endswith("plot.png\n")
    with Image.open(tmp_path / "plot.png") as image:
        assert image.format == "PNG"

    model = load_model(tmp_path)
    clusters, sizes, inertia, *_ = draw(model, load_history(tmp_path)).axes
    # The plane loses nothing of two columns, so a point away from a border has the colour of the nearest mark.
    points, colours = np.asarray(clusters.collections[0].get_offsets()), clusters.collections[0].get_facecolors()
    centroids = np.array([mark.xy for mark in clusters.texts])
    nearest = np.linalg.norm(points[:, None] - centroids, axis=2).argmin(axis=1)
    rings = np.array([mark.get_bbox_patch().get_edgecolor() for mark in clusters.texts])
    assert (rings[nearest, :3] == colours[:, :3]).all(axis=1).mean() > 0.95
    assert [bar.get_height() for bar in sizes.patches] == sorted(model.info.sizes, reverse=True)
    assert inertia.lines[0].get_ydata()[-1] == pytest.approx(model.info.inertia, rel=1e-3)

    (tmp_path / "history.jsonl").unlink()  # as for a model saved from Python
    assert run(["plot", str(tmp_path), "--out", str(tmp_path / "plot.svg")]) == 0
    assert "No history was saved" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["top", "node1:5555"], "neither a file nor an address"),
        (["top", "tcp://127.0.0.1:1"], "needs a terminal"),
        (["top", ".", "--speed", "0"], "--speed must be above 0"),
        (["top", "."], "cannot read"),
        (["plot", ".", "--out", "plot.txt"], ".png or .svg"),
        (["plot", "."], "model.json"),
    ],
)
def test_bad_usage_names_its_cause(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(arguments) == 2
    assert cause in capsys.readouterr().err
