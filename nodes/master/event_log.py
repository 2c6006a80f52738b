"""A master's events form a bounded history, from which each subscriber takes a batch when it is ready for one."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from kmrt import events
from kmrt.actors.system import Ref
from kmrt.nodes.protocol.messages import Events

HISTORY_EVENTS = 2000  # of each kind, so that frequent kinds do not push out rare ones
REPEAT_S = 10.0  # a notice is not repeated sooner
RECENT_JOBS = 8  # other jobs, whose newest picture and state of the start are kept

_TROUBLES = (events.Notice, events.Reassigned, events.JobWaiting)


@dataclass(slots=True)
class _Subscriber:
    after: int
    job: str | None
    joined_at: int
    ready: bool = True


class EventLog:
    """A frozen subscriber costs one batch, and then nothing."""

    def __init__(self, *, one_job: bool) -> None:
        self._one_job = one_job  # then all that has happened concerns its client
        self.subscribers: dict[Ref[Any], _Subscriber] = {}
        self._history: defaultdict[type, deque[tuple[int, Any]]] = defaultdict(lambda: deque(maxlen=HISTORY_EVENTS))
        self._last = 0

    def publish(self, event: events.Event) -> bool:
        """Return False if the event is dropped as a repeat."""
        kind = self._history[type(event)]
        if isinstance(event, events.Notice) and self._is_repeat(event):
            return False
        if isinstance(event, events.Status):
            kind.clear()
        elif isinstance(event, events.Picture | events.Seeding):
            others = [entry for entry in kind if entry[1].job != event.job][-RECENT_JOBS:]
            kind.clear()
            kind.extend(others)
        elif isinstance(event, events.Iteration) and kind and kind[-1][1].sizes and kind[-1][1].job == event.job:
            number, earlier = kind.pop()
            kind.append((number, msgspec.structs.replace(earlier, sizes=[], centroids=[])))
        self._last += 1
        kind.append((self._last, event))
        for peer, subscriber in self.subscribers.items():
            if subscriber.ready:
                self.flush(peer)
        return True

    def subscribe(self, peer: Ref[Any], after: int, job: str | None, present: Iterable[events.WorkerJoined]) -> None:
        """A job's subscriber gets that job's history and the workers `present`, not the cluster's past."""
        job = None if self._one_job else job
        self.subscribers[peer] = _Subscriber(after, job, after or self._last)
        self.flush(peer, present if job is not None and not after else ())

    def more(self, peer: Ref[Any]) -> None:
        if peer in self.subscribers:
            self.subscribers[peer].ready = True
            self.flush(peer)

    def flush(self, peer: Ref[Any], preface: Iterable[events.WorkerJoined] = ()) -> None:
        """Send what the subscriber has not had, ready or not."""
        if (subscriber := self.subscribers.get(peer)) is None:
            return
        fresh = [
            entry
            for kind in self._history.values()
            if kind and kind[-1][0] > subscriber.after
            for entry in itertools.takewhile(lambda entry: entry[0] > subscriber.after, reversed(kind))
        ]
        batch = [*preface, *(event for number, event in sorted(fresh) if _concerns(subscriber, number, event))]
        subscriber.after = self._last
        if batch:
            subscriber.ready = False
            peer.tell(Events(batch, self._last))

    def _is_repeat(self, notice: events.Notice) -> bool:
        earlier = (event for _, event in reversed(self._history[events.Notice]))
        recent = itertools.takewhile(lambda event: notice.time - event.time < REPEAT_S, earlier)
        return any((event.text, event.job) == (notice.text, notice.job) for event in recent)


def _concerns(subscriber: _Subscriber, number: int, event: events.Event) -> bool:
    if subscriber.job is None:
        return True
    if number <= subscriber.joined_at:  # one who comes late needs the job's progress, and not its past troubles
        return event.job == subscriber.job and not isinstance(event, _TROUBLES)
    return event.job in (subscriber.job, None) or isinstance(event, events.Status)
