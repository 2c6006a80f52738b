"""Every line is accounted for, and a bad one is named."""

import numpy as np
import pandas as pd
import pytest

from kmrt.data.formats.text import chunks
from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("1,n/a", "line 5003, column 'y' ('n/a')"),
        ("1,about 3", "line 5003, column 'y' ('about 3')"),
        ("1,", "line 5003, column 'y' (empty)"),
        ("1,#####", "line 5003, column 'y' ('#####')"),
        ("#####,#####", "line 5003, column 'y' ('#####')"),
        ("1,26%", "line 5003, column 'y' ('26%')"),
        ("1,true", "line 5003, column 'y' ('true')"),
        ("1", "line 5003 (it has 1 fields, not 2)"),
        ("1,2,3", "line 5003 (it has 3 fields, not 2)"),
    ],
)
def test_stray_text_is_an_invalid_cell_with_a_place(tmp_path, small_chunks, line, place):
    table = opened(saved(tmp_path / "a.csv", "x,y\r\n\r\n" + "1,2\r\n" * 5000 + line + "\r\n3,4\r\n"))
    assert np.flatnonzero(np.isnan(values(table)[:, 1])).tolist() == [5000] and table.n_rows == 5002
    assert table.locate(5000, 1).endswith(f"a.csv, {place}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("x,y\na,b\n", "no table of numbers"),
        ("x,y,n\n" + "1,2,a\n" * 3000 + '1,2,"a\n' + "1,2,a\n" * 9 + '1,2,b"\n', "line 3002: a quotation mark"),
        ("x,y\n" + "1,\n" * 3000 + "1,2\n", "line 3002: column 'y' has numbers"),
        ("x,y\n" + "1,pending\n" * 3000 + "1,2\n", "line 3002: column 'y' has numbers"),
        (
            "x,y\n" + "".join(f"1,w{at}\n" for at in range(300)) + "".join(f"1,{at}\n" for at in range(300)),
            "has numbers",
        ),
        (
            "x,y\n" + "".join(f"1,{'w' * (not 900 < at < 990)}{at}\n" for at in range(3000)),
            r"line 9\d\d: column 'y' has numbers",
        ),
        ("x,y\n" + "1,\n" * 300 + "".join(f"1,{at} kg\n" for at in range(300)), "column 'y' has numbers"),
        ("".join(f"{at % 250},1.5,2\n" for at in range(900)), "column 1 stops counting"),
        ("4 2\na 1.5 2\nb 3 4\n", "line 1: it announces 4 rows, but 2 follow"),
        ("id,x,y\n1,2,5,3,5\n2,4,5,6,5\n", "line 1: it has 3 names, but the rows have 5"),
        ("n,x\nTotal,20\n" + "a,2\n" * 10, "line 2: it holds the totals"),
        ("n,x\n" + "a,2\n" * 10 + "Total,33\n", "line 12: it is labelled like a line of totals"),
        ("n,x\n" + "a,2\n" * 10 + "median,2\n", "line 12: it is labelled like a line of totals"),
        ("n,x\n" + "a,2\n" * 10 + "Max,2\n", "line 12: it is labelled like a line of totals"),
        (("1," * (1 << 20) + "1\n") * 3, "line 1: it has over 1,048,576 columns"),
    ],
    ids=lambda value: value[:24],
)
def test_text_that_is_no_table_is_refused(tmp_path, small_chunks, text, cause):
    with pytest.raises(InputError, match=cause):
        opened(saved(tmp_path / "a.csv", text))


def test_every_line_is_accounted_for(tmp_path, small_chunks):
    rows = "".join(f"n{at},{at % 7}.5,2\n" for at in range(70))
    text = f'Report\n\n# made today\nn,x,y\n{rows}North Total,245,140\n\n# later\n"a\nb",1,oops\nc,3,4\nTotal,249,144\n'
    table = opened(saved(tmp_path / "a.csv", text + "Average,3.46,2.03\nSD,2,0.2\n"))
    kinds = {"row": 72, "total": 4, "blank": 2, "comment": 2, "title": 1, "header": 1, "continued": 1}
    assert table.account().lines == kinds and ids(table)[-3:] == ["n69", "a\nb", "c"]
    assert table.locate(70, 1).endswith("line 78, column 'y' ('oops')")


def test_a_last_line_of_exact_sums_needs_no_label(tmp_path):
    assert opened(saved(tmp_path / "a.csv", "x,y\n" + "1.5,2\n" * 20 + "30,40\n")).n_rows == 20
    assert opened(saved(tmp_path / "a.csv", "x,y\n" + "1.5,2\n" * 20 + "30,41\n")).n_rows == 21


@pytest.mark.parametrize("summary", [pd.DataFrame.describe, lambda frame: frame.agg(["min", "max", "median"])])
def test_statistics_below_the_table_are_no_rows(tmp_path, summary):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    table = opened(saved(tmp_path / "a.csv", pd.concat([frame, summary(frame)]).to_csv()))
    assert np.array_equal(values(table), frame) and table.account().lines["total"] == len(summary(frame))


@pytest.mark.parametrize("label", ["Standard", "N", "25%"])
def test_the_group_below_a_subtotal_is_no_statistic(tmp_path, label):
    text = "plan,x,y\n" + "Basic,1.5,2\n" * 10 + "Basic Total,15,20\n" + f"{label},2.5,7\n" * 3
    assert opened(saved(tmp_path / "a.csv", text)).n_rows == 13


def test_a_row_may_be_labelled_like_a_statistic(tmp_path):
    rows = "".join(f"{('Mean', 'Median', 'max')[at % 3]},{at % 3}.5,{at % 3 * 9}\n" for at in range(30))
    assert opened(saved(tmp_path / "a.csv", f"n,x,y\n{rows}Max,1.5,6\n")).n_rows == 31


@pytest.mark.parametrize("header", ["0,1,2", "2019,2020,2021"])
def test_joined_files_repeat_a_header_of_numbers(tmp_path, header):
    rows = np.random.default_rng(0).normal(50, 5, (30, 3))
    part = f"{header}\n" + "".join(f"{x},{y},{z}\n" for x, y, z in rows)
    assert np.array_equal(values(opened(saved(tmp_path / "a.csv", 2 * part))), np.tile(rows, (2, 1)))


def test_a_row_may_equal_a_header_that_the_user_vouched_for(tmp_path):
    assert opened(saved(tmp_path / "a.csv", "0,1\n1,1\n0,1\n"), header=True).n_rows == 2


def test_a_number_beside_the_word_rows_is_a_row(tmp_path):
    assert values(opened(saved(tmp_path / "a.csv", "x,kind\n3,rows selected\n4,flat\n(2 rows)\n"))).tolist() == [
        [3],
        [4],
    ]


@pytest.mark.parametrize("cell", ["True", "12.75"])
def test_a_last_row_that_equals_the_sum_by_chance_is_a_row(tmp_path, cell):
    assert opened(saved(tmp_path / "a.csv", "x\n" + "0\n" * 9 + f"{cell}\n0\n{cell}\n")).n_rows == 12


def test_an_overlong_line_is_named(tmp_path, small_chunks, monkeypatch):
    monkeypatch.setattr(chunks, "MOST_LINE_BYTES", 1 << 15)
    with pytest.raises(InputError, match="line 9002: a line or a quoted field goes on"):
        opened(saved(tmp_path / "a.csv", "x,y\n" + "1,2\n" * 9000 + "1" * 99_000))


def test_a_table_with_nothing_to_cluster_is_refused_by_line(tmp_path):
    with pytest.raises(InputError, match="from line 2, has no column of numbers"):
        opened(saved(tmp_path / "a.csv", "id,zip\n1,90210\n"))
