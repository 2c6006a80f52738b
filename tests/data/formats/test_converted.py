"""Workbooks and ARFF, which are read by the rules for text."""

import datetime
import gzip
import io
import re
import struct
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from openpyxl.utils import get_column_letter

from kmrt.data.files import InputFile
from kmrt.data.formats.converted.extents import check_extents
from kmrt.errors import InputError
from tests.data.helpers import ids, opened, saved, values

ROWS = [[1.5, 2], [-3, 4000.25], [1e-30, 0.1 + 0.25]]
TABLE = [["Customer No", "x", "y"], *([at, *row] for at, row in zip((7, 5, 9), ROWS, strict=True))]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_a_workbook_that_pandas_wrote(tmp_path, name):
    frame = pd.DataFrame(TABLE[1:], columns=TABLE[0]).assign(day=datetime.datetime(2024, 1, 31), member=True)
    frame.to_excel(path := tmp_path / name, startrow=2, startcol=1)
    table = opened(path.rename(tmp_path / "export"))
    assert values(table).tolist() == [[*row, 1] for row in ROWS] and ids(table) == ["7", "5", "9"]
    with pytest.raises(InputError, match="is damaged or cut short"):
        opened(saved(path, (tmp_path / "export").read_bytes()[:-200]))


def test_a_report_is_read_by_the_rules_for_text(tmp_path):
    notes = ['say "so", null', "v1.0,\n[a],[b]", "C:\\"]
    rows = [[*row, note] for row, note in zip(TABLE, ["note", *notes], strict=True)]
    rows[1:1] = [[None, "cm", "kg"]]
    rows += [["Total", -1.5, 4002.6], [], [3, "#DIV/0!", "#N/A"]]
    table = opened(workbook(tmp_path / "a.xlsx", Data=[[], ["Sales, 2024"], [], *rows]))
    assert values(table)[:3].tolist() == ROWS and table.columns.names == ["x", "y"]
    assert table.account().lines == {"row": 4, "blank": 3, "header": 2, "title": 1, "total": 1}
    assert table.locate(3, 0).endswith("a.xlsx, sheet 'Data', line 11, column 'x' ('#DIV/0!')")
    assert next(table.cells(0, [3]))[0].to_pylist() == [notes[0], notes[1].replace("\n", " "), notes[2], ""]


def test_sheets_with_numbers_are_listed(tmp_path):
    path = workbook(tmp_path / "a.xlsx", About=[["Read me"]], Hidden=[[1]], North=TABLE)
    assert opened(path).account().notes == ["The sheet is 'North'"] and opened(path, sheet="hidden").n_rows == 1
    with pytest.raises(InputError, match=r"2 sheets: 'North' \(4 rows\), 'South' \(2 rows\); choose one with --sheet"):
        opened(workbook(path, North=TABLE, South=TABLE[:2]))
    assert values(opened(path, sheet="South")).tolist() == ROWS[:1]


def test_numbers_typed_with_a_comma_leave_true_numbers_alone(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=[["x", "y"], ["1,5", 1.234], ["2,5", 0.5]])
    with pytest.raises(InputError, match="--decimal"):
        opened(path)
    assert values(opened(path, decimal=",")).tolist() == [[1.5, 1.234], [2.5, 0.5]]


def test_a_stray_cell_in_the_far_corner_is_refused_before_it_takes_the_memory(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", Data=TABLE))
    book["Data"]["XFD1048576"].number_format = "0.00"
    book.save(path)
    assert values(opened(path)).tolist() == ROWS
    book["Data"]["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InputError, match="over 20,000,000 empty cells"):
        opened(path)


def xlsx_with(row, column):
    """It states no extent, as some libraries write it."""
    cells = f'<row><c r="A1"><v>1</v></c></row><row><c t="n" r="{get_column_letter(column)}{row}"><v>2</v></c></row>'
    return zipped({"xl/worksheets/sheet1.xml": f"<sheetData>{cells}</sheetData>"})


def ods_with(row, column):
    """As LibreOffice writes it, with empty cells out to the sheet's edges."""
    line = '<table:table-row table:number-rows-repeated="{}">{}<table:table-cell table:number-columns-repeated="9999"/>'
    gap = f'<table:table-cell table:number-columns-repeated="{column - 1}"/>'
    cell = '<table:table-cell office:value-type="float"/>'
    lines = line.format(1, cell), line.format(row - 2, ""), line.format(1, gap + cell)
    return zipped({"content.xml": "</table:table-row>".join([*lines, line.format(999_999, ""), "</table:table>"])})


def xlsb_with(row, column):
    records = (struct.pack("<BBIBBI12x", 0, 4, at[0] - 1, 5, 16, at[1] - 1) for at in ((1, 1), (row, column)))
    return zipped({"xl/worksheets/sheet1.bin": b"\x91\x01\x00" + b"".join(records)})


def xls_with(row, column):
    """The cell is in as many sheets as it takes, since one has at most 256 columns."""
    book = xlwt.Workbook()
    for at in range(column // 250):
        book.add_sheet(str(at)).write(row - 1, 249, 1.5)
    book.save(content := io.BytesIO())
    return content.getvalue()


def zipped(members):
    with ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


@pytest.mark.parametrize("with_cell", [xlsx_with, ods_with, xlsb_with, xls_with])
def test_each_kind_of_workbook_has_the_limit_on_empty_cells(with_cell):
    check_extents(file := InputFile("a", "a", 1, 0), with_cell(20_000, 1000))
    with pytest.raises(InputError, match="over 20,000,000 empty cells"):
        check_extents(file, with_cell(20_010, 1000))


def test_a_workbook_of_excel_97(tmp_path):
    sheet = (book := xlwt.Workbook()).add_sheet("Data")
    for row, column in np.ndindex(4, 3):
        sheet.write(row, column, TABLE[row][column])
    book.save(path := tmp_path / "a.xls")
    assert values(opened(path)).tolist() == ROWS
    with pytest.raises(InputError, match=r"a\.xls"):
        opened(saved(path, path.read_bytes()[:3000]))


def test_a_column_of_formulas_without_values_is_not_taken_for_an_empty_one(tmp_path):
    rows = [[None, "x", "blank", "twice"], *([None, x, None, f"=2*B{at}"] for at, (x, _) in enumerate(ROWS, 2))]
    with pytest.raises(InputError, match="column 'twice': its formulas were saved without their values"):
        opened(path := workbook(tmp_path / "a.xlsx", Data=rows))
    assert opened(path, exclude=("twice",)).columns.names == ["x"]


@pytest.mark.parametrize("is_worked_out", [False, True])
def test_formulas_that_hold_0_are_refused_unless_they_were_worked_out(tmp_path, is_worked_out):
    rows = [[None, "x", "twice"], *([None, x, f"=2*B{at}"] for at, (x, _) in enumerate(ROWS, 2))]
    with ZipFile(workbook(tmp_path / "a.xlsx", Data=rows)) as source, ZipFile(path := tmp_path / "b.xlsx", "w") as copy:
        for name in source.namelist():
            content = re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", source.read(name))  # as XlsxWriter saves them
            copy.writestr(name, content.replace(b'fullCalcOnLoad="1"', b"") if is_worked_out else content)
    if is_worked_out:
        assert values(opened(path))[:, 1].tolist() == [0, 0, 0]
    else:
        with pytest.raises(InputError, match="column 'twice': its formulas were saved without their values"):
            opened(path)


ARFF = """% A lab, a street
@RELATION 'the plants'

@attribute 'sepal length' REAL
@attribute y\tnumeric [0, 9]
@attribute name string
@attribute class{0,1}
@data
1.5, 2, 'a, \\'b\\'', 0
% checked
-3,?,it's,1
"""


def test_arff_declares_its_columns(tmp_path):
    table = opened(saved(tmp_path / "a.arff.gz", gzip.compress(ARFF.replace("\n", "\r\n").encode())))
    assert np.array_equal(values(table), [[1.5, 2], [-3, np.nan]], equal_nan=True)
    assert (
        table.account().used == ["sepal length", "y"]
        and ("class", "it is declared nominal") in table.account().left_out
    )
    assert table.locate(1, 1).endswith("a.arff.gz, line 11, column 'y' ('?')")
    assert next(table.cells(0, [2]))[0].to_pylist() == ["a, 'b'", "it's"]
    assert values(opened(saved(tmp_path / "a.txt", ARFF), columns=("class",))).tolist() == [[0], [1]]


def test_arff_rows_may_have_tabs(tmp_path):
    text = "@relation r\n@attribute x real\n@attribute y real\n@data\n% a, b\n1.5\t2\n3  4 \n"
    assert values(opened(saved(tmp_path / "a.arff", text))).tolist() == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ARFF + "{0 1.5}\n", "line 12: sparse ARFF"),
        (ARFF.replace("string", "relational"), "line 6: expected an attribute"),
        (ARFF.replace("@attribute name string\n", ""), "3 (names|attributes), but (the|its) rows have 4"),
        (ARFF.partition("@data")[0], "ends before its line @data"),
    ],
    ids=range(4),
)
def test_arff_that_cannot_be_read_is_refused_by_line(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        opened(saved(tmp_path / "a.arff", text))
