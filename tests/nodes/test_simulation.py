import pytest

from scripts.faults.simulate import simulate
from scripts.faults.unfenced import broken_fence


def test_histories_of_faults_end_with_the_right_bytes():
    failures, seen = simulate(range(150))
    assert failures == {}
    assert all(seen[kind] > 20 for kind in ("crash", "freeze", "one-way cut", "storm", "Resumed", "Reassigned"))


def test_histories_of_faults_leave_the_real_fit_its_bytes():
    failures, seen = simulate(range(30), "fit")
    assert failures == {}
    assert all(seen[kind] > 5 for kind in ("crash", "Iteration", "Resumed", "Reassigned"))


@pytest.mark.parametrize(("program", "histories"), [("toy", 60), ("fit", 20)])
def test_the_simulation_catches_a_broken_fence(program, histories):
    with broken_fence():
        failures, _ = simulate(range(histories), program)
    assert any("off the chain" in complaint or "wrong" in complaint for complaint in failures.values())
