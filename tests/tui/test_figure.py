import numpy as np

from kmrt.cli.app import run
from kmrt.data.model import load_model
from kmrt.data.results.description import read_description
from kmrt.tui.figure import draw
from kmrt.tui.figure.scatter import Plane, choose_colours
from kmrt.tui.view import DashboardState


def test_neighbours_differ_in_colour():
    points = np.random.default_rng(0).random((2000, 2))
    distances = np.linalg.norm(points[:, None] - points[:150], axis=2)
    nearest, second = np.argsort(distances)[:, :2].T
    colours = choose_colours(Plane(points, nearest, "xy"), 150)
    assert (colours[nearest] != colours[second]).any(axis=1).all()


def test_axes_are_named_and_a_cluster_out_of_sight_is_announced(tmp_path):
    rows = np.random.default_rng(0).normal(size=(3000, 3)) + 8 * (np.arange(3000) % 2)[:, None]
    rows[1501] = 1e4
    np.savetxt(tmp_path / "a.csv", rows, "%.3f", ",", header="age,$income$,visits", comments="")
    assert run(["fit", str(tmp_path / "a.csv"), "-k", "2-4", "--keep", "all", "--out", str(tmp_path), "--quiet"]) == 0
    model = load_model(tmp_path)
    scatter, _, profiles, inertia, *_ = draw(model, DashboardState(), ["visits", "$income$"]).axes
    assert (scatter.get_xlabel(), scatter.get_ylabel()) == ("visits", "$income$")
    assert not scatter.yaxis.label.get_parse_math()
    assert f"1 cluster outside the frame: {model.info.sizes.index(1)}." in scatter.texts[-1].get_text()
    assert [text.get_text() for text in profiles.texts].count("10,000") == 3
    assert inertia.lines[0].get_ydata().tolist() == [score.inertia for score in model.info.sweep]


def test_a_folder_holds_no_rows_unless_they_were_asked_for(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 3)) + [0, 9, 0] * (np.arange(300) % 2)[:, None]
    np.savetxt(tmp_path / "a.csv", rows, "%.3f", ",", header="age,income,visits", comments="")
    assert run(["fit", str(tmp_path / "a.csv"), "-k", "2", "--keep", "age", "--out", str(tmp_path), "--quiet"]) == 0
    model = load_model(tmp_path)
    assert read_description(tmp_path, model.info).rows is None
    centres = draw(model, DashboardState(), ["age", "income"]).axes[0]
    assert np.allclose(centres.collections[0].get_offsets(), model.centroids[:, :2])
