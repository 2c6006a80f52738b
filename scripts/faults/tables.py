"""Write random tables in random dialects, and check that each is read as that table or refused by its line."""

import argparse
import random
import re
import resource
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np

from kmrt.data.formats.text import chunks
from kmrt.data.inputs import open_inputs
from kmrt.data.table import Table
from kmrt.errors import InputError

MEMORY_CAP_BYTES = 3 << 30  # of address space
CASE_LIMIT_S = 30
NAMES = ["height", "width", "lipid", "humid", "year", "größe", "mass (kg)", "Na", "uv_index", "x1", "paid", "a, b"]
TITLES = ["Report", "Survey of the northern plots", "Exported on 2024-01-31", "Table 3: all of the sites, by size"]
COMMENTS = ["# checked by hand", "# new day, new meter", "#", "# see page 12 of the log book for more"]
ID_COLUMNS = [("name", "n{}"), ("name", "#{}"), ("Customer No", "9{}"), ("", "{}"), ("name", "Store {}")]
NOTES = ["fine", "red, green", 'say "so"', '5" disk', "two\nlines", "a;b|c", "#tag", "", "café", "Total eclipse"]
FOOTERS = ["(40 rows)", "Source: the census of the north", "Note: rounded", "\x1a"]
STRAY_CELLS = ["", "n/a", "#####", "#DIV/0!", "pending", "about 3", "1.2.3.4", "?", "inf"]

Checks = dict[str, Callable[[int, Path], str]]


@dataclass
class Case:
    content: bytes
    rows: np.ndarray  # a spoiled row is all NaN
    row_lines: list[int]
    n_lines: int
    ids: list[str] | None
    is_spoiled: bool


def _column(chance: random.Random, n_rows: int, decimal: str, is_aligned: bool) -> tuple[list[float], list[str]]:
    style = chance.choice(["plain", "plain", "plain", "whole", "exponent", "grouped", "money", "percent", "truth"])
    scale = 10 ** chance.randint(0, 5)
    values = [round(chance.gauss(0, scale), 2) for _ in range(n_rows)]
    if style == "whole":
        values = [float(round(value)) for value in values]
    if style == "truth":
        values = [float(value > 0) for value in values]
    spellings: dict[str, Callable[[float], str]] = {
        "plain": str,
        "whole": lambda value: f"{value:.0f}",
        "exponent": lambda value: f"{value:.12e}",
        "grouped": lambda value: f"{value:,.2f}",
        "money": lambda value: f"${value:,.2f}" if value >= 0 else f"(${-value:,.2f})",
        "percent": lambda value: f"{value}%" if is_aligned else f"{value} %",
        "truth": lambda value: str(bool(value)),
    }
    marks = str.maketrans(".,", ",.") if decimal == "," else {}
    return values, [spellings[style](value).translate(marks) for value in values]


def random_case(chance: random.Random) -> Case:
    # Half of the tables are small and have many oddities at once, which leaves the least evidence.
    is_odd = chance.random() < 0.5

    def happens(share: float) -> bool:
        return chance.random() < (max(share, 0.45) if is_odd else share)

    n_rows = chance.choice([4, 6, 12, 40] if is_odd else [4, 12, 40, 40, 260])
    n_columns = chance.randint(1, 3 if is_odd else 6)
    delimiter = chance.choice(",,;\t| ") if n_columns > 1 else ","  # a lone column of bare commas has two readings
    is_aligned, decimal = delimiter == " ", chance.choice(".,") if delimiter in ";\t" else "."
    has_header, quotes_all = chance.random() < 0.7, chance.random() < 0.15
    values, columns = map(list, zip(*(_column(chance, n_rows, decimal, is_aligned) for _ in range(n_columns))))  # noqa: B905
    names, numeric, ids = chance.sample(NAMES, n_columns), list(range(n_columns)), None
    if happens(0.3) and not is_aligned:
        at = chance.randint(1, n_columns)
        names.insert(at, "note")
        columns.insert(at, [chance.choice(NOTES[:2] if row < 2 else NOTES) for row in range(n_rows)])
        numeric = [place + (place >= at) for place in numeric]
    if chance.random() < 0.5:
        name, form = chance.choice(ID_COLUMNS[: len(ID_COLUMNS) - is_aligned])
        form = form if has_header else "n{}"
        ids = [form.format(row) for row in chance.sample(range(5000), n_rows)]
        names, columns, numeric = [name, *names], [ids, *columns], [place + 1 for place in numeric]
    separator = delimiter + " " * (delimiter in ",; " and happens(0.2))
    end = delimiter * (chance.random() < 0.1)

    def joined(cells: list[str]) -> str:
        def quoted(cell: str) -> str:
            needs = quotes_all or re.search(f'["\n{delimiter}]', cell) or (not cell and (is_aligned or len(cells) == 1))
            return '"' + cell.replace('"', '""') + '"' if needs else cell

        return separator.join(map(quoted, cells)) + end

    lines: list[str] = []
    if happens(0.3):
        lines.append(title := chance.choice(TITLES))
        # Right above the table, a title of as many fields is exactly how a level of the header looks.
        is_like_level = len(names) == 1 or len(title.split(delimiter)) in (len(names), len(names) + bool(end))
        lines += [""] * (is_like_level or chance.random() < 0.6)
    if happens(0.2):
        lines.append(chance.choice(COMMENTS))
    if has_header:
        lines.append(joined(names))
        if happens(0.15):
            lines.append(joined(["cm" if at in numeric else "" for at in range(len(names))]))
    rows, row_lines, is_spoiled = np.array(values).T, [], False
    is_rough = happens(0.25)  # at the top, where a damaged row may pass for a title or a header
    spoilable = range(not has_header, 3 if is_rough else n_rows)
    spoiled = set(chance.sample(spoilable, chance.choice([0, 0, 1, 2]) * (n_rows > 4)))
    for row, cells in enumerate(map(list, zip(*columns, strict=True))):
        # In a lone column, a name, a gap and a word is exactly how a title and a header look.
        is_like_header = row == 0 and row in spoiled and len(cells) == 1
        if chance.random() < (0.4 if is_rough and row < 3 else 0.02) and not is_like_header:
            lines.append(chance.choice(["", "  ", delimiter * (len(cells) - 1), *COMMENTS]))
        if row in spoiled:
            is_spoiled, rows[row] = True, np.nan
            if chance.random() < 0.2 and len(cells) > 1 and all(cells) and not end:
                cells.insert(numeric[-1], cells[numeric[-1]])
            else:
                cells[chance.choice(numeric)] = chance.choice(STRAY_CELLS[len(cells) - bool(ids) < 3 :])
        row_lines.append(len(lines) + 1)
        lines += joined(cells).split("\n")
    if ids and ids[0][0] == "n" and not is_spoiled and chance.random() < 0.2:
        sums = iter(f"{total:.2f}".replace(".", decimal) for total in rows.sum(axis=0))
        if not any(re.search("%", column[0]) for column in columns):
            lines.append(joined(["Total", *(next(sums) if at in numeric else "" for at in range(1, len(names)))]))
    if happens(0.1):
        lines.append(chance.choice(FOOTERS))
    line_end = chance.choice(["\n", "\n", "\r\n", "\r"])
    text = line_end.join(lines) + line_end * (chance.random() < 0.8)
    content = text.encode(chance.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return Case(content, rows, row_lines, len(lines), ids, is_spoiled)


@contextmanager
def written(path: Path, content: bytes, chunk_bytes: int) -> Iterator[list[str]]:
    """Give the file as an input. Small chunks put many of its lines at their edges."""
    path.write_bytes(content)
    with mock.patch.object(chunks, "CHUNK_BYTES", chunk_bytes):
        yield [str(path)]


def check_table(seed: int, folder: Path) -> str:
    """Return the outcome, or raise AssertionError."""
    chance = random.Random(seed)
    case = random_case(chance)
    with written(folder / "table.csv", case.content, chance.choice([1 << 14, 1 << 20])) as inputs:
        try:
            table = open_inputs(inputs)
        except InputError as error:
            assert re.search(r"line \d", str(error)), error
            return "spoiled and refused" if case.is_spoiled else "refused"
        _compare(table, case)
    return "read"


def _compare(table: Table, case: Case) -> None:
    table.settle_id(1 << 20)
    found = table.read(0, table.n_rows).values
    assert found.shape == case.rows.shape, f"read as {found.shape}, not {case.rows.shape}: {table.account()}"
    is_valid = np.isfinite(found).all(axis=1)
    assert np.array_equal(np.where(is_valid[:, None], found, np.nan), case.rows, equal_nan=True), "other values"
    assert table.lines.total() == case.n_lines and table.lines["row"] == len(found), table.lines
    for row in np.flatnonzero(~is_valid).tolist():
        assert re.search(rf"line {case.row_lines[row]}\b", table.locate(row, None)), table.locate(row, None)
    if case.ids and not case.is_spoiled:
        assert [each for part in table.ids() for each in part.to_pylist()] == case.ids, "other ids"


def _run(checks: Checks, first: int, seconds: float) -> Counter[str]:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # a hang ends the run, with its traceback
    outcomes: Counter[str] = Counter()
    seed, deadline = first, time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            for name, check in checks.items():
                signal.alarm(CASE_LIMIT_S)
                try:
                    outcomes[f"{name}: {check(seed, Path(folder))}"] += 1
                except BaseException as error:
                    outcomes["FAILED"] += 1
                    print(f"{name}, seed {seed}: {error!r}"[:400], flush=True)
                    if not isinstance(error, Exception):
                        raise
            seed += 1
    signal.alarm(0)
    cost = f"{seconds:.0f} s, {time.process_time():.0f} s of CPU, under {MEMORY_CAP_BYTES >> 30} GiB"
    print(f"Seeds {first} to {seed - 1} ({cost}):", dict(sorted(outcomes.items())), flush=True)
    return outcomes


def campaign(description: str | None, subjects: dict[str, Checks]) -> None:
    """Give each subject the whole time, in a process of its own under a memory cap. Exit 1 if a check fails."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--only", choices=list(subjects))
    options = parser.parse_args()
    chosen = [subjects[options.only]] if options.only else list(subjects.values())
    with ProcessPoolExecutor(len(chosen), get_context("spawn")) as pool:
        runs = [pool.submit(_run, checks, options.seed, options.seconds) for checks in chosen]
        raise SystemExit(any(run.result()["FAILED"] for run in runs))


if __name__ == "__main__":
    campaign(__doc__, {"tables": {"tables": check_table}})
