"""The number of ranks, their hosts and their timing do not change the result."""

import os
import re

import pytest
import transformers as hf

from tests.support.jobs import EVAL, TRAIN, kill_rank_one, read_table, write_table
from tests.support.small_models import save_small_model

GLOBAL_BATCH = 12


@pytest.fixture(scope="module")
def train(classify, small_bert, tmp_path_factory):
    # Each epoch ends with a batch of two rows.
    file = write_table(tmp_path_factory.mktemp("data") / "train.csv", read_table(TRAIN)[:122])

    def run(ranks, micro_batches=1, **flags):
        defaults = {"dropout": 0, "epochs": 2, "learning_rate": 1e-3, "weight_decay": 0.1}
        defaults |= {"model_name": small_bert}
        return classify(
            ranks=ranks,
            train_file=file,
            eval_file=EVAL,
            max_grad_norm=1,
            train_batch_size=GLOBAL_BATCH // (ranks or 1) // micro_batches,
            gradient_accumulation_steps=micro_batches,
            **(defaults | flags),
        )

    return run


@pytest.fixture(scope="module")
def alone(train):
    return train(None)


def assert_same_training(run, reference):
    assert run.each("loss") == pytest.approx(reference.each("loss"), abs=1e-4)
    assert run.each("samples") == reference.each("samples")
    assert run.summary["eval"] == pytest.approx(reference.summary["eval"], abs=1e-4)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_ranks_give_the_losses_of_one_process_and_repeat_exactly(train, alone, ranks):
    run = train(ranks)
    assert run.summary["world_size"] == ranks
    assert_same_training(run, alone)
    assert train(ranks).weights_hash == run.weights_hash
    assert train(ranks, zero_stage=0).weights_hash == run.weights_hash


@pytest.mark.parametrize(("ranks", "ranks_per_host", "stage"), [(2, 1, 1), (3, 2, 0), (4, 2, 1)])
def test_several_hosts(train, alone, ranks, ranks_per_host, stage):
    flags = {"env": os.environ | {"HALAY_RANKS_PER_HOST": str(ranks_per_host)}, "zero_stage": stage}
    run = train(ranks, **flags)
    assert_same_training(run, alone)
    assert train(ranks, **flags).weights_hash == run.weights_hash


def test_a_large_table_travels_by_rows_and_no_bit_changes(train, tmp_path):
    model = save_small_model(tmp_path / "model", "bert", hf.AutoModel, vocab_size=40_000)
    flags = {"model_name": model, "micro_batches": 2, "checkpoint_frequency": 7}
    flags |= {"env": os.environ | {"HALAY_RANKS_PER_HOST": "2"}}
    by_rows = train(3, timeline=tmp_path / "trace.json", **flags)
    whole = train(3, zero_stage=0, **flags)
    assert by_rows.weights_hash == whole.weights_hash
    assert by_rows.summary["eval"] == whole.summary["eval"]
    assert (tmp_path / "trace.json").read_text().count("rows of gradients") > len(by_rows.steps)


def test_accumulation(train, alone):
    assert_same_training(train(2, micro_batches=3), alone)


def test_threads(train, alone):
    run = train(None, threads=2)
    assert_same_training(run, alone)
    assert train(None, threads=2).weights_hash == run.weights_hash


def test_dropout_depends_on_the_seed_and_not_on_the_ranks(train, alone):
    one = train(1, dropout=0.2, shuffle="false")
    assert_same_training(train(3, dropout=0.2, shuffle="false"), one)
    assert one.each("loss")[0] != pytest.approx(train(1, shuffle="false").each("loss")[0], abs=1e-3)
    assert train(None, seed=1).weights_hash != alone.weights_hash


def test_every_row_is_used_once_an_epoch(alone):
    assert alone.each("samples") == 2 * ([12] * 10 + [2])
    tokens = alone.each("tokens")
    total = int(re.search(r"122 texts, (\d+) tokens", alone.stderr)[1])
    assert sum(tokens[:11]) == sum(tokens[11:]) == total
    assert tokens[:11] != tokens[11:]
    assert [step["step"] for step in alone.steps if "eval" in step] == [11, 22]
    assert alone.summary["eval"]["examples"] == len(read_table(EVAL))


@pytest.mark.parametrize("stage", [0, 1])
def test_a_longer_run_negotiates_no_more(train, stage):
    short, long = (train(2, max_steps=steps, zero_stage=stage).summary for steps in (20, 200))
    assert (short["steps"], long["steps"]) == (20, 200)
    assert 0 < short["coordinator_negotiations"] == long["coordinator_negotiations"]


@pytest.mark.parametrize("compression", ["fp16", "bf16"])
def test_compression(train, alone, compression):
    flags = {"env": os.environ | {"HALAY_RANKS_PER_HOST": "1"}, "compression": compression}
    run = train(2, **flags)
    assert run.each("loss") == pytest.approx(alone.each("loss"), abs=5e-3)
    first, exact = run.each("grad_norm")[0], alone.each("grad_norm")[0]
    assert 1e-6 < abs(first / exact - 1) < 4e-3
    assert train(2, **flags).weights_hash == run.weights_hash


@pytest.mark.parametrize("ranks_per_host", ["3", "1"])
def test_a_killed_rank_is_named_and_the_rest_stop(build_dir, small_bert, tmp_path, ranks_per_host):
    flags = {"model_name": small_bert, "train_file": TRAIN, "output_dir": tmp_path}
    env = os.environ | {"HALAY_RANKS_PER_HOST": ranks_per_host}
    kill_rank_one(build_dir, flags, 3, env=env)
