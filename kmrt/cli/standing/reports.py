"""`kmrt status` and `kmrt jobs` print these tables."""

import time
from collections.abc import Sequence

from kmrt.events import JobStatus, Status
from kmrt.tui.words import aligned, count, job_time, number, plain, size


def shortfalls(status: Status) -> list[str]:
    """Return what keeps a cluster from being healthy."""
    found = [f"the master at {one.master} is down" for one in status.masters if one.state == "down"]
    if not any(worker.state in ("busy", "idle") for worker in status.workers):
        found.append("there is no worker")
    return found


def describe_cluster(status: Status) -> str:
    jobs = [job for job in status.jobs if job.ended is None and job.submitted is not None]
    masters = [(one.master, one.state, one.version or "-") for one in status.masters]
    workers = [
        (
            worker.worker,
            worker.host,
            str(worker.pid),
            worker.version,
            worker.device,
            worker.state,
            f"{worker.share:.0%}",
            number(worker.rows_per_s),
            size(worker.memory_bytes),
            size(worker.held_bytes),
        )
        for worker in status.workers
    ]
    lines = [f"Master {plain(status.master)}: {count(len(jobs), 'job')}, {count(len(workers), 'worker')}."]
    lines += [f"Warning: {plain(shortfall)}." for shortfall in shortfalls(status)]
    versions = {one.version for one in status.masters} | {one.version for one in status.workers}
    if len(versions := versions - {""}) > 1:
        lines.append(f"Warning: the nodes have different versions, {plain(' and '.join(sorted(versions)))}.")
    lines += ["", *aligned([("MASTER", "STATE", "VERSION"), *masters])]
    if workers:
        heading = ("WORKER", "HOST", "PID", "VERSION", "DEVICE", "STATE", "SHARE", "ROWS/S", "MEMORY", "HOLDS")
        lines += ["", *aligned([heading, *workers])]
    return "\n".join([*lines, "", describe_jobs(jobs, status.time)] if jobs else lines)


def describe_jobs(jobs: Sequence[JobStatus], now: float) -> str:
    """A job's reason has a line of its own, since it may be long."""
    rows = [
        (
            job.job,
            job.state,
            job.submitter or "-",
            time.strftime("%b %d %H:%M:%S", time.localtime(job.submitted)) if job.submitted else "-",
            job_time(job, now),
            f"{job.iteration:,}",
            "-" if job.copies is None else str(job.copies),
            job.title,
        )
        for job in jobs
    ]
    heading, *lines = aligned([("JOB", "STATE", "SUBMITTER", "SUBMITTED", "TIME", "ITER", "COPIES", "TITLE"), *rows])
    notes = [job.reason and f"\n      {plain(job.reason)}" for job in jobs]
    return "\n".join([heading, *map(str.__add__, lines, notes)]) if jobs else "There are no jobs."
