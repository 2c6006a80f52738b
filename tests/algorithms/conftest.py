import pytest

from kmrt.algorithms.backends import processors


@pytest.fixture(autouse=True)
def _always_filter(monkeypatch):
    """These jobs are too small for a filter, and must still test how bounds are carried from pass to pass."""
    monkeypatch.setattr(processors, "PLAIN_MAX_WORK", 0)
