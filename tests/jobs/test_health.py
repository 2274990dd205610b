"""Faults of one rank that a job finds by itself: drift, overflow and slowness."""

import re
import shutil
import signal
import socket
import struct
import time
from pathlib import Path

import pytest
import safetensors.numpy

from tests.conftest import ROOT
from tests.support.jobs import TRAIN, LiveJob
from tests.support.reports import Page

HOST = socket.gethostname()
TENSOR = "encoder.layer.1.intermediate.dense.bias"
MARK = struct.pack("2f", 0.1234567, -0.7654321)


@pytest.fixture
def marked(build_dir, small_bert, tmp_path):
    """An endless job whose weights stay as they are, so that TENSOR can be found in memory."""
    folder = shutil.copytree(small_bert, tmp_path / "marked")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights[TENSOR][:2] = struct.unpack("2f", MARK)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    flags = {"model_name": folder, "train_file": TRAIN, "output_dir": tmp_path / "out"}
    flags |= {"max_steps": 10**6, "learning_rate": 0, "max_seq_length": 16, "zero_stage": 0}
    return lambda ranks, **more: LiveJob(build_dir, "classify", flags | more, ranks)


def corrupt(job, rank, value):
    job.wait_until(job.steps)
    process = Path(f"/proc/{job.pid_of(rank)}")
    buckets = re.findall(r"^(\w+)-(\w+) rw-s .*memfd", (process / "maps").read_text(), re.M)
    with open(process / "mem", "r+b", buffering=0) as memory:
        for first, end in ((int(a, 16), int(b, 16)) for a, b in buckets):
            memory.seek(first)
            if (at := memory.read(end - first).find(MARK)) >= 0:
                memory.seek(first + at)
                memory.write(struct.pack("f", value))


@pytest.mark.parametrize(
    ("ranks", "victim", "others"), [(3, 0, "the others"), (2, 1, f"rank 0 on {HOST}")]
)
def test_a_drifted_rank_and_tensor_are_named(marked, ranks, victim, others):
    with marked(ranks, replica_check_frequency=10) as job:
        corrupt(job, victim, 0.1234568)
        run = job.finish(code=1)
    said = f"rank {victim} on {HOST} differs from {others} in bert.{TENSOR}; they agreed at step"
    assert re.search(rf"drifted apart by step \d+0: {re.escape(said)}", run.stderr), run.stderr


@pytest.mark.parametrize(
    ("value", "place"), [(float("nan"), f"the weights of bert.{TENSOR}"), (3e38, "the gradient of")]
)
def test_the_rank_whose_gradient_is_not_finite_is_named(marked, value, place):
    with marked(3, replica_check_frequency=0) as job:
        corrupt(job, 1, value)
        run = job.finish(code=1)
    (origin,) = re.findall(r"not finite at step \d+, .*\. It began on (.*)", run.stderr)
    assert origin.startswith(f"rank 1 on {HOST}, in {place}")
    assert ";" not in origin


def test_a_steady_straggler_is_reported(build_dir, tmp_path):
    flags = {"model_name": ROOT / "examples" / "tiny-bert", "random_init": True, "max_steps": 62}
    flags |= {"train_file": TRAIN, "output_dir": tmp_path, "train_batch_size": 256, "threads": 1}
    with LiveJob(build_dir, "classify", flags, 2) as job:
        job.wait_until(job.steps)
        while len(job.steps()) < 61:
            job.signal(1, signal.SIGSTOP)
            time.sleep(0.04)
            job.signal(1, signal.SIGCONT)
            time.sleep(0.002)
        run = job.finish()
    (straggler,) = run.summary["stragglers"]
    assert (straggler["rank"], straggler["host"]) == (1, HOST)
    said = f"rank 1 on {HOST} takes {straggler['slowness']:.1f} times as long as the others"
    assert run.stderr.count(f"stragglers: {said}") == 1
    assert Page(tmp_path).table("facts")["Stragglers"] == [said]
