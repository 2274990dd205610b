"""The manifests on a real control plane, whose pods a double of the kubelet runs."""

import base64
import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.conftest import ROOT
from tests.platforms.control_plane import control_plane
from tests.platforms.hosts import NAMES
from tests.platforms.kubelet_double import KubeletDouble
from tests.support.environments import programs_of
from tests.support.jobs import EVAL, TRAIN, Run
from tests.tools.helpers import eventually


@pytest.fixture
def kubectl(hosts):
    programs = programs_of("tests/platforms/kubernetes-environment.yml")
    with control_plane(hosts.network, programs, hosts.folder / "control") as made:
        yield made


@pytest.fixture
def kubelet(build_dir, hosts, kubectl):
    (hosts.folder / "volume").mkdir()
    path = f"{build_dir / 'bin'}:{os.environ['PATH']}"
    with KubeletDouble(kubectl, hosts, path, hosts.folder / "volume").serving() as double:
        yield double


@pytest.fixture
def create(build_dir, kubectl):
    def run(*words):
        command = [build_dir / "bin" / "halay", "k8s", "--image=halay", "--claim=data:/mnt", *words]
        manifests = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        assert kubectl("create", "--validate=strict", "-f", "-", text=manifests).stderr == ""

    return run


@pytest.fixture
def until(kubelet):
    def wait(condition):
        eventually(lambda: kubelet.error or condition())
        assert kubelet.error is None

    return wait


def outcome(kubectl):
    conditions = kubectl.get("job", "halay")["status"].get("conditions", [])
    return [(c["type"], c["reason"]) for c in conditions if c["type"] in ("Complete", "Failed")]


def role_of(pod):
    return pod["metadata"]["labels"]["app.kubernetes.io/component"]


def evict(kubectl, selector):
    (pod,) = kubectl.get("pods", "-l", selector, "--field-selector=status.phase=Running")["items"]
    kubectl.post(pod, "eviction", {"apiVersion": "policy/v1", "kind": "Eviction"})


def test_training_outlasts_evictions(hosts, kubectl, kubelet, create, until, classify, small_bert):
    flags = {"max_steps": 2000, "train_batch_size": 2, "validation_frequency": 1000, "threads": 1}
    inputs = {"model_name": small_bert, "train_file": TRAIN, "eval_file": EVAL}
    shutil.copytree(small_bert, kubelet.volume / small_bert.name)
    for file in (TRAIN, EVAL):
        shutil.copy(file, kubelet.volume)
    own = flags | {name: path.name for name, path in inputs.items()} | {"output_dir": "out"}
    log = kubelet.volume / "out" / "metrics.jsonl"

    def steps():
        return log.read_text().count("\n") if log.exists() else 0

    def signal_ranks(number):
        for name in NAMES:
            for pid, program in hosts.processes_on(name).items():
                if program == "halay-worker":
                    os.kill(pid, number)

    def said(text):
        return sum(text in each.read_text() for each in list(kubelet.logs.values()))

    # The workers come first, and the coordinator's name does not resolve.
    kubelet.admits = lambda pod: role_of(pod) == "worker"
    command = ["halay-worker", "classify", "--resume", *(f"--{k}={v}" for k, v in own.items())]
    create("--nodes=2", "--max-restarts=0", "--", *command)
    until(lambda: said("cannot resolve halay-coordinator") == 2)
    kubelet.admits = lambda pod: True

    # The ranks are held meanwhile, so that they cannot finish first.
    until(lambda: steps() > 2)
    signal_ranks(signal.SIGSTOP)
    evict(kubectl, "batch.kubernetes.io/job-completion-index=1")
    until(lambda: any(each.stopping for each in list(kubelet.running.values())))
    signal_ranks(signal.SIGCONT)
    until(lambda: said("stopped by SIGTERM after step") == 2)

    before = steps()
    until(lambda: said("resuming after step") and steps() > before)
    signal_ranks(signal.SIGSTOP)
    old = kubelet.names["halay-coordinator"]
    evict(kubectl, "app.kubernetes.io/component=coordinator")
    until(lambda: kubelet.names.get("halay-coordinator") is None)
    signal_ranks(signal.SIGCONT)

    until(lambda: outcome(kubectl))
    assert outcome(kubectl) == [("Complete", "CompletionsReached")]
    assert kubelet.names["halay-coordinator"] != old
    assert len(kubelet.logs) == 6
    run, unbroken = Run(0, "", "", log.parent), classify(ranks=2, **flags, **inputs)
    assert run.each("loss") == unbroken.each("loss")
    assert run.weights_hash == unbroken.weights_hash


def test_a_usage_error_stops_the_job(kubectl, kubelet, create, until):
    create("--nodes=2", "--", "halay-worker", "classify", "--epoch=1")
    until(lambda: outcome(kubectl))
    assert outcome(kubectl) == [("Failed", "PodFailurePolicy")]
    assert len(kubelet.logs) <= 3
    assert any("did you mean --epochs?" in log.read_text() for log in kubelet.logs.values())


def test_a_ddp_program_and_its_text(kubectl, kubelet, create, until):
    texts = [
        "$(RANKS) $$ $$(RANKS) $",
        "no",
        "007",
        "",
        "a: b\n--- \n\t'\"\\",
        "%NAME% é \u2028 😀",
    ]
    program = """import json, os, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
with open(f"rank{dist.get_rank()}", "w") as file:
    json.dump([total.item(), os.getuid(), os.environ["TEXT"], *sys.argv[1:]], file)
dist.destroy_process_group()
"""
    create("--nodes=2", "-x", f"TEXT={texts[0]}", "--", "python", "-c", program, *texts)
    until(lambda: outcome(kubectl))
    for rank in range(2):
        assert json.loads((kubelet.volume / f"rank{rank}").read_text()) == [
            2,
            1000,
            texts[0],
            *texts,
        ]


@pytest.mark.parametrize(("folder", "gpus"), [("base", None), ("eks", "8")])
def test_an_overlay_makes_its_pods(kubectl, tmp_path, folder, gpus):
    """The overlay is that of docs/kubernetes.md."""
    page = (ROOT / "docs" / "kubernetes.md").read_text()
    overlay = page.split("```yaml\n")[1].split("```")[0]
    base = os.path.relpath(ROOT / "deploy" / "kubernetes" / folder, tmp_path)
    (tmp_path / "kustomization.yaml").write_text(overlay.replace("../deploy/kubernetes/eks", base))
    (tmp_path / "token").write_text("secret")
    assert kubectl("apply", "--validate=strict", "-k", tmp_path).stderr == ""
    eventually(lambda: len(kubectl.get("pods")["items"]) == 3)

    pods = sorted(kubectl.get("pods")["items"], key=role_of)
    coordinator, *workers = (pod["spec"]["containers"][0] for pod in pods)
    sizes = {e["value"] for c in (coordinator, *workers) for e in c["env"] if e["name"] == "RANKS"}
    assert sizes == {str(2 * int(gpus or 1))}
    assert workers[0]["resources"].get("limits", {}).get("nvidia.com/gpu") == gpus
    assert {each["image"] for each in (coordinator, *workers)} == {"example.com/halay:0.1.0"}
    assert base64.b64decode(kubectl.get("secret", "halay")["data"]["token"]) == b"secret"
