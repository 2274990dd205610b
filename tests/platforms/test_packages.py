"""Each way to install Halay, used outside the checkout."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT, unavailable
from tests.support.jobs import Run
from tests.support.sagemaker import write_tree
from tests.tools.helpers import write_script

ENVIRONMENT = Path(sys.prefix)
CACHE = Path(os.environ.get("CCACHE_DIR", "")).parent

PROGRAM = """import torch, torch.distributed as dist, horovod.torch as hvd
hvd.init()
print("horovod", hvd.allreduce(torch.ones(1), op=hvd.Sum).item())
print("backend", dist.is_backend_available("halay"))
"""
PROJECT = """cmake_minimum_required(VERSION 3.28)
project(mine CXX)
find_package(halay 0.1 REQUIRED)
add_executable(sum sum.cc)
target_link_libraries(sum PRIVATE halay::halay)
add_executable(train train.cc)
target_link_libraries(train PRIVATE halay::torch)
"""
SUM = """#include <iostream>
#include "runtime/session.h"
int main() {
  auto session = *halay::Session::Start(*halay::SessionOptions::FromEnvironment());
  float value = 21;
  auto handle = session->Submit({.kind = halay::CollectiveKind::kAllreduce, .name = "sum",
                                 .shape = {1}, .input = &value, .output = &value});
  if (!handle.Wait().ok() || !session->Shutdown().ok()) return 1;
  std::cout << "sum " << value << '\\n';
}
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def for_building():
    return {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "HALAY_BUILD_DIR")}


class User:
    """Has only an installation on the PATH, and sees neither the checkout nor `hidden`."""

    def __init__(self, folder, prefix, hidden=()):
        if os.geteuid() != 0:
            unavailable("needs root, to hide folders")
        self.folder, self.prefix, self.hidden = folder, prefix, [*hidden, ROOT]
        shutil.copytree(ROOT / "examples", folder / "examples")

    def run(self, *command, **variables):
        hide = 'while [ "$1" != -- ]; do mount -t tmpfs tmpfs "$1"; shift; done; shift; exec "$@"'
        env = {"PATH": f"{self.prefix}/bin:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": ""} | variables
        alone = ["unshare", "--mount", "sh", "-ec", hide, "sh", *self.hidden, "--"]
        return run(*alone, *command, env=env, cwd=self.folder)

    def check(self):
        files = [f"--{each}_file=examples/sample/{each}.tsv" for each in ("train", "eval")]
        model = ["--model_name=examples/tiny-bert", "--random_init", "--learning_rate=2e-3"]
        job = ["halay-worker", "classify", *model, *files, "--epochs=2", "--device=cpu"]
        # As on two hosts, so that UCX loads too.
        ucx = {"HALAY_RANKS_PER_HOST": "1", "UCX_NET_DEVICES": "lo", "UCX_TLS": "tcp"}
        self.run("halay", "run", "-np", 2, *job, "--output_dir=out", **ucx)
        run("halay", "run", "-np", 2, *job, "--output_dir=built", cwd=self.folder)
        trained, built = (Run(0, "", "", self.folder / name) for name in ("out", "built"))
        assert trained.summary["world_size"] == 2
        assert trained.weights_hash
        assert trained.each("loss") == pytest.approx(built.each("loss"), abs=1e-4)
        assert "--watch" in self.run("halay", "status", "--help")

        said = self.run("halay", "run", "-np", 2, "--horovod", "python", "-c", PROGRAM)
        assert (said.count("horovod 2.0"), said.count("backend True")) == (2, 2)

    def check_linking(self, *prefixes):
        (self.folder / "CMakeLists.txt").write_text(PROJECT)
        (self.folder / "sum.cc").write_text(SUM)
        shutil.copy(self.folder / "examples" / "libtorch" / "train.cc", self.folder)
        tools = {"PATH": f"{ENVIRONMENT}/bin:/usr/bin:/bin", "CXX": "g++"}
        search = ";".join(map(str, [self.prefix, *prefixes]))
        run("cmake", "-GNinja", "-Bb", f"-DCMAKE_PREFIX_PATH={search}", env=tools, cwd=self.folder)
        run("cmake", "--build", "b", env=tools, cwd=self.folder)
        assert self.run("halay", "run", "-np", 2, "b/sum").count("sum 42") == 2
        assert "step 30 loss 0.02" in self.run("halay", "run", "-np", 2, "b/train")


@pytest.fixture
def prefix(tmp_path):
    yield tmp_path / "prefix"
    shutil.rmtree(tmp_path / "prefix", ignore_errors=True)


def test_cmake_installs_for_another_project(build_dir, prefix, tmp_path):
    run("cmake", "--install", build_dir, "--prefix", prefix)
    User(tmp_path, prefix).check_linking(ENVIRONMENT)


def test_pip_installs_from_a_git_url(prefix, tmp_path):
    """It takes the last commit, not the working tree."""
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", prefix)
    # With the developers' own commands, the compiler cache has every object.
    same = {"CC": "gcc", "CXX": "g++", "CMAKE_PREFIX_PATH": ""}
    strict = f"--config-settings=cmake.define.HALAY_WERROR={os.environ.get('HALAY_WERROR', 'OFF')}"
    pip = [prefix / "bin" / "python", "-m", "pip"]
    run(
        *pip, "install", "--no-cache-dir", strict, f"git+{ROOT.as_uri()}", env=for_building() | same
    )
    User(tmp_path, prefix).check()
    run(*pip, "uninstall", "--yes", "halay", env=for_building())
    assert not [file for file in prefix.rglob("*halay*") if file.is_file()]


@pytest.mark.parametrize("flavour", ["cpu", pytest.param("cuda", marks=pytest.mark.long)])
def test_the_image_needs_nothing_that_built_it(prefix, tmp_path, flavour):
    (step,) = re.findall(r"/src/(\S+) --\$FLAVOUR /opt/halay\n", (ROOT / "Dockerfile").read_text())
    run(ROOT / step, f"--{flavour}", prefix, env=for_building())
    assert not (prefix / "bin" / "g++").exists()
    user = User(tmp_path, prefix, hidden=[CACHE])
    user.check()
    assert ("[X] NCCL" in user.run("halay", "run", "--check_build")) == (flavour == "cuda")

    channels = {"train": ROOT / "examples" / "sample", "model": ROOT / "examples" / "tiny-bert"}
    root = write_tree(tmp_path / "ml", {"random_init": "true", "max_steps": "2"}, channels)
    user.run("train", HALAY_SAGEMAKER_ROOT=str(root))
    assert (root / "model" / "model.safetensors").is_file()


def test_the_efa_step_with_a_double_of_the_installer(tmp_path):
    write_script(tmp_path / "aws-efa-installer" / "efa_installer.sh", 'echo "installs $*"')
    archive = Path(shutil.make_archive(tmp_path / "efa", "gztar", tmp_path, "aws-efa-installer"))
    (step,) = re.findall(
        r'/src/(\S+) "\$EFA_URL" "\$EFA_SHA256"', (ROOT / "Dockerfile").read_text()
    )
    for checksum in ("", hashlib.sha256(archive.read_bytes()).hexdigest()):
        assert run(ROOT / step, archive.as_uri(), checksum).startswith("installs -y --skip-kmod")
    refused = subprocess.run([ROOT / step, archive.as_uri(), "0"], capture_output=True, text=True)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "wrong checksum" in refused.stderr


def test_the_recipe_has_the_versions_of_the_environment():
    recipe = (ROOT / "deploy" / "conda" / "recipe.yaml").read_text()
    libraries = (ROOT / "environment.yml").read_text().split("# Build")[0]
    pinned = set(re.findall(r"- ([\w-]+)=([\d.]+)", libraries))
    assert len(pinned) > 20
    assert pinned <= set(re.findall(r"- ([\w-]+) ([\d.]+)\.\*", recipe))
    assert f"  version: {run('halay', '--version').split()[1]}\n" in recipe


@pytest.mark.long
def test_the_conda_package(prefix, tmp_path):
    channel = tmp_path / "channel"
    run(ROOT / "deploy" / "conda" / "build", channel, env=for_building())
    wanted = tmp_path / "halay.yml"
    wanted.write_text(f"channels: [{channel}, conda-forge, nodefaults]\ndependencies: [halay]\n")
    script = 'set -euo pipefail; source "$1"; run_package_manager "$2" "$3"'
    run("bash", "-c", script, "bash", ROOT / "tools/shell/environment.sh", wanted, prefix)
    user = User(tmp_path, prefix, hidden=[CACHE])
    user.check()
    user.check_linking()
