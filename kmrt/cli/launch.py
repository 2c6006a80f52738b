"""`kmrt launch` runs a job's command once, on all the ranks of mpirun or srun together."""

import dataclasses
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kmrt.cli import jobs, moving
from kmrt.cli.exits import INTERRUPTED, exit_status
from kmrt.cli.help import Command, Group
from kmrt.cli.options import RUNNING, Running, option, spread
from kmrt.errors import InputError

if TYPE_CHECKING:
    from kmrt.nodes.deploy.placement import Placement, WorkerGroup

EXAMPLES: dict[Callable[..., None], str] = {
    jobs.fit: "mpirun -n 4 --bind-to none kmrt launch -- fit rows.npy -k 100 --out result",
    jobs.predict: "srun kmrt launch --interface ib0 -- predict result new.npy --out labelled",
    moving.moving: "srun kmrt launch -- moving input.txt --out output.txt",
}

app = typer.Typer(cls=Group, epilog="\n".join(EXAMPLES.values()))


@app.callback()
def launch(
    context: typer.Context,
    interface: Annotated[
        str | None, option(RUNNING, "NAME", "The network to use, such as ib0. Default: that of rank 0's host name.")
    ] = None,
) -> None:
    """Run one job on all the ranks of mpirun or srun.

    --threads and --memory are for each rank. The same command, run again or requeued, resumes.
    """
    if sys.platform == "win32":
        raise InputError("`kmrt launch` does not run on Windows: give --workers, or start a master and its workers")
    context.obj = interface


@dataclasses.dataclass(frozen=True)
class _OnRanks(Running):
    group: "WorkerGroup | None" = None
    ranks_on_host: int = 1

    def placement(self, journal: Path | None, overwrite: bool = False) -> "Placement":
        placement = super().placement(journal, overwrite)
        return dataclasses.replace(placement, group=self.group, ranks_on_host=self.ranks_on_host)


def meeting_file(out: Path | None, launch_id: str) -> Path:
    """Return this launch's own file, beside the output, or in it if this user cannot write beside it."""
    out = (out or Path("kmrt")).resolve()
    folder = out if out.is_dir() and not os.access(out.parent, os.W_OK) else out.parent
    return folder / f".kmrt-launch-{hashlib.sha256(os.fsencode(f'{out.name} {launch_id}')).hexdigest()[:12]}"


def _on_ranks(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run_rank(context: typer.Context, running: Running, **values: Any) -> None:
        from kmrt.nodes.deploy import launch, ranks

        if running.workers or running.master:
            raise InputError("under `kmrt launch` the ranks are the workers, so give neither --workers nor --master")
        rank = ranks.find_rank()
        path = meeting_file(values["results"].out if "results" in values else values["out"], rank.launch_id)
        threads, device = running.threads or rank.threads(), rank.device(running.device)
        if rank.index:
            raise typer.Exit(launch.follow(rank, path, threads, device, running.memory or rank.memory_bytes()))
        leader = launch.Leader(rank, path, context.obj)
        own = _OnRanks(**vars(running), group=leader, ranks_on_host=rank.local_size)
        own = dataclasses.replace(own, threads=threads, device=device)
        raise typer.Exit(leader.lead(lambda: exit_status(lambda: command(running=own, **values)), INTERRUPTED))

    asked = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY, annotation=typer.Context)
    run_rank.__signature__ = inspect.Signature([asked, *inspect.signature(command).parameters.values()])  # type: ignore[attr-defined]
    return run_rank


for _command, _example in EXAMPLES.items():
    app.command(cls=Command, rich_help_panel="Jobs", epilog=_example)(spread(_on_ranks(_command)))
