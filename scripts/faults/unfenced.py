"""kmrt with its fence broken on purpose, so that the simulation and the chaos script can be seen to catch a fault."""

from typing import Any
from unittest import mock

from kmrt.cli import main
from kmrt.nodes.master.schedule import Schedule
from kmrt.nodes.protocol.messages import Ticket


def broken_fence() -> Any:
    """Take any answer from a worker that has a task, as if it were that task's."""

    def accept(schedule: Schedule[Any], worker: Any, ticket: Ticket, now_s: float) -> bool:
        hand = schedule.hands.get(worker)
        return bool(hand and hand.task and sound(schedule, worker, hand.task, now_s))

    sound = Schedule.accept
    return mock.patch.object(Schedule, "accept", accept)


if __name__ == "__main__":
    with broken_fence():
        main()
