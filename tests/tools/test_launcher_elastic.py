"""Elastic jobs of shell scripts. The policy's finer points are in elastic_policy_test.cc."""

import os
import re
import signal

import pytest

from tests.tools.helpers import HOST, eventually, write_script

# Rank S in incarnation I leaves its id in upS.I, and then does what the file doS.I says.
OBEY = """me=$HALAY_RANK.$HALAY_INCARNATION; echo $$ >tmp$me; mv tmp$me up$me
until [ -e do$me ] || [ -e go ]; do sleep 0.02; done; [ -e go ] || . ./do$me"""
SCRIPT = ("--host-discovery-script", "discover")


def start(halay, *flags, prelude="", **options):
    return halay.start("run", *flags, "sh", "-c", f"{prelude}\n{OBEY}", **options)


def signal_rank(halay, name, number=signal.SIGKILL):
    halay.await_files(f"up{name}")
    os.kill(int(halay.read(f"up{name}")), number)


def succeed(halay, process):
    halay.write("go")
    result = halay.finish(process)
    assert result.returncode == 0
    return result


def list_hosts(halay, text):
    halay.write("hosts", text)
    if not (halay.folder / "discover").exists():
        write_script(halay.folder / "discover", 'echo "$HALAY_TOKEN" >>runs; cat hosts')


def await_discoveries(halay, count):
    before = len(halay.read("runs"))
    eventually(lambda: len(halay.read("runs")) > before + count)


def test_killed_rank_is_replaced_under_the_real_coordinator(halay):
    prelude = "echo $HALAY_ELASTIC $HALAY_LOCAL_RANK $HALAY_INCARNATION $HALAY_SIZE"
    process = start(halay, "-np", "2", "--min-np", "1", prelude=prelude)
    signal_rank(halay, "1.0")
    halay.await_files("up0.0", "up1.1")
    result = succeed(halay, process)
    assert sorted(result.stdout.splitlines()) == ["[0] 1 0 0 2", "[1] 1 1 0 2", "[1] 1 1 1 2"]
    assert result.stderr.splitlines() == [
        f"halay: rank 1 on {HOST} was killed by signal 9 (SIGKILL); it will be replaced",
        "halay: starting rank 1 again (restart 1 of 10)",
    ]


def test_fixed_job_inside_an_elastic_one_is_not_elastic(halay):
    outer = {"HALAY_ELASTIC": "1", "HALAY_INCARNATION": "4"}
    script = "echo ${HALAY_ELASTIC-no} ${HALAY_INCARNATION-no}"
    assert halay.run_script(1, script, env=outer).stdout == "[0] no no\n"


def test_evicted_rank_is_killed_with_its_children(halay, double):
    halay.write("do1.0", "sleep 1000 & echo $! >tmp; mv tmp child; wait")
    process = start(halay, "--min-num-proc", "1", "--max-num-proc", "2")
    halay.await_files("child")
    for notice in [
        "group 2",
        "evict 0 7 stale",
        "evict 9 0 absent",
        "news",
        "evict 1 0 it is mute",
    ]:
        double.say(notice)
    eventually(lambda: double.heard() == ["ended 1 0 137 it was evicted: it is mute"])
    eventually(lambda: int(halay.read("child")) not in halay.processes())
    double.say("group 1")
    halay.await_files("up1.1")
    report = halay.folder / double.starts()[0]["flags"]["failure_report"]
    report.write_text("operations\n")
    lost, _, where = succeed(halay, process).stderr.splitlines()
    assert lost == f"halay: rank 1 on {HOST} was evicted: it is mute; it will be replaced"
    assert where.endswith(f" {report}")


@pytest.mark.parametrize("code", [1, 2])
def test_failure_of_every_rank_ends_the_job(halay, code):
    script = f"echo bad >&$HALAY_FAILURE_FD; exit {code}"
    result = halay.run_script(2, script, "--min-np", "1")
    assert result.returncode == code
    assert result.stderr.endswith(f"exited with code {code}: bad\n")
    assert "starting" not in result.stderr


def test_restart_limit_gives_the_survivors_time_to_save(halay):
    prelude = "trap 'echo saved in step7 >&$HALAY_FAILURE_FD; exit 143' TERM"
    process = start(halay, "--min-np", "2", "--reset-limit", "1", prelude=prelude)
    halay.await_files("up0.0")
    signal_rank(halay, "1.0")
    signal_rank(halay, "1.1")
    result = halay.finish(process)
    assert result.returncode == 128 + signal.SIGKILL
    assert re.search("--max_restarts 1 .*rank 1 .*SIGKILL.*; saved in step7\n$", result.stderr)


@pytest.mark.parametrize("target", ["launcher", "rank"])
def test_sigterm_ends_the_job_and_earlier_losses_are_forgotten(halay, target):
    halay.write("do1.0", "echo old news >&$HALAY_FAILURE_FD; kill -KILL $$")
    prelude = "trap 'echo saved >&$HALAY_FAILURE_FD; exit 143' TERM"
    process = start(halay, "-np", "2", "--min-np", "1", "--max_restarts", "0", prelude=prelude)
    assert "goes on with 1 rank" in process.stderr.readline()
    halay.await_files("up0.0")
    if target == "rank":
        signal_rank(halay, "0.0", signal.SIGTERM)
    else:
        process.terminate()
    result = halay.finish(process)
    assert result.returncode == 143
    assert result.stderr.endswith("halay: saved\n")


def test_job_follows_the_script_and_a_successor_is_told(halay, double):
    list_hosts(halay, "localhost:2\n")
    prelude = "echo $HALAY_SIZE $HALAY_LOCAL_SIZE"
    process = start(halay, "--min-np", "1", "--max-np", "4", *SCRIPT, prelude=prelude)
    halay.await_files("up0.0", "up1.0")
    list_hosts(halay, f"{HOST}:8\nelsewhere.invalid:8\n")
    halay.await_files("up2.0", "up3.0")
    list_hosts(halay, "127.0.0.1 slots=2")
    eventually(lambda: double.heard() == ["retire 3 0", "retire 2 0"])
    halay.write("do3.0", "exit 0")
    eventually(lambda: len(double.heard()) == 3)

    double.kill()
    expected = ["retire 2 0", "retire 3 0", "ended 3 0 0 it exited with code 0"]
    eventually(lambda: double.heard(1) == expected)
    assert [(s["flags"]["size"], s["flags"]["min_size"]) for s in double.starts()] == [
        ("2", "1"),
        ("3", "1"),
    ]
    list_hosts(halay, "[::1]:4")
    halay.await_files("up3.1")
    result = succeed(halay, process)
    assert set(result.stdout.splitlines()) == {"[0] 2 2", "[1] 2 2", "[2] 2 3", "[3] 2 4"}
    assert result.stderr.count("elsewhere.invalid") == 1
    assert not halay.read("runs").strip(), "the script saw the token"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (None, "cannot start discover: No such file"),
        ("echo no quota >&2; exit 3", "exited with code 3: no quota"),
        ("echo localhost:two", "line 1, 'localhost:two', is not HOST"),
        ("exec yes", "printed more than 1 MiB"),
    ],
)
def test_script_that_fails_at_the_start(halay, body, cause):
    if body:
        write_script(halay.folder / "discover", body)
    result = halay.run("run", *SCRIPT, "echo", "started")
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_script_that_fails_later_is_warned_of_once(halay, double):
    list_hosts(halay, "localhost")
    process = start(halay, "--min-np", "1", "--slots-per-host", "2", *SCRIPT)
    halay.await_files("up0.0", "up1.0")
    (halay.folder / "hosts").unlink()
    await_discoveries(halay, 2)
    assert not double.heard()
    assert re.fullmatch("halay: .*; its last list stands\n", succeed(halay, process).stderr)


def test_script_is_not_given_to_a_shell(halay):
    write_script(halay.folder / "a b; $(touch bad)", "echo localhost")
    result = halay.run("run", "--host-discovery-script", "a b; $(touch bad)", "true")
    assert (result.returncode, (halay.folder / "bad").exists()) == (0, False)


def test_job_waits_for_its_first_slots(halay):
    list_hosts(halay, "")
    process = start(halay, "-np", "2", *SCRIPT)
    assert "waiting for slots" in process.stderr.readline()
    list_hosts(halay, "localhost:2")
    halay.await_files("up0.0", "up1.0")
    succeed(halay, process)


@pytest.mark.parametrize("slots", [1, 2])
def test_job_does_not_wait_below_the_minimum_for_ever(halay, slots):
    list_hosts(halay, f"localhost:{slots}")
    process = start(halay, "-np", "2", "--elastic-timeout", "0.1", *SCRIPT)
    if slots == 2:
        halay.await_files("up0.0", "up1.0")
        list_hosts(halay, "localhost:1")
    result = halay.finish(process)
    assert result.returncode == 1
    assert re.search("has 1 of the 2 ranks .*--elastic-timeout", result.stderr)


def test_ranks_of_a_job_that_may_grow_are_not_bound(halay):
    list_hosts(halay, "localhost:2")
    result = halay.run("run", *SCRIPT, "grep", "Cpus_allowed:", "/proc/self/status")
    with open("/proc/self/status") as status:
        (own,) = (line for line in status if line.startswith("Cpus_allowed:"))
    assert result.stdout.count(own) == 2
