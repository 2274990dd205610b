import subprocess

import pytest

from tests.jobs.conftest import classify, small_bert, worker  # noqa: F401
from tests.platforms.hosts import named_hosts
from tests.support.environments import programs_of
from tests.support.jobs import EVAL, TRAIN, Run
from tests.tools.helpers import DEADLINE

GLOBAL_BATCH = 12


@pytest.fixture(scope="session")
def programs():
    return programs_of("tests/platforms/environment.yml")


@pytest.fixture
def hosts(tmp_path):
    with named_hosts(tmp_path) as made:
        yield made


class Training:
    """One job, which must give the same losses however it is started."""

    def __init__(self, build_dir, flags, reference):
        self.worker = build_dir / "bin" / "halay-worker"
        self.flags = flags
        self.reference = reference

    def command(self, ranks, output_dir):
        flags = self.flags | {"train_batch_size": GLOBAL_BATCH // ranks, "output_dir": output_dir}
        return [str(self.worker), "classify", *(f"--{k}={v}" for k, v in flags.items())]

    def check(self, ranks, output_dir):
        run = Run(0, "", "", output_dir)
        assert run.summary["world_size"] == ranks
        assert run.weights_hash
        assert run.each("loss") == pytest.approx(self.reference.each("loss"), abs=1e-4)
        assert run.summary["eval"] == pytest.approx(self.reference.summary["eval"], abs=1e-4)


@pytest.fixture(scope="session")
def training(build_dir, classify, small_bert):  # noqa: F811
    flags = {"model_name": small_bert, "train_file": TRAIN, "eval_file": EVAL, "dropout": 0}
    flags |= {"max_steps": 12, "learning_rate": 1e-3, "device": "cpu"}
    return Training(build_dir, flags, classify(train_batch_size=GLOBAL_BATCH, **flags))


@pytest.fixture
def start():
    """Starts a command with its output in pipes, and kills it after the test."""
    started = []

    def run(command, env):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = list(map(str, command))
        started.append(subprocess.Popen(words, env=env, errors="surrogateescape", **pipes))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


def finish(process, code=0):
    out, err = process.communicate(timeout=DEADLINE)
    assert process.returncode == code, out + err
    return out, err
