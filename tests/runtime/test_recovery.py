"""Real ranks that outlive their coordinator, and each other."""

import contextlib
import signal
import time

import pytest

from tests.coordinator.serving import PATIENCE, serving
from tests.runtime.probes import ask_all, assert_sums, job, member, probe
from tests.tools.helpers import eventually

RESTARTABLE = ("--restart_timeout", PATIENCE)


def kill(process):
    process.kill()
    process.wait(PATIENCE)


def successor(build_dir, coordinator, size, *flags):
    flags = ("--size", size, "--listen", coordinator.address, *RESTARTABLE, *flags)
    return serving(build_dir, *flags)


def test_a_new_coordinator_takes_over_sets_and_open_requests(build_dir):
    with job(build_dir, 3, flags=RESTARTABLE) as (first, ranks):
        assert ask_all(ranks, "add", 0, 2) == {"1"}
        assert_sums(ranks, "cached")
        ranks[1].submit("early", [1.0])
        kill(first)
        assert_sums(ranks, "cached")
        ranks[0].submit("early", [2.0])
        with successor(build_dir, first, 3) as (second, _):
            ranks[2].submit("early", [4.0])
            assert [rank.result("early") for rank in ranks] == [7] * 3
            kill(second)
        with successor(build_dir, first, 3):
            for rank in ranks[::2]:
                rank.submit("pair", [1.0], process_set=1)
            assert [rank.result("pair") for rank in ranks[::2]] == [2] * 2
            assert ask_all(ranks, "add", 1, 2) == {"2"}
            # It watches them as the first did.
            for rank, name in zip(ranks, "aba", strict=True):
                rank.submit(name, [1.0])
                rank.tell("wait", name)
            assert ranks[1].answer().startswith("ABORTED: deadlock")


def test_a_rank_that_left_meanwhile_is_not_missed(build_dir):
    impatient = ("--heartbeat_timeout", 3, "--stall_warning", 5)
    with job(build_dir, 3, flags=RESTARTABLE) as (first, ranks):
        assert ask_all(ranks, "add", 0, 1) == {"1"}
        kill(first)
        assert ranks.pop().ask("shutdown") == "OK"
        with successor(build_dir, first, 3, *impatient) as (second, _):
            ranks[0].submit("pair", [1.0], process_set=1)
            assert "rank 1 on host" in second.stderr.readline()
            ranks[1].submit("pair", [1.0], process_set=1)
            assert [rank.result("pair") for rank in ranks] == [2] * 2


def test_ranks_give_up_a_coordinator_that_does_not_come_back(build_dir):
    with job(build_dir, 2, flags=("--restart_timeout", 1)) as (coordinator, ranks):
        assert_sums(ranks, "cached")
        kill(coordinator)
        for rank in ranks:
            rank.submit("new", [1.0])
        assert ask_all(ranks, "wait", "new") == {
            'UNAVAILABLE: "new" needs the coordinator, which was lost: its connection closed, '
            "and none took its place within 1 s"
        }
        assert_sums(ranks, "cached")


class ElasticJob:
    def __init__(self, build_dir, stack, ranks_per_host):
        self.build_dir = build_dir
        self.stack = stack
        self.variables = {"HALAY_ELASTIC": 1, "HALAY_RANKS_PER_HOST": ranks_per_host}
        self.flags = ("--min_size", 2, "--heartbeat_timeout", 4)
        self.coordinator, self.address = stack.enter_context(
            serving(build_dir, "--size", 3, *RESTARTABLE, *self.flags)
        )
        self.ranks = [self.start(slot) for slot in range(3)]
        assert [rank.answer() for rank in self.ranks] == ["OK"] * 3
        assert_sums(self.ranks, "x")

    def start(self, slot, incarnation=0):
        variables = member(self.address, slot, 3) | {"HALAY_INCARNATION": incarnation}
        return self.stack.enter_context(probe(self.build_dir, variables | self.variables))


@pytest.fixture
def elastic(build_dir, request):
    with contextlib.ExitStack() as stack:
        yield ElasticJob(build_dir, stack, getattr(request, "param", ""))


def fail_and_regroup(survivors):
    for rank in survivors:
        rank.submit("x", [1.0])
    assert all(error.startswith("ABORTED") for error in ask_all(survivors, "wait", "x"))
    assert ask_all(survivors, "regroup") == {"OK"}


def places(ranks):
    return [rank.ask("place") for rank in ranks]


@pytest.mark.parametrize("elastic", ["", 2], indirect=True)
def test_a_job_shrinks_and_grows(elastic):
    ranks = elastic.ranks
    kill(ranks.pop(0).process)
    fail_and_regroup(ranks)
    assert places(ranks) == ["0 of 2", "1 of 2"]
    assert_sums(ranks, "x")

    newcomer = elastic.start(0, incarnation=1)
    eventually(lambda: places(ranks) == ["0 of 2, regroup", "1 of 2, regroup"])
    assert ask_all(ranks, "regroup") == {"OK"}
    assert newcomer.answer() == "OK"
    ranks.append(newcomer)
    assert places(ranks) == ["0 of 3", "1 of 3", "2 of 3"]
    assert_sums(ranks, "x")

    for rank in ranks[1:]:
        kill(rank.process)
    fail_and_regroup(ranks[:1])
    assert places(ranks[:1]) == ["0 of 1, too few"]


def test_an_evicted_rank_that_wakes_stays_out(elastic):
    frozen = elastic.ranks.pop(1)
    frozen.process.send_signal(signal.SIGSTOP)
    fail_and_regroup(elastic.ranks)
    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.ask("regroup").startswith("ABORTED: this rank was evicted: it sent no heartbeat")
    assert "rank 0 has already joined" in elastic.start(0).answer()
    assert places(elastic.ranks) == ["0 of 2", "1 of 2"]
    assert_sums(elastic.ranks, "x")


def test_a_rank_and_the_coordinator_die_together(build_dir, elastic):
    kill(elastic.coordinator)
    kill(elastic.ranks.pop().process)
    with successor(build_dir, elastic.coordinator, 3, *elastic.flags):
        fail_and_regroup(elastic.ranks)
        assert places(elastic.ranks) == ["0 of 2", "1 of 2"]
        assert_sums(elastic.ranks, "x")


def test_survivors_may_begin_to_regroup_before_the_successor_listens(build_dir, elastic):
    kill(elastic.coordinator)
    kill(elastic.ranks.pop().process)
    for rank in elastic.ranks:
        rank.submit("x", [1.0])
    ask_all(elastic.ranks, "wait", "x")
    for rank in elastic.ranks:
        rank.tell("regroup")
    time.sleep(2)  # They give up their old streams after one.
    with successor(build_dir, elastic.coordinator, 3, *elastic.flags):
        assert [rank.answer() for rank in elastic.ranks] == ["OK"] * 2
        assert_sums(elastic.ranks, "x")


def test_a_latecomer_to_a_finished_job_is_dismissed(elastic):
    assert ask_all(elastic.ranks, "shutdown") == {"OK"}
    assert elastic.start(3).answer() == "CANCELLED: the job has finished"
