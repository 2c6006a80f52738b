import pytest

from kmrt.errors import KmrtError
from kmrt.nodes.master.schedule import MAX_FAILURES, Give, Moved, Schedule, Tell
from kmrt.nodes.protocol.messages import Abort, Trim
from scripts.faults.simulate import check_schedule


class Driver:
    def __init__(self, *workers, n_blocks=60, run="run"):
        self.schedule, self.now_s, self.step = Schedule("job", run, n_blocks), 0.0, 0
        for worker in workers:
            self.schedule.add(worker, worker, 1)

    def commands(self):
        commands = self.schedule.commands(self.now_s)
        check_schedule(self.schedule)
        return commands

    def tasks(self):
        return {command.worker: command.task_id for command in self.commands() if isinstance(command, Give)}

    def begin(self, new_kind=False):
        self.step += 1
        self.schedule.begin(self.step, self.now_s, lambda threads: 1000, new_kind=new_kind)
        return self.tasks()

    def whole_pass(self, **block_s):
        """Returns the number of blocks that each worker did."""
        tasks, start_s = self.begin(), self.now_s
        counts = {worker: task_id.blocks.bit_count() for worker, task_id in tasks.items()}
        for took_s, worker in sorted((count * block_s.get(worker, 0.001), worker) for worker, count in counts.items()):
            self.now_s = start_s + took_s
            assert self.schedule.accept(worker, tasks[worker], self.now_s)
        assert not self.schedule.pending
        return counts


def test_blocks_stick_to_their_worker():
    driver = Driver("a", "b", "c")
    assert driver.whole_pass() == {"a": 20, "b": 20, "c": 20}
    owned = [state.owned for state in driver.schedule.workers.values()]
    for _ in range(20):
        driver.whole_pass(a=0.00103)
    assert [state.owned for state in driver.schedule.workers.values()] == owned


def test_the_fence_takes_an_answer_once_and_from_this_step_and_run_alone():
    driver, other_master = Driver("a"), Driver("a", run="another")
    task_id = driver.begin()["a"]
    assert not driver.schedule.accept("a", other_master.begin()["a"], 0.0)
    assert driver.schedule.accept("a", task_id, 0.0)
    assert not driver.schedule.accept("a", task_id, 0.0)
    driver.begin()
    assert not driver.schedule.accept("a", task_id, 0.0)


def test_a_lost_workers_blocks_are_shared_out_at_once():
    driver = Driver("a", "b", "c")
    tasks = driver.begin()
    driver.schedule.accept("a", tasks["a"], 0.0)
    driver.schedule.remove("c", "gone", died=True)
    moved, given = driver.commands()
    assert moved == Moved("c", tasks["c"].blocks, "gone")
    assert (given.worker, given.task_id.blocks.bit_count()) == ("a", 10)
    assert not driver.schedule.accept("c", tasks["c"], 0.0)


def test_a_new_worker_gets_its_share_from_the_next_pass():
    driver = Driver("a")
    driver.whole_pass()
    driver.schedule.add("b", "b", 2)
    assert driver.whole_pass() == {"a": 20, "b": 40}


def test_blocks_go_home_to_the_worker_that_has_their_rows():
    driver, odd = Driver(n_blocks=8), 0b10101010
    driver.schedule.add("a", "a", 1, home=odd >> 1)
    driver.whole_pass()
    driver.schedule.add("b", "b", 1, home=odd)
    assert {worker: task_id.blocks for worker, task_id in driver.begin().items()} == {"a": odd >> 1, "b": odd}


@pytest.mark.parametrize("helper_is_sent_rows", [True, False])
def test_a_task_that_is_being_sent_its_rows_is_repeated_only_by_a_worker_that_has_them(helper_is_sent_rows):
    driver = Driver("helper", "fed")
    tasks = driver.begin(new_kind=True)
    if helper_is_sent_rows:
        driver.schedule.fed("helper", 0.0)
    driver.schedule.accept("helper", tasks["helper"], 0.1)
    driver.schedule.fed("fed", 9.9)
    driver.schedule.check(10.0)
    assert ("helper" in driver.tasks()) != helper_is_sent_rows
    driver.schedule.check(20.0)
    assert driver.schedule.workers["helper"].task


def test_load_follows_speed():
    driver = Driver("fast", "slow")
    counts = [driver.whole_pass(slow=0.005) for _ in range(12)]
    assert counts[-1] == {"fast": 50, "slow": 10}
    assert [driver.whole_pass() for _ in range(80)][-1]["slow"] in range(28, 33)


@pytest.mark.parametrize(("winner", "loser"), [("a", "b"), ("b", "a")])
def test_an_overdue_task_is_also_given_to_an_idle_worker_and_the_first_answer_wins(winner, loser):
    driver = Driver("a", "b")
    driver.whole_pass()
    tasks = driver.begin()
    driver.schedule.accept("a", tasks["a"], driver.now_s + 0.03)
    driver.schedule.check(driver.now_s + 0.06)
    assert driver.tasks() == {}
    driver.schedule.check(driver.now_s + 0.5)
    tasks |= driver.tasks()
    assert tasks["a"].blocks == tasks["b"].blocks
    assert driver.schedule.accept(winner, tasks[winner], driver.now_s + 0.6)
    assert Tell(loser, Abort(tasks[loser])) in driver.commands()
    assert not driver.schedule.accept(loser, tasks[loser], driver.now_s + 0.7)
    assert ("b" in driver.whole_pass()) == (winner == "b")
    driver.now_s += 5
    assert "b" in driver.whole_pass()


def test_a_slow_worker_gives_up_the_rest_of_its_task_and_its_first_answer_counts():
    driver = Driver("fast", "slow")
    tasks = driver.begin(new_kind=True)
    driver.schedule.accept("fast", tasks["fast"], 0.3)
    driver.schedule.check(0.35)
    assert driver.commands() == [Tell("slow", Trim(tasks["slow"], pytest.approx(0.015), pytest.approx(0.01)))]
    given_up = tasks["slow"].blocks >> 40 << 40
    driver.schedule.trimmed("slow", tasks["slow"], given_up, 0.05)
    helping = driver.tasks()["fast"]
    assert helping.blocks == given_up
    assert not driver.schedule.accept("slow", tasks["slow"], 0.5)
    assert driver.schedule.accept("slow", tasks["slow"].without(given_up), 0.5)
    assert driver.schedule.accept("fast", helping, 0.55)
    assert driver.whole_pass(slow=0.005) == {"fast": 50, "slow": 10}


def test_blocks_that_kill_every_worker_end_the_job():
    driver = Driver("first", n_blocks=1)
    tasks = driver.begin()
    with pytest.raises(KmrtError, match=f"the last was worker {MAX_FAILURES - 2}: killed"):
        for number in range(MAX_FAILURES):
            ((worker, task_id),) = tasks.items()
            driver.schedule.starting(worker, task_id)
            driver.schedule.remove(worker, "killed", died=True)
            driver.schedule.add(f"worker {number}", f"worker {number}", 1)
            tasks = driver.tasks()


def test_workers_that_had_gone_together_count_once():
    driver = Driver(*"abcdefghij", n_blocks=1)
    tasks = driver.begin()
    for _ in range(9):
        driver.schedule.remove(*tasks, "closed", died=True)
        tasks = driver.tasks()
    assert driver.schedule.accept(*tasks.popitem(), 0.0)
