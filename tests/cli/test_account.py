"""What was decided about the input reaches every output."""

import json
from pathlib import Path

import msgspec
import numpy as np

from kmrt.data.model import load_model
from kmrt.data.results.writer import save_model
from kmrt.tui.app import Dashboard
from kmrt.tui.history import read_events
from tests.tui.screen import until

TABLE = "Survey\n\nzip,x,y,z\n101,1,2,0\n101,3,4,0\n# later\n102,5,6,0\n"


async def test_the_account_is_shown_even_by_a_quiet_run(kmrt):
    Path("a.csv").write_text(TABLE)
    summary = kmrt("fit a.csv -k 2 -q --exclude z --out result --events events.jsonl").out
    assert "'zip': it is named like a code" in summary and "'z': it is in --exclude" in summary
    account = json.loads(kmrt("fit a.csv -k 2 -q --exclude z --out result --json").out)["input"]
    assert account == json.loads(Path("result/model.json").read_text())["input"]
    assert account["lines"] == {"row": 3, "title": 1, "header": 1, "blank": 1, "comment": 1}
    assert account["used"] == ["x", "y"] and [name for name, _ in account["left_out"]] == ["zip", "z"]
    app, stream = Dashboard(live=False), read_events(Path("events.jsonl"))
    while event := next(stream):
        app.feed(event)
    async with app.run_test(size=(120, 40)):
        await until(app, "left out 'zip'", "Lines: row 3")


def test_a_model_keeps_its_further_arrays(kmrt):
    Path("a.csv").write_text(TABLE)
    kmrt("fit a.csv -k 2 --out plain")
    model, arrays = load_model("plain"), {"scale": np.array([[0.1, np.inf, np.nan]]), "codes": np.arange(3, dtype="u1")}
    save_model("more", model.centroids, msgspec.structs.replace(model.info, arrays=arrays))
    assert json.loads(kmrt("predict more a.csv --out again --json").out)["format"] == 2 and model.info.format == 1
    for name, array in load_model("again").info.arrays.items():
        np.testing.assert_array_equal(array, arrays.pop(name), strict=True)
    assert not arrays
    Path("more/model.json").write_text(Path("more/model.json").read_text().replace("[1,3]", "[2,3]"))
    assert "damaged" in kmrt("predict more a.csv --out other", status=2).err
