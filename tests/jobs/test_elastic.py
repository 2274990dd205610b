"""Training that goes on while ranks die, come and go."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.support.jobs import EVAL, TRAIN, LiveJob, read_table
from tests.support.records import random_examples, write_records
from tests.support.squad import made_up_rows, write_squad

ENDLESS = 10**6
ROWS = len(read_table(TRAIN))


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    """Small runs with a global batch of 9 on three ranks, which two do not divide."""
    data = tmp_path_factory.mktemp("data")
    for seed in range(3):
        write_records(data / f"{seed}.tfrecord", random_examples(170, 16, 4, 887, seed))
    write_squad(data / "squad" / "v2.json", made_up_rows(8))
    common = {"model_name": ROOT / "examples" / "tiny-bert", "random_init": True, "dropout": 0}
    common |= {"max_seq_length": 16, "train_batch_size": 3, "log_examples": True, "threads": 1}
    # The rate does not depend on how many steps there will be.
    common |= {"lr_scheduler_type": "constant", "warmup_steps": 0, "learning_rate": 1e-4}
    common |= {"max_steps": ENDLESS, "validation_frequency": 0}
    squad = {"train_file": data / "squad" / "v2.json", "eval_file": data / "squad" / "v2.json"}
    squad |= {"max_seq_length": 48, "doc_stride": 16, "max_query_length": 8}
    return {
        "classify": common | {"train_file": TRAIN},
        "pretrain": common | {"train_dir": data, "max_predictions_per_seq": 4, "dropout": 0.1},
        "squad": common | squad,
    }


@pytest.fixture
def elastic(build_dir, usual, tmp_path):
    def start(task="classify", least=2, most=3, restarts=3, launcher=(), **flags):
        launcher = ["--min-np", least, "--max-np", most, "--max_restarts", restarts, *launcher]
        flags = usual[task] | {"output_dir": tmp_path / "out"} | flags
        return LiveJob(build_dir, task, flags, 3, launcher)

    return start


@pytest.fixture
def expect_unbroken(worker, usual, tmp_path):
    """Compares a run with one of a single rank, which nothing has disturbed."""

    def compare(run, task="classify", **flags):
        steps = len(run.steps)
        assert run.each("step") == list(range(1, steps + 1))
        flags |= {"output_dir": tmp_path / "unbroken", "max_steps": steps, "train_batch_size": 9}
        unbroken = worker(task, **(usual[task] | flags))
        assert unbroken.code == 0, unbroken.stderr
        assert examples_of(run) == examples_of(unbroken)
        assert run.each("loss") == pytest.approx(unbroken.each("loss"), abs=1e-4)
        assert not [path for path in run.folder.rglob(".*")]
        return unbroken

    return compare


def examples_of(run):
    return [sorted(row for rank in ranks for row in rank) for ranks in run.each("examples")]


def group_sizes(run):
    sizes = [len(ranks) for ranks in run.each("examples")]
    return [size for i, size in enumerate(sizes) if i == 0 or size != sizes[i - 1]]


def train_on(job, ranks, steps=3):
    """Waits until a group of so many ranks has logged some more steps."""
    start = len(job.steps())
    job.wait_until(
        lambda: sum(len(step["examples"]) == ranks for step in job.steps()[start:]) >= steps
    )


def checkpoints_of(run):
    return sorted(path.name for path in (run.folder / "checkpoints").iterdir())


def offer_slots(folder, slots):
    """Writes a discovery script, and returns the launcher's flags for it."""
    draft = folder / "draft"
    draft.write_text(f"#!/bin/sh\necho localhost:{slots}\n")
    draft.chmod(0o755)
    return ["--host-discovery-script", draft.replace(folder / "discover")]


@contextlib.contextmanager
def trap(path):
    """Rank 0 will hang when it opens this file."""
    path.parent.mkdir(exist_ok=True)
    os.mkfifo(path)
    yield
    path.unlink()


def test_three_two_three_ranks_train_as_an_unbroken_run(elastic, expect_unbroken):
    epoch = -(-ROWS // 9)
    with elastic() as job:
        train_on(job, 3)
        job.kill(1)
        train_on(job, 2, steps=1)
        train_on(job, 3)
        job.wait_until(lambda: len(job.steps()) >= 2 * epoch)
        run = job.stop()
    assert group_sizes(run) == [3, 2, 3]
    assert re.search(r"regrouped from 3 to 2 ranks: .*rank 1", run.stderr), run.stderr
    assert "going on from memory" in run.stderr
    expect_unbroken(run)
    used = examples_of(run)
    for first in range(0, len(used) - epoch + 1, epoch):
        assert sorted(itertools.chain(*used[first : first + epoch])) == list(range(ROWS))


def test_pretraining_with_lamb_outlives_rank_zero(elastic, expect_unbroken):
    with elastic("pretrain", optimizer="lamb", checkpoint_frequency=7, keep_checkpoints=2) as job:
        train_on(job, 3, steps=40)  # Past the first exchange of the data's positions.
        job.kill(0)
        train_on(job, 2, steps=1)
        train_on(job, 3)
        run = job.stop()
    assert group_sizes(run) == [3, 2, 3]
    assert len(checkpoints_of(run)) == 2
    expect_unbroken(run, "pretrain", optimizer="lamb")


def test_rank_zero_dies_between_an_update_and_its_line(elastic, expect_unbroken, tmp_path):
    flags = {"eval_file": EVAL, "validation_frequency": 1, "checkpoint_frequency": 1}
    with elastic(max_steps=3, restarts=0, **flags) as job:
        with trap(tmp_path / "out" / "metrics.jsonl"):
            job.wait_for_log("accuracy")
            job.signal(0, signal.SIGSTOP)
        job.kill(0)
        run = job.finish()
    assert "going on from memory after step 1" in run.stderr
    assert checkpoints_of(run) == ["step1", "step2", "step3"]
    unbroken = expect_unbroken(run, **flags)
    for ours, theirs in zip(run.each("eval"), unbroken.each("eval"), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    assert run.summary["train"]["samples"] == 27
    assert (run.summary["world_size"], run.summary["regroupings"]) == (2, 1)


def test_rank_zero_dies_while_it_writes_the_results(elastic, expect_unbroken, tmp_path):
    with elastic("squad", max_steps=3, restarts=0, validation_frequency=None) as job:
        with trap(tmp_path / "out" / "eval_results.txt"):
            job.wait_until((tmp_path / "out" / "train_results.txt").exists)
            job.signal(0, signal.SIGSTOP)
        job.kill(0)
        run = job.finish()
    unbroken = expect_unbroken(run, "squad", validation_frequency=None)
    assert run.summary["eval"] == pytest.approx(unbroken.summary["eval"])
    assert run.summary["world_size"] == 2
    assert len(json.loads((run.folder / "predictions.json").read_text())) == 8
    assert (run.folder / "model" / "model.safetensors").exists()


def test_an_evaluation_starts_again(elastic, tmp_path):
    with elastic(train_file=None, eval_file=EVAL, restarts=0) as job:
        with trap(tmp_path / "out" / "eval_results.txt"):
            job.wait_until((tmp_path / "out" / "report.html").exists)
            job.signal(0, signal.SIGSTOP)
        job.kill(0)
        run = job.finish()
    assert run.summary["world_size"] == 2
    assert run.summary["eval"]["examples"] == len(read_table(EVAL))


def test_the_loss_scale_goes_on_too(elastic):
    flags = {"mixed_precision": "fp16", "initial_loss_scale": 2**30, "loss_scale_window": 10**6}
    with elastic(**flags) as job:
        job.wait_until(lambda: any("grad_norm" in step for step in job.steps()))
        job.kill(0)
        train_on(job, 2, steps=1)
        train_on(job, 3)
        run = job.stop()
    for before, after in itertools.pairwise(run.steps):
        assert after["loss_scale"] == before["loss_scale"] / (2 if "skipped" in before else 1)


def test_below_the_minimum_it_saves_and_waits(elastic, expect_unbroken):
    with elastic(least=3) as job:
        train_on(job, 3)
        job.kill(2)
        job.wait_for_log("regrouped from 2 to 3")
        train_on(job, 3)
        run = job.stop()
    saved, step = re.search(r"too few ranks \(2\): saved (\S+), .* step (\d+)", run.stderr).groups()
    assert Path(saved) == run.folder / "checkpoints" / f"step{step}"
    assert Path(saved).is_dir()
    assert group_sizes(run) == [3]
    expect_unbroken(run)


def test_too_few_ranks_for_a_split_stage_wait_without_a_plan(elastic, expect_unbroken):
    with elastic(least=3, zero_stage=3, checkpoint_frequency=5, keep_checkpoints=1) as job:
        train_on(job, 3, steps=11)
        job.kill(2)
        job.wait_for_log("regrouped from 2 to 3")
        train_on(job, 3)
        run = job.stop()
    waiting = run.stderr.partition("from 3 to 2")[2].partition("from 2 to 3")[0]
    assert re.search(r"too few ranks \(2\): waiting for more after step \d*[05]\n", waiting)
    assert "training:" not in waiting
    expect_unbroken(run)


def test_survivors_ignore_a_new_file_and_one_may_have_no_row(elastic, usual, tmp_path):
    records = shutil.copytree(usual["pretrain"]["train_dir"], tmp_path / "records")
    with elastic("pretrain", restarts=0, train_dir=records, train_batch_size=1) as job:
        train_on(job, 3)
        shutil.copy(records / "0.tfrecord", records / "later.tfrecord")
        job.kill(1)
        train_on(job, 2)
        run = job.stop()
    assert {len(rows) for rows in examples_of(run)} == {3}


def test_the_next_rank_zero_has_the_hubs_tokenizer(elastic, hub_model):
    hub_model("google-bert/bert-base-uncased", weights=False)
    flags = {"model_name": None, "random_init": None, "model_type": "bert", "model_size": "tiny"}
    with elastic("pretrain", restarts=0, train_batch_size=1, **flags) as job:
        train_on(job, 3, steps=1)
        job.kill(0)
        train_on(job, 2, steps=1)
        run = job.stop()
    (checkpoint,) = (run.folder / "checkpoints").iterdir()
    assert (checkpoint / "tokenizer.json").exists()


def test_sigterm_ends_the_wait_for_more_ranks(elastic, tmp_path):
    with elastic(least=3, launcher=offer_slots(tmp_path, 3)) as job:
        train_on(job, 3)
        offer_slots(tmp_path, 2)
        job.wait_for_log("too few ranks")
        run = job.stop()
    assert checkpoints_of(run) == [f"step{len(run.steps)}"]
    assert f"stopped by SIGTERM after step {len(run.steps)}" in run.stderr


@pytest.mark.parametrize("stage", [0, 3])
def test_ranks_are_retired_and_added_without_losing_a_step(
    elastic, expect_unbroken, tmp_path, stage
):
    slots = offer_slots(tmp_path, 3)
    with elastic("pretrain", least=1, most=4, launcher=slots, zero_stage=stage) as job:
        train_on(job, 3)
        for ranks in (1, 4):
            offer_slots(tmp_path, ranks)
            train_on(job, ranks)
        run = job.stop()
    assert "goes on from its start" not in run.stderr
    expect_unbroken(run, "pretrain")


def test_a_split_stage_goes_back_to_the_last_checkpoint(elastic, expect_unbroken):
    with elastic(zero_stage=2, checkpoint_frequency=10, keep_checkpoints=1) as job:
        train_on(job, 3, steps=21)
        job.kill(1)
        job.wait_for_log("regrouped from 2 to 3")
        train_on(job, 3)
        run = job.stop()
    assert "no rank holds the run's whole state" in run.stderr
    back, _ = map(int, re.findall(r"resuming after step (\d+)", run.stderr))
    assert back % 10 == 0
    assert group_sizes(run) == [3, 2, 3]
    expect_unbroken(run)


@pytest.mark.parametrize("frequency", [5, 0])
def test_when_all_die_only_this_jobs_checkpoints_count(
    elastic, expect_unbroken, worker, usual, tmp_path, frequency
):
    older = usual["classify"] | {"max_steps": 2, "train_batch_size": 9, "learning_rate": 0.1}
    assert worker("classify", output_dir=tmp_path / "out", **older).code == 0
    (tmp_path / "out" / "metrics.jsonl").unlink()
    with elastic(checkpoint_frequency=frequency, keep_checkpoints=1) as job:
        train_on(job, 3, steps=11)
        job.kill(0, 1, 2)
        job.wait_for_log("no rank holds the run's whole state")
        reached = len(job.steps())
        job.wait_until(lambda: len(job.steps()) > reached + 3)
        run = job.stop()
    assert ("goes on from the last checkpoint" in run.stderr) == (frequency > 0)
    assert "resuming after step 2 " not in run.stderr
    expect_unbroken(run)


def test_a_budget_does_not_split_the_state(elastic):
    with elastic(dry_run=True, memory_budget="1MiB") as job:
        run = job.finish(code=2)
    assert re.search(r"needs at least \S+ \(stage 0,", run.stderr), run.stderr


def test_local_clipping_is_refused(elastic):
    with elastic("pretrain", clip="local") as job:
        assert "an elastic job needs --clip global" in job.finish(code=2).stderr
