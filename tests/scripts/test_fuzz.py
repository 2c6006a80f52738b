"""The first seeds of the campaigns against the text reader and the wire's decoder."""

import pytest

from scripts.faults.fuzz import SUBJECTS
from scripts.faults.tables import check_table

CHECKS = SUBJECTS["text"] | SUBJECTS["wire"]


def test_a_random_table_is_read_as_itself_or_refused_by_line(tmp_path):
    outcomes = [check_table(seed, tmp_path) for seed in range(80)]
    assert "refused" not in outcomes and outcomes.count("read") > 70


@pytest.mark.parametrize("name", CHECKS)
def test_a_mutation_changes_nothing_else(tmp_path, name):
    assert len({CHECKS[name](seed, tmp_path) for seed in range(50)}) == 2  # some are refused, and some pass
