import asyncio
import threading
import time

import pytest

from kmrt.actors.system import MAILBOX_MESSAGES, Actor, Budget, MailboxFullError, System, Terminated
from kmrt.actors.threads import Threads
from kmrt.errors import KmrtError


class Recorder(Actor):
    """Calls the messages that are functions, and records the others."""

    def __init__(self, heard):
        self.heard = heard

    def receive(self, message, sender):
        if callable(message):
            message(self)
        else:
            self.heard.put_nowait(message)


def fail_with(error):
    def fail(_actor):
        raise error

    return fail


@pytest.fixture
async def parent():
    heard = asyncio.Queue()
    root = System(asyncio.get_running_loop()).start(lambda: Recorder(heard), heard.put_nowait)
    yield root.actor
    root.stop()


async def test_a_message_waits_until_the_one_before_is_handled(parent):
    def tell_self_then_record(actor):
        actor.ref.tell("third")
        actor.heard.put_nowait("first")

    parent.ref.tell(tell_self_then_record)
    parent.ref.tell("second")
    assert [await parent.heard.get() for _ in range(3)] == ["first", "second", "third"]


async def test_a_full_mailbox_refuses_the_sender(parent):
    for number in range(MAILBOX_MESSAGES):
        parent.ref.tell(number)
    with pytest.raises(MailboxFullError):
        parent.ref.tell("one too many")


async def test_a_child_restarts_within_its_budget_and_then_its_parent_is_told(parent):
    born = asyncio.Queue()
    child = parent.spawn(lambda: born.put_nowait(None) or Recorder(parent.heard), Budget(restarts=2))
    error = RuntimeError("bug")
    for _ in range(3):
        await born.get()
        child.tell(fail_with(error))
    assert await parent.heard.get() == Terminated(child, error)
    assert born.empty()


async def test_a_verdict_is_not_retried(parent):
    child = parent.spawn(lambda: Recorder(parent.heard), Budget(restarts=2))
    child.tell(fail_with(verdict := KmrtError("no")))
    assert await parent.heard.get() == Terminated(child, verdict)


async def test_children_and_timers_end_with_their_owner(parent):
    child = parent.spawn(lambda: Recorder(parent.heard), Budget(restarts=1))
    grandchild = child.actor.spawn(lambda: Recorder(parent.heard))
    child.actor.after(0.01, "stale")
    parent.watch(grandchild)
    child.tell(fail_with(RuntimeError()))
    parent.after(0.03, "fresh")
    assert [await parent.heard.get() for _ in range(2)] == [Terminated(grandchild, None), "fresh"]
    assert child.alive


async def test_watching_the_dead_answers_at_once(parent):
    child = parent.spawn(lambda: Recorder(parent.heard))
    child.stop()
    parent.watch(child)
    assert [await parent.heard.get() for _ in range(2)] == [Terminated(child, None)] * 2


async def test_timers_ring_while_a_lane_is_busy(parent):
    offload, release = parent.executor(), threading.Event()
    offload(lambda: release.wait() and "slow")
    offload(lambda: "after it")
    parent.after(0.0, "tick")
    assert await parent.heard.get() == "tick"
    release.set()
    assert [await parent.heard.get() for _ in range(2)] == ["slow", "after it"]


async def test_an_error_on_a_lane_fails_the_actor(parent):
    child = parent.spawn(lambda: Recorder(parent.heard))
    child.actor.executor()(lambda: 1 / 0)
    assert isinstance((await parent.heard.get()).error, ZeroDivisionError)


def test_threads_work_together_and_are_all_waited_for():
    threads, meeting, done = Threads(2), threading.Barrier(3), []

    def work():
        if meeting.wait() == 0:
            raise ValueError("one of them")
        time.sleep(0.01)
        done.append(True)

    with pytest.raises(ValueError, match="one of them"):
        threads.together(work, 3)
    threads.close()
    assert len(done) == 2
