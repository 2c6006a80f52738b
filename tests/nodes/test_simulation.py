from scripts.faults.simulate import simulate
from scripts.faults.unfenced import broken_fence


def test_histories_of_faults_end_with_the_right_bytes():
    failures, seen = simulate(range(60))
    assert failures == {}
    assert all(seen[kind] > 15 for kind in ("crash", "freeze", "one-way cut", "storm", "drain", "detach"))
    assert all(seen[kind] > 15 for kind in ("Resumed", "Reassigned", "JobWaiting"))


def test_histories_of_faults_leave_the_real_fit_its_bytes():
    failures, seen = simulate(range(15), "fit")
    assert failures == {}
    assert all(seen[kind] > 5 for kind in ("crash", "Iteration", "Resumed", "Reassigned"))


def test_the_simulation_catches_a_broken_fence():
    complaints = (text for seed in range(200) for text in simulate(range(seed, seed + 1))[0].values())
    with broken_fence():
        assert any("off the chain" in complaint or "wrong" in complaint for complaint in complaints)
