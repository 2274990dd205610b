"""`halay status` on live jobs. Each test names its own job, since others may run beside it."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.coordinator.callers import environment, scrape, status, status_json, stream
from tests.coordinator.serving import PATIENCE, serving
from tests.runtime.probes import job
from tests.tools.helpers import eventually

# Clears the screen, turns text around, is no UTF-8, and would end a label or a tag.
HOSTILE = b'\x1b[2J\xc2\x9b\xe2\x80\xae\xff\x00"}\\</script>\xc3\xa9'
SHOWN = r'\x1b[2J\xc2\x9b\xe2\x80\xae\xff\x00"}\</script>é'


def await_rank(build_dir, rank, field, *arguments):
    """The job's status, once the rank has that field."""
    eventually(lambda: status_json(build_dir, *arguments)["ranks"][rank][field])
    return status_json(build_dir, *arguments)


def cells(table):
    lines = table.splitlines()
    first = next(i for i, line in enumerate(lines) if line.startswith("RANK"))
    heading, *rows = (re.split("  +", line) for line in lines[first:])
    return [dict(zip(heading, row, strict=False)) for row in rows]


def is_text(output):
    return all(line.isprintable() for line in output.split("\n"))


@contextlib.contextmanager
def watching(build_dir, *arguments):
    command = [build_dir / "bin" / "halay-status", "--watch", "--json", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def await_line(watch, wanted):
    for line in itertools.islice(watch.stdout, PATIENCE):
        if wanted(shown := json.loads(line)):
            return shown
    pytest.fail("it was never shown")


def start_job(halay, build_dir, **options):
    """Two ranks, which negotiate one operation and leave when `end` exists."""
    commands = "echo add 0; until [ -e end ]; do sleep 0.05; done; echo shutdown"
    script = f"touch up$HALAY_RANK; {{ {commands}; }} | "
    launcher = halay.start_script(2, script + f"{build_dir}/test-bin/session_probe", **options)
    halay.await_files("up0", "up1")
    return launcher


def variables_of(pid):
    entries = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def test_says_who_waits_for_whom(build_dir):
    with job(build_dir, 2) as (_, ranks):
        pids = [rank.process.pid for rank in ranks]
        ranks[0].submit("loss", [1.0])
        ranks[0].tell("wait", "loss")
        await_rank(build_dir, 0, "stalled_seconds", pids[1])
        first, second = await_rank(build_dir, 1, "resident_bytes", pids[1])["ranks"]
        assert first["state"] == "waiting"
        assert first["waits_for"] == '"loss", which rank 1 has not submitted'
        assert (second["state"], second["waits_for"]) == ("running", "")
        assert [first["pid"], second["pid"]] == pids

        rows = cells(status(build_dir, pids[0]).stdout)
        assert [row["HOST"] for row in rows] == [os.uname().nodename] * 2
        assert rows[0]["WAITS FOR"] == first["waits_for"]
        assert re.fullmatch(r"[1-9]\d* MiB", rows[1]["MEMORY"])


def test_shows_what_a_rank_reports_and_keeps_its_host_as_text(build_dir):
    with serving(build_dir, "--size", 1) as (_, address), stream(address) as rank:
        rank.register(0, 1, host=HOSTILE + b"\nforged 1")
        rank.await_welcome()
        pulse = {"step": 12, "resident_bytes": 5 << 20, "device_bytes": 7 << 30}
        rank.send(heartbeat={"pulse": pulse})
        shown = await_rank(build_dir, 0, "step", "--coordinator", address)
        host = SHOWN + r"\x0aforged 1"
        assert shown["ranks"][0].items() >= (pulse | {"host": host}).items()

        (row,) = cells(status(build_dir, HALAY_COORDINATOR=address).stdout)
        expected = {"HOST": host, "STEP": "12", "MEMORY": "5 MiB", "GPU MEMORY": "7168 MiB"}
        assert row.items() >= expected.items()

        # A label escapes what is left as JSON does.
        label = json.dumps(host, ensure_ascii=False)
        _, text = scrape(shown["metrics_address"])
        assert f'\nhalay_rank_step{{rank="0",slot="0",host={label}}} 12\n' in text
        assert is_text(text)


def test_a_tensors_name_stays_text(build_dir):
    with job(build_dir, 2) as (_, ranks):
        pid = ranks[0].process.pid
        # An allreduce of one float64, as Rank.submit would spell it.
        line = b"submit x =%b 0 4 0 0 1 1 0 0 0 =%b 0 1 ,\nwait x\n"
        ranks[0].process.stdin.write(line % (HOSTILE + b"x" * 1000, b"00" * 8))
        ranks[0].process.stdin.flush()
        shown = await_rank(build_dir, 0, "stalled_seconds", pid)
        assert "</script>é" in shown["ranks"][0]["waits_for"]
        table = status(build_dir, pid).stdout
        assert cells(table)[0]["WAITS FOR"].endswith("which rank 1 has not submitted")
        assert max(map(len, table.splitlines())) < 500
        assert is_text(table) and is_text(shown["ranks"][0]["waits_for"])
        assert is_text(scrape(shown["metrics_address"])[1])


def test_finds_a_launched_job_whose_token_shows_nowhere(halay, build_dir):
    launcher = start_job(halay, build_dir)
    shown = await_rank(build_dir, 1, "pid", launcher.pid)
    rank = shown["ranks"][1]["pid"]
    token = variables_of(rank)["HALAY_TOKEN"]
    texts = [scrape(shown["metrics_address"], token)[1]]
    for arguments in ([launcher.pid], [rank], ["--coordinator", shown["coordinator"]]):
        command = [halay.program, "status", *map(str, arguments)]
        texts.append(subprocess.check_output(command, env=environment(), text=True))
        assert len(cells(texts[-1])) == 2
    for pid in halay.processes():
        with contextlib.suppress(OSError):
            texts.append(Path(f"/proc/{pid}/cmdline").read_text())

    os.kill(rank, signal.SIGKILL)
    (halay.folder / "end").touch()
    result = halay.finish(launcher)
    texts += [result.stdout, result.stderr]
    texts += [file.read_text() for file in halay.folder.rglob("*") if file.is_file()]
    assert len(token) >= 32 and not [text for text in texts if token in text]


def test_a_jobs_token_goes_to_no_other_address(halay, build_dir, monkeypatch):
    launcher = start_job(halay, build_dir, env={"HALAY_TOKEN": "same for both"})
    monkeypatch.setenv("HALAY_TOKEN", "same for both")
    with serving(build_dir, "--size", 1) as (_, other):
        assert "carries no token" in status(build_dir, "--coordinator", other).stderr
        assert status(build_dir, "--coordinator", other, launcher.pid).returncode == 2
        assert status_json(build_dir, launcher.pid, HALAY_COORDINATOR=other)["coordinator"] != other
    (halay.folder / "end").touch()
    assert halay.finish(launcher).returncode == 0


def test_lists_several_jobs(build_dir):
    with job(build_dir, 2) as (_, first), job(build_dir, 1) as (_, second):
        result = status(build_dir, os.getpid())
    assert (result.returncode, result.stdout) == (2, "")
    heading, *rows, advice = (line.split() for line in result.stderr.splitlines())
    assert heading == ["PID", "COORDINATOR", "PROGRAM"] and advice[-1] == "PID"
    listed = {int(row[0]) for row in rows}
    assert listed == {min(rank.process.pid for rank in ranks) for ranks in (first, second)}


def test_watching_outlasts_a_coordinator_and_ends_with_the_job(halay, build_dir):
    launcher = start_job(halay, build_dir)
    with watching(build_dir, launcher.pid) as watch:
        await_line(watch, lambda shown: shown["decisions"] == 1)
        os.kill(halay.pid_of("halay-coordinator"), signal.SIGKILL)
        await_line(watch, lambda shown: shown["decisions"] == 0)
        (halay.folder / "end").touch()
        assert halay.finish(launcher).returncode == 0
        assert watch.communicate(timeout=PATIENCE)[1].endswith("the job has ended\n")
        assert watch.returncode == 0


def test_watching_a_job_elsewhere_ends_after_its_verdict(build_dir):
    with (
        serving(build_dir, "--size", 2) as (coordinator, address),
        stream(address) as first,
        stream(address) as second,
        watching(build_dir, "--coordinator", address) as watch,
    ):
        first.register(0, 2)
        second.register(1, 2, host=HOSTILE)
        second.await_welcome()
        second.call.cancel()
        first.await_welcome()
        first.send(fault={"rank": 1})
        verdict = await_line(watch, lambda shown: shown["verdict"])["verdict"]
        assert "rank 1" in verdict and is_text(verdict)
        table = status(build_dir, "--coordinator", address).stdout
        assert "Ended:" in table and is_text(table)
        coordinator.kill()
        assert watch.wait(PATIENCE) == 0


def test_says_when_there_is_nothing_to_show(build_dir):
    with serving(build_dir, "--size", 1) as (coordinator, address):
        result = status(build_dir, coordinator.pid)
        assert result.returncode == 1 and "belongs to no job" in result.stderr
    for flags in ([], ["--watch"]):
        result = status(build_dir, "--coordinator", address, *flags)
        assert result.returncode == 1 and f"{address} does not answer" in result.stderr


@pytest.mark.parametrize("words", [["0"], ["x"], ["--coordinator", "80"], ["--coordinator", ""]])
def test_refuses_bad_arguments(build_dir, words):
    result = status(build_dir, *words)
    assert (result.returncode, result.stdout) == (2, "")
