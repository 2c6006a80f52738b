import pytest

from kmrt.actors.system import Ref
from kmrt.errors import KmrtError
from kmrt.nodes.master.schedule import MAX_STRIKES, Give, Moved, Schedule, Tell
from kmrt.nodes.protocol.heartbeat import Pulse
from kmrt.nodes.protocol.liveness import BEAT_S, REDIAL_S, SILENCE_S, Failover, Liveness
from kmrt.nodes.protocol.messages import Abort, Trim
from scripts.faults.simulate import check_schedule


class Bench:
    def __init__(self, *workers, n_blocks=60, run="run"):
        self.schedule, self.now_s, self.step = Schedule("job", run, n_blocks), 0.0, 0
        for worker in workers:
            self.schedule.add(worker, worker, 1)

    def commands(self):
        commands = self.schedule.commands(self.now_s)
        check_schedule(self.schedule)
        return commands

    def tasks(self):
        return {command.worker: command.ticket for command in self.commands() if isinstance(command, Give)}

    def begin(self, new_kind=False):
        self.step += 1
        self.schedule.begin(self.step, self.now_s, lambda threads: 1000, new_kind=new_kind)
        return self.tasks()

    def whole_pass(self, **block_s):
        """Returns the number of blocks that each worker did."""
        tasks, start_s = self.begin(), self.now_s
        counts = {worker: ticket.blocks.bit_count() for worker, ticket in tasks.items()}
        for took_s, worker in sorted((count * block_s.get(worker, 0.001), worker) for worker, count in counts.items()):
            self.now_s = start_s + took_s
            assert self.schedule.accept(worker, tasks[worker], self.now_s)
        assert not self.schedule.pending
        return counts


def test_blocks_stick_to_their_worker():
    bench = Bench("a", "b", "c")
    assert bench.whole_pass() == {"a": 20, "b": 20, "c": 20}
    owned = [hand.owned for hand in bench.schedule.hands.values()]
    for _ in range(20):
        bench.whole_pass(a=0.00103)
    assert [hand.owned for hand in bench.schedule.hands.values()] == owned


def test_the_fence_takes_an_answer_once_and_from_this_step_and_run_alone():
    bench, other_master = Bench("a"), Bench("a", run="another")
    ticket = bench.begin()["a"]
    assert not bench.schedule.accept("a", other_master.begin()["a"], 0.0)
    assert bench.schedule.accept("a", ticket, 0.0)
    assert not bench.schedule.accept("a", ticket, 0.0)
    bench.begin()
    assert not bench.schedule.accept("a", ticket, 0.0)


def test_a_lost_workers_blocks_are_shared_out_at_once():
    bench = Bench("a", "b", "c")
    tasks = bench.begin()
    bench.schedule.accept("a", tasks["a"], 0.0)
    bench.schedule.remove("c", "gone", died=True)
    moved, given = bench.commands()
    assert moved == Moved("c", tasks["c"].blocks, "gone")
    assert (given.worker, given.ticket.blocks.bit_count()) == ("a", 10)
    assert not bench.schedule.accept("c", tasks["c"], 0.0)


def test_a_new_worker_gets_its_share_from_the_next_pass():
    bench = Bench("a")
    bench.whole_pass()
    bench.schedule.add("b", "b", 2)
    assert bench.whole_pass() == {"a": 20, "b": 40}


def test_blocks_go_home_to_the_worker_that_has_their_rows():
    bench, odd = Bench(n_blocks=8), 0b10101010
    bench.schedule.add("a", "a", 1, home=odd >> 1)
    bench.whole_pass()
    bench.schedule.add("b", "b", 1, home=odd)
    assert {worker: ticket.blocks for worker, ticket in bench.begin().items()} == {"a": odd >> 1, "b": odd}


@pytest.mark.parametrize("helper_is_sent_rows", [True, False])
def test_a_task_that_is_being_sent_its_rows_is_repeated_only_by_a_worker_that_has_them(helper_is_sent_rows):
    bench = Bench("helper", "fed")
    tasks = bench.begin(new_kind=True)
    if helper_is_sent_rows:
        bench.schedule.fed("helper", 0.0)
    bench.schedule.accept("helper", tasks["helper"], 0.1)
    bench.schedule.fed("fed", 9.9)
    bench.schedule.check(10.0)
    assert ("helper" in bench.tasks()) != helper_is_sent_rows
    bench.schedule.check(20.0)
    assert bench.schedule.hands["helper"].task


def test_load_follows_speed():
    bench = Bench("fast", "slow")
    counts = [bench.whole_pass(slow=0.005) for _ in range(12)]
    assert counts[-1] == {"fast": 50, "slow": 10}
    assert [bench.whole_pass() for _ in range(80)][-1]["slow"] in range(28, 33)


@pytest.mark.parametrize(("winner", "loser"), [("a", "b"), ("b", "a")])
def test_an_overdue_task_is_also_given_to_an_idle_worker_and_the_first_answer_wins(winner, loser):
    bench = Bench("a", "b")
    bench.whole_pass()
    tasks = bench.begin()
    bench.schedule.accept("a", tasks["a"], bench.now_s + 0.03)
    bench.schedule.check(bench.now_s + 0.06)
    assert bench.tasks() == {}
    bench.schedule.check(bench.now_s + 0.5)
    tasks |= bench.tasks()
    assert tasks["a"].blocks == tasks["b"].blocks
    assert bench.schedule.accept(winner, tasks[winner], bench.now_s + 0.6)
    assert Tell(loser, Abort(tasks[loser])) in bench.commands()
    assert not bench.schedule.accept(loser, tasks[loser], bench.now_s + 0.7)
    assert ("b" in bench.whole_pass()) == (winner == "b")
    bench.now_s += 5
    assert "b" in bench.whole_pass()


def test_a_slow_worker_gives_up_the_rest_of_its_task_and_its_first_answer_counts():
    bench = Bench("fast", "slow")
    tasks = bench.begin(new_kind=True)
    bench.schedule.accept("fast", tasks["fast"], 0.3)
    bench.schedule.check(0.35)
    assert bench.commands() == [Tell("slow", Trim(tasks["slow"], pytest.approx(0.015), pytest.approx(0.01)))]
    given_up = tasks["slow"].blocks >> 40 << 40
    bench.schedule.trimmed("slow", tasks["slow"], given_up, 0.05)
    helping = bench.tasks()["fast"]
    assert helping.blocks == given_up
    assert not bench.schedule.accept("slow", tasks["slow"], 0.5)
    assert bench.schedule.accept("slow", tasks["slow"].without(given_up), 0.5)
    assert bench.schedule.accept("fast", helping, 0.55)
    assert bench.whole_pass(slow=0.005) == {"fast": 50, "slow": 10}


def test_blocks_that_kill_every_worker_end_the_job():
    bench = Bench("first", n_blocks=1)
    tasks = bench.begin()
    with pytest.raises(KmrtError, match=f"the last was worker {MAX_STRIKES - 2}: killed"):
        for number in range(MAX_STRIKES):
            ((worker, ticket),) = tasks.items()
            bench.schedule.starting(worker, ticket)
            bench.schedule.remove(worker, "killed", died=True)
            bench.schedule.add(f"worker {number}", f"worker {number}", 1)
            tasks = bench.tasks()


def test_workers_that_had_gone_together_are_one_strike():
    bench = Bench(*"abcdefghij", n_blocks=1)
    tasks = bench.begin()
    for _ in range(9):
        bench.schedule.remove(*tasks, "closed", died=True)
        tasks = bench.tasks()
    assert bench.schedule.accept(*tasks.popitem(), 0.0)


def test_silence_is_suspected_by_a_deadline():
    liveness = Liveness(0.0)
    liveness.heard("peer", 0.0)
    ticks = [tick * BEAT_S for tick in range(1, 20)]
    assert next(now_s for now_s in ticks if liveness.suspects(now_s)) == SILENCE_S + BEAT_S


@pytest.mark.parametrize(
    ("bears_news", "period_ticks", "traffic", "beats"),
    [(False, 1, "..m.mm..", "BB-B--BB"), (False, 2, "....m...", "-B-B--B-"), (True, 1, "mmmmmm.m", "B---B-B-")],
)
def test_a_beat_goes_when_its_link_has_been_quiet_or_its_news_is_old(bears_news, period_ticks, traffic, beats):
    link, pulse, sent = Ref(), Pulse(bears_news=bears_news), []
    for tick in traffic:
        link.told = tick == "m"
        sent.append("-")
        pulse.tick(link, period_ticks, lambda: sent.__setitem__(-1, "B"))
    assert "".join(sent) == beats


def test_a_node_does_not_blame_its_peers_for_its_own_pause():
    liveness = Liveness(0.0)
    liveness.heard("peer", 0.0)
    assert liveness.suspects(60.0) == []


def test_masters_are_tried_in_rank_order_with_a_pause_after_each_round():
    failover = Failover(["a", "b", "c"])
    assert [(failover.move_on(), failover.address) for _ in range(3)] == [(0, "b"), (0, "c"), (REDIAL_S, "a")]
    failover.move_on("c")
    assert failover.address == "c"
