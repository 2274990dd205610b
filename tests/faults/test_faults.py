"""Seeded faults on real training jobs, which must end with the results of an undisturbed one.

    HALAY_FAULTS=200 HALAY_FAULT_SEED=7 tools/test tests/faults -s

The seed fixes which faults come and at what kind of moment, but not what the job is doing then.
"""

import collections
import contextlib
import json
import os
import random
import signal
import time

import pytest

from tests.conftest import ROOT
from tests.faults.jobs import HEARTBEAT_TIMEOUT, RANKS, Job, JobOnHosts, LaunchedJob
from tests.support.jobs import EVAL, TRAIN
from tests.support.network import network
from tests.support.records import random_examples, write_records

FAULTS = int(os.environ.get("HALAY_FAULTS", "15"))
SEED = os.environ.get("HALAY_FAULT_SEED", "0")
STEPS = 200
FAULTS_A_JOB = 5
HANG = 180  # Seconds in which a job does not reach the next moment.


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    records = tmp_path_factory.mktemp("records")
    for seed in range(3):
        write_records(records / f"{seed}.tfrecord", random_examples(170, 16, 4, 887, seed))
    common = {"model_name": ROOT / "examples" / "tiny-bert", "random_init": True, "threads": 1}
    common |= {"max_seq_length": 16, "train_batch_size": 3, "learning_rate": 1e-4}
    common |= {"max_steps": STEPS, "validation_frequency": 50, "log_examples": True}
    common |= {"checkpoint_frequency": 10, "keep_checkpoints": 2, "log_frequency": 0}
    return {
        "classify": common | {"train_file": TRAIN, "eval_file": EVAL},
        "pretrain": common | {"train_dir": records, "max_predictions_per_seq": 4},
    }


def results_of(job):
    steps = [json.loads(line) for line in (job.out / "metrics.jsonl").read_text().splitlines()]
    files = {path.relative_to(job.out) for path in job.out.rglob("*")}
    return {
        "steps": [step["step"] for step in steps],
        "examples": [sorted(row for rank in step["examples"] for row in rank) for step in steps],
        "losses": [step["loss"] for step in steps],
        "evaluations": {step["step"]: step["eval"]["loss"] for step in steps if "eval" in step},
        # Each start has an event file, and a regrouping may add a checkpoint.
        "files": {
            str(file)
            for file in files
            if file.parts[0] not in ("tensorboard", "checkpoints")
            or any(part.startswith(".") or part.endswith(".replaced") for part in file.parts)
        },
    }


@pytest.fixture(scope="module")
def undisturbed(build_dir, recipes, tmp_path_factory):
    """One process on the whole batch."""
    results = {}
    for task, flags in recipes.items():
        flags = flags | {"train_batch_size": 3 * RANKS}
        job = Job(build_dir, tmp_path_factory.mktemp(task), task, flags)
        assert job.spawn(job.worker).wait(HANG) == 0, job.log.read_text()
        results[task] = results_of(job)
    return results


class Saboteur:
    def __init__(self, job, seed):
        self.job = job
        self.random = random.Random(seed)
        self.dealt = []

    def wait_until(self, condition):
        """Returns False if the job ends first."""
        deadline = time.monotonic() + HANG
        while self.job.is_running():
            if condition():
                return True
            assert time.monotonic() < deadline, "the job hangs"
            time.sleep(0.003)
        return False

    def pause(self, seconds):
        end = time.monotonic() + seconds
        return self.wait_until(lambda: time.monotonic() > end)

    def reach(self, moment, step):
        if moment == "start-up":
            return self.pause(self.random.uniform(0, 1.5))
        if moment == "recovery":
            return self.pause(self.random.choice([0.03, 0.3, 1.5]) * self.random.random())
        if not self.wait_until(lambda: self.job.steps_logged() >= step):
            return False
        return moment != "checkpoint" or self.wait_until(self.job.is_checkpointing)

    def run(self, faults, count):
        for index in range(count):
            moments = ["training", "checkpoint", "recovery" if index else "start-up"]
            moment = self.random.choice(moments + ["last step"] * (index == count - 1))
            step = int((index + self.random.random()) / count * (STEPS - 20))
            if not self.reach(moment, STEPS if moment == "last step" else step):
                return
            fault = self.random.choice(faults)
            self.job.note(f"{fault.__name__} at {moment}, step {self.job.steps_logged()}")
            if fault(self):
                self.dealt.append((fault.__name__, moment))
        self.wait_until(lambda: False)

    def strike(self, name, count, number):
        alive = self.job.processes(name)
        victims = self.random.sample(alive, min(count, len(alive)))
        if name == "halay-worker":
            self.job.excuses = 1
        self.job.send(victims, number)
        return victims

    def stop_for_a_moment(self, name):
        victims = self.strike(name, 1, signal.SIGSTOP)
        self.pause(self.random.uniform(0.1, HEARTBEAT_TIMEOUT / 3))
        self.job.send(victims, signal.SIGCONT)
        return victims

    def cut(self, seconds, *links):
        host = self.random.randrange(RANKS)
        self.job.net.cut(host, *links)
        self.pause(seconds)
        self.job.net.mend(host)
        return True

    # The faults. Each returns whether it found a target.

    def kill_a_rank(self):
        return self.strike("halay-worker", 1, signal.SIGKILL)

    def kill_two_ranks(self):
        return self.strike("halay-worker", 2, signal.SIGKILL)

    def kill_all_ranks(self):
        return self.strike("halay-worker", RANKS, signal.SIGKILL)

    def pause_a_rank(self):
        return self.stop_for_a_moment("halay-worker")

    def freeze_a_rank(self):
        return self.strike("halay-worker", 1, signal.SIGSTOP)

    def kill_the_coordinator(self):
        return self.strike("halay-coordinator", 1, signal.SIGKILL)

    def pause_the_coordinator(self):
        return self.stop_for_a_moment("halay-coordinator")

    def freeze_the_coordinator(self):
        return self.strike("halay-coordinator", 1, signal.SIGSTOP)

    def cut_a_link_for_a_moment(self):
        return self.cut(self.random.uniform(0.1, 1), "control", "data")

    def cut_the_data_path(self):
        return self.cut(HEARTBEAT_TIMEOUT + 5, "data")

    def cut_a_host_off(self):
        return self.cut(HEARTBEAT_TIMEOUT + 2, "control", "data")

    def slow_a_link(self):
        host = self.random.randrange(RANKS)
        self.job.net.slow(host, self.random.choice([2_000, 20_000]))
        self.pause(self.random.uniform(1, 3))
        self.job.net.mend(host)
        return True


S = Saboteur
KILLS = [S.kill_a_rank] * 3 + [S.kill_two_ranks, S.kill_the_coordinator, S.kill_the_coordinator]
ON_PROCESSES = [*KILLS, S.kill_all_ranks, S.pause_a_rank, S.freeze_a_rank]
ON_PROCESSES += [S.pause_the_coordinator, S.freeze_the_coordinator]
ON_LINKS = [S.cut_a_link_for_a_moment, S.cut_the_data_path, S.cut_a_host_off, S.slow_a_link]

SCENARIOS = {
    "elastic": ("classify", {}),
    "elastic-pretraining": ("pretrain", {}),
    "elastic-split-state": ("classify", {"zero_stage": 2}),
    "fixed-size": ("classify", {}),
    "hosts": ("classify", {}),
}


@contextlib.contextmanager
def started(scenario, *arguments):
    with contextlib.ExitStack() as stack:
        on_hosts = scenario == "hosts"
        setting = stack.enter_context(network(RANKS)) if on_hosts else scenario != "fixed-size"
        job = stack.enter_context(
            contextlib.closing((JobOnHosts if on_hosts else LaunchedJob)(*arguments))
        )
        job.start(setting)
        try:
            yield job
        except BaseException:
            print(job.log.read_text())
            raise


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_hang_no_leftover_no_wrong_result(build_dir, recipes, undisturbed, tmp_path, scenario):
    task, flags = SCENARIOS[scenario]
    expected = undisturbed[task]
    faults = ON_LINKS * 2 + KILLS[2:5] if scenario == "hosts" else ON_PROCESSES
    wanted = -(-FAULTS // len(SCENARIOS))
    dealt = []
    for number in range(10 * wanted):
        folder = tmp_path / str(number)
        with started(scenario, build_dir, folder, task, recipes[task] | flags) as job:
            saboteur = Saboteur(job, f"{SEED} {scenario} {number}")
            saboteur.run(faults, min(FAULTS_A_JOB, wanted - len(dealt)))
            assert not job.processes()
            assert not list(job.scratch.iterdir())
            for name, value in results_of(job).items():
                close = name in ("losses", "evaluations")
                assert value == (
                    pytest.approx(expected[name], abs=1e-4) if close else expected[name]
                )
        dealt += saboteur.dealt
        if len(dealt) >= wanted:
            break
    assert len(dealt) == wanted
    print(f"\n{scenario}: {len(dealt)} faults in {number + 1} jobs")
    for column in zip(*dealt, strict=True):
        print(" ", dict(collections.Counter(column)))
