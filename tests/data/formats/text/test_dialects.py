"""Tables as people save them."""

import bz2
import csv
import gzip
import io
import lzma
import random

import numpy as np
import pyarrow as pa
import pytest

from kmrt.data.formats.text.parse import Parser
from kmrt.errors import InputError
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


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_text(tmp_path, suffix):
    compress = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.get(suffix)
    content = compress(CLEAN.encode()) if compress else pa.compress(CLEAN.encode(), "zstd", asbytes=True)
    assert values(opened(saved(tmp_path / f"a.csv.{suffix}", content))).tolist() == ROWS
    with pytest.raises(InputError, match="cannot read"):
        opened(saved(tmp_path / f"a.csv.{suffix}", content[:-12]))


def test_the_first_accent_may_come_at_any_depth(tmp_path, small_chunks):
    table = opened(saved(tmp_path / "a.csv", b"n,x\n" + b"a,1\n" * 3000 + b"\xe9,1\n"), id_column="n")
    assert ids(table)[-1] == "é" and "cp1252" in table.notes[0]


def test_an_accountants_dash_is_zero(tmp_path):
    assert values(opened(saved(tmp_path / "a.csv", "x,y\n $2.50 ,1\n $-   ,2\n"))).tolist() == [[2.5, 1], [0, 2]]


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
        monkeypatch.setattr(Parser, "_parse_clean", lambda *_: None)


def test_thousands_commas_do_not_split_aligned_rows_into_a_vector_and_a_number(tmp_path):
    table = opened(saved(tmp_path / "t.txt", "Report\n\n-9.5  4.25  -13,401.5\n1.5  2.5  91,355.75\n3.5  1.5  2,527.5"))
    assert values(table).tolist() == [[-9.5, 4.25, -13401.5], [1.5, 2.5, 91355.75], [3.5, 1.5, 2527.5]]


def stores(header):
    rows = np.random.default_rng(0).normal(size=(20, 30)).round(3)
    return rows, header + "".join(f"Store {at},{','.join(map(str, row))}\n" for at, row in enumerate(rows))


@pytest.mark.parametrize("name", ["c{}", "V{}.1"])
def test_numbered_names_show_that_a_space_in_an_id_is_no_delimiter(tmp_path, name):
    rows, text = stores(",".join(["name", *map(name.format, range(30))]) + "\n")
    assert np.array_equal(values(opened(saved(tmp_path / "t.csv", text))), rows)


def test_rows_that_split_at_commas_or_at_spaces_are_a_question(tmp_path):
    rows, text = stores("")
    with pytest.raises(InputError, match="line 1: its cells may end at ',' or at spaces; say which with --delimiter"):
        opened(path := saved(tmp_path / "t.csv", text))
    assert np.array_equal(values(opened(path, delimiter=",")), rows)


@pytest.mark.parametrize("line", ["{name},{a}", "{a},{name},{b}", "{a},{b},{c},{name}"])
def test_the_default_names_of_pandas_beside_a_column_of_text_are_a_question(tmp_path, line):
    rows = np.random.default_rng(0).integers(1, 900, (20, 3))
    lines = [line.format(name="Ann Lee", a=a, b=b, c=c) for a, b, c in rows]
    path = saved(tmp_path / "t.csv", "\n".join([line.format(name="name", a=0, b=1, c=2), *lines]))
    with pytest.raises(InputError, match="line 1: it may be a row or the header"):
        opened(path)
    assert np.array_equal(values(opened(path, header=True)), rows[:, : line.count(",")])


def test_the_header_of_a_pandas_series_is_a_question_though_a_row_holds_0_too(tmp_path):
    text = "city,0\n" + "".join(f"{letter}town,{at % 5}\n" for at, letter in enumerate("ABCDEFGHIJKL"))
    with pytest.raises(InputError, match="line 1: it may be a row or the header"):
        opened(saved(tmp_path / "t.csv", text))


@pytest.mark.parametrize("between", ["# see page 12 of the log\n", "-, -\n", "\n"])
@pytest.mark.parametrize("name", ["n{}", "Store {}"])
def test_a_space_after_a_comma_is_no_delimiter_whatever_lies_below_the_header(tmp_path, between, name):
    names = [name.format(at) for at in (2038, 533, 3893, 2932)]
    text = "name, lipid\n" + between + "".join(f"{each}, {at}.5\n" for at, each in enumerate(names))
    table = opened(saved(tmp_path / "t.csv", text))
    assert values(table)[-4:].tolist() == [[0.5], [1.5], [2.5], [3.5]] and ids(table)[-4:] == names


@pytest.mark.parametrize(("header", "start"), [("share", ""), ("name, share", "#{}, ")])
def test_a_stray_cell_does_not_part_percentages_from_their_sign(tmp_path, header, start):
    cells = ["#DIV/0!", "about 3", *(f"{at}.5 %" for at in range(10))]
    text = "\n".join([header, *(start.format(at + 70) + cell for at, cell in enumerate(cells))])
    found = values(opened(saved(tmp_path / "t.csv", text)))
    assert np.array_equal(found.ravel(), [np.nan, np.nan, *np.arange(10) + 0.5], equal_nan=True)


def test_one_stray_tab_does_not_make_comments_of_rows_whose_ids_begin_with_a_hash(tmp_path):
    lines = [f"#{at + 500}, {at}.5, {at}.25" for at in range(20)]
    lines[7] = "507, 7.\t25"
    with pytest.raises(InputError, match="line 9"):
        opened(saved(tmp_path / "t.csv", "\n".join(["name, x, y", *lines]))).require_finite()


@pytest.mark.parametrize("top", ["Report\n", "Report\n\n", "Report\n\n# checked by hand\n"])
def test_a_title_that_may_be_a_header_over_row_numbers_is_a_question(tmp_path, top):
    path = saved(tmp_path / "t.txt", top + "8  28.5\n10  36.5\n16  146.5\n5  98.5\n")
    with pytest.raises(InputError, match="line 1: it may be a title, or a header with no name for row numbers"):
        opened(path)
    assert values(opened(path, header=False)).tolist() == [[8, 28.5], [10, 36.5], [16, 146.5], [5, 98.5]]
    assert values(opened(path, header=True)).tolist() == [[28.5], [36.5], [146.5], [98.5]]


@pytest.mark.parametrize("header", ['"mass"', "    mass"])
def test_a_quoted_or_indented_header_over_shuffled_row_numbers_is_no_question(tmp_path, header):
    table = opened(saved(tmp_path / "t.txt", header + "\n8  28.5\n10  36.5\n16  146.5\n5  98.5\n"))
    assert values(table).tolist() == [[28.5], [36.5], [146.5], [98.5]]


def test_a_title_with_a_comma_over_thousands_between_spaces_is_a_question(tmp_path):
    path = saved(
        tmp_path / "t.txt",
        "All the sites, by size\n24,073.5 1.5 True\n4,108.5 2.5 False\n865.5 3.5 True\n1,871.5 4 True\n",
    )
    with pytest.raises(InputError, match="line 2: its cells may end at ',' or at spaces"):
        opened(path)
    assert values(opened(path, delimiter="space"))[:, 0].tolist() == [24073.5, 4108.5, 865.5, 1871.5]


@pytest.mark.parametrize(
    ("top", "rows", "expected"),
    [
        ("Last First Salary", ["Smith, John  $52,300.50", "Jones, Mary  $61,750.00"], [[52300.5], [61750]]),
        ("Name Vorname Gewicht", ["Meier, Hans  71,5", "Koch, Eva  58,2"], [[71.5], [58.2]]),
        ("Ort   Gewicht", ["Oslo    51,16", "Bergen   9,25"], [[51.16], [9.25]]),
        ("Ort Gewicht Preis", ["Oslo 51,16 3,5", "Bern 93,97 4,25"], [[51.16, 3.5], [93.97, 4.25]]),
        ("Sales by store region\n# price,address", ["5.5,Unit 8 Block 400", "9.5,Unit 5 Block 405"], [[5.5], [9.5]]),
        ("date,sales", ["1 Jan 2024,10", "2 Jan 2024,17"], [[10], [17]]),
        ("model,price", ["iPhone 13 128,699.99", "Pixel 7 256,549.99"], [[699.99], [549.99]]),
        ("Monthly sales report\n# date,sales", ["1 Jan 2024,21", "2 Jan 2024,17"], [[21], [17]]),
    ],
)
def test_the_header_chooses_between_commas_and_spaces(tmp_path, top, rows, expected):
    assert values(opened(saved(tmp_path / "t.csv", "\n".join([top, *rows * 2])))).tolist() == expected * 2


@pytest.mark.parametrize(
    "text",
    [
        "Sales by store region\n51.16\t1 Jan 2024\n93.97\t2 Jan 2024\n",
        "Sales by store region\n31 Main St, 21\n9 Main St, 17\n",
        "1 Jan 2024,21\n2 Jan 2024,17\n",
        "Sales by store region\n51.16,Unit 8 Block 400\n93.97,Unit 5 Block 405\n",
        "Monthly sales report\n27,21 Main St,\n82,13 Main St,\n",
        "Messung, Montag\n# Ort Gewicht\nOslo 51,16\nBern 93,97\nRome 82,11\n",
    ],
)
def test_without_a_header_spaces_may_be_the_delimiter_or_part_of_a_label(tmp_path, text):
    with pytest.raises(InputError, match=r"--delimiter (','|tab) or --delimiter space"):
        opened(saved(tmp_path / "t.csv", text))


@pytest.mark.parametrize(
    ("text", "by_commas", "by_spaces"),
    [
        ("Monthly report\nStore 3,21\nStore 4,17\n", [21, 17], [3.21, 4.17]),
        ("Monthly report\nStore 3,220.75\nStore 4,861.5\n", [220.75, 861.5], [3220.75, 4861.5]),
        ("Monthly sales report\n27,21 Main St\n82,13 Main St\n", [27, 82], [27.21, 82.13]),
    ],
)
def test_a_title_of_as_many_words_as_the_rows_does_not_choose_spaces(tmp_path, text, by_commas, by_spaces):
    path = saved(tmp_path / "t.csv", text)
    with pytest.raises(InputError, match="line 2: its cells may end at ',' or at spaces"):
        opened(path)
    assert values(opened(path, delimiter=",")).ravel().tolist() == by_commas
    assert values(opened(path, delimiter="space")).ravel().tolist() == by_spaces


def test_a_stray_tab_does_not_make_comments_of_rows_between_spaces(tmp_path):
    rows = [f"#{at} {at}.5{chr(9) if at == 5 else ' '}2.5" for at in range(8)]
    assert values(opened(saved(tmp_path / "t.txt", "\n".join(rows)))).tolist() == [[at + 0.5, 2.5] for at in range(8)]


def test_many_settings_in_comments_do_not_outweigh_a_short_table(tmp_path):
    text = "".join(f"#gain{at}\t1.5\n" for at in range(10)) + "x,y\n1,2\n3,4\n5,6\n"
    assert values(opened(saved(tmp_path / "t.csv", text))).tolist() == [[1, 2], [3, 4], [5, 6]]
