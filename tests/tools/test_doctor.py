"""halay doctor on this host. tests/platforms/test_ssh.py has it on several."""

import os
import re

import pytest

from tests.tools.helpers import HOST, write_script


def with_nvidia_smi_double(halay, body):
    write_script(halay.folder / "doubles" / "nvidia-smi", body)
    return {"PATH": f"{halay.folder / 'doubles'}:{os.environ['PATH']}"}


def test_a_sound_host(halay):
    second_node = {"PET_NNODES": "2", "PET_NODE_RANK": "1"}
    result = halay.run("doctor", env=with_nvidia_smi_double(halay, "true") | second_node)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(f"{HOST}\n")
    topics = re.findall(r"^  ok +(\w+)", result.stdout, re.MULTILINE)
    assert topics == ["programs", "processors", "GPUs", "shared", "network"]
    assert "UCX" not in result.stdout


def test_each_finding_comes_with_a_remedy(halay):
    halay.use_coordinator_double("echo 'libgrpc.so: cannot open shared object' >&2; exit 127")
    gpus = "echo 'Tesla T4, 550.54, 15360, 0'; echo 'Tesla T4, 550.54, 15360, 9000'"
    result = halay.run("doctor", env=with_nvidia_smi_double(halay, gpus))
    assert result.returncode == 1
    assert re.search(r"FAILED +programs .*libgrpc.so.*\n +to mend it: +install", result.stdout)
    assert "2 of Tesla T4, driver 550.54" in result.stdout
    assert re.search(r"GPU 1 has 9000 of 15360 MiB in use\n +to mend it:", result.stdout)


@pytest.mark.parametrize("words", [["-np", "2"], ["--nothing"], ["host"], ["-H"]])
def test_bad_options(halay, words):
    result = halay.run("doctor", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert words[0] in result.stderr


def test_a_node_takes_a_rank_for_each_visible_gpu(halay):
    env = with_nvidia_smi_double(halay, "for i in 1 2 3; do echo 'T4, 550.54, 15360, 0'; done")
    words = ["run", "--nproc_per_node", "gpu", "printenv", "HALAY_SIZE"]
    assert halay.run(*words, env=env | {"CUDA_VISIBLE_DEVICES": "2,0"}).stdout.count("] 2\n") == 2
