import json

import numpy as np
import pytest

from tests import oracle


def test_a_quick_race_gives_both_contenders_the_same_job(script, tmp_path):
    lines = tmp_path / "outcomes.jsonl"
    race = ["--quick", "--workloads", "shapes3", "--contenders", "kmrt", "scikit-learn", "--warm-up"]
    printed = script("benchmarks.iterations", *race, "--json", lines)
    assert script("benchmarks.report", lines) in printed

    from scripts.benchmarks.workloads import provide

    rows, start = (np.load(path) for path in provide("shapes3", tmp_path, quick=True))
    inertia = oracle.nearest(rows, oracle.lloyd(rows, start, 5)[0])[1].sum()
    outcomes = [json.loads(line) for line in lines.read_text().splitlines()]
    assert [outcome["inertia"] for outcome in outcomes] == pytest.approx([inertia, inertia], rel=1e-4)


def test_the_report_counts_a_stopped_peer_at_its_limit_and_tells_of_too_much_memory(script):
    from scripts.benchmarks.contenders import Outcome, Trial
    from scripts.benchmarks.report import report

    def outcome(contender, seconds, extra_mib=0, **more):
        return Outcome(Trial("fit", "w", contender, "", "", 1, 2), seconds, 200 << 20, extra_mib << 20, **more)

    peers = [outcome("faiss", 6), outcome("faiss", 10), outcome("scikit-learn", 6, 300, cut_short=True)]
    assert "| w | 2.00 | 8.00 | > 6.00 | **3.00** |" in report([outcome("kmrt", 2), *peers])
    assert "356: met" in report([outcome("kmrt", 2, 356), *peers])
    assert "356: MISSED" in report([outcome("kmrt", 2, 357), *peers])
