"""What `halay k8s` prints. tests/platforms/test_kubernetes.py gives it to a real cluster."""

import shlex

import pytest
import yaml

from tests.conftest import ROOT

JOB = ["--image", "halay", "--", "true"]


def objects_of(result):
    assert result.returncode == 0, result.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(result.stdout)}


def container_of(workload):
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    return container


def test_the_kustomize_base_is_what_the_command_prints(halay):
    comment, rest = (ROOT / "deploy/kubernetes/base/job.yaml").read_text().split("\n", 1)
    assert halay.run(*shlex.split(comment.removeprefix("# Made by: halay"))).stdout == rest


def test_sizes_and_devices(halay):
    flags = ["--nodes=3", "--gpus_per_node", "8", "--efa-per-node", "4", "--memory", "9Gi"]
    made = objects_of(halay.run("k8s", *flags, "--name", "no", "--stall-timeout=7", *JOB))
    assert "--stall_timeout=7" in container_of(made["Deployment"])["command"]
    job = made["Job"]
    assert job["metadata"]["name"] == "no"
    assert job["spec"]["completions"] == job["spec"]["parallelism"] == 3
    for workload in (job, made["Deployment"]):
        assert {"name": "RANKS", "value": "24"} in container_of(workload)["env"]
    devices = {"nvidia.com/gpu": "8", "vpc.amazonaws.com/efa": "4", "hugepages-2Mi": "5120Mi"}
    assert container_of(job)["resources"]["limits"] == devices | {"memory": "9Gi"}


def test_each_job_has_a_token_that_only_its_secret_holds(halay):
    first, second = (halay.run("k8s", *JOB) for _ in range(2))
    token = objects_of(first)["Secret"]["stringData"]["token"]
    assert (len(token), first.stdout.count(token), second.stdout.count(token)) == (64, 1, 0)


def test_it_warns_of_work_that_would_be_lost(halay):
    job = ["--image", "halay", "--", "halay-worker", "pretrain"]
    warnings = halay.run("k8s", *job).stderr
    assert "without --claim" in warnings
    assert "without --resume" in warnings
    assert halay.run("k8s", "--claim", "data", *job, "--resume").stderr == ""


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--", "true"], "--image is required"),
        (["--image", "halay"], "no command"),
        (["--image", "--", "true"], "--image needs a value"),
        (["--nodes", "0", *JOB], "--nodes must be a whole number from 1"),
        (["--nodes=4000", "--ranks-per-node=4000", *JOB], "at most"),
        (["--name", "My job", *JOB], "lower-case letters"),
        (["--claim", "data:relative", *JOB], "NAME:/PATH"),
        (["-x", "HALAY_TOKEN=1", *JOB], "cannot set"),
        (["-x", "HALAY_TEST_UNSET", *JOB], "not set here"),
        (["--memory", "200GB", *JOB], "a quantity such as"),
        (["--claim", "data:/tmp", *JOB], "mount the claim elsewhere"),
        (["--image=halay", "halay", "run", "-np=2", "true"], "give only the program"),
        (["--gpu", "1", *JOB], "unknown option --gpu"),
        ([*JOB, "\udcff"], "only UTF-8"),
    ],
)
def test_a_mistake_prints_no_manifest(halay, words, cause):
    result = halay.run("k8s", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
