"""`kmrt fit --detach` leaves its arguments with the job, and `kmrt wait` runs that same command to the end."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from kmrt.cli import jobs
from kmrt.cli.options import READING, RESULTS, RUNNING, Json, KeyFile, Masters, Reporting, Running, addresses, option
from kmrt.cli.streams import print_answer, warn
from kmrt.errors import InputError, printable

if TYPE_CHECKING:
    from kmrt.nodes.deploy.placement import Collecting, Detaching, Placement

WAIT_EXAMPLES = ["kmrt wait tcp://node1:5555 JOB", "kmrt wait tcp://node1:5555 JOB --input copy.csv --out elsewhere"]

JobId = Annotated[str, Argument(metavar="JOB", help="The job's id, as `kmrt jobs` lists it.")]
Detach = Annotated[
    bool, option(RUNNING, None, "Leave the job on the cluster, and print its id for `kmrt wait`.", "--detach")
]


@dataclasses.dataclass(frozen=True)
class _InRole(Running):
    role: "Detaching | Collecting | None" = None
    is_local: bool = False

    def placement(self, journal: Path | None, overwrite: bool = False) -> "Placement":
        placement = dataclasses.replace(super().placement(None), role=self.role)
        return dataclasses.replace(placement, masters=()) if self.is_local else placement


def detachable(command: Callable[..., None]) -> Callable[..., None]:
    """Give a job's command the option --detach."""

    @functools.wraps(command)
    def run(detach: bool, **arguments: Any) -> None:
        if detach:
            _detach(command, arguments)
        else:
            command(**arguments)

    parameters = list(inspect.signature(command).parameters.values())
    added = inspect.Parameter("detach", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Detach)
    run.__signature__ = inspect.Signature([*parameters, added])  # type: ignore[attr-defined]
    return run


def _detach(command: Callable[..., None], arguments: dict[str, Any]) -> None:
    from kmrt.data.spooled import STANDARD_INPUT
    from kmrt.nodes.deploy.placement import Detaching
    from kmrt.nodes.jobs import Detached

    running = arguments["running"]
    try:
        command(**arguments | {"running": _InRole(**vars(running), role=Detaching(_record(arguments)))})
    except Detached as detached:
        print_answer(detached.job)
        if not arguments["reporting"].quiet:
            key = ["--key-file", str(running.key_file)] if running.key_file else []
            fetch = printable(shlex.join(["kmrt", "wait", running.master, detached.job, *key]))
            alone = " Only one worker holds some of its rows." * (detached.copies == 1)
            keep = "Pipe the same rows in again" if STANDARD_INPUT in arguments["inputs"] else "Keep the input as it is"
            print(f"The job goes on without this command.{alone}", file=sys.stderr)
            print(f"{keep}, and fetch the result with: {fetch}", file=sys.stderr)


def _result_in(folder: Path) -> str | None:
    """Return a digest of the result that a folder holds, if any."""
    from kmrt.data.results.folder import MODEL

    return hashlib.sha256((folder / MODEL).read_bytes()).hexdigest() if (folder / MODEL).is_file() else None


def _record(arguments: dict[str, Any]) -> bytes:
    """Every holder of the key can read the record, and masters write it to disk, so a URL's secrets stay out of it."""
    from kmrt.data.files import may_hold_secret

    def plain(value: object) -> Any:
        if dataclasses.is_dataclass(value):
            return {name: plain(field) for name, field in vars(value).items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, str) and may_hold_secret(value):
            raise InputError("--detach stores the options on the cluster, and one is a URL with a secret: use a file")
        return str(value) if isinstance(value, Path) else value

    inputs, results = arguments["inputs"], arguments["results"]
    running = dataclasses.replace(arguments["running"], master=None, key_file=None, device="auto")
    safe = {"inputs": [] if any(map(may_hold_secret, inputs)) else inputs, "running": running}
    recorded = {name: plain(value) for name, value in {**arguments, **safe}.items() if name != "reporting"}
    replaces = _result_in(results.out) if results.overwrite else None
    return json.dumps({"folder": str(Path.cwd()), "replaces": replaces, "arguments": recorded}).encode()


def _recall(job: str, command: bytes) -> tuple[str, str | None, dict[str, Any]]:
    """Return the working folder of `kmrt fit`, the result that its --overwrite was given for, and its arguments."""
    import msgspec

    parameters = inspect.signature(jobs.fit).parameters
    # A later release may have more groups of options, which then keep their defaults.
    groups: dict[str, Any] = {name: {} for name, one in parameters.items() if dataclasses.is_dataclass(one.annotation)}
    try:
        record = json.loads(command)
        arguments = {
            name: msgspec.convert(value, parameters[name].annotation, dec_hook=lambda kind, text: kind(text))
            for name, value in (groups | record["arguments"]).items()
        }
        return record["folder"], record.get("replaces"), arguments
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"job {job} has an option that this version of kmrt does not know: {error}") from None


def wait(
    masters: Masters,
    job: JobId,
    *,
    out: Annotated[Path | None, option(RESULTS, "DIR", "Default: the --out of the fit.", "--out", "-o")] = None,
    overwrite: Annotated[bool, option(RESULTS, None, "Replace another job's files.", "--overwrite")] = False,
    as_json: Json = False,
    inputs: Annotated[
        list[str] | None, option(READING, "INPUT", "Where the input is now; repeat it for several.", "--input")
    ] = None,
    key_file: KeyFile = None,
    reporting: Reporting,
) -> None:
    """Follow a detached job, and write its result. It reads the input again. Leaving does not disturb the job."""
    from kmrt.data.files import URL, shown
    from kmrt.data.spooled import STANDARD_INPUT
    from kmrt.nodes import cluster
    from kmrt.nodes.jobs import submitter
    from kmrt.nodes.protocol.keys import key_path

    role = cluster.find(addresses(masters), job, key_file, say=(lambda _: None) if reporting.quiet else warn)
    folder, replaces, arguments = _recall(job, role.job.command or b"")
    if out is None and role.job.submitter.rpartition("@")[0] != submitter().rpartition("@")[0]:
        raise InputError(
            f"job {job} was left by {printable(role.job.submitter)}, and its result can be fetched only once. "
            "To take it, give a folder of your own with --out"
        )
    if not (inputs or arguments["inputs"]):
        raise InputError(f"the input of job {job} is a URL with a secret, which was not stored: give it with --input")
    # The fit's paths are as they were typed, since its result names them so. Those given here start from here.
    moves = os.access(folder, os.X_OK) and not Path(folder).samefile(".")

    def is_path(place: object) -> bool:
        return place != STANDARD_INPUT and not URL.match(str(place))

    def from_here(path: Any) -> Any:
        return type(path)(Path(path).absolute()) if moves and path and is_path(path) else path

    results = arguments["results"]
    if out is None:
        out = Path(folder, results.out) if moves else results.out
        overwrite |= replaces is not None and replaces == _result_in(out)  # never one that has come there since
    place = {"master": masters, "key_file": from_here(key_path(key_file))}
    arguments |= {
        "inputs": list(map(from_here, inputs or [])) or arguments["inputs"],
        "results": dataclasses.replace(results, out=from_here(out), overwrite=overwrite, json=as_json or results.json),
        "running": _InRole(**vars(arguments["running"]) | place, role=role, is_local=role.savepoint is not None),
        "reporting": dataclasses.replace(reporting, events=from_here(reporting.events)),
    }
    with contextlib.chdir(folder if moves else "."):
        if not reporting.quiet:
            first, *others = arguments["inputs"]
            source = shown(str(Path(first).absolute()) if is_path(first) else first)
            source = ("standard input" if first == STANDARD_INPUT else source) + f" and {len(others):,} more" * bool(
                others
            )
            target = shown(str(arguments["results"].out.absolute()))
            print(f"Reading {source} again, to write {target}. --input and --out name others.", file=sys.stderr)
        jobs.fit(**arguments)
    if role.savepoint is not None:
        cluster.note_fetched(addresses(masters), job, key_file)
