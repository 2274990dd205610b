"""Real ranks that get stuck in each way, and what they are told."""

import contextlib
import os
import re
import signal
import socket
import subprocess

import numpy as np
import pytest

from tests.coordinator.serving import serving
from tests.runtime.probes import ask_all, assert_sums, job, member, probe
from tests.support.network import COORDINATOR_HOST, network
from tests.tools.helpers import eventually

HOST = socket.gethostname()
IMPATIENT = ("--heartbeat_timeout", 4)


def block_on(rank, name, **how):
    rank.submit(name, [1.0], **how)
    rank.tell("wait", name)


def crossed_table(step=""):
    return [
        f'  ranks 0, 2 on host {HOST}{step}: waiting for "a", which rank 1 has not submitted',
        f'  rank 1 on host {HOST}{step}: waiting for "b", which ranks 0, 2 have not submitted',
    ]


@pytest.mark.parametrize("cached", [False, True])
def test_a_deadlock_says_who_waits_for_what(build_dir, cached):
    with job(build_dir, 3) as (_, ranks):
        for name in "ab" if cached else "":
            assert_sums(ranks, name)
        assert ask_all(ranks, "step", 12) == {"OK"}
        # A thread that only another can wake changes nothing.
        assert ranks[0].ask("park") == "OK"
        for rank, name in zip(ranks, "aba", strict=True):
            block_on(rank, name)
        for rank in ranks:
            assert [rank.answer() for _ in range(3)] == [
                "ABORTED: deadlock: every rank waits, and none can submit anything",
                *crossed_table(", at step 12"),
            ]


def test_a_deadlock_between_hosts_after_a_rank_has_left(build_dir):
    with job(build_dir, 3, ranks_per_host=1) as (_, ranks):
        assert ask_all(ranks, "add", 0, 1) == {"1"}
        assert ranks.pop().ask("shutdown") == "OK"
        for rank, name in zip(ranks, "ab", strict=True):
            block_on(rank, name, process_set=1)
        assert ranks[0].answer().startswith("ABORTED: deadlock")
        assert ranks[0].answer().endswith('"a" of process set 1, which rank 1 has not submitted')


def test_a_thread_that_may_still_submit_makes_it_a_warning(build_dir):
    with job(build_dir, 3, flags=("--stall_warning", 6)) as (coordinator, ranks):
        assert ranks[1].ask("doze") == "OK"
        for rank, name in zip(ranks, "aba", strict=True):
            block_on(rank, name)
        lines = [coordinator.stderr.readline().rstrip("\n") for _ in range(4)]
        assert lines[0].startswith("warning: every rank waits; this is a deadlock unless")
        assert lines[1:3] == crossed_table()
        # No warning follows a verdict.
        assert re.fullmatch(r"warning: ranks have waited for \d+ s", lines[3])


def test_a_slow_rank_is_named_and_waited_for(build_dir):
    with job(build_dir, 2, flags=("--stall_warning", 1)) as (coordinator, ranks):
        assert_sums(ranks, "x")
        block_on(ranks[0], "x")
        assert f"rank 1 on host {HOST} has kept others waiting" in coordinator.stderr.readline()
        block_on(ranks[1], "x")
        assert {rank.answer() for rank in ranks} == {"OK " + np.float64(2).tobytes().hex()}


@pytest.mark.parametrize("coordinated", [True, False])
def test_a_frozen_rank_is_named(build_dir, coordinated):
    with job(build_dir, 3, flags=IMPATIENT) as (coordinator, ranks):
        assert_sums(ranks, "x")
        assert ask_all(ranks, "step", 5) == {"OK"}
        if not coordinated:
            coordinator.kill()
        ranks.pop(1).process.send_signal(signal.SIGSTOP)
        for rank in ranks:
            block_on(rank, "x")
        cause = "it sent no heartbeat for 4 s" if coordinated else "no answer came for 5 s"
        assert {rank.answer() for rank in ranks} == {
            f'ABORTED: rank 1 on host {HOST} was lost while "x" waited for it at step 5: {cause}'
        }


def test_the_report_has_every_ranks_last_operations(build_dir, tmp_path):
    report = tmp_path / "report.txt"
    with job(build_dir, 2, flags=("--failure_report", report)) as (_, ranks):
        assert ask_all(ranks, "step", 3) == {"OK"}
        assert_sums(ranks, "first")
        for rank, name in zip(ranks, "ab", strict=True):
            block_on(rank, name)
        eventually(lambda: report.exists() and report.read_text().endswith("\n\n"))
    _, *sections = report.read_text().strip().split("\n\n")
    for section, rank, name in zip(sections, ranks, "ab", strict=True):
        assert f"process {rank.process.pid}, at step 3" in section
        assert section.endswith(f'  done     step 3: "first"\n  pending  "{name}"')
    assert report.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("kill -SEGV $$", r"it was killed by signal 11 \(SIGSEGV\)"),
        ("exit 0", "it exited with code 0"),
        ("exit 3", "it exited with code 3"),
    ],
)
def test_survivors_are_told_how_a_process_ended(build_dir, tmp_path, ending, cause):
    """Even though a child of that process keeps its connections open."""
    script = f"""ulimit -c 0
    if [ $HALAY_RANK = 0 ]; then
        printf 'submit x =x 0 0 0 0 1 1 0 0 0 =00 0 1\\nwait x\\n' | "$0" >answers
    else
        mkfifo commands replies; "$0" <commands >replies & exec 8>commands 9<replies
        echo fork >&8; read started <&9; read forked <&9; kill -9 $!; {ending}
    fi"""
    command = [build_dir / "bin" / "halay", "run", "-np", "2", "--grace_period", "100"]
    command += ["sh", "-c", f"trap '' TERM; {script}", build_dir / "test-bin" / "session_probe"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as launcher:
        answers = tmp_path / "answers"
        try:
            eventually(lambda: answers.exists() and "ABORTED" in answers.read_text())
        finally:
            launcher.kill()
    assert re.search(f"ABORTED: rank 1 on host {HOST} was lost.*: {cause}\n", answers.read_text())


@contextlib.contextmanager
def job_on_hosts(build_dir, size):
    with network(size) as net, contextlib.ExitStack() as stack:
        flags = ("--size", size, "--listen", f"{COORDINATOR_HOST}:0", *IMPATIENT)
        _, address = stack.enter_context(
            serving(build_dir, *flags, wrapper=net.inside(), env=os.environ | net.variables())
        )
        ranks = [
            stack.enter_context(
                probe(
                    build_dir,
                    member(address, rank, size) | net.variables(),
                    wrapper=net.inside(rank),
                )
            )
            for rank in range(size)
        ]
        assert [rank.answer() for rank in ranks] == ["OK"] * size
        assert_sums(ranks, "x")
        yield net, ranks


def test_a_cut_in_the_data_path_names_the_pair_inside_a_transfer(build_dir):
    with job_on_hosts(build_dir, 2) as (net, ranks):
        net.slow(1, kilobits=1000)
        before = net.bytes_sent(1)
        for rank in ranks:
            rank.submit("large", np.ones(500_000))
            rank.tell("wait", "large")
        eventually(lambda: net.bytes_sent(1) > before + 100_000)
        net.cut(1, "data")
        (error,) = {rank.answer() for rank in ranks}
        assert re.match(
            rf"ABORTED: rank (\d) on host {HOST}/\1 and rank (?!\1)(\d) on host {HOST}/\2 are both "
            'alive, but could not reach each other for "large"',
            error,
        )


def test_a_host_that_is_cut_off_is_named_and_does_not_hang_either(build_dir):
    with job_on_hosts(build_dir, 3) as (net, ranks):
        net.cut(2, "control", "data")
        for rank in ranks:
            block_on(rank, "x")
        assert {rank.answer() for rank in ranks[:2]} == {
            f'ABORTED: rank 2 on host {HOST}/2 was lost while "x" waited for it: '
            "it sent no heartbeat for 4 s"
        }
        assert ranks[2].answer().startswith("ABORTED: ")


def test_a_slow_link_is_no_cut(build_dir):
    """The transfer takes twice the heartbeat timeout."""
    with job_on_hosts(build_dir, 2) as (net, ranks):
        net.slow(1, kilobits=2000)
        for rank in ranks:
            rank.submit("large", np.ones(250_000))
        for rank in ranks:
            assert (rank.result("large") == 2).all()
