import pytest

from kmrt import events
from kmrt.tui import history as histories
from kmrt.tui.history import History, load_history
from tests.tui.stories import START, iteration


def heard(draft, key, job, began, steps, resumed=False):
    history = History(draft, key)
    history(events.JobStarted("fit", 1000, 2, time=began, job=job))
    if resumed:
        history(events.Resumed(1, time=began, job=job))
    for at, (run, number) in enumerate(steps, 1):
        history(iteration(number, began + at, run=run, runs=2, inertia=10.0 * run - number, job=job))
    return history


@pytest.mark.parametrize("growth_bytes", [0, 1 << 20])
def test_a_resumed_history_has_the_best_runs_iterations_once(tmp_path, monkeypatch, growth_bytes):
    monkeypatch.setattr(histories, "DRAFT_GROWTH_BYTES", growth_bytes)
    draft = tmp_path / "draft"
    heard(draft, "key", "a", START, [(1, 1), (1, 2)])
    draft.write_bytes(draft.read_bytes() + b'{"event": "itera')
    heard(draft, "key", "b", START + 10, [(1, 2), (1, 3), (2, 1)], resumed=True)
    heard(draft, "key", "c", START + 20, [(1, 3), (2, 1), (2, 2)], resumed=True).save(tmp_path)
    assert [(point.run, point.iteration) for point in load_history(tmp_path).job.curve] == [(1, 1), (1, 2), (1, 3)]
    assert (tmp_path / "history.jsonl").read_text().count('"event":"iteration"') == 3


@pytest.mark.parametrize(("key", "resumed"), [("other", True), ("key", False)])
def test_another_fits_draft_is_not_recalled(tmp_path, key, resumed):
    heard(tmp_path / "draft", "key", "a", START, [(1, 1), (1, 2), (1, 3)])
    heard(tmp_path / "draft", key, "b", START + 10, [(1, 2)], resumed).save(tmp_path)
    assert [point.iteration for point in load_history(tmp_path).job.curve] == [2]
