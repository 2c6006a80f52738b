"""kmrt with its fence broken on purpose, so that the simulation and the chaos script can be seen to catch a fault."""

from typing import Any
from unittest import mock

from kmrt.cli import main
from kmrt.nodes.master.schedule import Schedule
from kmrt.nodes.protocol.messages import TaskId


def broken_fence() -> Any:
    """Take any answer from a worker that has a task, as if it were that task's."""

    def accept(schedule: Schedule[Any], worker: Any, task_id: TaskId, now_s: float) -> bool:
        state = schedule.workers.get(worker)
        return bool(state and state.task and sound(schedule, worker, state.task, now_s))

    sound = Schedule.accept
    return mock.patch.object(Schedule, "accept", accept)


if __name__ == "__main__":
    with broken_fence():
        main()
