import json

import numpy as np
import pytest

from scripts.benchmarks.contenders import Outcome, Trial
from scripts.benchmarks.report import read_outcomes, report
from scripts.benchmarks.workloads import provide
from tests import oracle


@pytest.mark.long
def test_a_quick_race_gives_both_contenders_the_same_job(script, tmp_path):
    lines = tmp_path / "outcomes.jsonl"
    race = ["--quick", "--workloads", "shapes3", "--contenders", "kmrt", "scikit-learn", "--warm-up"]
    printed = script("benchmarks.iterations", *race, "--json", lines)
    assert script("benchmarks.report", lines) in printed

    rows, start = (np.load(path) for path in provide("shapes3", tmp_path, quick=True))
    inertia = oracle.nearest(rows, oracle.lloyd(rows, start, 5)[0])[1].sum()
    outcomes = [json.loads(line) for line in lines.read_text().splitlines()]
    assert [outcome["inertia"] for outcome in outcomes] == pytest.approx([inertia, inertia], rel=1e-4)


def test_the_report_counts_a_stopped_peer_at_its_limit_and_tells_of_too_much_memory():
    def outcome(contender, seconds, extra_mib=0, **more):
        return Outcome(Trial("fit", "w", contender, 2), seconds, 200 << 20, extra_mib << 20, **more)

    peers = [outcome("faiss", 6), outcome("faiss", 10), outcome("scikit-learn", 6, 300, cut_short=True)]
    assert "| w | 2.00 | 8.00 | > 6.00 | **3.00** |" in report([outcome("kmrt", 2), *peers])
    assert "356: met" in report([outcome("kmrt", 2, 356), *peers])
    assert "356: MISSED" in report([outcome("kmrt", 2, 357), *peers])


@pytest.mark.long
def test_a_race_of_defaults_imports_the_baseline_and_stops_a_peer_at_the_limit_from_the_file(script, tmp_path):
    (tmp_path / "kmrt").mkdir()
    (tmp_path / "kmrt/__init__.py").write_text(
        "import numpy\n"
        "class KMeans:\n"
        "    def __init__(self, n_clusters, threads, random_state): self.n_iter_ = n_clusters\n"
        "    def fit(self, rows):\n"
        "        self.cluster_centers_, self.labels_ = rows[:1], numpy.zeros(len(rows), int)\n"
        "        return self\n"
    )
    lines = tmp_path / "outcomes.jsonl"
    race = ["benchmarks.defaults", "--quick", "--cases", "shapes3:7", "--json", lines, "--limit", 0.001]
    assert "--limit needs" in script(*race, "--contenders", "minibatch", status=2)
    script(*race, "--contenders", "kmrt-normal", "--baseline", tmp_path)
    printed = script(*race, "--contenders", "minibatch", "--repeats", 2)

    normal, baseline, peer = read_outcomes(lines)
    rows = np.load(provide("shapes3", tmp_path, quick=True)[0]).astype(float)
    assert (baseline.iterations, baseline.inertia) == (7, pytest.approx(((rows - rows[0]) ** 2).sum()))
    assert (peer.cut_short, peer.inertia, peer.seconds) == (True, None, 0.001 * normal.seconds)
    assert "| shapes3:7 | stopped: no inertia |" in printed and "separate runs" in printed


def test_a_peer_is_set_against_the_fastest_effort_of_the_last_race_that_is_as_good():
    def outcome(contender, seconds, inertia, threads=2, race_began=2):
        return Outcome(Trial("default", "w", contender, threads, race_began=race_began), seconds, 0, 0, inertia=inertia)

    ours = [outcome("kmrt-normal", 9, 90, race_began=1), outcome("kmrt-normal", 2, 100), outcome("kmrt-quick", 1, 104)]
    peers = [outcome("faiss", 3, 104), outcome("superkmeans", 5, 103), outcome("minibatch", 8, 99)]
    printed = report([*ours, *peers, outcome("kmrt-normal", 3.6, 100, threads=1)])
    assert "| w | 2.00 | 1.00 (0.50x), +4.00% | 3.00 (1.50x), +4.00% |" in printed
    assert "| w | **3.00** quick | **2.50** normal | NEITHER |" in printed
    assert printed.endswith("| w | 1.80 |")
