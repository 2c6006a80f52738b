"""What happened, in sentences."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec.structs import replace

from kmrt import events
from kmrt.tui.words import address, count, plain

Tone = Literal["calm", "good", "warning", "bad"]

OUTCOMES: dict[str, tuple[str, Tone]] = {
    "done": ("✔", "good"),
    "cancelled": ("■", "warning"),
    "detached": ("→", "calm"),
}
JOB_STATES: dict[str, tuple[str, Tone]] = {
    "running": ("▶", "calm"),
    "paused": ("‖", "calm"),
    "queued": ("·", "calm"),
    "waiting": ("!", "warning"),
    "ready": ("✔", "good"),
}


class Entry(NamedTuple):
    sign: str  # tells the kind of entry without colour
    tone: Tone
    text: str
    time: float


def state_sign(state: str) -> tuple[str, Tone]:
    """Return how a job's state or outcome is shown."""
    return JOB_STATES.get(state) or OUTCOMES.get(state, ("✖", "bad"))


def is_failure(event: events.Event) -> bool:
    return isinstance(event, events.MasterLost) or (isinstance(event, events.WorkerLost) and not event.released)


def tell(event: events.Event) -> Entry | None:
    """Return None for the steady flow of iterations, snapshots and statuses."""

    def entry(sign: str, tone: Tone, text: str) -> Entry:
        return Entry(sign, tone, plain(text), event.time)

    match event:
        case events.InputRead():
            return entry("·", "calm", ". ".join(f"{heading}: {phrase}" for heading, phrase in event.facts))
        case events.JobQueued():
            return entry("·", "calm", f"queued {event.title}")
        case events.JobStarted():
            return entry("▶", "calm", f"running {event.title}")
        case events.JobWaiting():
            return entry(*state_sign(event.state), f"job {event.job} is {event.state}: {event.reason}")
        case events.Resumed():
            place = f"iteration {event.iteration}" if event.iteration else "before the first iteration"
            return entry("↻", "good", f"resumed from {place}")
        case events.Notice():
            return entry("!", "warning", event.text)
        case events.Finished():
            return entry(*state_sign(event.outcome), f"job {event.outcome}" + (event.reason and f": {event.reason}"))
        case events.WorkerJoined():
            return entry(
                "+", "calm", f"worker {event.worker} joined ({event.device}, {count(event.threads, 'thread')})"
            )
        case events.WorkerDraining():
            return entry("→", "calm", f"worker {event.worker} is draining")
        case events.WorkerLost(released=True):
            return entry("→", "calm", f"worker {event.worker} {event.reason}")
        case events.WorkerLost():
            return entry("✖", "bad", f"worker {event.worker} lost: {event.reason}")
        case events.Reassigned():
            return entry("→", "warning", f"{count(event.rows, 'row')} moved from {event.worker}: {event.reason}")
        case events.MasterChanged():
            return entry("★", "good", f"master {address(event.master)} leads")
        case events.MasterLost():
            return entry("◆", "bad", f"master {address(event.master)} lost")
    return None


def _without_echoes(happenings: Sequence[events.Event]) -> Iterator[events.Event]:
    """Each master that runs a job queues and starts it: the first start says all that."""
    starts = {event.job: event for event in reversed(happenings) if isinstance(event, events.JobStarted)}
    for event in happenings:
        if not isinstance(event, events.JobQueued | events.JobStarted) or starts.get(event.job, event) is event:
            yield event


def _crowd(event: events.Event) -> object:
    """Return a key that is equal for events that may share an entry."""
    if isinstance(event, events.Reassigned):
        return event.reason
    return events.WorkerJoined if isinstance(event, events.WorkerJoined) else id(event)


def tell_all(happenings: Sequence[events.Event]) -> list[Entry]:
    """A crowd of workers joining, or of rows moving, takes one entry, so that it cannot bury a failure."""
    entries = []
    for _, group in groupby(_without_echoes(happenings), _crowd):
        *earlier, last = crowd = list(group)
        if moves := [event for event in crowd if isinstance(event, events.Reassigned)]:
            givers = {move.worker for move in moves}
            giver = givers.pop() if len(givers) == 1 else count(len(givers), "worker")
            last = replace(moves[-1], worker=giver, rows=sum(move.rows for move in moves))
        if entry := tell(last):
            entries.append(entry._replace(text=f"{len(crowd):,} workers joined") if earlier and not moves else entry)
    return entries
