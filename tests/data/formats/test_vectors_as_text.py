"""A vector that is written in a cell of text is read as if it were stored as a list."""

import numpy as np
import pandas as pd
import pytest

from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values

ROWS = np.random.default_rng(0).normal(size=(30, 24)).round(4)
NAMES = [f"# Part {at}" for at in range(30)]
SPELLINGS = {
    "list": lambda row: str(row.tolist()),
    "numpy": str,
    "numpy scalars": lambda row: str(list(row)),
    "postgresql": lambda row: "{" + ",".join(map(str, row)) + "}",
    "tuple": lambda row: str(tuple(row.tolist())),
    "one row of a matrix": lambda row: str([row.tolist()]),
}


@pytest.fixture(params=["csv", "parquet"])
def write(request, tmp_path):
    def write(**columns):
        getattr(pd.DataFrame(columns), f"to_{request.param}")(path := tmp_path / f"a.{request.param}", index=False)
        return path

    return write


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_vectors_are_the_features(write, spelling):
    table = opened(write(title=NAMES, v=list(map(SPELLINGS[spelling], ROWS)), w=ROWS[:, 0] ** 2, n=3), weights="w")
    assert np.array_equal(values(table), ROWS) and ids(table) == NAMES and table.columns.vector == "v"
    assert np.array_equal(table.read(0, 30).weights, ROWS[:, 0] ** 2)


@pytest.mark.parametrize("cell", [None, "[1, 2]", "[1, oops, 3]", "[1, 2, 3", "1 2 3", "{1,NULL,3}"])
def test_a_bad_vector_spoils_its_own_row_alone(write, cell):
    table = opened(write(kind="a", v=["[1, 2, 3]"] * 9 + [cell, "[4, 5, 6]"]))
    assert np.isnan(values(table)).any(axis=1).tolist() == [False] * 9 + [True, False]
    assert values(table)[10].tolist() == [4, 5, 6] and "column 'v'" in table.locate(9, 1)


def test_a_line_that_is_parsed_by_itself_gives_the_same_vector(tmp_path):
    table = opened(saved(tmp_path / "a.csv", 'n,v\n# a,"[1, 2]"\n# a note\nb,"[3, 4]"\n'))
    assert values(table).tolist() == [[1, 2], [3, 4]] and table.lines["comment"] == 1


def test_a_short_vector_beside_other_numbers_is_a_question(write):
    with pytest.raises(InputError, match=r"column 'place': it holds vectors of 2.*--columns.*--exclude"):
        opened(path := write(x=[1.5, 2], place=["(51.5, -0.1)", "(48.9, 2.4)"]))
    assert values(opened(path, columns=("place",))).tolist() == [[51.5, -0.1], [48.9, 2.4]]


def test_vectors_that_numpy_has_shortened_are_refused(write):
    with pytest.raises(InputError, match="NumPy has left numbers out"):
        opened(write(kind="a", v=[str(np.arange(1536) / 7)] * 3))


@pytest.mark.parametrize("others", [{}, {"text": "Two lines,\nand 3 words"}])
@pytest.mark.parametrize("index", [False, True])
def test_numpys_vectors_of_many_lines_may_go_on_past_the_head_of_the_file(tmp_path, monkeypatch, others, index):
    monkeypatch.setattr("kmrt.data.formats.text.chunks.HEAD_BYTES", 4000)
    rows = np.tile(ROWS, 6)
    pd.DataFrame(others | {"v": list(rows)}).to_csv(tmp_path / "a.csv", index=index)
    assert np.array_equal(values(table := opened(tmp_path / "a.csv")), rows) and table.columns.vector == "v"
