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
from kmrt.algorithms.sweep.program import Sweep
from kmrt.cli.analysis import preparing as prepare
from kmrt.cli.analysis.diagnosis import warnings_of
from kmrt.cli.analysis.options import Preparing, words
from kmrt.cli.budget import client_bytes, partition_bytes, with_remaining_memory
from kmrt.cli.logs import Listeners
from kmrt.cli.options import Reading, Reporting, Results, Running
from kmrt.cli.reporting import run_reported
from kmrt.cli.summary import describe_result
from kmrt.clustering import (
    describe_fit,
    describe_labelling,
    predict_program,
    unset_options,
    warning_of_empty_clusters,
    warning_of_sizes,
)
from kmrt.data.inputs import open_inputs
from kmrt.data.model import ModelInfo, info_fields, load_model
from kmrt.data.prepare.source import PreparedSource, options_to_replay
from kmrt.data.raw import kept_columns
from kmrt.data.results.folder import HISTORY_SO_FAR
from kmrt.data.results.traits import Clusters
from kmrt.data.results.writer import ResultWriter, has_row_table
from kmrt.data.source import Columns, ReadOptions
from kmrt.data.table import Table
from kmrt.errors import BadRowError
from kmrt.nodes.deploy.placement import Placement
from kmrt.rows import Array
from kmrt.runner import run_program
from kmrt.tui.history import History

BAD_ROW_ADVICE = ". Correct it{} or give --skip-invalid to label such rows -1"

Plan = tuple[Program[Any], PreparedSource | None]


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
        for name in unset_options(program):
            del options[name]
        if program.start is None and program.init == "auto":
            options["version"] = program.version
    elif isinstance(program, Predict) and program.prices is None:
        del options["prices"]
    return type(program).__name__, {name: options[name] for name in options if name not in program.presentation}


def _title(program: Program[Any], table: Table) -> str:
    if isinstance(program, Sweep):
        return f"fit {table.title}, k from {program.ks[0]} to {program.k}"
    return f"fit {table.title}, k={program.k}" if isinstance(program, Fit) else f"predict {table.title}"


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

    def fit(
        self, start_file: str | None, ks: list[int], metric: str | None, preparing: Preparing, **options: Any
    ) -> None:
        """Fit the input. A start from a file gives the default k, and a start from a result the default metric too."""
        earlier = prepare.earlier_result(start_file)
        preparing, metric = (
            prepare.inherited(preparing, earlier),
            metric or (earlier.metric if earlier else "euclidean"),
        )

        def plan(table: Table, placement: Placement) -> Plan:
            prepared = prepare.learn(table, preparing, metric == "cosine", placement)
            start = None if start_file is None else prepare.start_for(start_file, table, prepared)
            fit = Fit(
                k=ks[-1] if ks else 0 if start is None else len(start),
                metric=metric,
                start=start,
                picture=True,
                **self._labelling_options(table),
                **options,
            )
            return Sweep.of(fit, ks) if ks[1:] else fit, prepared

        def conclude(program: Fit, model: Model) -> Outcome:
            warnings = [warning_of_sizes(program, model), warning_of_empty_clusters(model)]
            if program.n_init > 1 and (program.start is not None or program.init == "first"):
                warnings.append("That --init gives only one start, so --n-init had no effect.")
            if model.n_iter and not model.converged:
                warnings.append("The fit had not converged; a higher --max-iter would lower the inertia.")
            return Outcome(model.centroids, describe_fit(program, model), list(filter(None, warnings)))

        self._run(plan, conclude, prepare.options_to_learn(self.reading.read_options(), preparing))

    def predict(self, folder: Path, top: int | None = None) -> None:
        model = load_model(folder)
        preparation, fit_distances = model.info.preparation, Clusters(model).fit_distances()

        def plan(table: Table, _: Placement) -> Plan:
            options = self._labelling_options(table)
            program = predict_program(model.centroids, model.info.arrays, top, metric=model.info.metric, **options)
            return program, prepare.replay(table, preparation) if preparation else None

        def conclude(_: Predict, labelling: Labelling) -> Outcome:
            info = msgspec.structs.replace(model.info, **describe_labelling(labelling), fit_distances=fit_distances)
            return Outcome(model.centroids, info, [])

        self._run(plan, conclude, options_to_replay(self.reading.read_options(), preparation), model.info.layout)

    @contextlib.contextmanager
    def _advising_on_bad_rows(self, table: Table, prepared: PreparedSource | None) -> Iterator[None]:
        try:
            yield
        except BadRowError as error:
            error.reason = (prepared and prepared.why_invalid(error.row, error.column)) or error.reason
            advice = BAD_ROW_ADVICE.format("" if table.nonzeros is not None else ", choose other --columns,")
            error.reason += "" if self.reading.skip_invalid else advice
            raise

    def _run(
        self,
        plan: Callable[[Table, Placement], Plan],
        conclude: Callable[..., Outcome],
        options: ReadOptions,
        like: Columns | None = None,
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
                    history.save(writer.staging, outcome.info.k)
                writer.commit(outcome.centroids, outcome.info, progress)

            publish(events.Phase("reading"))
            table = open_inputs(
                self.inputs,
                options,
                like=like,
                memory_bytes=memory_bytes,
                threads=placement.reading_threads,
                progress=progress,
            )
            kept = kept_columns(table, words(results.keep))
            program, prepared = plan(table, placement)
            publish(events.InputRead((prepared or table).account().facts()))
            warnings.extend(prepared.codes.warnings() if prepared and prepared.codes else [])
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
                prepared=prepared,
                kept=kept,
                threads=placement.reading_threads,
            )
            with writer, self._advising_on_bad_rows(table, prepared):
                run_program(
                    program,
                    prepared or table,
                    with_remaining_memory(placement, table, results.by_cluster),
                    title=_title(program, table),
                    on_event=Listeners([history, publish]),
                    on_rows=lambda start, columns: writer.write(start, **columns),
                    on_result=write,
                )
                history.drop_draft()
            return program

        fitted = isinstance(run_reported(work, self.reporting), Fit)
        clusters, elapsed_s = Clusters(load_model(results.out)), time.monotonic() - began_s
        warnings += warnings_of(clusters)
        if results.json:
            extra = {"out": str(results.out), "elapsed_s": round(elapsed_s, 3), "warnings": warnings}
            print(json.dumps(info_fields(clusters.info) | extra))
        else:
            print(describe_result(clusters, results.out, fitted, elapsed_s, warnings))
