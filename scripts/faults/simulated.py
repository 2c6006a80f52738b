"""The real actors run on these seeded stand-ins for clocks, threads, networks and disks."""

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


class Timer:
    def __init__(self, process: "Process | None", callback: Callback) -> None:
        self.process = process
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


@dataclass
class NetworkFaults:
    """These are the chances of what the network does to a message."""

    loss: float = 0.0
    duplication: float = 0.0
    long_delay: float = 0.0
    cuts: list[tuple[str, str]] = field(default_factory=list)  # (from, to): nothing passes that way


class Simulator:
    """With `encoded`, messages also go through the real wire format, which is slower."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.now_s = 0.0
        self.faults = NetworkFaults()
        self.encoded = self.random.random() < 0.1
        self.listeners: dict[str, tuple[Process, Cell[Any], Any]] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._serial = itertools.count()

    def at(self, time_s: float, callback: Callback, process: "Process | None" = None) -> Timer:
        timer = Timer(process, callback)
        heapq.heappush(self._timers, (time_s, next(self._serial), timer))
        return timer

    def step(self) -> "Process | None":
        """Make the next thing happen, and say in which process."""
        self.now_s, _, timer = heapq.heappop(self._timers)
        process = timer.process
        if timer.callback is None or (process is not None and not process.alive):
            return None
        if process is not None and process.missed is not None:
            process.missed.append(timer)
            return None
        timer.callback()
        return process


class Process(System):
    """A process is one incarnation of a node. It is its own loop and its own network."""

    def __init__(self, simulator: Simulator, name: str) -> None:
        super().__init__(self)
        self.simulator, self.name = simulator, name
        self.alive = True
        self.has_acted = False  # set whenever its actors have handled messages
        self.missed: list[Timer] | None = None  # while it is frozen
        self.work_s = 0.01  # the mean time of a piece of work on an executor
        self.links: list[Link] = []
        self.world = World(self, self.time, lambda: f"{simulator.random.getrandbits(48):012x}")

    def time(self) -> float:
        return self.simulator.now_s

    def call_soon(self, callback: Callback) -> Timer:
        return self.simulator.at(self.simulator.now_s, callback, self)

    call_soon_threadsafe = call_soon

    def call_later(self, delay: float, callback: Callback) -> Timer:
        return self.simulator.at(self.simulator.now_s + delay, callback, self)

    def _take_turn(self) -> None:
        super()._take_turn()
        self.has_acted = True

    def make_executor(self) -> "SerialExecutor":
        return SerialExecutor(self)

    def crash(self, *, noticed: bool = True) -> None:
        """A killed process's sockets are closed for it. Those of a machine that loses power are not."""
        self.alive = False
        for link in self.links * noticed:
            link.stop()

    def freeze(self, duration_s: float) -> None:
        def thaw() -> None:
            self.missed = None
            for timer in missed:
                if timer.callback is not None and self.alive:
                    timer.callback()

        self.missed = missed = []
        self.simulator.at(self.time() + duration_s, thaw)

    def listen(self, actor: Actor[Any], accepts: Any) -> str:
        self.simulator.listeners[self.name] = (self, actor.ref, accepts)
        return self.name

    def dial(self, actor: Actor[Any], address: str, accepts: Any) -> Ref[Any]:
        near = actor.own(Link(self, actor.ref, accepts))
        listener = self.simulator.listeners.get(address)
        if listener is not None and listener[0].alive:
            near.far = Link(*listener)
            near.far.far = near
        elif (address, self.name) not in self.simulator.faults.cuts:
            self.call_later(0.001, lambda: near.stop(wire.LinkError("nothing listens there")))
        return near


class SerialExecutor:
    threaded = True

    def __init__(self, process: Process) -> None:
        self._process, self._free_at_s = process, 0.0

    def submit(self, work: Callback) -> None:
        process = self._process
        duration_s = process.work_s * process.simulator.random.uniform(0.5, 1.5)
        self._free_at_s = max(self._free_at_s, process.time()) + duration_s
        process.simulator.at(self._free_at_s, work, process)

    def close(self) -> None:
        pass


class Link(Ref[Any]):
    """This is one end of a connection. As on a real one, the message after a lost one breaks it."""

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
        far, simulator = self.far, self.process.simulator
        if not self.alive or far is None:
            return
        self.told = True
        if self._gap:
            self._carry(far, lambda: far.stop(wire.LinkError("a message was lost")))
            return
        if simulator.encoded:
            *_, message = map(far._decoder.feed, self._encoder.frames(message))
        copies = 1 + (simulator.random.random() < simulator.faults.duplication)
        self._gap = not self._carry(far, lambda: far._arrive(message, copies))
        if copies > 1 and isinstance(message, Answer):  # and once more, as from a zombie
            simulator.at(self._last_arrival_s + simulator.random.random(), lambda: far._arrive(message, 1), far.process)

    def _carry(self, far: "Link", arrive: Callback) -> bool:
        simulator = self.process.simulator
        faults, chance = simulator.faults, simulator.random.random
        if (self.process.name, far.process.name) in faults.cuts or chance() < faults.loss:
            return False
        delay_s = chance() * (3.0 if chance() < faults.long_delay else 0.004)
        self._last_arrival_s = max(self._last_arrival_s, simulator.now_s + delay_s) + 1e-9
        simulator.at(self._last_arrival_s, arrive, far.process)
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
        self._lane, self._disk, self._on_durable = SerialExecutor(process), disk, on_durable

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
