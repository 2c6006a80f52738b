"""The moving-points file."""

import pytest

from kmrt.data.formats.moving import read_moving
from kmrt.errors import InputError
from tests.data.helpers import saved, values

MOVING = "3 2 0.3 0.1 200.000000 7.5\n0 0 1 1\n1 2 3 4\n-5.5 6 7 8\n"


@pytest.mark.parametrize(
    "text",
    [
        MOVING,
        MOVING.replace(" ", "\t").replace("\n", "\r\n"),
        "\n" + MOVING.replace(" ", "   ").replace("\n", " \n\n "),
        MOVING.replace(" ", ","),
        MOVING.replace(".", ","),
        MOVING.replace(" ", ";").replace(".", ","),
        MOVING.encode("utf-16"),
        "# three points\nN, K, T, dT, LIMIT, QM\n" + MOVING.replace(" ", ", "),
    ],
    ids=range(8),
)
def test_moving_points(tmp_path, text):
    found = read_moving(str(saved(tmp_path / "input.txt", text)))
    assert (found.k, found.end, found.step, found.limit, found.quality) == (2, 0.3, 0.1, 200, 7.5)
    assert values(found.points).tolist() == [[0, 0, 1, 1], [1, 2, 3, 4], [-5.5, 6, 7, 8]]


def test_moving_points_may_have_decimal_commas_under_a_line_of_whole_numbers(tmp_path):
    found = read_moving(str(saved(tmp_path / "input.txt", "2 2 3 1 200 7\n1,250 0\n2,500 1\n")))
    assert values(found.points).tolist() == [[1.25, 0], [2.5, 1]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("3 2 0.3", "4 2 0.3", "line 1: N is 4, but 3 points"),
        ("3 2 0.3", "3 2.5 0.3", "line 1: K must be a whole"),
        (" 7.5", "", "line 1: expected the 6"),
        ("0 0 1 1", "0 0 1", "line 2: 3 fields"),
        ("1 2 3 4", "1 2 3", "line 3 .it has 3 fields"),
        ("1 2 3 4", "1 two 3 4", "line 3, column 2"),
        (MOVING, "", "is empty"),
    ],
)
def test_a_bad_moving_points_file_is_refused_by_line(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read_moving(str(saved(tmp_path / "input.txt", MOVING.replace(old, new))))
