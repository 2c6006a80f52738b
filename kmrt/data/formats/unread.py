"""Formats that kmrt knows and does not read. Each is refused by name, with a way to convert it."""

from typing import NoReturn

from kmrt.data.formats.format import Format, Request
from kmrt.errors import InputError

TO_PARQUET = ".to_parquet('rows.parquet')"
SAVE_ARRAY = "load the array, and save it as (rows, columns) with numpy.save"


def _unread(name: str, advice: str, suffixes: str, signature: bytes | None = None, marker: str | None = None) -> Format:
    def refuse(request: Request) -> NoReturn:
        raise InputError(f"{request.files[0].name} is {name}, which kmrt does not read; {advice}")

    return Format(name, refuse, suffixes, signature, marker)


def _python(code: str) -> str:
    return f"convert it in Python: {code}"


FORMATS = [
    _unread("GeoJSON", "export its features as CSV", ".geojson"),
    _unread(
        "a Delta table",
        _python(f"deltalake.DeltaTable(FOLDER).to_pandas(){TO_PARQUET}"),
        "",
        marker=r"(^|/)_delta_log(/|$)",
    ),
    _unread(
        "an Iceberg table",
        "export its current snapshot as Parquet, with Spark or PyIceberg",
        "",
        marker=r"(^|/)metadata/[^/]+\.metadata\.json(\.gz)?$",
    ),
    _unread("a Hudi table", "export its current snapshot as Parquet, with Spark", "", marker=r"(^|/)\.hoodie(/|$)"),
    _unread("a Zarr store", SAVE_ARRAY, "", marker=r"(^|/)(\.zarray|\.zgroup|zarr\.json)$"),
    _unread("a HEIF or JPEG 2000 picture", "save it as PNG or TIFF", ".heic .heif .jp2", rb"(?s)\0\0\0.(ftyphei|jP  )"),
    _unread("a Numbers document", "export it as an Excel workbook", ".numbers"),
    _unread("a pickle or a PyTorch file", SAVE_ARRAY, ".pkl .pickle .joblib .pt .pth", rb"\x80[\x02-\x05]"),
    _unread("an archive", "unpack it first", ".tar .tgz .7z .rar", rb"(?s).{257}ustar[\0 ]"),
    _unread(
        "compressed under a name that does not say so",
        "unpack it, or add .gz, .bz2, .xz or .zst to its name",
        "",
        rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
    ),
    _unread("a NetCDF file", SAVE_ARRAY, ".nc", rb"CDF[\x01\x02\x05]"),
    _unread("a MATLAB 7.3 file", _python("numpy.save('rows.npy', h5py.File(FILE)[NAME][:].T)"), "", rb"MATLAB 7\.3 "),
    _unread(
        "a MATLAB file", _python("numpy.save('rows.npy', scipy.io.loadmat(FILE)[NAME])"), "", rb"MATLAB \d\.\d MAT"
    ),
    _unread("an ESRI grid", SAVE_ARRAY, "", rb"(?i)\s*ncols\s+\d+\s+nrows\s"),
    _unread("a 3D mesh", SAVE_ARRAY, ".ply .obj .off .stl", rb"ply\r?\nformat |OFF\r?\n\d+ \d+ \d"),
    _unread("XML or HTML", "save its table as CSV", ".xml .html .htm", rb"(?i)\s*<(\?xml|!doctype|html|table)"),
    _unread("a PDF", "save its table as CSV", ".pdf", rb"%PDF-"),
    _unread(
        "a database", "export a table as CSV or Parquet", ".sqlite .duckdb .sql", rb"(?s)SQLite format 3|.{8}DUCK.\0"
    ),
    _unread("an ORC or Avro file", "export it as Parquet", ".orc .avro", rb"ORC[\0-\x08\n\x11]|Obj\x01"),
    _unread("a file of R, SAS, SPSS or Stata", "export it as CSV", ".rds .rda .rdata .sas7bdat .xpt .sav .dta"),
]
