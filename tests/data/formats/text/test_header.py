"""Titles, headers and first rows."""

import numpy as np
import pytest

from kmrt.data.source import Columns
from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values


@pytest.mark.parametrize("text", ["0,1,2\n" + "0.5,1.5,2.5\n" * 3, "land,2020,2021,2022\n" + "x,0.5,1.5,2.5\n" * 3])
def test_names_that_are_numbers(tmp_path, text):
    assert values(opened(saved(tmp_path / "a.csv", text))).tolist() == [[0.5, 1.5, 2.5]] * 3


@pytest.mark.parametrize("first", ["a,pending", "a,1,2,3", "#a,1,2", "a,n/a"])
def test_a_damaged_first_row_is_no_header_or_title(tmp_path, first):
    table = opened(saved(tmp_path / "a.csv", f"n,x\n{first}\nb,1\nc,2\n"))
    assert np.array_equal(values(table), [[np.nan], [1], [2]], equal_nan=True)


@pytest.mark.parametrize("top", ["", "x,y\ncm,cm\n"])
def test_a_first_row_of_gaps_is_no_header(tmp_path, top):
    table = opened(saved(tmp_path / "a.csv", f"{top}#DIV/0!,n/a\n1,2\n"))
    assert np.array_equal(values(table), [[np.nan, np.nan], [1, 2]], equal_nan=True)


def test_header_levels_are_joined_where_names_repeat(tmp_path):
    table = opened(saved(tmp_path / "a.csv", ",a,a,b,b\n,mean,max,mean,max\nregion,,,,\n7,1,2,3,4\n9,5,6,7,8\n"))
    assert table.columns.names == ["a / mean", "a / max", "b / mean", "b / max"] and ids(table) == ["7", "9"]
    earlier = Columns(4, ["a", "a", "b", "b"], None, [1, 2, 3, 4], 5, "", 0)  # as release 809ae9c named them
    assert values(opened(tmp_path / "a.csv", like=earlier)).tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]


def test_a_comment_is_no_header_over_row_names(tmp_path):
    assert values(opened(saved(tmp_path / "a.csv", "#\na,1\nb,5\n"))).tolist() == [[1], [5]]


def test_a_damaged_first_row_does_not_change_the_delimiter(tmp_path):
    table = opened(saved(tmp_path / "a.csv", "fat,mean size\n1 %,2,2\n" + "3 %,4\n" * 5))
    assert table.columns.names == ["fat", "mean size"] and values(table)[1:].tolist() == [[3, 4]] * 5


def test_a_first_row_with_a_gap_is_no_level_under_units_that_repeat(tmp_path):
    table = opened(saved(tmp_path / "t.csv", "a,b,c\ncm,cm,cm\n,2.5,3.5\n4.5,5.5,6.5\n7.5,1.5,9.5\n2.5,0.5,1.5\n"))
    assert (table.n_rows, table.lines["header"]) == (4, 2)
    assert "line 3" in table.locate(0, None)


def test_an_empty_comment_is_no_header_over_rows_that_end_in_a_delimiter(tmp_path):
    table = opened(saved(tmp_path / "t.csv", "#\n15523,\n8227,\n1276,\n-461,\n"))
    assert values(table).tolist() == [[15523], [8227], [1276], [-461]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mass,\n?,\n\n1.2.3.4,\n5,\n6,\n", "line 2: it looks like a row"),
        ("x,y\nn/a,?\n\npending,late\n1,2\n", "line 2: it looks like a row"),
        ("x\npending\n\nlate\n1\n2\n", "line 4: it may be a row under the names on line 1"),
        ("name,x\n\nOslo,pending\nRome,1\n", "line 3: it may be a row under the names on line 1"),
        ("n17,pending\nn5,1\nn240,2\n", "line 1: it may be a row or the header"),
        ("2024-01-31,closed,closed\n2024-02-01,1,2\n", "line 1: it may be a row or the header"),
    ],
    ids=range(6),
)
def test_a_line_with_a_rows_shape_is_not_passed_over(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        opened(saved(tmp_path / "t.csv", text))


def test_the_header_option_settles_a_title_that_looks_like_names(tmp_path):
    table = opened(saved(tmp_path / "t.csv", "Device,A\n\nname,x\nRome,1\n"), header=True)
    assert table.columns.names == ["x"] and table.lines["title"] == 1


def test_a_lone_number_with_a_unit_is_no_line_of_units(tmp_path):
    assert opened(saved(tmp_path / "t.csv", "speed\n3.5 m/s\n1\n2\n")).n_rows == 3


def test_the_header_option_does_not_take_a_row_for_names_that_are_too_few(tmp_path):
    with pytest.raises(InputError, match="line 1: it has 3 names, but the rows have 4"):
        opened(saved(tmp_path / "t.csv", "a,b,c\n1.5,2,3,4\n5.5,6,7,8\n"), header=True)


def test_a_comment_below_the_header_does_not_name_the_index(tmp_path):
    table = opened(saved(tmp_path / "a.txt", '"" x y z\n# new day, new meter\n17 1.5 2 3\n4 2.5 1 0\n'))
    assert table.columns.names == ["x", "y", "z"] and table.account().lines["comment"] == 1


@pytest.mark.parametrize("top", ["Report\n", "Survey of the northern plots\n# checked by hand\n"])
def test_a_title_right_above_the_header_is_not_the_header_of_r(tmp_path, top):
    table = opened(saved(tmp_path / "t.csv", top + "city,mass\nOslo,1.5\nBern,2.5\nRome,3.5\n"))
    assert values(table).tolist() == [[1.5], [2.5], [3.5]]
    assert (table.account().used, table.account().lines["title"]) == (["mass"], 1)


def test_a_name_like_an_id_shows_that_a_line_is_not_one_of_units(tmp_path):
    table = opened(saved(tmp_path / "t.csv", "Sites, by size\nCustomer No,year\n92436,2001\n92744,2004\n93135,2002\n"))
    with pytest.raises(InputError, match="line 2"):
        table.require_finite()


@pytest.mark.parametrize(("names", "units", "start"), [("w", "cm", "{}"), ("name", "", "n{}")])
@pytest.mark.parametrize("end", ["", "|"])
def test_a_first_row_with_a_gap_under_units_that_repeat_is_a_row(tmp_path, names, units, start, end):
    lines = [f"{names}|x|y|z", f"{units}|cm|cm|cm", "|9.5|1.5|4.5"]
    lines += [f"{start.format(at * 7 % 11)}|{at}.5|{9 - at}.5|{at % 3}.5" for at in range(8)]
    table = opened(saved(tmp_path / "t.csv", "".join(f"{line}{end}\n" for line in lines)))
    assert table.n_rows == 9 and values(table)[0, -3:].tolist() == [9.5, 1.5, 4.5]


@pytest.mark.parametrize("first", ["Wien\tn.d.\tn.d.", "Wien\tBDL\tfailed", "Wien n.d. n.d."])
def test_a_first_row_of_words_does_not_make_a_title_of_a_header_over_row_names(tmp_path, first):
    text = f"s1\ts2\n{first}\nOslo\t1.5\t2.5\nBern\t3.5\t1.2\nRome\t2.1\t4.4\n".replace("\t", first[4])
    with pytest.raises(InputError, match="line 2"):
        opened(saved(tmp_path / "t.csv", text)).require_finite()


@pytest.mark.parametrize("units", [",°C,m/s,index", "No.,°C,m/s,-", ",time,number,%"])
def test_a_unit_may_be_named_like_an_id(tmp_path, units):
    table = opened(saved(tmp_path / "t.csv", f"Site,Temp,Wind,UV\n{units}\nOslo,5.1,3.2,1.5\nBern,6.1,2.2,2.5\n"))
    assert values(table).tolist() == [[5.1, 3.2, 1.5], [6.1, 2.2, 2.5]]


def test_a_rising_first_column_under_a_title_is_not_dropped_as_row_numbers(tmp_path):
    path = saved(tmp_path / "t.csv", "Spectrum\n400,0.12\n405,0.19\n410,0.15\n")
    with pytest.raises(InputError, match="line 1: it may be a title"):
        opened(path)
    assert values(opened(path, header=False)).tolist() == [[400, 0.12], [405, 0.19], [410, 0.15]]


def test_years_with_no_label_under_the_names_are_a_level(tmp_path):
    table = opened(saved(tmp_path / "t.csv", ",mass,height\n,2020,2020\nOslo,1.5,2.5\nBern,3.5,1.2\n"))
    assert table.columns.names == ["mass", "height"] and values(table).tolist() == [[1.5, 2.5], [3.5, 1.2]]


def test_round_numbers_with_no_label_under_units_are_a_question(tmp_path):
    rows = "Oslo,1.5,2.5,3.1\nBern,3.5,1.2,2.2\nRome,2.1,4.4,0.3\n"
    with pytest.raises(InputError, match="line 3: it may be a row with no label"):
        opened(saved(tmp_path / "t.csv", f"name,x,y,z\n,cm,cm,cm\n,10,20,30\n{rows}"))
