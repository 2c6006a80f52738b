"""`kmrt fit --detach` leaves its arguments with the job, and `kmrt wait` runs that same command to the end."""

import contextlib
import dataclasses
import functools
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
            print(f"The job goes on without this command.{alone} Fetch its result with: {fetch}", file=sys.stderr)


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

    inputs, running = arguments["inputs"], dataclasses.replace(arguments["running"], master=None, key_file=None)
    safe = {"inputs": [] if any(map(may_hold_secret, inputs)) else inputs, "running": running}
    recorded = {name: plain(value) for name, value in {**arguments, **safe}.items() if name != "reporting"}
    return json.dumps({"folder": str(Path.cwd()), "arguments": recorded}).encode()


def _recall(job: str, command: bytes) -> tuple[str, dict[str, Any]]:
    """Return the working folder and the arguments of `kmrt fit`."""
    import msgspec

    parameters = inspect.signature(jobs.fit).parameters
    # A later release may have more groups of options, which then keep their defaults.
    groups: dict[str, Any] = {name: {} for name, one in parameters.items() if dataclasses.is_dataclass(one.annotation)}
    try:
        record = json.loads(command)
        return record["folder"], {
            name: msgspec.convert(value, parameters[name].annotation, dec_hook=lambda kind, text: kind(text))
            for name, value in (groups | record["arguments"]).items()
        }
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
    """Follow a detached job, and write its result. Leaving does not disturb it."""
    from kmrt.nodes import cluster
    from kmrt.nodes.protocol.keys import key_path

    role = cluster.find(addresses(masters), job, key_file, say=(lambda _: None) if reporting.quiet else warn)
    folder, arguments = _recall(job, role.job.command or b"")
    if not (inputs or arguments["inputs"]):
        raise InputError(f"the input of job {job} is a URL with a secret, which was not stored: give it with --input")
    # The fit's paths are as they were typed, since its result names them so. Those given here start from here.
    moves = os.access(folder, os.X_OK) and not Path(folder).samefile(".")

    def from_here(path: Any) -> Any:
        return type(path)(Path(path).absolute()) if moves and path and "://" not in str(path) else path

    results = arguments["results"]
    out = from_here(out) or (Path(folder, results.out) if moves else results.out)
    place = {"master": masters, "key_file": from_here(key_path(key_file))}
    arguments |= {
        "inputs": list(map(from_here, inputs or [])) or arguments["inputs"],
        "results": dataclasses.replace(
            results, out=out, overwrite=overwrite or results.overwrite, json=as_json or results.json
        ),
        "running": _InRole(**vars(arguments["running"]) | place, role=role, is_local=role.savepoint is not None),
        "reporting": dataclasses.replace(reporting, events=from_here(reporting.events)),
    }
    with contextlib.chdir(folder if moves else "."):
        jobs.fit(**arguments)
    if role.savepoint is not None:
        cluster.note_fetched(addresses(masters), job, key_file)
