"""Sessions in real processes, when something goes wrong."""

import re
import signal
import socket

import numpy as np
import pytest

from tests.coordinator.serving import PATIENCE, serving
from tests.runtime.probes import ask_all, assert_sums, job, member, probe


def common_error(ranks, name):
    """Submits `name` on the ranks, and returns the one answer that they all get."""
    for rank in ranks:
        rank.submit(name, [1.0])
    (error,) = ask_all(ranks, "wait", name)
    return error


def test_a_mismatch_fails_that_operation_only(build_dir):
    with job(build_dir, 3) as (_, ranks):
        assert_sums(ranks, "cached")
        for name, called in [("new", '"new"'), ("cached", '"cached"'), ("", "unnamed operation 0")]:
            for rank, count in zip(ranks, [1, 1, 2], strict=True):
                rank.submit("odd", np.ones(count), name=name)
            assert ask_all(ranks, "wait", "odd") == {
                f"INVALID_ARGUMENT: ranks disagree on {called}: rank 0 submitted allreduce (sum) "
                "of float64[1], but rank 2 submitted allreduce (sum) of float64[2]"
            }
            assert_sums(ranks, name or "other")


def test_a_name_can_be_in_flight_once(build_dir):
    with job(build_dir, 2) as (_, ranks):
        ranks[0].submit("first", [1.0], name="x")
        ranks[0].submit("second", [5.0], name="x")
        assert ranks[0].ask("wait", "second") == 'INVALID_ARGUMENT: "x" is in flight already'
        ranks[1].submit("x", [2.0])
        assert ranks[0].result("first") == [3]


@pytest.mark.parametrize(
    ("victim", "ranks_per_host", "name", "coordinated"),
    [
        (2, "", "cached", True),
        (0, "", "new", True),
        (1, 1, "cached", True),
        (0, "", "cached", False),
        (2, 1, "cached", False),
    ],
)
def test_survivors_name_a_killed_rank_alike(build_dir, victim, ranks_per_host, name, coordinated):
    with job(build_dir, 3, ranks_per_host) as (coordinator, ranks):
        assert_sums(ranks, "cached")
        if not coordinated:
            coordinator.kill()
        killed = ranks.pop(victim)
        for rank in ranks:
            rank.submit(name, [1.0])
            assert rank.ask("poll", name) == "pending"
            rank.tell("wait", name)
        killed.process.kill()

        (error,) = {rank.answer() for rank in ranks}
        host = re.escape(socket.gethostname()) + (f"/{victim}" if ranks_per_host else "")
        pattern = f'ABORTED: rank {victim} on host {host} was lost while "{name}" waited for it: .+'
        assert re.fullmatch(pattern, error)
        assert common_error(ranks, "later") == error
        assert ask_all(ranks, "shutdown") == {error}


@pytest.mark.parametrize(("victim", "ranks_per_host"), [(0, ""), (3, 2)])
def test_a_kill_in_mid_flow_wakes_every_thread(build_dir, victim, ranks_per_host):
    with job(build_dir, 4, ranks_per_host) as (_, ranks):
        killed = ranks.pop(victim)
        for rank in ranks:
            rank.tell("train", 2, 50)
        killed.tell("train", 2, 20)
        assert killed.answer() == "0 wrong"
        killed.tell("train", 2, 10)
        killed.process.kill()
        assert "0 wrong" not in {rank.answer() for rank in ranks}
        (error,) = ask_all(ranks, "shutdown")
        assert re.match(f"ABORTED: rank {victim} on host .* was lost while .* waited", error)


def test_a_frozen_coordinator_does_not_hide_a_dead_rank(build_dir):
    with job(build_dir, 2) as (coordinator, ranks):
        assert_sums(ranks, "x")
        coordinator.send_signal(signal.SIGSTOP)
        ranks[1].process.kill()
        assert common_error(ranks[:1], "x").startswith("ABORTED: rank 1 on host")


def test_a_session_destroyed_without_shutdown_has_failed(build_dir):
    with job(build_dir, 2) as (_, ranks):
        ranks[1].submit("orphan", [1.0])
        assert ranks[1].ask("destroy") == "OK"
        assert ranks[1].ask("wait", "orphan").startswith("CANCELLED")
        assert re.match("ABORTED: rank 1 on host .* was lost", common_error(ranks[:1], "x"))


@pytest.mark.parametrize(("leaver", "name"), [(0, "cached"), (2, "cached"), (1, "new")])
def test_a_rank_that_left_early_is_named(build_dir, leaver, name):
    with job(build_dir, 3) as (_, ranks):
        assert_sums(ranks, "cached")
        assert ranks.pop(leaver).ask("shutdown") == "OK"
        assert common_error(ranks, name) == (
            f"ABORTED: rank {leaver} on host {socket.gethostname()} left the job "
            f'while "{name}" waited for it'
        )


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_cached_work_outlives_the_coordinator(build_dir, stop):
    with job(build_dir, 3) as (coordinator, ranks):
        assert_sums(ranks, "cached")
        ranks[1].submit("early", [1.0])
        coordinator.send_signal(stop)
        coordinator.wait(PATIENCE)
        error = 'UNAVAILABLE: "{}" needs the coordinator, which was lost: its connection closed'
        assert ranks[1].ask("wait", "early") == error.format("early")
        assert common_error(ranks, "new") == error.format("new")
        assert_sums(ranks, "cached")
        assert ask_all(ranks, "shutdown") == {"OK"}


def test_start_names_the_ranks_that_never_came(build_dir):
    with (
        serving(build_dir, "--size", 3) as (_, address),
        probe(build_dir, member(address, 1, 3), 2000) as rank,
    ):
        assert rank.answer() == "ABORTED: ranks 0, 2 did not join the job in time"


def test_a_second_rank_of_one_number_is_refused(build_dir):
    with (
        serving(build_dir, "--size", 1) as (_, address),
        probe(build_dir, member(address, 0, 1)) as first,
    ):
        assert first.answer() == "OK"
        with probe(build_dir, member(address, 0, 1)) as second:
            assert "refused: rank 0 has already joined" in second.answer()
        assert_sums([first], "x")


def test_start_names_a_coordinator_that_is_not_there(build_dir):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with probe(build_dir, member(address, 0, 2), 200) as rank:
            assert rank.answer().startswith(f"UNAVAILABLE: no coordinator answered at {address}")


def test_more_operations_in_flight_than_the_limit_end_the_job(build_dir):
    with job(build_dir, 2) as (_, ranks):
        error = ranks[0].ask("flood", 2**20 + 1)
        assert error.endswith(": it has more than 1048576 operations in flight")
        assert common_error(ranks[1:], "x") == error
