"""Tables as people save them."""

import bz2
import csv
import gzip
import io
import lzma
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from kmrt.data.formats.moving import read_moving
from kmrt.data.formats.text import chunks
from kmrt.data.formats.text.parse import Parser
from kmrt.data.source import Columns
from kmrt.errors import InputError, KmrtError
from tests.data.helpers import ids, opened, saved, values

ROWS = [[1.5, 2], [-3, 4000.25], [5, 6]]
CLEAN = "größe,y\n1.5,2\n-3,4000.25\n5,6\n"
BARE = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

WITH_NAMES = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": EUROPEAN.encode("cp1252"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "aligned": " größe        y\n   1.5 \t      2 \n  -3    4000.25\n\n   5          6",
    "decimal commas": EUROPEAN,
    "quoted decimal commas": 'größe,y\n"1,5",2\n-3,"4000,25"\n5,6\n',
    "thousands points": EUROPEAN.replace("4000", "4.000"),
    "thousands commas": CLEAN.replace("4000.25", '"4,000.25"'),
    "fortran": CLEAN.replace("1.5", "0.15D+01"),
    "thousands apart": EUROPEAN.replace("4000,25", "4\u00a0000,250").replace("1,5", "1,500"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "title": "Report for 2024\n\n" + CLEAN,
    "padded title": "Report;\n;\n" + EUROPEAN,
    "excel hint": "sep=;\n" + EUROPEAN,
    "comments": "# made 1, 2\n" + CLEAN.replace("5,6", "# checked, twice\n5,6"),
    "savetxt": "# seed 42\n# " + CLEAN.replace(",", " "),
    "empty rows": CLEAN.replace("5,6", "\n  \n,\n5,6") + ",\n,\n",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "totals": "n,größe,y\na,1.5,2\nb,-3,4000.25\nc,5,6\nTotal,3.5,4008.25\n",
    "pandas": ",größe,y\n0,1.5,2\n1,-3,4000.25\n2,5,6\n",
    "r": '"größe" "y"\n"1" 1.5 2\n"2" -3 4000.25\n"3" 5 6\n',
    "units": CLEAN.replace("y\n", "y\ncm,cm\n"),
    "groups": "size,\n" + CLEAN,
    "markdown": "| größe | y |\n|---|---|\n| 1.5 | 2 |\n| -3 | 4000.25 |\n| 5 | 6 |\n",
    "export details": "Device,A\nRate,100,Hz\n\n" + CLEAN,
    "joined files": CLEAN.replace("5,6", "größe,y\n5,6"),
    "money": 'größe,y\n$1.50,2 %\n($3.00),"4,000.25 %"\n$5,6 %\n',
    "euros": "größe;y\n1,50 €;2\n3,00- €;4.000,25\n5 €;6\n",
    "hashes": "n,größe,y\n#1,1.5,2\n# a note, with, commas\n#b,-3,4000.25\n# 3,5,6\n",
    "unclosed quote": 'n,größe,y\n"a,1.5,2\nb,-3,4000.25\nc,5,6\n',
    "dashes for units": CLEAN.replace("y\n", "y\n-,-\n"),
    "rare units": CLEAN.replace("y\n", "y\nNTU,dbar\n"),
    "psql": " größe | y\n-------+---\n" + BARE.replace(",", " | ") + "(3 rows)\n",
    "mysql": "+---+---+\n| größe | y |\n+---+---+\n| 1.5 | 2 |\n| -3 | 4000.25 |\n| 5 | 6 |\n+---+---+\n",
    "sqlplus": CLEAN.replace(",", " ") + "\n3 rows selected.\n",
    "footnotes": CLEAN + '\nSource: the census\n"Note: rounded, twice",\n\x1a',
    "a note that is a row": "n,größe,y\na,1.5,2\nNote: b,-3,4000.25\n3 rows,5,6\n",
    "file names": "größe,y,image\n1.5,2,0.png\n-3,4000.25,1.png\n5,6,2.png\n",
    "ids as a spreadsheet shows them": 'größe,y,user_id\n1.5,2,"12,007"\n-3,4000.25,4.5E+15\n5,6,7\n',
    "telephones": "größe,y,contact\n1.5,2,+15550100001\n-3,4000.25,+15550100002\n5,6,+15550100003\n",
    "delimiters after rows alone": "größe,y\n" + BARE.replace("\n", ",,\n"),
    "hive": CLEAN.replace(",", "\x01"),
    "spark": 'n,größe,y\n"say \\"a, b\\"",1.5,2\n"c\\",-3,4000.25\nd,5,6\n',
    "intervals": 'größe,y,bin\n1.5,2,"(0, 2.5]"\n-3,4000.25,"(-5, 0]"\n5,6,"(2.5, 5]"\n',
    "text between": 'größe,note,y\n1.5,"a, b\nc",2\n-3,5" disk,4000.25\n5,x,6\n',
}
WITHOUT_NAMES = {
    "clean": BARE,
    "title": "Three points, of the plane, by hand\n" + BARE,
    "decimal commas": EUROPEAN.partition("\n")[2],
    "aligned decimal commas": "1,5 2,0\n-3,0 4000,25\n5,0 6,0\n",
    "commas in a text column": "1.5\ta,b,c,d\t2\n-3\te,f,g,h\t4000.25\n5\ta,b,c,d\t6\n",
    "a tab, then spaces": "a\t1.5 2\nb\t-3 4000.25\nc\t5 6\n",
    "tabs and spaces": "1.5\t2\n-3 4000.25\n5\t6\n",
    "mostly doubled tabs": "1.5\t\t2\n-3\t\t4000.25\n5\t6\n",
    "doubled tabs": "1.5\t\t2\n-3\t4000.25\n5\t6\n",
    "counts": "3 2\na 1.5 2\nb -3 4000.25\nc 5 6\n",
    "a byte-order mark before cp1252": b"\xef\xbb\xbf1.5,2,a\n-3,4000.25,caf\xe9\n5,6,b\n",
    "a count": "3\n" + BARE,
    "unpaired quotation marks": '" 1.5 2\n"the -3 4000.25\n# 5 6\n',
}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 512)


@pytest.mark.parametrize("form", WITH_NAMES)
def test_a_saved_table_reads_as_the_clean_one(tmp_path, form):
    table = opened(saved(tmp_path / "a.csv", WITH_NAMES[form]))
    assert values(table).tolist() == ROWS and table.columns.names == ["größe", "y"]


@pytest.mark.parametrize("form", WITHOUT_NAMES)
def test_a_table_without_a_header_keeps_its_first_row(tmp_path, form):
    table = opened(saved(tmp_path / "a.data", WITHOUT_NAMES[form]))
    assert values(table).tolist() == ROWS and table.columns.names is None


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n1,234;5\n", {"decimal": ","}, [[1.234, 5]]),
        ("a;b\n1,234;5\n", {"decimal": "."}, [[1234, 5]]),
        ("a;b;c\n1,5;2;1.2\n", {"decimal": ","}, [[1.5, 2, np.nan]]),
        ("a;b\n" + "1;2\n" * 300 + "1,234;5\n", {"decimal": ","}, [[1, 2]] * 300 + [[1.234, 5]]),
        ("a;b\n1.200;5\n950;6\n", {"decimal": ","}, [[1200, 5], [950, 6]]),
        ("a\tb\n1.200\t5\n950\t6\n", {"decimal": ","}, [[1200, 5], [950, 6]]),
        ("a;b\n" + "1;2\n" * 300 + "1.200;5\n", {"decimal": "."}, [[1, 2]] * 300 + [[1.2, 5]]),
        ("400,410,430\n" + "0.5,0.25,1\n" * 3, {"header": True}, [[0.5, 0.25, 1]] * 3),
        ("gene,0,15\n" + "g1,9,3\n" * 3, {"header": True}, [[9, 3]] * 3),
        ("drug,0.5,1,5\n" + "x,0.25,9.75,3.25\n" * 3, {"header": True}, [[0.25, 9.75, 3.25]] * 3),
        ("land,2020\n" + "x,0.5\n" * 3, {"header": True}, [[0.5]] * 3),
        ("12 2\n" + "5 7\n9 1\n" * 6, {"header": True}, [[5, 7], [9, 1]] * 6),
        (CLEAN.replace("größe", "x").encode("utf-16-le"), {"encoding": "utf-16-le"}, ROWS),
        ("0\n" + "0.5\n" * 12, {"header": True}, [[0.5]] * 12),
        ("0,1,2\n" + "1,5,30\n70,0,9\n0,40,2\n" * 4, {"header": True}, [[1, 5, 30], [70, 0, 9], [0, 40, 2]] * 4),
        ("x\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("1,05\n2,25\n", {"decimal": ","}, [[1.05], [2.25]]),
        ("age,10\n1,2\n", {"header": True}, [[1, 2]]),
        ("age,10\n1,2\n", {"header": False}, [[np.nan, 10], [1, 2]]),
        ("0,1,2\n" + "7,7,7\n" * 3, {"header": True}, [[7, 7, 7]] * 3),
        ("0,1\n" + "0.6,0.8\n" * 3, {"header": False}, [[0, 1]] + [[0.6, 0.8]] * 3),
        ("高さ,幅\n1,2\n".encode("cp932"), {"encoding": "cp932"}, [[1, 2]]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_two_readings_get_an_error_that_names_the_option(tmp_path, text, options, expected):
    path = saved(tmp_path / "a.csv", text)
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        opened(path)
    assert np.array_equal(values(opened(path, **options)), expected, equal_nan=True)


@pytest.mark.parametrize("text", ["0,1,2\n" + "0.5,1.5,2.5\n" * 3, "land,2020,2021,2022\n" + "x,0.5,1.5,2.5\n" * 3])
def test_names_that_are_numbers(tmp_path, text):
    assert values(opened(saved(tmp_path / "a.csv", text))).tolist() == [[0.5, 1.5, 2.5]] * 3


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_text(tmp_path, suffix):
    compress = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.get(suffix)
    content = compress(CLEAN.encode()) if compress else pa.compress(CLEAN.encode(), "zstd", asbytes=True)
    assert values(opened(saved(tmp_path / f"a.csv.{suffix}", content))).tolist() == ROWS
    with pytest.raises(InputError, match="cannot read"):
        opened(saved(tmp_path / f"a.csv.{suffix}", content[:-12]))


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
        (("1," * (1 << 20) + "1\n") * 3, "line 1: it has over 1,048,576 columns"),
    ],
    ids=lambda value: value[:24],
)
def test_text_that_is_no_table_is_refused(tmp_path, small_chunks, text, cause):
    with pytest.raises(InputError, match=cause):
        opened(saved(tmp_path / "a.csv", text))


@pytest.mark.parametrize(
    "cell",
    [
        "2 kg",
        "1.2M",
        "<0.01",
        "[0.1, 2]",
        "{1,2}",
        "1 2 3",
        "51.5,-0.1",
        "[[1",
        "3]",
        "7:0.5",
        "'12",
        "102ft",
        "5 sq ft",
        "a:1.5 b:2",
        "[np.float64(1.5), np.float64(2)]",
        "164 127 104",
        "POINT (1.5 2)",
    ],
)
def test_what_is_meant_as_a_number_is_not_quietly_left_out(tmp_path, cell):
    path = saved(tmp_path / "a.csv", "x;y;day;hour\n" + f"1;{cell};2024-01-31;12:30\n" * 2)
    for options in ({}, {"columns": ("x", "y")}):
        with pytest.raises(InputError, match="column 'y': it holds"):
            opened(path, **options)
    assert opened(path, exclude=("y",)).columns.names == ["x"]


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


def test_the_first_accent_may_come_at_any_depth(tmp_path, small_chunks):
    table = opened(saved(tmp_path / "a.csv", b"n,x\n" + b"a,1\n" * 3000 + b"\xe9,1\n"), id_column="n")
    assert ids(table)[-1] == "é" and "cp1252" in table.notes[0]


def test_a_few_numbers_among_many_words_are_words(tmp_path):
    text = "x,title\n" + "".join(f"1,{'w' * (at % 30 > 0)}{at}\n" for at in range(3000))
    assert opened(saved(tmp_path / "a.csv", text)).columns.names == ["x"]


def test_an_accountants_dash_is_zero(tmp_path):
    assert values(opened(saved(tmp_path / "a.csv", "x,y\n $2.50 ,1\n $-   ,2\n"))).tolist() == [[2.5, 1], [0, 2]]


def test_a_comment_is_no_header_over_row_names(tmp_path):
    assert values(opened(saved(tmp_path / "a.csv", "#\na,1\nb,5\n"))).tolist() == [[1], [5]]


def test_a_number_beside_the_word_rows_is_a_row(tmp_path):
    assert values(opened(saved(tmp_path / "a.csv", "x,kind\n3,rows selected\n4,flat\n(2 rows)\n"))).tolist() == [
        [3],
        [4],
    ]


def test_a_damaged_first_row_does_not_change_the_delimiter(tmp_path):
    table = opened(saved(tmp_path / "a.csv", "fat,mean size\n1 %,2,2\n" + "3 %,4\n" * 5))
    assert table.columns.names == ["fat", "mean size"] and values(table)[1:].tolist() == [[3, 4]] * 5


def test_a_very_wide_table_is_read(tmp_path):
    assert values(opened(saved(tmp_path / "a.csv", ("1," * 20_000 + "2\n") * 3))).sum() == 3 * 20_002


def test_a_clusters_file_can_be_clustered_again(tmp_path):
    assert opened(saved(tmp_path / "a.csv", "id,label,distance,x\n0,3,0.5,7\n")).columns.names == ["x"]


@pytest.mark.parametrize("seed", range(8))
def test_both_parsers_agree_with_what_was_written(tmp_path, small_chunks, monkeypatch, seed):
    draw = random.Random(seed)
    delimiter, decimal = [(",", "."), (";", ","), ("\t", "."), (",", ",")][seed % 4]
    words = ["a", "007", "é", "b c", "#1", "NA", 'say "so"', "x,y;z"] + ["two\nlines"] * (seed >= 4)
    names = [draw.choice(words) for _ in range(1500)]
    rows = [[draw.gauss(0, 1) * 10.0 ** draw.randint(-30, 30) for _ in range(2)] for _ in names]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["id", "x", "y"])
    writer.writerows(
        [name, *(repr(x).replace(".", decimal) for x in row)] for name, row in zip(names, rows, strict=True)
    )
    path = saved(tmp_path / "a.csv", text.getvalue())
    for _ in range(2):
        table = opened(path, id_column="id")
        assert values(table).tolist() == rows and ids(table) == names
        monkeypatch.setattr(Parser, "_parse_clean", lambda self, chunk: None)


def test_the_run_says_what_it_did_with_each_column(tmp_path):
    path = saved(tmp_path / "a.csv", ",id,x,shopId,town\u202e,paid,w,\n0,7,1,5,Oslo,2,3,\n")
    table = opened(path, weights="w")
    assert table.account().facts() == [
        ("Lines", "header 1, row 1"),
        ("Columns", "'x', 'paid'"),
        ("Row id", "'id'"),
        ("Weights", "'w'"),
        ("Left out", "1: it is the table's index"),
        ("Left out", "'shopId': it is named like an id"),
        ("Left out", "'town\\u202e': it holds text, such as 'Oslo'"),
        ("Left out", "8: it is empty"),
    ]
    assert ids(table) == ["7"] and table.read(0, 1).weights.tolist() == [3]
    assert values(opened(path, columns=("PAID", "2-3"))).tolist() == [[2, 7, 1]]
    for columns, cause in (
        (("z",), "its columns are"),
        (("0",), "from 1 to 8"),
        (("x", "3"), "twice"),
        (("-x",), "--exclude"),
    ):
        with pytest.raises(InputError, match=cause):
            opened(path, columns=columns)


def test_columns_are_matched_to_those_of_a_model(tmp_path):
    like = opened(saved(tmp_path / "a.csv", "key,x,y,z\n9,1,2,3\n"), columns=("x", "y"), id_column="key").columns
    for text in ("Y,other,x ,key\n2,0,1,9\n", "9,1,2,3\n"):
        table = opened(saved(tmp_path / "b.csv", text), like=like)
        assert values(table).tolist() == [[1, 2]] and ids(table) == ["9"]
    assert values(opened(saved(tmp_path / "b.npy", np.ones((1, 2))), like=like)).tolist() == [[1, 1]]
    with pytest.raises(InputError, match="no column 'y'"):
        opened(saved(tmp_path / "b.csv", "x,z\n1,2\n"), like=like)
    with pytest.raises(InputError, match="the model has 2 columns"):
        opened(saved(tmp_path / "b.csv", "1,2,3\n"), like=like)


def test_text_shards_are_matched_by_name(tmp_path):
    texts = ["", "id,x,y\na,1,2\n", "id,x,y\n", "y;x;id\n4;3;b\n", "c,5,6\nd,7,oops\n"]
    table = opened(*(saved(tmp_path / f"{at}.csv", text) for at, text in enumerate(texts)))
    assert values(table)[:3].tolist() == [[1, 2], [3, 4], [5, 6]] and ids(table) == list("abcd")
    assert table.locate(3, 1).endswith("4.csv, line 2, column 3 ('oops')")


def test_the_first_rows_judge_the_columns_whatever_the_shards(tmp_path):
    table = opened(saved(tmp_path / "1.csv", "x,y\n1,\n"), saved(tmp_path / "2.csv", "x,y\n3,4\n5,6\n"))
    assert np.array_equal(values(table), [[1, np.nan], [3, 4], [5, 6]], equal_nan=True)
    with pytest.raises(InputError, match=r"3\.csv has numbers in column 'z'"):
        opened(tmp_path / "2.csv", saved(tmp_path / "3.csv", "x,z,y\n3,4,5\n"))


def test_a_first_shard_without_a_header_answers_for_the_others(tmp_path):
    rows = "0.5,0.25,0.75\n" * 3
    assert opened(saved(tmp_path / "1.csv", rows), saved(tmp_path / "2.csv", "1,2,3\n" + rows)).n_rows == 7


def test_text_beyond_the_budget_is_parsed_once_into_a_nameless_spool(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1 << 15)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    path = saved(tmp_path / "a.csv", "x,y,w\n" + "".join(f"{at},7,{at}\n" for at in range(1000)) * 600)
    tracemalloc.start()
    table = opened(path, weights="w", memory_bytes=1 << 20)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.unlink()
    assert not table.resident and peak_bytes < 4 << 20 and not list(tmp_path.iterdir())
    assert np.array_equal(values(table, 77_777)[:, 0], np.arange(600_000) % 1000)
    assert table.read(599_998, 600_000).weights.tolist() == [998, 999]


def test_a_spool_that_cannot_be_made_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("kmrt.data.store.spool_folder", lambda: str(tmp_path / "gone"))
    with pytest.raises(KmrtError, match="TMPDIR"):
        opened(saved(tmp_path / "a.csv", CLEAN), memory_bytes=1)


def test_only_the_libraries_that_an_input_needs_are_imported(tmp_path):
    script = """if True:
        import sys
        from pathlib import Path
        from tests.data.helpers import opened, write_result
        folder = Path(sys.argv[1])
        table = opened(folder / "a.npy")
        assert not {"pyarrow", "charset_normalizer"} & set(sys.modules)
        write_result(folder / "1", table, by_cluster=True)
        write_result(folder / "2", opened(folder / "a.csv"), by_cluster=True)
        write_result(folder / "3", opened(folder / "1" / "clusters"))
        assert "pandas" not in sys.modules
    """
    saved(tmp_path / "a.npy", np.ones((3, 2)))
    saved(tmp_path / "a.csv", "id,x\n=a b,1\nc,oops\n")
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parents[3])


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


def test_a_first_row_with_a_gap_is_no_level_under_units_that_repeat(tmp_path):
    table = opened(saved(tmp_path / "t.csv", "a,b,c\ncm,cm,cm\n,2.5,3.5\n4.5,5.5,6.5\n7.5,1.5,9.5\n2.5,0.5,1.5\n"))
    assert (table.n_rows, table.lines["header"]) == (4, 2)
    assert "line 3" in table.locate(0, None)


def test_thousands_commas_do_not_split_aligned_rows_into_a_vector_and_a_number(tmp_path):
    table = opened(saved(tmp_path / "t.txt", "Report\n\n-9.5  4.25  -13,401.5\n1.5  2.5  91,355.75\n3.5  1.5  2,527.5"))
    assert values(table).tolist() == [[-9.5, 4.25, -13401.5], [1.5, 2.5, 91355.75], [3.5, 1.5, 2527.5]]


def test_an_empty_comment_is_no_header_over_rows_that_end_in_a_delimiter(tmp_path):
    table = opened(saved(tmp_path / "t.csv", "#\n15523,\n8227,\n1276,\n-461,\n"))
    assert values(table).tolist() == [[15523], [8227], [1276], [-461]]
