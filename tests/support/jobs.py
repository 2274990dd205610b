"""Starting halay-worker, and reading what it leaves."""

import contextlib
import csv
import json
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.conftest import ROOT

TRAIN = ROOT / "examples" / "sample" / "train.tsv"
EVAL = ROOT / "examples" / "sample" / "eval.tsv"
STORED_MODEL = ROOT / "tests" / "fixtures" / "model-v1"


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    folder: Path | None

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def steps(self):
        lines = (self.folder / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def each(self, metric):
        return [step[metric] for step in self.steps]

    @property
    def weights_hash(self):
        """The one hash that all ranks must have."""
        hashes = self.summary["weights_sha256"]
        assert len(hashes) == self.summary["world_size"]
        (only,) = set(hashes)
        return only


def start_worker(build_dir, arguments, flags, ranks=None, env=None, wrapper=(), launcher=()):
    """A job sees the machine's GPUs only if `flags` name a device. A flag of None is left out."""
    command = [*wrapper, build_dir / "bin" / "halay-worker", *arguments]
    for name, value in flags.items():
        command += [] if value is None else [f"--{name}", str(value)]
    if ranks:
        command = [
            build_dir / "bin" / "halay",
            "run",
            *map(str, ["-np", ranks, *launcher]),
            *command,
        ]
    if "device" not in flags:
        env = (os.environ if env is None else env) | {"CUDA_VISIBLE_DEVICES": ""}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=env)


def ranks_under(launcher):
    """The process ids of the launcher's workers, by rank."""
    found, family = {}, [launcher]
    for pid in family:
        with contextlib.suppress(OSError):
            for task in Path(f"/proc/{pid}/task").iterdir():
                # A thread may end meanwhile, which must not hide its process.
                with contextlib.suppress(OSError):
                    family += map(int, (task / "children").read_text().split())
            if Path(f"/proc/{pid}/exe").resolve().name == "halay-worker":
                environment = Path(f"/proc/{pid}/environ").read_bytes()
                found[int(re.search(rb"HALAY_RANK=(\d+)", environment)[1])] = pid
    return found


class LiveJob:
    """A job under the launcher, to watch and to disturb while it runs."""

    def __init__(self, build_dir, task, flags, ranks, launcher=()):
        self.folder = flags["output_dir"]
        # Nobody reads the pipes meanwhile, so the job must say little.
        flags = {"log_frequency": 0} | flags
        self.process = start_worker(build_dir, [task], flags, ranks, launcher=launcher)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        with self.process:
            self.process.kill()
            if kind is not None and not self.process.stderr.closed:
                print(self.process.communicate()[1])

    def _read(self, name):
        path = self.folder / name
        return path.read_text() if path.is_file() else ""

    def steps(self):
        return [json.loads(line) for line in self._read("metrics.jsonl").split("\n")[:-1]]

    def wait_until(self, holds):
        deadline = time.monotonic() + 300
        while not holds():
            assert self.process.poll() is None, "the job has ended"
            assert time.monotonic() < deadline, "the job is stuck"
            time.sleep(0.02)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self._read("train.log"))

    def pid_of(self, slot):
        return ranks_under(self.process.pid)[slot]

    def signal(self, slot, number):
        """Does nothing to a rank that has ended."""
        with contextlib.suppress(KeyError, ProcessLookupError):
            os.kill(self.pid_of(slot), number)

    def kill(self, *slots):
        for pid in [self.pid_of(slot) for slot in slots]:
            os.kill(pid, signal.SIGKILL)

    def finish(self, code=0):
        stdout, stderr = self.process.communicate(timeout=300)
        assert self.process.returncode == code, stderr
        return Run(code, stdout, stderr, self.folder)

    def stop(self):
        self.process.terminate()
        return self.finish(code=128 + signal.SIGTERM)


def kill_rank_one(build_dir, flags, ranks, steps=1, **how):
    """Kills it after so many steps of training, and expects the job to end and name it."""
    log = flags["output_dir"] / "metrics.jsonl"
    with start_worker(build_dir, ["classify"], flags | {"max_steps": 10**6}, ranks, **how) as job:
        try:
            while not log.exists() or log.read_text().count("\n") < steps:
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.05)
            workers = ranks_under(job.pid)
            os.kill(workers[1], signal.SIGKILL)
            stdout, stderr = job.communicate(timeout=120)
        finally:
            job.kill()
    assert job.returncode == 128 + signal.SIGKILL
    assert re.search(r"rank 1 .*SIGKILL", stderr), stderr
    assert len(workers) == ranks
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers.values())
    return Run(job.returncode, stdout, stderr, flags["output_dir"])


def read_table(path, **dialect):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **({"delimiter": "\t"} | dialect)))


def write_table(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def sample_pairs(path=TRAIN):
    """The bundled texts two by two, labelled by the first."""
    rows = read_table(path)
    return [
        {"sentence1": a["text"], "sentence2": b["text"], "label": a["label"]}
        for a, b in zip(rows, reversed(rows), strict=True)
    ]
