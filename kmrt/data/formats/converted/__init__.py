"""Formats that are turned into plain text, line for line, and then read by the rules for text."""

from kmrt.data.formats.format import Format, Request
from kmrt.data.table import Table


def _open_workbook(request: Request) -> Table:
    from kmrt.data.formats.converted.workbook import WorkbookTable

    return WorkbookTable(request)


def _open_arff(request: Request) -> Table:
    from kmrt.data.formats.converted.arff import ArffTable

    return ArffTable(request)


FORMATS = [
    Format(
        "a workbook",
        _open_workbook,
        ".xlsx .xlsm .xlsb .ods",  # many a file named .xls is text
        rb"(?s)\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types\]\.xml|_rels/|docProps/|xl/|mimetype.*\.spreadsheet)",
        parts="sheet",
    ),
    Format("ARFF", _open_arff, ".arff", rb"(?i)(\s*+%.*+)*+\s*+@relation"),
]
