"""A seeded stand-in for clocks, threads, networks and disks, on which the real actors run."""

import heapq
import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from kmrt.actors import wire
from kmrt.actors.system import Actor, Cell, Ref, System
from kmrt.nodes.protocol.connection import World
from kmrt.nodes.protocol.messages import Answer

Callback = Callable[[], object]


class Appointment:
    def __init__(self, process: "Process | None", callback: Callback) -> None:
        self.process = process
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


@dataclass
class Weather:
    """What the network does to a message, as chances."""

    loss: float = 0.0
    duplication: float = 0.0
    long_delay: float = 0.0
    cuts: list[tuple[str, str]] = field(default_factory=list)  # (from, to): nothing passes that way


class Universe:
    """With `encoded`, messages also go through the real wire format, which is slower."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.now_s = 0.0
        self.weather = Weather()
        self.encoded = self.random.random() < 0.1
        self.listeners: dict[str, tuple[Process, Cell[Any], Any]] = {}
        self._agenda: list[tuple[float, int, Appointment]] = []
        self._serial = itertools.count()

    def at(self, time_s: float, callback: Callback, process: "Process | None" = None) -> Appointment:
        appointment = Appointment(process, callback)
        heapq.heappush(self._agenda, (time_s, next(self._serial), appointment))
        return appointment

    def step(self) -> "Process | None":
        """Make the next thing happen, and say in which process."""
        self.now_s, _, appointment = heapq.heappop(self._agenda)
        process = appointment.process
        if appointment.callback is None or (process is not None and not process.alive):
            return None
        if process is not None and process.missed is not None:
            process.missed.append(appointment)
            return None
        appointment.callback()
        return process


class Process(System):
    """One incarnation of a node. It is its own loop and its own network."""

    def __init__(self, universe: Universe, name: str) -> None:
        super().__init__(self)
        self.universe, self.name = universe, name
        self.alive = True
        self.missed: list[Appointment] | None = None  # while it is frozen
        self.work_s = 0.01  # the mean time of a piece of work on a lane
        self.links: list[Link] = []
        self.world = World(self, self.time, lambda: f"{universe.random.getrandbits(48):012x}")

    def time(self) -> float:
        return self.universe.now_s

    def call_soon(self, callback: Callback) -> Appointment:
        return self.universe.at(self.universe.now_s, callback, self)

    call_soon_threadsafe = call_soon

    def call_later(self, delay: float, callback: Callback) -> Appointment:
        return self.universe.at(self.universe.now_s + delay, callback, self)

    def make_lane(self) -> "Lane":
        return Lane(self)

    def crash(self, *, noticed: bool = True) -> None:
        """A killed process's sockets are closed for it. Those of a machine that loses power are not."""
        self.alive = False
        for link in self.links * noticed:
            link.stop()

    def freeze(self, duration_s: float) -> None:
        def thaw() -> None:
            self.missed = None
            for appointment in missed:
                if appointment.callback is not None and self.alive:
                    appointment.callback()

        self.missed = missed = []
        self.universe.at(self.time() + duration_s, thaw)

    def listen(self, actor: Actor[Any], accepts: Any) -> str:
        self.universe.listeners[self.name] = (self, actor.ref, accepts)
        return self.name

    def dial(self, actor: Actor[Any], address: str, accepts: Any) -> Ref[Any]:
        near = actor.own(Link(self, actor.ref, accepts))
        listener = self.universe.listeners.get(address)
        if listener is not None and listener[0].alive:
            near.far = Link(*listener)
            near.far.far = near
        elif (address, self.name) not in self.universe.weather.cuts:
            self.call_later(0.001, lambda: near.stop(wire.LinkError("nothing listens there")))
        return near


class Lane:
    threaded = True

    def __init__(self, process: Process) -> None:
        self._process, self._free_at_s = process, 0.0

    def submit(self, work: Callback) -> None:
        process = self._process
        duration_s = process.work_s * process.universe.random.uniform(0.5, 1.5)
        self._free_at_s = max(self._free_at_s, process.time()) + duration_s
        process.universe.at(self._free_at_s, work, process)

    def close(self) -> None:
        pass


class Link(Ref[Any]):
    """One end of a connection. As on a real one, the message after a lost one breaks it."""

    remote: ClassVar[bool] = True

    def __init__(self, process: Process, cell: Cell[Any], accepts: Any) -> None:
        super().__init__()
        self.process, self._cell = process, cell
        self.far: Link | None = None
        self._encoder, self._decoder = wire.Encoder(), wire.Decoder(accepts)
        self._gap = False
        self._last_arrival_s = 0.0
        process.links = [*(link for link in process.links if link.alive), self]

    def tell(self, message: object, sender: Ref[Any] | None = None) -> None:
        far, universe = self.far, self.process.universe
        if not self.alive or far is None:
            return
        self.told = True
        if self._gap:
            self._carry(far, lambda: far.stop(wire.LinkError("a message was lost")))
            return
        if universe.encoded:
            *_, message = map(far._decoder.feed, self._encoder.frames(message))
        copies = 1 + (universe.random.random() < universe.weather.duplication)
        self._gap = not self._carry(far, lambda: far._arrive(message, copies))
        if copies > 1 and isinstance(message, Answer):  # and once more, as from a zombie
            universe.at(self._last_arrival_s + universe.random.random(), lambda: far._arrive(message, 1), far.process)

    def _carry(self, far: "Link", arrive: Callback) -> bool:
        universe = self.process.universe
        weather, chance = universe.weather, universe.random.random
        if (self.process.name, far.process.name) in weather.cuts or chance() < weather.loss:
            return False
        delay_s = chance() * (3.0 if chance() < weather.long_delay else 0.004)
        self._last_arrival_s = max(self._last_arrival_s, universe.now_s + delay_s) + 1e-9
        universe.at(self._last_arrival_s, arrive, far.process)
        return True

    def _arrive(self, message: object, copies: int) -> None:
        for _ in range(copies * self.alive):
            self._cell.tell(message, self)

    def _release(self) -> None:
        if (far := self.far) is not None:
            self._carry(far, lambda: far.stop(wire.LinkError("connection closed")))


Disk = dict[tuple[str, str], Any]


class Journal:
    """Writes reach the disk in order, some time later. A crash loses those that have not."""

    def __init__(self, process: Process, disk: Disk, on_durable: Callable[[str, int], object]) -> None:
        self._lane, self._disk, self._on_durable = Lane(process), disk, on_durable

    def save(self, job: str, step: int, frames: Sequence[wire.Frame], *, hurry: bool = False) -> None:
        self._lane.submit(lambda: (self._disk.update({("", job): (step, frames)}), self._on_durable(job, step)))

    def newest(self, job: str) -> Any:
        return self._disk.get(("", job))

    def discard(self, job: str) -> None:
        self.delete("", job)

    def put(self, kind: str, name: str, frames: Sequence[wire.Frame]) -> None:
        self._lane.submit(lambda: self._disk.update({(kind, name): frames}))

    def records(self, kind: str) -> dict[str, Any]:
        return {name: frames for (its_kind, name), frames in self._disk.items() if its_kind == kind}

    def delete(self, kind: str, name: str) -> None:
        self._lane.submit(lambda: self._disk.pop((kind, name), None))

    def close(self, *, remove: bool = False) -> None:
        pass
