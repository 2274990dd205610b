"""`halay sagemaker` on one host. tests/platforms/test_sagemaker.py has jobs of several."""

import json
import shutil

import pytest

from tests.conftest import ROOT
from tests.support.jobs import EVAL, STORED_MODEL, TRAIN, Run
from tests.support.sagemaker import as_json, results_in, write_tree
from tests.support.squad import made_up_rows, write_squad
from tests.tools.helpers import write_script

DATA = {"train": [TRAIN], "test": [EVAL]}
FRESH = DATA | {"model": ROOT / "examples" / "tiny-bert"}
SHORT = {"max_steps": "3", "random_init": "True"}


@pytest.fixture
def root(halay):
    return halay.folder / "ml"


@pytest.fixture
def train(halay, root):
    def run(*words, **variables):
        env = {"HALAY_SAGEMAKER_ROOT": str(root), "CUDA_VISIBLE_DEVICES": ""} | variables
        return halay.run("sagemaker", "train", *words, env=env)

    return run


@pytest.fixture
def told(halay, build_dir, train):
    """Runs a double of the worker, and returns the flags that rank 0 got, and what else."""
    halay.use_coordinator_double(f'exec {build_dir}/bin/halay-coordinator "$@"')
    record = 'printf "%s\\0" "--size=$HALAY_SIZE" "--task=$@" >"told$HALAY_RANK"'
    write_script(halay.folder / "bin" / "halay-worker", record)

    def run(*words, **variables):
        result = train(*words, **variables)
        assert result.returncode == 0, result.stderr
        flags = {}
        for word in halay.read("told0").split("\0")[:-1]:
            name, value = word.removeprefix("--").split("=", 1)
            flags[name] = [*flags.get(name, []), value]
        return {name: each[0] if len(each) == 1 else each for name, each in flags.items()}

    return run


def in_third_version(value):
    return value if isinstance(value, str) else json.dumps(value)


@pytest.mark.parametrize("encode", [json.dumps, str, in_third_version, lambda value: value])
def test_every_encoding_gives_the_same_flags(root, told, encode):
    config = {"fp16": {"enabled": True, "note": 'it\'s "None" (True)'}, "unset": None}
    given = {
        "epochs": 2,
        "learning-rate": 1e-05,
        "shuffle": False,
        "tokenizer": None,
        "dropout": "",
    }
    given |= {"run_name": 'it\'s $(a) "b" é', "text_columns": ["a b", "c'"], "task": "squad"}
    given |= {"deepspeed_config": config, "sagemaker_program": "x", "_tuning_objective_metric": "y"}
    write_tree(root, {name: encode(value) for name, value in given.items()}, DATA)
    flags = told()
    assert flags.pop("shuffle").lower() == "false"
    assert json.loads((root / flags.pop("deepspeed_config")).read_text()) == config
    assert flags == {
        "task": "squad",
        "size": "1",
        "epochs": "2",
        "learning_rate": "1e-05",
        "run_name": given["run_name"],
        "text_columns": ["a b", "c'"],
        "train_file": f"{root}/input/data/train/train.tsv",
        "eval_file": f"{root}/input/data/test/eval.tsv",
        "output_dir": f"{root}/output/data",
        "saved_model_dir": f"{root}/model",
        "resume": "true",
        "checkpoint_frequency": "0",
    }


def test_flags_beat_hyperparameters_and_those_beat_variables(root, told):
    write_tree(root, {"model_dir": "s3://bucket/model", "output_data_dir": "b", "seed": "1"}, DATA)
    flags = told(
        "--seed", "2", "--wandb", SM_MODEL_DIR="/m", SM_OUTPUT_DATA_DIR="a", SM_NUM_GPUS="3"
    )
    names = ["saved_model_dir", "output_dir", "seed", "wandb", "size"]
    assert [flags[name] for name in names] == ["/m", f"{root}/output/data/b", "2", "true", "3"]
    flags = told("--model_dir=n", SM_MODEL_DIR="/m", SM_NUM_GPUS="0")
    assert (flags["saved_model_dir"], flags["device"], flags["size"]) == (
        f"{root}/model/n",
        "cpu",
        "1",
    )


def test_one_channel_may_hold_everything(root, told):
    write_tree(root, {"tokenizer": "words/vocab.txt"}, {"training": [TRAIN, EVAL]})
    folder = root / "input" / "data" / "training"
    (folder / "words").mkdir()
    for name in ("words/vocab.txt", ".DS_Store", "_SUCCESS", "trainers.md"):
        (folder / name).touch()
    flags = told()
    found = [flags[name] for name in ("train_file", "eval_file", "tokenizer")]
    assert found == [f"{folder}/{name}" for name in ("train.tsv", "eval.tsv", "words/vocab.txt")]


def test_a_shared_file_system_takes_the_checkpoints_unless_s3_does(root, told):
    write_tree(root, {"task": "pretrain", "train_dir": "train.tsv"}, {"fsx": [TRAIN]})
    shared = root / "input" / "data" / "fsx"
    flags = told(TRAINING_JOB_NAME="seven")
    assert (flags["filesystem_prefix"], flags["train_dir"]) == (str(shared), f"{shared}/train.tsv")
    assert flags["checkpoint_dir"] == f"{shared}/checkpoints/seven"
    assert told("--run_name=base")["checkpoint_dir"] == f"{shared}/checkpoints/base"
    (root / "checkpoints").mkdir()
    assert told()["checkpoint_dir"] == f"{root}/checkpoints"
    assert told("--checkpoint_dir=mine")["checkpoint_dir"] == f"{root}/checkpoints/mine"


def test_a_host_with_gpus_must_use_them(halay, root, told):
    write_tree(root, {}, DATA)
    write_script(halay.folder / "double" / "nvidia-smi", "yes 'V100, 550.1, 32768, 0' | head -2")
    flags = told(PATH=f"{halay.folder}/double:/usr/bin:/bin", CUDA_VISIBLE_DEVICES="0,1")
    assert (flags["device"], flags["size"]) == ("cuda", "2")


@pytest.mark.parametrize("lost", ["rank-00001.safetensors", "halay-checkpoint.json"])
def test_a_first_checkpoint_that_was_half_uploaded(root, train, lost):
    write_tree(root, SHORT, FRESH)
    (root / "checkpoints").mkdir()
    assert train(SM_NUM_GPUS="2").returncode == 0
    (root / "checkpoints" / "step3" / lost).unlink()
    result = train(SM_NUM_GPUS="2")
    assert result.returncode == 0, result.stderr
    assert "step3 was not uploaded whole" in result.stderr
    assert len(list(root.glob("checkpoints/step3*/rank-00000.safetensors"))) == 2
    assert "resuming after step 3" in train(SM_NUM_GPUS="2").stderr


def test_training_without_evaluation(root, train):
    write_tree(root, SHORT | {"do_eval": "False"}, FRESH)
    result = train(SM_NUM_GPUS="2")
    assert result.returncode == 0, result.stderr
    results = root / "output" / "data"
    assert Run(0, "", "", results).summary["world_size"] == 2
    assert results_in(results / "train_results.txt")["steps"] == 3
    assert (root / "model" / "model.safetensors").is_file()
    assert not {"eval_results.txt", "model", "checkpoints"} & {f.name for f in results.iterdir()}


def test_evaluation_without_training(halay, root, train):
    halay.write("moods.csv", "text,label\nGood,glad\nBad,sad\n")
    channels = {"train": [TRAIN], "test": [halay.folder / "moods.csv"], "model": STORED_MODEL}
    write_tree(root, as_json({"do_train": False, "max_steps": 3}), channels)
    result = train()
    assert result.returncode == 0, result.stderr
    assert results_in(root / "output" / "data" / "eval_results.txt")["examples"] == 2
    assert not (root / "output" / "data" / "train_results.txt").exists()
    assert not list((root / "model").iterdir())


@pytest.mark.parametrize("switch", ["do_train", "do_eval"])
def test_squad_leaves_out_either_part(halay, root, train, switch):
    questions = halay.folder / "questions.json"
    write_squad(questions, made_up_rows(6))
    given = SHORT | {"task": "squad", "max_seq_length": "64", "doc_stride": "16", switch: "false"}
    channels = FRESH | {"train": [questions], "test": [questions]}
    write_tree(root, given | {"max_query_length": "16"}, channels)
    result = train()
    assert result.returncode == 0, result.stderr
    written = {file.name for file in (root / "output" / "data").glob("*_results.txt")}
    assert written == {"eval_results.txt" if switch == "do_train" else "train_results.txt"}


@pytest.mark.parametrize(
    ("given", "channels", "cause"),
    [
        ({"epoch": "1"}, FRESH, "unknown flag '--epoch'; did you mean --epochs?"),
        ({"epochs": '"many"'}, FRESH, "--epochs: expected a whole number"),
        ({"task": "fetch"}, FRESH, "task is 'fetch', but must be one of"),
        ({"help": "true"}, FRESH, "'help' is no hyperparameter"),
        ({"check_flags": "true"}, FRESH, "is no hyperparameter"),
        ({"seed=1 --x": "2"}, FRESH, "is no hyperparameter"),
        ({"do_eval": "perhaps"}, FRESH, "do_eval must be true, false"),
        ({"do_eval": "true"}, {"train": [TRAIN]}, "nothing to evaluate on"),
        ({"do_eval": "0", "do_train": "0"}, FRESH, "nothing to do"),
        ({"nproc_per_node": "-1"}, FRESH, "nproc_per_node must be a whole number"),
        ({}, {}, "nothing to train on: add a channel named train"),
        ({}, {"train": []}, "the channel 'train' holds nothing"),
        ({}, {"train": STORED_MODEL}, "holds config.json, "),
        ({"label_column": "mood"}, FRESH, "algo-1: rank 0 on "),
    ],
)
def test_a_mistake_ends_up_in_the_failure_file(root, train, given, channels, cause):
    write_tree(root, SHORT | given, channels)
    result = train()
    assert result.returncode == 2
    failure = (root / "output" / "failure").read_text()
    assert cause in failure[:1024]
    assert failure.removeprefix("algo-1: ") in result.stderr


@pytest.mark.parametrize(
    ("files", "code", "said"),
    [
        ("train/train.tsv train/train-2.tsv", 2, "holds train-2.tsv, train.tsv; name one file"),
        ("train/test.tsv train/train/train.tsv", 2, "holds test.tsv, train/; name one file"),
        ("train/train.tsv train/dev_a.tsv train/dev_b.tsv", 2, "in the hyperparameter eval_file"),
        ("train/train.tsv train/part2.tsv", 0, "not used, in the channel 'train': part2.tsv"),
        ("train/train.tsv model/model.tar.gz", 2, "unpack that"),
    ],
)
def test_no_file_is_guessed_or_dropped_in_silence(root, train, files, code, said):
    model = {} if "model" in files else {"model_name": str(FRESH["model"])}
    write_tree(root, SHORT | model)
    for file in (root / "input" / "data" / name for name in files.split()):
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(TRAIN, file)
    result = train()
    assert (result.returncode, said in result.stderr) == (code, True), result.stderr


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("hyperparameters", "{", "hyperparameters.json: parse error at line 1"),
        ("hyperparameters", "[]", "holds no JSON object"),
        ("hyperparameters", '{"a":' + "[" * 9999 + "]" * 9999 + "}", "nests too deeply"),
        ("resourceconfig", '{"hosts": ["a"]}', "key 'current_host' not found"),
        ("resourceconfig", '{"hosts": [], "current_host": "a"}', "is not among the hosts"),
        ("inputdataconfig", '{"train": {"TrainingInputMode": "Pipe"}}', "use the File or"),
        ("inputdataconfig", '{"train": {"S3DistributionType": "ShardedByS3Key"}}', "is sharded"),
        ("inputdataconfig", "{}", "give each the same HALAY_TOKEN"),
    ],
    ids=lambda value: value[:20],
)
def test_a_job_that_is_set_up_wrongly(root, train, name, text, cause):
    write_tree(root, SHORT, FRESH, hosts=["algo-1", "algo-2"])
    (root / "input" / "config" / f"{name}.json").write_text(text)
    assert train(HALAY_TOKEN="").returncode == 2
    assert cause in (root / "output" / "failure").read_text()


def test_outside_sagemaker_it_says_so(root, train):
    result = train()
    assert (result.returncode, root.exists()) == (2, False)
    assert "this is no SageMaker container" in result.stderr
