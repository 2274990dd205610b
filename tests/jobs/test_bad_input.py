"""A mistake stops the job before training, with its cause said once, and costs nothing."""

import os
import shutil
import subprocess

import pytest
import safetensors.torch

from tests.support.jobs import EVAL, STORED_MODEL, TRAIN, read_table, sample_pairs, write_table


@pytest.fixture
def refused(worker, small_bert, tmp_path):
    """Runs three ranks into a folder that holds earlier results."""
    output = tmp_path / "out"
    output.mkdir()
    (output / "metrics.jsonl").write_text("earlier\n")

    def run(cause, *arguments, code=2, **flags):
        before = sorted(output.rglob("*"))
        defaults = {"model_name": small_bert, "train_file": TRAIN, "output_dir": output}
        flags = {name: value for name, value in (defaults | flags).items() if value is not None}
        done = worker("classify", *arguments, ranks=3, **flags)
        assert done.code == code, done.stderr
        assert (done.stdout + done.stderr).count(cause) == 1, done.stderr
        if code == 1:  # Training had begun, which leaves a log and no checkpoint.
            assert "training: steps" in (output / "train.log").read_text()
            (output / "train.log").unlink()
            (output / "checkpoints").rmdir()
            (output / "tensorboard").rmdir()
        assert sorted(output.rglob("*")) == before
        assert (output / "metrics.jsonl").read_text() == "earlier\n"

    return run


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"lerning-rate": 1}, "unknown flag '--lerning_rate'; did you mean --learning_rate?"),
        ({"model_name": None, "model_nmae": "x"}, "did you mean --model_name?"),
        ({"model_name": None}, "--model_name is required"),
        ({"train_file": None}, "give --train_file, --eval_file or --dataset"),
        ({"train_batch_size": 0}, "--train_batch_size: expected a whole number from 1"),
        ({"learning_rate": "nan"}, "--learning_rate: expected a number of at least 0, not 'nan'"),
        ({"dropout": 1}, "--dropout: expected a number of at least 0 and below 1"),
        ({"zero_stage": 4}, "--zero_stage: expected a whole number from 0 to"),
        ({"shuffle": "maybe"}, "--shuffle: expected true or false"),
        ({"device": "tpu"}, "expected auto|cpu|cuda, not 'tpu'"),
        ({"device": "cuda", "wrapper": ["env", "CUDA_VISIBLE_DEVICES="]}, "--device cuda: "),
        ({"half_attention": "true"}, "--half_attention needs a GPU"),
        ({"half_attention": "fp8"}, "expected true, false or fp16, not 'fp8'"),
        ({"compression": "zip"}, "expected none|fp16|bf16, not 'zip'"),
        ({"max_seq_length": 161}, "takes at most 160 tokens"),
        ({"train_file": "no such.tsv"}, "cannot read no such.tsv: No such file"),
        ({"eval_file": "absent.tsv"}, "cannot read absent.tsv: No such file"),
        ({"model_name": "./no/such/model"}, "no/such/model"),
        ({"train_file": "", "eval_file": EVAL}, "--train_file is empty"),
        ({"label_column": "verdict"}, "'verdict'"),
        ({"train_file": None, "eval_file": EVAL}, "has no trained classifier"),
        ({"output_dir": TRAIN / "out"}, "cannot write into"),
    ],
)
def test_flags(refused, flags, cause):
    refused(cause, **flags)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("classify --num-train-epochs 3", "did you mean --epochs?"),
        ("classify --validation_file=dev.tsv", "did you mean --eval_file?"),
        ("classify --fp16", "did you mean --mixed_precision fp16?"),
        ("classify --batch_size 8", "did you mean --train_batch_size?"),
        ("predict --batch_size 8", "did you mean --eval_batch_size?"),
        ("pretrain --train_file records", "did you mean --train_dir?"),
        ("fetch --lr 1", "see --help"),
        ("classify -np 2", "halay run -np N halay-worker"),
        ("clasify", "did you mean classify?"),
        ("train", "name a task first: classify, predict,"),
        ("--epochs 3 classify", "name a task first: classify, predict,"),
    ],
)
def test_other_programs_words_get_advice(worker, line, advice):
    done = worker(*line.split())
    assert done.code == 2
    assert advice in done.stderr


def test_a_timeline_does_not_replace_an_input(refused, tmp_path):
    file = shutil.copy(EVAL, tmp_path)
    refused("is an input; choose another --timeline", eval_file=file, timeline=file)
    assert read_table(file) == read_table(EVAL)


def test_a_stray_argument(refused):
    refused("unexpected argument 'train.tsv'", "train.tsv")


def test_a_truncated_weight_file(refused, small_bert, tmp_path):
    weights = shutil.copytree(small_bert, tmp_path / "model") / "model.safetensors"
    os.truncate(weights, weights.stat().st_size - 100)
    refused(str(weights), model_name=weights.parent)


def test_weights_that_are_not_numbers(refused, small_bert, tmp_path):
    file = shutil.copytree(small_bert, tmp_path / "model") / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    weights["encoder.layer.0.attention.self.key.weight"][0, 0] = float("nan")
    safetensors.torch.save_file(weights, file)
    refused("the gradient is not finite at step 1", code=1, model_name=file.parent)


def test_a_bad_last_row_of_the_evaluation_file(refused, tmp_path):
    file = tmp_path / "eval.tsv"
    lines = EVAL.read_text().splitlines()
    file.write_text("\n".join([*lines, "A new kind of ticket\tnovel"]))
    refused(f"{file}:{len(lines) + 1}: the label 'novel' is none of", eval_file=file)


def test_pairs_against_single_texts(refused, tmp_path):
    file = write_table(tmp_path / "pairs.csv", sample_pairs(EVAL))
    refused("has pairs and the other single texts", eval_file=file)


def test_a_pipe_that_the_ranks_would_split(refused, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    refused("this is a pipe", train_file=tmp_path / "pipe")


def test_a_model_that_halay_did_not_save_is_not_replaced(refused, small_bert, tmp_path):
    model = shutil.copytree(small_bert, tmp_path / "out" / "model")
    refused("is not a model that Halay saved", model_name=model)


def test_predictions_do_not_replace_their_input(worker, tmp_path):
    file = shutil.copy(EVAL, tmp_path)
    done = worker("predict", ranks=2, model_name=STORED_MODEL, input_file=file, output_file=file)
    assert done.code == 2
    assert "is the input" in done.stderr


def test_help_is_printed_once(worker):
    done = worker("classify", "--help", ranks=2)
    assert done.code == 0
    assert done.stdout.count("--train_batch_size") == 1


def test_predictions_are_not_tagged_by_the_launcher(worker):
    done = worker("predict", ranks=2, model_name=STORED_MODEL, input_file=EVAL)
    assert (done.code, done.stdout) == (2, "")
    assert "give --output_file" in done.stderr


def test_a_diverged_model_is_not_saved(worker, small_bert, tmp_path):
    flags = {"model_name": small_bert, "train_file": TRAIN, "eval_file": EVAL, "max_steps": 1}
    done = worker("classify", ranks=2, output_dir=tmp_path, learning_rate=1e30, **flags)
    assert done.code == 1
    assert "the model has diverged" in done.stderr
    assert not (tmp_path / "model").exists()


def test_ranks_that_drift_apart_fail(build_dir, small_bert, tmp_path):
    command = [build_dir / "bin" / "halay", "run", "-np", "2", "sh", "-c"]
    command += ['exec "$@" --learning_rate "$HALAY_RANK"e-3', "sh"]
    command += [build_dir / "bin" / "halay-worker", "classify", "--model_name", small_bert]
    command += ["--train_file", TRAIN, "--max_steps=1", "--zero_stage=0", "--output_dir", tmp_path]
    command += ["--device=cpu", "--replica_check_frequency=0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 1
    assert done.stderr.count("ranks 0 and 1 ended with different weights") == 1
