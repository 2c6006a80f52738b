"""Actors have mailboxes, supervision, death watch and timers.

An actor handles one message at a time, and never blocks. Time, timers and threads reach it through its system alone,
so the same actor runs on asyncio and in a simulation.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from kmrt.actors.threads import InlineExecutor, SerialExecutor, Threads
from kmrt.errors import KmrtError

MAILBOX_MESSAGES = 10_000
TURN_S = 0.002  # then sockets and timers get their turn

Message = TypeVar("Message")
Accepted = TypeVar("Accepted", contravariant=True)

log = logging.getLogger("kmrt.actors")


class Timer(Protocol):
    def cancel(self) -> None: ...


class Loop(Protocol):
    """Actors need this much of an asyncio loop."""

    def time(self) -> float: ...

    def call_soon(self, callback: Callable[[], object], /) -> object: ...

    def call_soon_threadsafe(self, callback: Callable[[], object], /) -> object: ...

    def call_later(self, delay: float, callback: Callable[[], object], /) -> Timer: ...


class MailboxFullError(Exception):
    """This is raised in the sender, which has outrun its flow control."""


class Budget(NamedTuple):
    """A failed actor is started afresh this often. A KmrtError is no fault of the actor's, and is never retried."""

    restarts: int = 0
    within_s: float = 60.0


NO_RESTARTS = Budget()


class Ref(Generic[Accepted]):
    """A reference addresses an actor, here or across a link. Messages arrive in order, until it is terminated."""

    remote: ClassVar[bool] = False
    told = False  # a link sets it with each message, so that whoever clears it can leave out a needless heartbeat

    def __init__(self) -> None:
        self.alive = True
        self.error: BaseException | None = None
        self.watchers: list[Ref[Any]] = []

    def tell(self, message: Accepted, sender: "Ref[Any] | None" = None) -> None:
        """Send and go on. A message to a terminated reference is dropped."""
        raise NotImplementedError

    def stop(self, error: BaseException | None = None) -> None:
        """End the actor, or close the link, and tell the watchers."""
        if self.alive:
            self.alive, self.error = False, error
            self._release()
            for watcher in self.watchers:
                watcher.tell(Terminated(self, self.error))
            self.watchers.clear()

    def _release(self) -> None:
        pass


@dataclass(frozen=True, slots=True)
class Terminated:
    """A watched reference has ended. It follows the last message from it."""

    ref: Ref[Any]
    error: BaseException | None


class Actor(Generic[Message]):
    """Subclasses take their settings in `__init__`, and act from `started` on."""

    ref: "Cell[Message]"

    def started(self) -> None:
        pass

    def receive(self, message: Message | Terminated, sender: Ref[Any] | None) -> None:
        raise NotImplementedError

    @property
    def now_s(self) -> float:
        return self.ref.system.loop.time()

    def spawn(self, make: Callable[[], "Actor[Accepted]"], budget: Budget = NO_RESTARTS) -> "Cell[Accepted]":
        """Start a child, which is watched, and ends when this actor does."""
        child: Cell[Accepted] = Cell(self.ref.system, make, budget)
        self.watch(self.own(child))
        child.start()
        return child

    def watch(self, other: Ref[Any]) -> None:
        if not other.alive:
            self.ref.tell(Terminated(other, other.error))  # type: ignore[arg-type]
        elif self.ref not in other.watchers:
            other.watchers.append(self.ref)

    def own(self, other: "Owned") -> "Owned":
        """Stop `other` when this actor stops or restarts."""
        self.ref.owned = [*(kept for kept in self.ref.owned if kept.alive), other]
        return other

    def on_stop(self, release: Callable[[], object]) -> None:
        self.ref.releases.callback(release)

    def after(self, delay_s: float, message: Message) -> None:
        self.ref.set_timer(delay_s, lambda: self.ref.tell(message))

    def every(self, period_s: float, message: Message) -> None:
        def ring() -> None:
            self.every(period_s, message)
            self.ref.tell(message)

        self.ref.set_timer(period_s, ring)

    def executor(self) -> Callable[[Callable[[], Message | None]], None]:
        """Return a function that runs slow work off the loop, in order. What the work returns arrives as a message."""
        cell, life, executor = self.ref, self.ref.life, self.ref.system.make_executor()
        self.on_stop(executor.close)
        back = cell.system.call_from_thread if executor.threaded else lambda callback: callback()

        def run(work: Callable[[], Message | None]) -> None:
            try:
                outcome = work()
            except Exception as error:
                failure = error
                back(lambda: cell.fail(failure) if cell.life == life else None)
            else:
                if outcome is not None:
                    back(lambda: cell.tell(outcome) if cell.life == life else None)

        return lambda work: executor.submit(lambda: run(work))


Owned = TypeVar("Owned", bound=Ref[Any])


class Cell(Ref[Accepted]):
    """A cell holds a local actor and its mailbox. It outlives restarts; the actor and all that it owned do not."""

    def __init__(self, system: "System", make: Callable[[], Actor[Any]], budget: Budget = NO_RESTARTS) -> None:
        super().__init__()
        self.system, self._make, self._budget = system, make, budget
        self.actor: Actor[Any] | None = None
        self.life = 0  # counts the actors that have ended here, so that their late results are dropped
        self.mailbox: deque[tuple[Any, Ref[Any] | None]] = deque()
        self.owned: list[Ref[Any]] = []
        self.releases = contextlib.ExitStack()
        self._timers: dict[object, Timer] = {}
        self._restarts_s: list[float] = []

    def start(self) -> None:
        try:
            self.actor = self._make()
            self.actor.ref = self
            self.actor.started()
        except Exception as error:
            self.fail(error)

    def tell(self, message: Accepted, sender: Ref[Any] | None = None) -> None:
        if not self.alive:
            return
        if len(self.mailbox) >= MAILBOX_MESSAGES and not isinstance(message, Terminated):
            raise MailboxFullError(f"{type(self.actor).__name__} has {MAILBOX_MESSAGES} messages waiting")
        self.mailbox.append((message, sender))
        self.system.wake(self)

    def post(self, message: Accepted) -> None:
        """Do what `tell` does, from any thread."""
        self.system.call_from_thread(lambda: self.tell(message))

    @property
    def crowded(self) -> bool:
        """Return whether senders that can wait, such as sockets, should."""
        return len(self.mailbox) >= MAILBOX_MESSAGES // 2

    def set_timer(self, delay_s: float, callback: Callable[[], None]) -> None:
        key = object()

        def ring() -> None:
            del self._timers[key]
            callback()

        if self.alive:
            self._timers[key] = self.system.loop.call_later(delay_s, ring)

    def handle_next(self) -> None:
        if self.mailbox and self.actor is not None:
            try:
                self.actor.receive(*self.mailbox.popleft())
            except Exception as error:
                self.fail(error)

    def fail(self, error: Exception) -> None:
        now_s = self.system.loop.time()
        self._restarts_s = [at_s for at_s in self._restarts_s if now_s - at_s < self._budget.within_s]
        if not self.alive or isinstance(error, KmrtError) or len(self._restarts_s) >= self._budget.restarts:
            self.stop(error)
            return
        log.info("restarting %s", type(self.actor).__name__, exc_info=error)
        self._restarts_s.append(now_s)
        self._release()
        self.start()

    def _release(self) -> None:
        self.actor = None
        self.life += 1
        if not self.alive:
            self._make = Actor  # what the factory holds, such as a user's array, must not wait for the cycle collector
        for timer in self._timers.values():
            timer.cancel()
        self._timers.clear()
        while self.owned:
            self.owned.pop().stop()
        try:
            self.releases.close()
        except Exception as error:
            self.error = self.error or error
        self.mailbox.clear()


class System:
    """A system runs the actors of one loop.

    With `inline`, executors run their work on the loop itself. That saves two changes of thread for each piece of work,
    and suits a system that owes nobody a heartbeat or a progress report.
    """

    def __init__(self, loop: Loop, *, inline: bool = False) -> None:
        self.loop, self._inline = loop, inline
        self.received_bytes = 0
        self._ready: deque[Cell[Any]] = deque()  # a cell for each message that waits, oldest first
        self._turn_due = False

    def make_executor(self) -> SerialExecutor:
        return InlineExecutor() if self._inline else Threads(1)

    def start(
        self, make: Callable[[], Actor[Accepted]], on_end: Callable[[BaseException | None], object]
    ) -> Cell[Accepted]:
        """Start an actor that has no parent."""
        root: Cell[Accepted] = Cell(self, make)
        root.watchers.append(_RootWatcher(on_end))
        root.start()
        return root

    def wake(self, cell: Cell[Any]) -> None:
        self._ready.append(cell)
        if not self._turn_due:
            self._turn_due = True
            self.loop.call_soon(self._take_turn)

    def call_from_thread(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, and nobody is left to hear
            self.loop.call_soon_threadsafe(callback)

    def _take_turn(self) -> None:
        until_s = self.loop.time() + TURN_S
        while self._ready and self.loop.time() < until_s:
            self._ready.popleft().handle_next()
        self._turn_due = bool(self._ready)
        if self._turn_due:
            self.loop.call_soon(self._take_turn)


class _RootWatcher(Ref[Terminated]):
    def __init__(self, on_end: Callable[[BaseException | None], object]) -> None:
        super().__init__()
        self._on_end = on_end

    def tell(self, message: Terminated, sender: Ref[Any] | None = None) -> None:
        self._on_end(message.error)


class Guardian(Actor[object]):
    """A guardian starts a family of actors, and ends, with all of them, as soon as one has."""

    def __init__(self, populate: Callable[["Guardian"], object]) -> None:
        self._populate = populate

    def started(self) -> None:
        self._populate(self)

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        if isinstance(message, Terminated):
            self.ref.stop(message.error)
