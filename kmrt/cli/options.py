"""Options that several commands share. A dataclass is a group of them, which `spread` shows to Typer one by one."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from kmrt.disk import require_local

if TYPE_CHECKING:
    from kmrt.data.source import ReadOptions
    from kmrt.nodes.deploy.placement import Placement

CLUSTERING = "Clustering"
READING = "Reading the input"
RESULTS = "Results"
RUNNING = "Where and how to run"
REPORTING = "Progress"


def option(panel: str, metavar: str | None, help: str, *names: str, **more: Any) -> Any:
    return Option(*(names or [...]), metavar=metavar, help=help, rich_help_panel=panel, **more)


def count_option(panel: str, metavar: str, help: str, *names: str, least: int = 1) -> Any:
    return option(panel, metavar, help, *names, min=least, max=2**64 - 1)


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command with each dataclass among its parameters replaced by that class's fields."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if dataclasses.is_dataclass(each.annotation)
    }

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        for value in values.values():
            if isinstance(value, Path):
                require_local(value)
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        command(**values)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for each in (inspect.signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]
    gather.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gather.__annotations__ = {each.name: each.annotation for each in flat}
    return gather


def addresses(text: str) -> list[str]:
    """Return the masters in "A,B", in rank order."""
    return [address.strip() for address in text.split(",")]


def size_in_bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([KMGT])(?:I?B)?", text.upper())
    if not found:
        raise BadParameter(f"{text!r} is not a size such as 512M or 1.5G")
    return int(float(found[1]) * 1024 ** (1 + "KMGT".index(found[2])))


Inputs = Annotated[
    list[str],
    Argument(metavar="INPUT", help="Files, folders, globs or URLs: CSV, TSV, Parquet, .npy, .fvecs and more."),
]
Masters = Annotated[str, Argument(metavar="ADDR[,ADDR]", help="The masters, each as tcp://HOST:PORT.")]
KeyFile = Annotated[
    Path | None,
    option(RUNNING, "FILE", "The cluster's secret. Default: $KMRT_KEY_FILE, else the one in your config folder."),
]
Threads = Annotated[int | None, count_option(RUNNING, "N", "Threads for each worker. Default: the CPUs allowed.")]
Device = Annotated[str, option(RUNNING, "NAME", "auto, cpu, cuda or cuda:INDEX.")]
Memory = Annotated[
    int | None,
    option(RUNNING, "SIZE", "Stream from disk beyond this much, such as 4G.", parser=size_in_bytes),
]
Quiet = Annotated[bool, option(REPORTING, None, "Print no progress.", "--quiet", "-q")]
EventsFile = Annotated[Path | None, option(REPORTING, "FILE", "Append each event as a line of JSON.")]
Json = Annotated[bool, option(RESULTS, None, "Print the result as JSON.", "--json")]


@dataclass(frozen=True)
class Reading:
    columns: Annotated[
        str | None, option(READING, "A,B", "Names, positions from 1, or ranges such as 1-3. Default: all numbers.")
    ] = None
    exclude: Annotated[str | None, option(READING, "A,B", "Columns to leave out, given as for --columns.")] = None
    id_column: Annotated[str | None, option(READING, "COLUMN", "Carried to the results, not clustered.")] = None
    weights: Annotated[str | None, option(READING, "COLUMN|FILE", "A weight for each row.")] = None
    skip_invalid: Annotated[
        bool, option(READING, None, "Give label -1 to rows with gaps, text or NaN, and go on.", "--skip-invalid")
    ] = False
    dataset: Annotated[str | None, option(READING, "NAME", "The array, tensor or split, if there are several.")] = None
    sheet: Annotated[str | None, option(READING, "NAME", "The sheet of a workbook, if there are several.")] = None
    header: Annotated[bool | None, option(READING, None, "Whether a table's first row holds names.")] = None
    delimiter: Annotated[str | None, option(READING, "CHAR", "What separates a table's cells.")] = None
    decimal: Annotated[str | None, option(READING, "CHAR", "A table's decimal mark.")] = None
    encoding: Annotated[str | None, option(READING, "NAME", "A table's text encoding.")] = None
    column_names: Annotated[str | None, option(READING, "FILE", "Sparse columns' names, one on each line.")] = None
    first_index: Annotated[int | None, option(READING, "0|1", "Where libsvm's indexes begin.", min=0, max=1)] = None
    raw_type: Annotated[str | None, option(READING, "TYPE", "The numbers in a raw file, such as float32.")] = None
    raw_width: Annotated[int | None, count_option(READING, "N", "The columns in a raw file.")] = None

    def read_options(self) -> "ReadOptions":
        from kmrt.data.source import ReadOptions

        given = vars(self).copy()
        given |= {name: () if given[name] is None else tuple(given[name].split(",")) for name in ("columns", "exclude")}
        del given["skip_invalid"]  # the program's business: it finds the invalid rows
        return ReadOptions(**given)


@dataclass(frozen=True)
class Results:
    out: Annotated[Path, option(RESULTS, "DIR", "The folder for the results.", "--out", "-o")]
    keep: Annotated[
        str | None, option(RESULTS, "A,B|all", "Carry these input columns to the labels and the clusters' files.")
    ] = None
    by_cluster: Annotated[bool, option(RESULTS, None, "Also write each cluster's rows apart.", "--by-cluster")] = False
    no_tables: Annotated[
        bool, option(RESULTS, None, "Write the .npy files alone, with no ids or distances.", "--no-tables")
    ] = False
    overwrite: Annotated[bool, option(RESULTS, None, "Replace another job's files.", "--overwrite")] = False
    json: Json = False

    def __post_init__(self) -> None:
        if self.by_cluster and self.no_tables:
            raise BadParameter("--by-cluster writes tables; leave it or --no-tables out")
        if self.keep is not None and self.no_tables:
            raise BadParameter("--keep adds to the tables; leave it or --no-tables out")


@dataclass(frozen=True)
class Running:
    threads: Threads = None
    workers: Annotated[int | None, count_option(RUNNING, "N", "Start this many worker processes.")] = None
    master: Annotated[str | None, option(RUNNING, "ADDR[,ADDR]", "Run on a standing cluster.")] = None
    key_file: KeyFile = None
    device: Device = "auto"
    memory: Memory = None
    checkpoint: Annotated[
        Literal["optimistic", "pessimistic", "off"],
        option(RUNNING, "MODE", "optimistic (save in the background), pessimistic (wait for each save) or off."),
    ] = "optimistic"
    pace: Annotated[float, option(RUNNING, "SECONDS", "The least time that a pass takes.", min=0, hidden=True)] = 0.0

    def placement(self, journal: Path | None, overwrite: bool = False) -> "Placement":
        from kmrt.nodes.deploy.placement import Placement

        return Placement(
            threads=self.threads,
            workers=self.workers or 0,
            masters=() if self.master is None else tuple(addresses(self.master)),
            key_file=self.key_file,
            device=self.device,
            memory_bytes=self.memory,
            checkpoint=self.checkpoint,
            journal=journal,
            overwrite=overwrite,
            pace_s=self.pace,
        )


@dataclass(frozen=True)
class Reporting:
    watch: Annotated[bool, option(REPORTING, None, "Follow the job on the dashboard.", "--watch")] = False
    quiet: Quiet = False
    events: EventsFile = None
