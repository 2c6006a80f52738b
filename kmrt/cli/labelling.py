"""`kmrt fit` and `kmrt predict` read the input, run a program that labels it, and write the result."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import xxhash

from kmrt import events
from kmrt.algorithms.kmeans.programs import Fit, Labelling, Model, Predict
from kmrt.algorithms.kmeans.top import PredictTop
from kmrt.algorithms.program import Program
from kmrt.cli.budget import client_bytes, partition_bytes, with_remaining_memory
from kmrt.cli.logs import Listeners
from kmrt.cli.options import Reading, Reporting, Results, Running
from kmrt.cli.reporting import run_reported
from kmrt.cli.summary import describe_result
from kmrt.clustering import describe_fit, describe_labelling, predict_program, warning_of_empty_clusters
from kmrt.data.inputs import open_inputs, read_start
from kmrt.data.model import ModelInfo, info_fields, load_model, read_info
from kmrt.data.results.folder import HISTORY_SO_FAR, MODEL
from kmrt.data.results.writer import ResultWriter, has_row_table
from kmrt.data.source import Columns
from kmrt.data.table import Table
from kmrt.errors import BadRowError
from kmrt.rows import Array
from kmrt.runner import run_program
from kmrt.tui.history import History

BAD_ROW_ADVICE = ". Correct it, choose other --columns, or give --skip-invalid to label such rows -1"


class Outcome(NamedTuple):
    centroids: Array
    info: ModelInfo
    warnings: list[str]


def _deciding_options(program: Program[Any]) -> tuple[str, dict[str, Any]]:
    """Return the options that identify the job. A result may gain tables without being another job's.

    It stays this job's in a later release too, unless the answer changes, as that of the default start may.
    """
    options = msgspec.structs.asdict(program)
    if isinstance(program, Fit):
        if program.effort == "normal":
            del options["effort"]
        if program.start is None and program.init == "auto":
            options["version"] = program.version
    return type(program).__name__, {name: options[name] for name in options if name not in program.presentation}


@dataclasses.dataclass
class LabellingRun:
    inputs: list[str]
    reading: Reading
    results: Results
    running: Running
    reporting: Reporting

    def _labelling_options(self, table: Table) -> dict[str, Any]:
        distances = not self.results.no_tables and has_row_table(table, self.results.by_cluster)
        return {"skip_invalid": self.reading.skip_invalid or table.has_no_data, "distances": distances}

    def fit(self, start_file: str | None, k: int | None, metric: str | None, **options: Any) -> None:
        """Fit the input. A start from a file gives the default k, and a start from a result the default metric too."""

        def plan(table: Table) -> Fit:
            start = None if start_file is None else read_start(start_file, table)
            earlier = read_info(Path(start_file)) if start_file and Path(start_file, MODEL).exists() else None
            return Fit(
                k=k or (0 if start is None else len(start)),
                metric=metric or (earlier.metric if earlier else "euclidean"),
                start=start,
                picture=True,
                **self._labelling_options(table),
                **options,
            )

        def conclude(program: Fit, model: Model) -> Outcome:
            warnings = [warning_of_empty_clusters(model)]
            if program.n_init > 1 and (program.start is not None or program.init == "first"):
                warnings.append("That --init gives only one start, so --n-init had no effect.")
            if model.n_iter and not model.converged:
                warnings.append("The fit had not converged; a higher --max-iter would lower the inertia.")
            return Outcome(model.centroids, describe_fit(program, model), list(filter(None, warnings)))

        self._run(plan, conclude)

    def predict(self, folder: Path, top: int | None = None) -> None:
        model = load_model(folder)

        def plan(table: Table) -> Predict:
            options = self._labelling_options(table)
            return predict_program(model.centroids, model.info.arrays, top, metric=model.info.metric, **options)

        def conclude(_: Predict, labelling: Labelling) -> Outcome:
            return Outcome(model.centroids, msgspec.structs.replace(model.info, **describe_labelling(labelling)), [])

        self._run(plan, conclude, like=model.info.layout)

    @contextlib.contextmanager
    def _advising_on_bad_rows(self) -> Iterator[None]:
        try:
            yield
        except BadRowError as error:
            error.reason += "" if self.reading.skip_invalid else BAD_ROW_ADVICE
            raise

    def _run(
        self, plan: Callable[[Table], Program[Any]], conclude: Callable[..., Outcome], like: Columns | None = None
    ) -> None:
        began_s = time.monotonic()
        results = self.results
        placement = self.running.placement(results.out / "journal", results.overwrite)
        memory_bytes = client_bytes(placement.limit_bytes)
        warnings: list[str] = []

        def work(publish: events.Listener) -> Program[Any]:
            def progress(rows: int) -> None:
                publish(events.Progress(rows))

            def write(result: Any) -> None:
                publish(events.Phase("writing"))
                outcome = conclude(program, result)
                warnings.extend(outcome.warnings)
                if isinstance(program, Fit):
                    history.save(writer.staging)
                writer.commit(outcome.centroids, outcome.info, progress)

            publish(events.Phase("reading"))
            options = self.reading.read_options()
            table = open_inputs(
                self.inputs,
                options,
                like=like,
                memory_bytes=memory_bytes,
                threads=placement.reading_threads,
                progress=progress,
            )
            publish(events.InputRead(table.account().facts()))
            program = plan(table)
            resumable = isinstance(program, Fit) and (placement.journalled or placement.masters)
            key = xxhash.xxh3_64_hexdigest(repr(_deciding_options(program)).encode())
            history = History(results.out / HISTORY_SO_FAR if resumable else None, key)
            publish(events.Phase("starting"))
            writer = ResultWriter(
                results.out,
                table,
                _deciding_options(program),
                results.overwrite,
                results.by_cluster,
                partition_bytes(placement.limit_bytes),
                not results.no_tables,
                top=program.n if isinstance(program, PredictTop) else None,
            )
            with writer, self._advising_on_bad_rows():
                run_program(
                    program,
                    table,
                    with_remaining_memory(placement, table, results.by_cluster),
                    title=f"fit {table.title}, k={program.k}" if isinstance(program, Fit) else f"predict {table.title}",
                    on_event=Listeners([history, publish]),
                    on_rows=lambda start, columns: writer.write(start, **columns),
                    on_result=write,
                )
                history.drop_draft()
            return program

        fitted = isinstance(run_reported(work, self.reporting), Fit)
        info, elapsed_s = read_info(results.out), time.monotonic() - began_s
        if results.json:
            extra = {"out": str(results.out), "elapsed_s": round(elapsed_s, 3), "warnings": warnings}
            print(json.dumps(info_fields(info) | extra))
        else:
            print(describe_result(info, results.out, fitted, elapsed_s, warnings))
