"""What the launcher gives the coordinator, tells it, and does when it ends."""

import json
import os
import re
import signal

import pytest

from tests.tools.helpers import HOST, READY, eventually, wait_for, write_script

UNTIL_GO = f"{READY}; {wait_for('go')}"
FAIL_ON_GO = f"{READY}; [ $HALAY_RANK = 1 ] || exec sleep 1000; {wait_for('go')}; exit $CODE"
NO_TOKEN = {"HALAY_TOKEN": "", "HALAY_TOKEN_FILE": ""}


def test_each_job_has_a_token_of_its_own(halay, double):
    tokens = set()
    for job in range(2):
        result = halay.run_script(2, 'echo "$HALAY_TOKEN" >token$HALAY_RANK', env=NO_TOKEN)
        start = double.starts()[job]
        assert re.fullmatch("[0-9a-f]{64}", start["token"])
        assert halay.read("token0") == halay.read("token1") == start["token"] + "\n"
        assert start["token"] not in json.dumps([start["flags"], result.stdout, result.stderr])
        tokens.add(start["token"])
    assert len(tokens) == 2


@pytest.mark.parametrize(("name", "seen"), [("HALAY_TOKEN", "mine"), ("HALAY_TOKEN_FILE", "")])
def test_the_users_token_is_kept(halay, name, seen):
    halay.write("mine", "secret\n")
    result = halay.run_script(1, 'echo "$HALAY_TOKEN"', env=NO_TOKEN | {name: "mine"})
    assert (result.returncode, result.stdout) == (0, f"[0] {seen}\n")


def test_flags_are_passed_on(halay, double):
    given = {"heartbeat_timeout": "7", "stall_warning": "8", "stall_timeout": "9", "metrics": "h:1"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    assert halay.run_script(2, "true", *flags, "--failure_report", "a b").returncode == 0
    assert double.starts()[0]["flags"] == given | {
        "size": "2",
        "restart_timeout": "30",
        "failure_report": f"{halay.folder}/a b",
    }


def test_flag_that_the_coordinator_refuses(halay):
    result = halay.run_script(1, "echo started", "--stall_timeout", "soon")
    assert (result.returncode, result.stdout) == (2, "")
    assert "--stall_timeout" in result.stderr


def test_survivors_hear_of_a_failure_and_may_end_by_themselves(halay, double):
    script = f"""if [ $HALAY_RANK = 1 ]; then
        {wait_for("go")}; echo bad row >&$HALAY_FAILURE_FD; exit 1
    fi
    until grep -qs 'ended 1' heard0; do sleep 0.02; done; echo told; kill -ABRT $$"""
    process = halay.start_script(2, f"ulimit -c 0; {script}")
    double.say("group 2")
    halay.write("go")
    result = halay.finish(process)
    assert (result.returncode, result.stdout) == (1, "[0] told\n")
    assert result.stderr == f"halay: rank 1 on {HOST} exited with code 1: bad row\n"
    assert double.heard() == [
        "ended 1 0 1 it exited with code 1: bad row",
        "ended 0 0 134 it was killed by signal 6 (SIGABRT)",
    ]


def test_no_notice_is_lost_to_a_full_socket(halay, double):
    halay.write("deaf")
    script = f"""[ $HALAY_RANK = 0 ] && {{ {UNTIL_GO}; exit; }}
        printf %04000d 0 >&$HALAY_FAILURE_FD; {READY}"""
    process = halay.start_script(100, script)
    halay.await_files(*(f"ready{rank}" for rank in range(100)))
    (halay.folder / "deaf").unlink()
    eventually(lambda: len(double.heard()) == 99)
    assert {int(notice.split()[1]) for notice in double.heard()} == set(range(1, 100))
    halay.write("go")
    assert halay.finish(process).returncode == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_coordinator_is_restarted_at_its_address(halay, number):
    script = f"echo $HALAY_COORDINATOR >address; {UNTIL_GO}"
    process = halay.start_script(1, script, "--heartbeat_timeout", "3")
    halay.await_files("ready0")
    first = halay.pid_of("halay-coordinator")
    os.kill(first, number)
    line = process.stderr.readline()
    eventually(lambda: halay.pids_of("halay-coordinator") not in ([], [first]))
    with open(f"/proc/{halay.pid_of('halay-coordinator')}/cmdline") as file:
        assert f"--listen\0{halay.read('address').strip()}\0" in file.read()
    halay.write("go")
    result = halay.finish(process)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert re.fullmatch(f"halay: the coordinator on {HOST} .*; restarting it\n", line)
    assert ("frozen" in line) == (number == signal.SIGSTOP)


def test_successor_hears_of_earlier_endings_and_waits_for_a_busy_port(halay, double):
    process = halay.start_script(2, f"[ $HALAY_RANK = 1 ] || {wait_for('go')}")
    eventually(double.heard)
    halay.write("busy1")
    halay.write("busy2")
    double.kill()
    eventually(lambda: double.heard(3) == ["ended 1 0 0 it exited with code 0"])
    assert double.starts()[3]["flags"]["size"] == "2"
    halay.write("go")
    result = halay.finish(process)
    assert (result.returncode, result.stderr.count("halay:")) == (0, 1)


def test_coordinator_that_never_stays_up_is_blamed(halay, double):
    for attempt in range(1, 10):
        halay.write(f"busy{attempt}")
    process = halay.start_script(1, f"{READY}; exec sleep 1000")
    halay.await_files("ready0")
    double.kill()
    result = halay.finish(process)
    assert result.returncode == 1
    assert re.search("the coordinator .* code 1; .* not restarted again\n$", result.stderr)


def test_coordinator_is_restarted_while_ranks_save(halay, double):
    save = f"true >saving; {wait_for('go')}; echo saved >&$HALAY_FAILURE_FD; exit 143"
    script = f"trap '{save}' TERM; {READY}; while :; do sleep 0.05; done"
    process = halay.start_script(1, script, "--grace_period", "1000")
    halay.await_files("ready0")
    process.terminate()
    halay.await_files("saving")
    double.kill()
    eventually(lambda: len(double.starts()) == 2)
    halay.write("go")
    assert halay.finish(process).stderr.endswith("restarting it\nhalay: saved\n")


def test_frozen_rank_is_killed_and_its_peers_cause_is_kept(halay, double):
    script = """[ $HALAY_RANK = 0 ] || kill -STOP $$
    until grep -qs 'ended 1' heard0; do sleep 0.02; done
    echo step 7 >&$HALAY_FAILURE_FD; exit 75"""
    process = halay.start_script(2, script, "--heartbeat_timeout", "3")
    double.say("group 2")
    result = halay.finish(process)
    assert result.returncode == 128 + signal.SIGKILL
    assert re.fullmatch(f"halay: rank 1 on {HOST} was frozen .*: step 7\n", result.stderr)
    assert "memory" not in result.stderr


def test_survivor_of_a_stopped_rank_has_the_last_word(halay):
    script = "[ $HALAY_RANK = 0 ] || kill -STOP $$; echo 1 is silent >&$HALAY_FAILURE_FD; exit 75"
    result = halay.run_script(2, script, "--grace_period", "1000")
    assert result.stderr == f"halay: rank 0 on {HOST} exited with code 75: 1 is silent\n"


@pytest.mark.parametrize("how", ["ctrl-z", "batch system"])
def test_suspended_job_is_not_taken_for_frozen(halay, double, how):
    """Another job's coordinator is stopped later, so its restart shows that the time is up."""
    process = halay.start_script(1, UNTIL_GO, "--heartbeat_timeout", "3")
    halay.await_files("ready0")
    everyone = list(halay.processes())
    if how == "ctrl-z":
        process.send_signal(signal.SIGTSTP)
    else:
        for name in ("halay-coordinator", "job-supervisor"):
            os.kill(halay.pid_of(name), signal.SIGSTOP)
    clock = halay.start_script(1, f"true >clock; {wait_for('go')}", "--heartbeat_timeout", "4")
    halay.await_files("clock")
    (second,) = set(halay.pids_of("halay-coordinator")) - set(everyone)
    os.kill(second, signal.SIGSTOP)
    eventually(lambda: len(double.starts()) == 3)
    process.send_signal(signal.SIGCONT)
    if how != "ctrl-z":
        (supervisor,) = set(halay.pids_of("job-supervisor")) & set(everyone)
        os.kill(supervisor, signal.SIGCONT)
    halay.write("go")
    assert "frozen" in clock.communicate()[1]
    result = halay.finish(process)
    assert (result.returncode, result.stderr) == (0, "")


def start_with_report(halay, double, code, *flags):
    env = {"CODE": str(code), "TMPDIR": str(halay.folder)}
    process = halay.start_script(2, FAIL_ON_GO, *flags, env=env)
    halay.await_files("ready0", "ready1")
    report = halay.folder / double.starts()[0]["flags"]["failure_report"]
    assert report.parent == halay.folder
    assert not report.exists()
    report.write_text("operations\n")
    return process, report


def test_report_of_a_failure_is_named_before_the_cause(halay, double):
    process, report = start_with_report(halay, double, 1)
    halay.write("go")
    where, cause = halay.finish(process).stderr.splitlines()
    assert where.endswith(f" {report}")
    assert cause.endswith("exited with code 1")
    assert report.exists()


@pytest.mark.parametrize("flags", [(), ("--failure_report", "mine")])
@pytest.mark.parametrize("end", ["bad input", "stop", "halay", "job-supervisor"])
def test_needless_report_is_deleted_unless_the_user_named_it(halay, double, end, flags):
    process, report = start_with_report(halay, double, 2, *flags)
    if end == "bad input":
        halay.write("go")
    elif end == "stop":
        process.terminate()
    else:
        os.kill(halay.pid_of(end), signal.SIGKILL)
    eventually(lambda: not halay.processes())
    assert str(report) not in halay.finish(process).stderr
    assert report.exists() == bool(flags)


def test_status_is_the_sibling_program(halay):
    halay.use_coordinator_double(None)
    result = halay.run("status", env={"PATH": os.defpath})
    assert result.returncode == 127
    assert "cannot start halay-status" in result.stderr
    write_script(halay.folder / "bin" / "halay-status", 'printf "<%s>" "$@"; exit 3')
    result = halay.run("status", "--json", "a b")
    assert (result.returncode, result.stdout) == (3, "<--json><a b>")
