"""halay run and halay doctor on three hosts with real sshd. The launcher is on the first."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.platforms.conftest import finish
from tests.platforms.hosts import NAMES, SSH_PORT, serving_ssh
from tests.support.jobs import Run
from tests.support.network import ip
from tests.tools.helpers import eventually, write_script

UNEVEN = ["-H", "alder:1,birch:2,cedar:1"]
WAIT = "true >up$HALAY_RANK; sleep 1000 & wait"


@pytest.fixture
def halay(build_dir, hosts, programs, start):
    hosts.publish_names()

    def run(command, *words, key="user_key", **variables):
        ssh = ["-p", SSH_PORT, "-i", hosts.folder / key]
        launcher = [*hosts.on("alder"), build_dir / "bin" / "halay", command, *ssh]
        return start([*launcher, *words], os.environ | hosts.variables() | variables)

    with serving_ssh(hosts, programs):
        yield run
        eventually(lambda: not hosts.leftovers())


def await_ranks(hosts, count):
    eventually(lambda: len([*hosts.folder.glob("*/up*")]) >= count)


def pids(hosts, host, name):
    return sorted(pid for pid, found in hosts.processes_on(host).items() if found == name)


def test_uneven_hosts_train_to_the_losses_of_a_local_run(halay, hosts, training):
    _, err = finish(halay("run", *UNEVEN, *training.command(4, "out")))
    assert "halay:" not in err
    training.check(4, hosts.files_of("alder") / "out")
    # Each host has its own ranks' part of the checkpoint.
    shards = [sorted(hosts.files_of(name).glob("out/checkpoints/step12/rank-*")) for name in NAMES]
    assert [[int(file.stem[5:]) for file in files] for files in shards] == [[0], [1, 2], [3]]


def test_what_a_rank_is_told_arrives_intact_and_the_token_is_on_no_command_line(halay, hosts):
    awkward = ["", "a b", "'\"$(touch bad)`;*\\", "two\nlines\t\x01halay\t", "é\udcff", "-n"]
    program = """if True:
        import json, os, pathlib, sys
        token = os.environ["HALAY_TOKEN"].encode()
        for file in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
            try:
                assert token not in file.read_bytes()
            except OSError:
                pass
        print(json.dumps([sys.argv[1:], os.uname().nodename, dict(os.environ)]))
    """
    flags = ["-H", "birch:2,alder:1,cedar:4,unused:1", "-np", 4, "-x", "KEPT"]
    flags += ["-x", f"SET={awkward[2]}"]
    variables = {"KEPT": awkward[3], "PRIVATE": "1", "NCCL_DEBUG": "WARN"}
    out, err = finish(halay("run", *flags, sys.executable, "-c", program, *awkward, **variables))
    assert err == ""
    told = [json.loads(line[4:]) for line in sorted(out.splitlines())]
    assert [arguments for arguments, _, _ in told] == [awkward] * 4
    assert [host for _, host, _ in told] == ["birch", "birch", "alder", "cedar"]

    def each(name):
        return " ".join(env.get(name, "-") for _, _, env in told)

    assert (each("KEPT"), each("SET")) == (" ".join([awkward[3]] * 4), " ".join([awkward[2]] * 4))
    assert (each("PRIVATE"), each("NCCL_DEBUG")) == ("- - 1 -", "WARN WARN WARN WARN")
    assert each("HALAY_LOCAL_RANK") == each("LOCAL_RANK") == "0 1 0 0"
    assert each("HALAY_LOCAL_SIZE") == each("HOROVOD_LOCAL_SIZE") == "2 2 1 1"
    assert (each("HOROVOD_CROSS_RANK"), each("HOROVOD_CROSS_SIZE")) == ("0 0 1 2", "3 1 3 3")
    assert each("GROUP_RANK") == "0 0 1 2"
    assert set(each("MASTER_ADDR").split()) == {"198.18.1.2"}
    assert set(each("UCX_NET_DEVICES").split()) == {"control0"}
    assert len(set(each("HALAY_TOKEN").split())) == 1


def test_the_interface_follows_what_reaches_the_peers_unless_one_is_named(halay, hosts):
    echo = [*UNEVEN, "sh", "-c", "echo $UCX_NET_DEVICES $NCCL_SOCKET_IFNAME"]
    out, _ = finish(halay("run", "--network_interface", "data0", *echo))
    assert out.count(" data0 data0\n") == 4

    _, err = finish(halay("run", "--network_interface", "eth0", *echo), code=1)
    assert re.search(r"cannot use birch: birch reaches alder at none of 198.18.0.129 \(eth0\)", err)

    # SSH still takes the first network, on which birch and cedar no longer see each other.
    for port in ("control1", "control2"):
        isolate = ["link", "set", port, "type", "bridge_slave", "isolated", "on"]
        ip(hosts.network.switch, *isolate)
    out, _ = finish(halay("run", *echo))
    assert out.count(" data0 =data0\n") == 4


def test_a_remote_failure_is_named_once_with_all_output_before_it(halay):
    script = """[ $HALAY_RANK = 3 ] || exec sleep 1000
        seq 300000; printf 'no newline' >&2; echo 'no such file' >&$HALAY_FAILURE_FD; exit 2"""
    out, err = finish(halay("run", *UNEVEN, "sh", "-c", script), code=2)
    assert out == "".join(f"[3] {number}\n" for number in range(1, 300001))
    assert err == "[3] no newline\nhalay: rank 3 on cedar exited with code 2: no such file\n"

    _, err = finish(halay("run", "-H", "birch", "no-such-program"), code=127)
    assert "rank 0 on birch exited with code 127: cannot start no-such-program" in err

    _, err = finish(halay("run", *UNEVEN, "true", key="host_key"), code=1)
    assert re.fullmatch(r"halay: cannot use \w+: .*Permission denied.*ssh-copy-id.*\n", err)


@pytest.mark.parametrize("victim", ["halay", "job-supervisor", "both"])
def test_remote_ranks_die_with_the_launcher(halay, hosts, victim):
    job = halay("run", *UNEVEN, "sh", "-c", f"setsid sleep 1000 & {WAIT}")
    await_ranks(hosts, 4)
    (supervisor,) = map(int, Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split())
    for pid in {"halay": [job.pid], "job-supervisor": [supervisor]}.get(
        victim, [job.pid, supervisor]
    ):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: all([*hosts.processes_on(name).values()] == ["sshd"] for name in NAMES[1:]))
    for pid in pids(hosts, "alder", "sleep") if victim == "both" else []:
        os.kill(pid, signal.SIGKILL)  # A daemon beside the launcher survives that.


def test_sigterm_gives_remote_ranks_time_to_save(halay, hosts):
    script = f"""echo 'saves on SIGTERM' >&$HALAY_FAILURE_FD
        trap 'sleep 1; true >saved$HALAY_RANK; echo saved >&$HALAY_FAILURE_FD; exit 143' TERM
        {WAIT}"""
    job = halay("run", "-H", "birch:1,cedar:1", "sh", "-c", script)
    await_ranks(hosts, 2)
    job.terminate()
    assert finish(job, code=143)[1] == "halay: saved\n"
    assert len([*hosts.folder.glob("*/saved*")]) == 2


def test_a_host_that_is_cut_off_is_named(halay, hosts):
    job = halay("run", *UNEVEN, "--heartbeat_timeout", 5, "sh", "-c", WAIT)
    await_ranks(hosts, 4)
    hosts.network.cut(2, "control", "data")
    _, err = finish(job, code=137)
    assert "rank 3 on cedar was lost with its host (it has not answered for 7 s)" in err
    hosts.network.mend(2)


def test_an_elastic_job_loses_a_host_and_gains_another(halay, hosts, training):
    home = hosts.files_of("alder")
    write_script(home / "discover", "cat listed")
    (home / "listed").write_text("alder:1\nbirch:2\n")
    flags = ["-np", 3, "--min-np", 1, "--host-discovery-script", "discover"]
    command = [word for word in training.command(3, "out") if "max_steps" not in word]
    job = halay("run", *flags, *command, "--epochs=100000", "--log_examples", "--log_frequency=0")

    def await_step_on(ranks):
        def has_stepped():
            assert job.poll() is None, job.stderr.read()
            log = home / "out" / "metrics.jsonl"
            lines = log.read_text().split("\n")[-2:-1] if log.exists() else []
            return lines and len(json.loads(lines[0])["examples"]) == ranks

        eventually(has_stepped)

    await_step_on(3)
    (home / "listed").write_text("alder:1\n")
    for pid in pids(hosts, "birch", "job-supervisor"):
        os.kill(pid, signal.SIGKILL)
    await_step_on(1)
    (home / "listed").write_text("alder:1\ncedar:1\n")
    await_step_on(2)
    assert pids(hosts, "cedar", "halay-worker")
    job.terminate()
    _, err = finish(job, code=143)
    assert "on birch was lost with its host (the connection to it has closed)" in err
    steps = Run(0, "", "", home / "out").each("step")
    assert steps == list(range(1, len(steps) + 1))


def test_doctor_measures_each_pair_and_says_what_to_mend(halay, hosts):
    hosts.network.slow(1, kilobits=8000)
    out, _ = finish(halay("doctor", *UNEVEN, "--network_interface", "data0"))
    assert len(re.findall(r"ok +programs +Halay", out)) == 3
    speeds = re.findall(r"(\w+) +bandwidth +(\w+) to \w+: (\d+) Mbit/s", out)
    assert len(speeds) == 6
    assert all(int(speed) <= 16 for _, sender, speed in speeds if sender == "birch"), out
    assert [level for level, sender, _ in speeds if sender == "birch"] == ["warning"] * 2

    hosts.network.cut(2, "data")
    out, _ = finish(
        halay("doctor", "-H", "alder,cedar,nameless", "--network_interface", "data0"), 1
    )
    assert re.search(r"nameless\n +FAILED +connection .*Could not resolve hostname", out)
    assert "alder reaches cedar at none of 198.18.2.3 (data0); the firewall" in out
