"""Two hosts with an /opt/ml each, and the submit script against moto."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.platforms.conftest import finish
from tests.platforms.hosts import NAMES
from tests.support.environments import packages_of
from tests.support.jobs import EVAL, TRAIN, Run
from tests.support.network import network
from tests.support.records import random_examples, write_records
from tests.support.sagemaker import results_in, write_tree
from tests.tools.helpers import eventually

EXAMPLES = ROOT / "deploy" / "sagemaker"
ALGOS = ["algo-2", "algo-10"]  # The platform lists them the other way round.
ROLE = "arn:aws:iam::123456789012:role/training"
NEEDED = ["--image", "halay", "--role", ROLE, "--output", "s3://bucket/runs", "--name", "seven"]
# Takes a scratch folder and the host's tree. The entry is process 1, as in a container.
CONTAIN = """mkdir -p "$1/upper/ml" "$1/work"
mount -t overlay -o "lowerdir=/opt,upperdir=$1/upper,workdir=$1/work" overlay /opt
mount --bind "$2" /opt/ml; shift 2; exec unshare --pid --fork --mount-proc --kill-child "$@"
"""


@pytest.fixture(scope="module")
def submit():
    """Runs the script where no network is, and returns the request that moto accepted."""
    env = {
        "PYTHONPATH": str(packages_of("sagemaker", "tests/platforms/sagemaker-requirements.txt")),
        "AWS_DEFAULT_REGION": "us-west-2",
        "AWS_EC2_METADATA_DISABLED": "true",
        "HOME": "/nonexistent",
    }
    script = [sys.executable, Path(__file__).with_name("under_moto.py"), EXAMPLES / "submit.py"]
    with network(0) as nowhere:

        def run(*words, code=0):
            command = [*nowhere.inside(), *script, *words]
            done = subprocess.run(
                command, env=env | {"PATH": os.environ["PATH"]}, capture_output=True, text=True
            )
            assert done.returncode == code, done.stderr
            return json.loads(done.stdout.splitlines()[-1]) if code == 0 else done.stderr

        yield run


class Job:
    """Stands in for SageMaker: starts what a request describes."""

    def __init__(self, build_dir, hosts, start, request, channels):
        self.hosts, self.start, self.request, self.channels = hosts, start, request, channels
        self.path = f"{ROOT / 'deploy' / 'image'}:{build_dir / 'bin'}:{os.environ['PATH']}"
        self.attempt = 0
        self.provide_hosts()

    def provide_hosts(self):
        self.attempt += 1
        self.hosts.publish({})
        self.roots = [self.hosts.folder / f"{algo}.{self.attempt}" / "ml" for algo in ALGOS]
        for algo, root in zip(ALGOS, self.roots, strict=True):
            given = self.request["HyperParameters"]
            write_tree(root, given, self.channels, algo, ALGOS, network_interface_name="data0")
            (root / Path(self.request["CheckpointConfig"]["LocalPath"]).name).mkdir()
        self.results = self.roots[0] / "output" / "data"

    def start_host(self, index):
        root = self.roots[index]
        command = [*self.hosts.on(NAMES[index]), "sh", "-ec", CONTAIN, "sh", root.parent, root]
        env = {"PATH": self.path, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
        return self.start([*command, "train"], env | self.request["Environment"])

    def start_both(self):
        """The names resolve only once both hosts wait for them."""
        both = [self.start_host(index) for index in (0, 1)]
        for host in both:
            assert any("cannot resolve algo-2" in line for line in iter(host.stderr.readline, ""))
        self.hosts.publish_names(ALGOS)
        return both

    def metrics_in(self, output):
        """The last value of each."""
        return {
            metric["Name"]: float(found[1])
            for metric in self.request["AlgorithmSpecification"]["MetricDefinitions"]
            for line in output.splitlines()
            if (found := re.search(metric["Regex"], line))
        }


@pytest.fixture
def job(build_dir, hosts, start, submit):
    def make(example, channels, **changes):
        changed = [f"--set={name}={value}" for name, value in changes.items()]
        return Job(build_dir, hosts, start, submit(EXAMPLES / example, *NEEDED, *changed), channels)

    return make


def files_under(folder):
    return [file for file in folder.rglob("*") if file.is_file()]


def test_the_imdb_job(job, hosts, classify, small_bert, shared_data):
    import transformers

    train, test = (shared_data / "imdb" / name for name in ("train.tsv", "test.tsv"))
    channels = {"train": [train], "test": [test], "model": small_bert}
    imdb = job("imdb.json", channels, model_name="/opt/ml/input/data/model")
    first, second = imdb.start_both()
    finish(second)
    assert (imdb.roots[0] / "model" / "model.safetensors").is_file()
    metrics = imdb.metrics_in("".join(finish(first)))

    flags = {"model_name": small_bert, "train_file": train, "eval_file": test, "threads": 1}
    local = classify(ranks=2, epochs=1, train_batch_size=2, **flags)
    run = Run(0, "", "", imdb.results)
    assert run.each("loss") == pytest.approx(local.each("loss"), abs=1e-4)
    assert results_in(imdb.results / "train_results.txt")["samples"] == 5000
    scores = results_in(imdb.results / "eval_results.txt")
    assert scores == pytest.approx(local.summary["eval"], abs=1e-4)
    assert transformers.pipeline("text-classification", imdb.roots[0] / "model")("Fine.")
    assert not files_under(imdb.roots[1] / "output") + files_under(imdb.roots[1] / "model")
    assert hosts.network.bytes_sent(1) > 10**7

    assert metrics.pop("train:samples_per_second") > 0
    expected = {f"validation:{name}": scores[name] for name in ("loss", "accuracy", "f1")}
    assert metrics == pytest.approx(expected | {"train:loss": run.each("loss")[-1]}, abs=1e-4)


def test_the_albert_job(job, tmp_path):
    records = tmp_path / "part.tfrecord"
    write_records(records, random_examples(64, 32, 20, 800, seed=1))
    channels = {"train": [records], "validation": [records]}
    channels["tokenizer"] = [ROOT / "examples" / "tiny-bert" / "vocab.txt"]
    small = {"model_size": "tiny", "max_seq_length": 32, "per_gpu_batch_size": 2, "total_steps": 10}
    albert = job("albert.json", channels, **small, validation_batches=2)
    output = ["".join(finish(host)) for host in albert.start_both()]
    run, metrics = Run(0, "", "", albert.results), albert.metrics_in(output[0])
    assert metrics.pop("train:samples_per_second") > 0
    expected = {f"train:{name}": run.steps[-1][name] for name in ("loss", "mlm_loss", "sop_loss")}
    for name in ("loss", "mlm_acc", "sop_acc"):
        expected[f"validation:{name}"] = run.summary["eval"][name]
    assert metrics == pytest.approx(expected, abs=1e-4)
    assert (albert.roots[0] / "model" / "model.safetensors").is_file()


def test_each_host_finds_a_bad_hyperparameter_by_itself(job):
    bad = job("imdb.json", {"train": [TRAIN]}, learning_rate="fast")
    for index, root in enumerate(bad.roots):
        finish(bad.start_host(index), code=2)
        assert (root / "output" / "failure").read_text().startswith("--learning_rate: expected")


def rank_on(hosts, name):
    (pid,) = [pid for pid, each in hosts.processes_on(name).items() if each == "halay-worker"]
    return pid


@pytest.fixture
def underway(job, small_bert):
    """A job that has taken a step, its hosts, and its flags for a local run."""
    flags = {"max_steps": 1500, "validation_frequency": 1000}
    channels = {"train": [TRAIN], "test": [EVAL], "model": small_bert}
    made = job("imdb.json", channels, model_name="/opt/ml/input/data/model", **flags)
    both = made.start_both()
    log = made.results / "metrics.jsonl"
    eventually(lambda: log.exists() and log.read_text().count("\n") > 2)
    os.kill(rank_on(made.hosts, NAMES[1]), signal.SIGSTOP)  # So that it cannot finish first.
    return made, both, flags | {"model_name": small_bert, "train_file": TRAIN, "eval_file": EVAL}


def test_a_spot_interruption(underway, classify, tmp_path):
    spot, both, flags = underway
    for host in both:
        entry = Path(f"/proc/{host.pid}/task/{host.pid}/children").read_text()
        os.kill(int(entry), signal.SIGTERM)
    for host, root in zip(both, spot.roots, strict=True):
        assert "stopped by SIGTERM after step" in finish(host, code=143)[1]
        assert not (root / "output" / "failure").exists()
        shutil.copytree(root / "checkpoints", tmp_path / "s3", dirs_exist_ok=True)

    spot.provide_hosts()
    for root in spot.roots:
        shutil.copytree(tmp_path / "s3", root / "checkpoints", dirs_exist_ok=True)
    output = ["".join(finish(host)) for host in spot.start_both()]
    assert "resuming after step" in output[0]
    run, unbroken = (
        Run(0, "", "", spot.results),
        classify(ranks=2, train_batch_size=2, threads=1, **flags),
    )
    assert run.each("loss") == unbroken.each("loss")
    assert run.weights_hash == unbroken.weights_hash


def test_both_hosts_name_a_rank_that_died(underway, hosts):
    failed, (first, second), _ = underway
    os.kill(rank_on(hosts, NAMES[1]), signal.SIGKILL)
    finish(second, code=137)
    finish(first, code=75)
    survivor, culprit = ((root / "output" / "failure").read_text() for root in failed.roots)
    assert re.match(r"algo-10: rank 1 .*SIGKILL.*out-of-memory", culprit)
    assert "rank 1 on host algo-10" in survivor


def test_the_request_for_channels_in_s3(submit):
    channel = ["--channel", "train=s3://bucket/imdb/train.tsv"]
    request = submit(EXAMPLES / "imdb.json", *NEEDED, *channel, "--wait")
    assert (request["RoleArn"], request["AlgorithmSpecification"]["TrainingImage"]) == (
        ROLE,
        "halay",
    )
    assert request["HyperParameters"] == {
        "epochs": "1",
        "train_batch_size": "2",
        "model_name": "bert-large-uncased-whole-word-masking",
    }
    machines = request["ResourceConfig"]
    assert (machines["InstanceType"], machines["InstanceCount"]) == ("ml.p3dn.24xlarge", 2)
    assert request["StoppingCondition"] == {"MaxRuntimeInSeconds": 28 * 24 * 3600}
    (channel,) = request["InputDataConfig"]
    assert channel["DataSource"]["S3DataSource"]["S3Uri"] == "s3://bucket/imdb/train.tsv"
    assert request["CheckpointConfig"]["S3Uri"] == "s3://bucket/runs/seven/checkpoints"
    assert len(request["Environment"]["HALAY_TOKEN"]) == 64


def test_the_request_for_fsx_and_spot(submit):
    network = ["--subnets", "subnet-1", "subnet-2", "--security-groups", "sg-1"]
    flags = ["--fsx", "fs-0123456789abcdef0:/mount", "--spot", "--max-hours=48"]
    request = submit(EXAMPLES / "albert.json", *NEEDED, *network, *flags)
    assert request["ResourceConfig"]["InstanceCount"] == 8
    assert request["VpcConfig"] == {"Subnets": network[1:3], "SecurityGroupIds": ["sg-1"]}
    (channel,) = request["InputDataConfig"]
    assert channel["ChannelName"] == "fsx"
    assert channel["DataSource"]["FileSystemDataSource"] == {
        "FileSystemId": "fs-0123456789abcdef0",
        "DirectoryPath": "/mount",
        "FileSystemType": "FSxLustre",
        "FileSystemAccessMode": "rw",
    }
    assert request["EnableManagedSpotTraining"]
    assert request["StoppingCondition"] == {
        "MaxRuntimeInSeconds": 48 * 3600,
        "MaxWaitTimeInSeconds": 28 * 24 * 3600,
    }
    assert "CheckpointConfig" not in request


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--fsx", "fs-1:/mount"], "--fsx needs them"),
        (["--channel", "train=data.tsv"], "does not begin with s3://"),
    ],
)
def test_a_request_that_cannot_work_is_not_sent(submit, words, cause):
    assert cause in submit(EXAMPLES / "imdb.json", *NEEDED, *words, code=2)
