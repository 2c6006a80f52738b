import pytest


@pytest.mark.long
def test_a_job_keeps_to_the_least_memory_that_it_accepts_and_needs_most_of_it(script):
    row = script("benchmarks.memory", "--jobs", "small").splitlines()[-1]
    least, peak = (int(cell.replace(",", "")) for cell in row.strip("| ").split("|")[-2:])
    assert least / 2 < peak <= least
