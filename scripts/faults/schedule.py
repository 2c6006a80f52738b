"""The seeded schedule of faults for one run of the chaos script."""

import random
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from kmrt.events import Phase
from kmrt.nodes.master.balance import BACKOFF_S
from kmrt.nodes.protocol.liveness import SILENCE_S
from scripts.running import EventLog

HARMS = {"kill": 4, "freeze": 3, "slow": 2, "terminate": 1}  # with their odds
# For workers. A muted one hears its tasks but its answers come late, which is the hardest test of the master's fence.
LINK_HARMS = {"mute": 4, "cut": 2}
WORKER_HARMS = HARMS | LINK_HARMS | {"terminate": 3}  # which drains a worker
VICTIMS = {"a worker": 9, "the leader": 4, "the client": 3, "a master": 2, "all workers": 1, "all masters": 1}
VICTIMS |= {"the detached job's client": 1}
LOGS, INPUT = "the logs", "the input"
LONGEST_HARM_S = 3.0  # beyond the time after which a silent node is given up


class Failure(Exception):
    pass


class Fault(NamedTuple):
    phase: str
    delay_s: float  # from the start of that phase
    harm: str
    victim: str
    lasts_s: float
    choice: int  # among equal victims
    loses_disk: bool = False  # a killed master comes back with no journal


def phase_lengths_s(log: EventLog) -> dict[str, float]:
    lengths_s: Counter[str] = Counter()
    for phase, following in pairwise([*log.all(Phase), log.events[-1]]):
        lengths_s[phase.name] += following.time - phase.time
    return dict(lengths_s)


def draw_schedule(
    seed: int, lengths_s: dict[str, float], victims: dict[str, int], n_extra: int, harms_input: bool = False
) -> list[Fault]:
    """Draw one fault of a process in each phase and more in the longer ones, and then the faults of files."""
    draw, names, faults = random.Random(seed), list(lengths_s), []

    def pick(odds: Mapping[str, float]) -> str:
        return draw.choices(list(odds), list(odds.values()))[0]

    for phase in names + [pick(lengths_s) for _ in range(n_extra)]:
        victim = pick(victims)
        harm = pick(WORKER_HARMS if "worker" in victim else HARMS)
        delay_s, lasts_s = draw.uniform(0, lengths_s[phase]), LONGEST_HARM_S * draw.random() ** 2
        if harm == "mute":  # until the worker has been given another task, and not until it is given up
            lasts_s = draw.uniform(BACKOFF_S, SILENCE_S)
        faults.append(Fault(phase, delay_s, harm, victim, lasts_s, draw.randrange(1 << 30), draw.random() < 0.3))
    of_files = [("fill", LOGS)] + harms_input * [("remove", INPUT), *[("replace", INPUT)] * (seed % 2)]
    for harm, victim in of_files:
        phase = pick({name: lengths_s[name] for name in names[:-1] or names})  # in the last, the reading may be over
        faults.append(Fault(phase, draw.uniform(0, lengths_s[phase]), harm, victim, LONGEST_HARM_S * draw.random(), 0))
    return sorted(faults, key=lambda fault: (names.index(fault.phase), fault.delay_s))
