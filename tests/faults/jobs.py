"""Jobs that faults are aimed at. Each finds its processes by a mark that they inherit."""

import contextlib
import os
import re
import signal
import subprocess
import time
import uuid
from pathlib import Path

from tests.support.network import COORDINATOR_HOST

RANKS = 3
HEARTBEAT_TIMEOUT = 4


class Job:
    """Everything that it writes goes under `folder`."""

    def __init__(self, build_dir, folder, task, flags):
        self.bin = build_dir / "bin"
        self.out, self.scratch, self.log = folder / "out", folder / "tmp", folder / "log"
        self.scratch.mkdir(parents=True)
        self.mark = uuid.uuid4().hex
        self.env = os.environ | {"TEST_MARK": self.mark, "CUDA_VISIBLE_DEVICES": ""}
        self.env["TMPDIR"] = str(self.scratch)
        self.worker = [self.bin / "halay-worker", task, "--output_dir", self.out]
        self.worker += [f"--{name}={value}" for name, value in flags.items()]
        self.report = folder / "failures.txt"

    def spawn(self, command, **variables):
        with self.log.open("a") as log:
            env = self.env | {name: str(value) for name, value in variables.items()}
            return subprocess.Popen(list(map(str, command)), env=env, stdout=log, stderr=log)

    def note(self, line):
        with self.log.open("a") as log:
            print(f"-- {time.monotonic():.2f} {line}", file=log)

    def processes(self, name=""):
        """The live ones, oldest first."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.mark.encode() in (folder / "environ").read_bytes() and (
                    (folder / "comm").read_text().startswith(name[:15])
                ):
                    found.append(int(folder.name))
        return sorted(found)

    def send(self, pids, number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def steps_logged(self):
        with contextlib.suppress(OSError):
            return (self.out / "metrics.jsonl").read_bytes().count(b"\n")
        return 0

    def is_checkpointing(self):
        return any((self.out / "checkpoints").glob(".*.partial"))

    def close(self):
        self.send(self.processes(), signal.SIGKILL)


class LaunchedJob(Job):
    """Under `halay run`. A job of fixed size that fails is run again, as its user would."""

    def start(self, elastic):
        self.elastic = elastic
        self.launcher = [self.bin / "halay", "run", "-np", RANKS, "--failure_report", self.report]
        self.launcher += ["--heartbeat_timeout", HEARTBEAT_TIMEOUT]
        self.launcher += ["--min-np", 2, "--max_restarts", 100] if elastic else []
        self.excuses = 0  # Faults that may end a job of fixed size.
        self.process = self.spawn([*self.launcher, *self.worker])

    def is_running(self):
        code = self.process.poll()
        if code in (None, 0):
            return code is None
        assert not self.elastic, f"the job failed with {code}"
        assert self.excuses > 0, f"the job failed with {code}, for no reason"
        assert not self.processes(), "a process outlived the launcher"
        # The launcher names a dead rank. The coordinator or else its peers name a frozen one.
        last = re.findall("^halay: .*", self.log.read_text(), re.M)[-1]
        assert re.search("SIGKILL|no heartbeat|frozen|was lost .*no answer came", last), last
        self.excuses = 0
        self.process = self.spawn([*self.launcher, *self.worker, "--resume"])
        return True


class JobOnHosts(Job):
    """A rank on each host of a network. Like Kubernetes, it restarts whatever fails."""

    def start(self, net):
        self.net = net
        self.env |= net.variables()
        self.address = f"{COORDINATOR_HOST}:7000"
        self.coordinator = self.start_coordinator()
        self.incarnations = [0] * RANKS
        self.ranks = [self.start_rank(slot) for slot in range(RANKS)]

    def start_coordinator(self):
        flags = ["--size", RANKS, "--min_size", 2, "--listen", self.address]
        flags += ["--heartbeat_timeout", HEARTBEAT_TIMEOUT, "--restart_timeout", 30]
        return self.spawn([*self.net.inside(), self.bin / "halay-coordinator", *flags])

    def start_rank(self, slot):
        return self.spawn(
            [*self.net.inside(slot), *self.worker, "--resume"],
            HALAY_COORDINATOR=self.address,
            HALAY_ELASTIC=1,
            HALAY_RANK=slot,
            HALAY_SIZE=RANKS,
            HALAY_INCARNATION=self.incarnations[slot],
        )

    def is_running(self):
        codes = [rank.poll() for rank in self.ranks]
        assert set(codes) <= {None, 0, 75, -signal.SIGKILL}, f"the ranks ended with {codes}"
        if self.coordinator.poll() is not None and 0 not in codes:
            self.coordinator = self.start_coordinator()
        for slot, code in enumerate(codes):
            if code is not None and 0 not in codes:
                self.incarnations[slot] += 1
                self.ranks[slot] = self.start_rank(slot)
        if None in codes or 0 not in codes:
            return True
        self.coordinator.terminate()
        self.coordinator.wait()
        return False
