"""Runs Python programs as jobs."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.conftest import ROOT

HERE = Path(__file__).resolve().parent


def start(build_dir, ranks, *arguments, flags=(), **variables):
    command = [build_dir / "bin" / "halay", "run", "-np", ranks, *flags, sys.executable, *arguments]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(list(map(str, command)), env=env, cwd=ROOT, text=True, **pipes)


def finish(job):
    """Returns its exit code and all that it printed."""
    with job:
        try:
            output, _ = job.communicate(timeout=600)
        finally:
            job.terminate()
    return job.returncode, output


def succeed(build_dir, ranks, *arguments, **options):
    code, output = finish(start(build_dir, ranks, *arguments, **options))
    assert code == 0, output
    return output


def program(body):
    return ["-c", "import torch, halay.torch as hvd\n" + textwrap.dedent(body)]


def pass_on_ranks(build_dir, ranks, file, tmp_path):
    """Every rank runs the tests of a file in this folder."""
    # pytest removes old folders of its own, and the ranks would race to do so.
    arguments = ["-m", "pytest", "-xq", HERE / file]
    output = succeed(build_dir, ranks, *arguments, PYTEST_DEBUG_TEMPROOT=str(tmp_path))
    assert output.count(" passed") == ranks
