"""Failures, signals, and that nothing outlives the launcher, which `finish` checks each time."""

import os
import signal
from pathlib import Path

import pytest

from tests.tools.helpers import DEADLINE, HOST, READY, eventually, wait_for

# So long that a test which waits it out fails.
PATIENT = ("--grace_period", "1000")
# A child that is being forked can miss a signal. So the lasting one runs before the rank is ready,
# and later ones end by themselves.
LASTING_CHILD = 'sleep 1000 & until read name </proc/$!/comm && [ "$name" = sleep ]; do :; done'
IDLE = f"{LASTING_CHILD}; {READY}; while :; do sleep 0.1 & wait; done"


def start_idle(halay, prelude, *flags, **options):
    process = halay.start_script(2, f"{prelude}\n{IDLE}", *flags, **options)
    halay.await_files("ready0", "ready1")
    return process


def test_first_failure_stops_the_rest(halay):
    script = f"""if [ $HALAY_RANK = 1 ]; then
        {wait_for("ready0")}; echo 'the 100%s cause' >&$HALAY_FAILURE_FD; exit 7
    fi
    trap 'echo stopped; echo not it >&$HALAY_FAILURE_FD; exit 9' TERM; {IDLE}"""
    result = halay.run_script(2, script, *PATIENT)
    assert (result.returncode, result.stdout) == (7, "[0] stopped\n")
    assert result.stderr == f"halay: rank 1 on {HOST} exited with code 7: the 100%s cause\n"


def test_rank_that_ignores_sigterm_is_killed_and_not_blamed(halay):
    script = f"[ $HALAY_RANK = 0 ] || {{ {wait_for('ready0')}; exit 3; }}; trap '' TERM; {IDLE}"
    result = halay.run_script(2, script, "--grace_period", "0.1")
    assert result.returncode == 3
    assert result.stderr == f"halay: rank 1 on {HOST} exited with code 3\n"


def test_common_cause_appears_once(halay):
    result = halay.run_script(4, "echo unknown flag >&$HALAY_FAILURE_FD; exit 2")
    assert result.returncode == 2
    assert result.stderr.endswith("code 2: unknown flag\n")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_death_by_signal(halay, number):
    result = halay.run_script(2, f"ulimit -c 0; [ $HALAY_RANK = 0 ] || kill -{number} $$; {IDLE}")
    assert result.returncode == 128 + number
    assert f"rank 1 on {HOST} was killed by signal {number} ({number.name})" in result.stderr
    assert ("out-of-memory" in result.stderr) == (number == signal.SIGKILL)


def test_rank_that_lost_a_peer_is_not_blamed_for_ending_first(halay):
    script = f"""if [ $HALAY_RANK = 0 ]; then
        echo $$ >tmp; mv tmp pid; echo peer left >&$HALAY_FAILURE_FD; exit 75
    fi
    {wait_for("pid")}; while [ -e /proc/$(cat pid) ]; do sleep 0.02; done
    echo bad row >&$HALAY_FAILURE_FD; exit 2"""
    result = halay.run_script(2, script, *PATIENT)
    assert result.returncode == 2
    assert result.stderr == f"halay: rank 1 on {HOST} exited with code 2: bad row\n"


@pytest.mark.parametrize("other", ["exit 0", "sleep 1000"])
def test_rank_that_lost_a_peer_is_blamed_if_nothing_else_failed(halay, other):
    script = f"[ $HALAY_RANK = 0 ] || exec sh -c '{other}'; echo lost >&$HALAY_FAILURE_FD; exit 75"
    result = halay.run_script(2, script, "--grace_period", "0.1")
    assert result.returncode == 75
    assert result.stderr == f"halay: rank 0 on {HOST} exited with code 75: lost\n"


def test_dead_coordinator_that_cannot_be_replaced_is_named(halay):
    halay.use_coordinator_double("echo listening on double:1; sleep 1000")
    process = start_idle(halay, "")
    os.kill(halay.pid_of("halay-coordinator"), signal.SIGKILL)
    result = halay.finish(process)
    assert result.returncode == 128 + signal.SIGKILL
    assert result.stderr.startswith(f"halay: the coordinator on {HOST} was killed by signal 9")


def test_ranks_may_outlast_the_coordinator_and_each_other(halay):
    halay.use_coordinator_double("echo listening on double:1")
    result = halay.run_script(2, "sleep 0.$((HALAY_RANK * 2)); echo done", "--grace_period", "0")
    assert (result.returncode, result.stdout.count("done")) == (0, 2)


def test_leftovers_of_a_good_job_are_ended(halay):
    result = halay.run_script(2, "sleep 1000 & setsid sleep 1000 & echo done", *PATIENT)
    assert (result.returncode, result.stdout.count("done"), result.stderr) == (0, 2, "")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_stop_signals_are_forwarded(halay, number):
    script = f"trap 'echo saved; exit' {number}; {READY}; while :; do sleep 0.05; done"
    process = halay.start_script(2, script, *PATIENT)
    halay.await_files("ready0", "ready1")
    os.killpg(process.pid, number)
    result = halay.finish(process)
    assert result.returncode == (-number if number == signal.SIGINT else 128 + number)
    assert sorted(result.stdout.splitlines()) == ["[0] saved", "[1] saved"]
    assert result.stderr.endswith(f"halay: stopped by signal {number} ({number.name})\n")


def test_failure_while_stopping_is_told(halay):
    process = start_idle(halay, "trap 'echo disk full >&$HALAY_FAILURE_FD; exit 1' TERM")
    process.terminate()
    assert halay.finish(process).stderr.endswith("exited with code 1: disk full\n")


SAVES = "echo 'saves on SIGTERM' >&$HALAY_FAILURE_FD"
SAVED = "echo saved in step7 >&$HALAY_FAILURE_FD; exit 143"


def test_ranks_that_save_get_more_time_than_others(halay):
    """The plain job is stopped later, so its end shows that the usual grace period is over."""
    saving = start_idle(halay, f"{SAVES}; trap '{wait_for('go')}; {SAVED}' TERM")
    plain = halay.start_script(1, "trap '' TERM; true >plain; exec sleep 1000")
    halay.await_files("plain")
    saving.terminate()
    plain.terminate()
    assert plain.communicate(timeout=DEADLINE / 2)[1] == "halay: stopped by signal 15 (SIGTERM)\n"
    assert halay.pid_of("halay-coordinator")
    (halay.folder / "go").touch()
    result = halay.finish(saving)
    assert result.returncode == 143
    assert result.stderr.endswith("halay: saved in step7\n")


def test_a_given_grace_period_also_limits_ranks_that_save(halay):
    process = start_idle(halay, f"{SAVES}; trap '' TERM", "--grace_period", "0.1")
    process.terminate()
    process.wait(DEADLINE / 2)
    assert halay.finish(process).stderr == "halay: stopped by signal 15 (SIGTERM)\n"


def test_ranks_that_stop_by_themselves_are_waited_for(halay):
    script = f"""{SAVES}
    if [ $HALAY_RANK = 0 ]; then echo $$ >tmp; mv tmp pid; {SAVED}; fi
    {wait_for("pid")}; while [ -e /proc/$(cat pid) ]; do sleep 0.02; done
    sleep 0.1; echo tidied; {SAVED}"""
    result = halay.run_script(2, script, *PATIENT)
    assert (result.returncode, result.stdout) == (143, "[1] tidied\n")
    assert result.stderr == "halay: saved in step7\n"


def test_repeated_interrupt_cuts_the_grace_period(halay):
    process = start_idle(halay, "trap '' INT", *PATIENT)
    eventually(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    assert halay.finish(process).returncode == -signal.SIGINT


def test_user_signal_is_forwarded_and_an_ignored_hangup_is_not(halay):
    process = start_idle(halay, "trap 'echo got; exit 0' USR1", through=["nohup"])
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGUSR1)
    result = halay.finish(process)
    assert (result.returncode, result.stdout.count("got")) == (0, 2)


def test_suspend_and_resume(halay):
    process = halay.start_script(1, "exec sleep 1000")
    eventually(lambda: "sleep" in halay.processes().values())
    statuses = [Path(f"/proc/{pid}/status") for pid in (process.pid, halay.pid_of("sleep"))]
    process.send_signal(signal.SIGTSTP)
    eventually(lambda: all("(stopped)" in status.read_text() for status in statuses))
    process.send_signal(signal.SIGCONT)
    eventually(lambda: not any("(stopped)" in status.read_text() for status in statuses))
    process.terminate()
    assert halay.finish(process).returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("victim", ["launcher", "group", "supervisor", "both"])
def test_nothing_outlives_sigkill(halay, victim):
    # With both halves dead, only a process that left its rank's group is out of reach.
    daemon = "" if victim == "both" else "(setsid sleep 1000 &)"
    process = start_idle(halay, f"trap '' HUP TERM IO; sh -c 'sleep 1000; :' & {daemon}", *PATIENT)
    supervisor = halay.pid_of("job-supervisor")
    if victim == "both":
        process.send_signal(signal.SIGSTOP)  # So that it cannot react in between.
    if victim in ("supervisor", "both"):
        os.kill(supervisor, signal.SIGKILL)
    if victim != "supervisor":
        (os.killpg if victim == "group" else os.kill)(process.pid, signal.SIGKILL)
    assert process.wait(DEADLINE) != 0
    eventually(lambda: not halay.processes())
    halay.finish(process)
