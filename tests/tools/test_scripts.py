"""The set-up scripts, run in a tiny stand-in project whose path has spaces."""

import hashlib
import http.server
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.conftest import unavailable
from tests.tools.helpers import DEADLINE, eventually, write_script

ROOT = Path(__file__).resolve().parents[2]

MANAGER_DOUBLE = """prefix=$4
echo "$prefix" >>"$HOME/creations"
mkdir -p "$prefix/conda-meta"
echo chatter
eval "$DURING_CREATION"
touch "$prefix/last-package"
"""

WORKER_DOUBLE = """[ -z "$HUB_ERROR" ] || { echo "$HUB_ERROR" >&2; exit 2; }"""
LAUNCHER_DOUBLE = """echo "ran $*"; for last; do :; done; mkdir -p "$last"
echo 'accuracy = 0.5' >"$last/eval_results.txt"
"""
ONE_GPU = "echo 'GPU 0: Tesla T4 (UUID: GPU-1)'"

PLATFORMS = "tools/test --cpu --platforms -m not long -k"
ALWAYS_IN_CI = [
    "tools/test --cpu",
    f"{PLATFORMS} test_ssh or test_sagemaker",
    "tools/test --sanitize address",
    "tools/test --sanitize thread",
    "tools/test --cuda",
    "tools/lint",
]
IF_EARLY_IN_CI = [
    f"{PLATFORMS} not (test_ssh or test_sagemaker or test_packages)",
    f"{PLATFORMS} test_packages",
]

CMAKE_LISTS = """cmake_minimum_required(VERSION 3.28)
project(stand_in NONE)
option(HALAY_WERROR "" OFF)
file(WRITE "${PROJECT_BINARY_DIR}/flavour"
  "${HALAY_CUDA},${HALAY_CUDA_ROOT},${CMAKE_CUDA_ARCHITECTURES},${HALAY_SANITIZE}")
add_custom_target(sanitized_tests COMMAND touch sanitized-product)
file(COPY bin DESTINATION .)
add_custom_command(OUTPUT product DEPENDS source VERBATIM
  COMMAND sh -c "! grep error \\"$0\\" && cp \\"$0\\" product" "${PROJECT_SOURCE_DIR}/source")
add_custom_target(programs ALL DEPENDS product)
add_custom_target(only_for_tests ALL COMMAND touch test-product)
file(WRITE "${PROJECT_BINARY_DIR}/settings" "$ENV{CXX} $ENV{CXXFLAGS} ${HALAY_WERROR}")
enable_testing()
add_test(NAME check COMMAND sh -c "test -z \\"$FAIL_CTEST\\"")
add_test(NAME skipper COMMAND cat "${PROJECT_SOURCE_DIR}/googletest-output")
set_tests_properties(skipper PROPERTIES LABELS sanitized)
"""

GOOGLETEST_OUTPUT = """[ RUN      ] Nccl.Sums
nccl_test.cc:9: Skipped
needs a GPU

[  SKIPPED ] Nccl.Sums (0 ms)
[  SKIPPED ] 1 test, listed below:
[  SKIPPED ] Nccl.Sums
"""


class Project:
    def __init__(self, home):
        self.home = home
        self.root = home / "my project"
        self.cache = home / ".cache" / "halay"
        for folder in ("tools", ".ci"):
            shutil.copytree(ROOT / folder, self.root / folder)
        (self.root / "environment.yml").write_text("dependencies: [a]\n")
        (self.root / "environment-cuda.yml").write_text("dependencies: [cuda]\n")
        (self.root / "googletest-output").write_text(GOOGLETEST_OUTPUT)
        (self.root / "CMakeLists.txt").write_text(CMAKE_LISTS)
        (self.root / "source").write_text("first\n")
        write_script(self.root / "bin" / "halay", LAUNCHER_DOUBLE)
        write_script(self.root / "bin" / "halay-worker", WORKER_DOUBLE)
        # A machine with the base utilities and no package manager.
        self.path = home / "path"
        self.path.mkdir()
        utilities = "bash cat chmod dirname env flock mkdir mv nproc realpath rm sed sh sha256sum"
        for name in [*utilities.split(), "sleep", "touch", "uname"]:
            self.install(name)

    def install(self, name):
        if not (program := shutil.which(name)):
            unavailable(f"needs {name}")
        (self.path / name).symlink_to(program)

    def start(self, *command, **env):
        return subprocess.Popen(
            command,
            cwd=self.home,
            env={"HOME": str(self.home), "PATH": str(self.path), **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )

    def start_entering(self, **env):
        """Enters the environment without building, and prints its path."""
        script = 'set -euo pipefail; source "$0"; enter_environment; echo "$CONDA_PREFIX"'
        return self.start("bash", "-c", script, self.root / "tools/shell/environment.sh", **env)

    def enter(self, **env):
        return finish(self.start_entering(**env))

    def run(self, script, *arguments, **env):
        """Runs a script with the real CMake, Ninja and pytest."""
        return finish(self.start(self.root / script, *arguments, HALAY_ENV_DIR=sys.prefix, **env))

    def creations(self):
        log = self.home / "creations"
        return log.read_text().splitlines() if log.exists() else []


def finish(process):
    out, err = process.communicate(timeout=DEADLINE)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("manager", ["micromamba", "mamba", "conda"])
def test_environment_is_created_once_for_each_content(project, manager):
    write_script(project.path / manager, MANAGER_DOUBLE)
    first = project.enter()
    assert Path(first.stdout.strip()).parent == project.cache / "envs"
    (project.root / "environment.yml").write_text("# Why.\ndependencies: [a]  # So.\n")
    again = project.enter()
    assert (again.stdout, again.stderr) == (first.stdout, "")
    (project.root / "environment.yml").write_text("dependencies: [b]\n")
    other = project.enter()
    assert project.creations() == [first.stdout.strip(), other.stdout.strip()]
    assert other.stdout != first.stdout


def test_half_made_environment_is_made_again(project):
    write_script(project.path / "micromamba", MANAGER_DOUBLE)
    failed = project.enter(DURING_CREATION="echo cannot solve; exit 1")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "cannot solve" in failed.stderr

    killed = project.start_entering(DURING_CREATION='touch "$prefix/debris"; sleep 1000')
    eventually(lambda: list(project.cache.glob("envs/*/debris")))
    os.killpg(killed.pid, signal.SIGKILL)
    finish(killed)

    prefix = Path(project.enter().stdout.strip())
    assert {path.name for path in prefix.iterdir()} == {"conda-meta", "last-package"}


def test_second_caller_waits_for_the_first(project):
    write_script(project.path / "micromamba", MANAGER_DOUBLE)
    first = project.start_entering(DURING_CREATION="until [ -e go ]; do sleep 0.02; done")
    eventually(project.creations)
    second = project.start_entering()
    waiting = second.stderr.readline()
    (project.home / "go").touch()
    assert "waiting for another process" in waiting
    assert finish(first).stdout == finish(second).stdout == project.creations()[0] + "\n"
    assert len(project.creations()) == 1


def test_cache_path_with_spaces_is_refused(project):
    result = project.enter(HALAY_CACHE_DIR="my cache")
    assert result.returncode == 1
    assert "set HALAY_CACHE_DIR to another folder" in result.stderr


class ReleaseDouble(http.server.BaseHTTPRequestHandler):
    BINARY = f"#!/bin/sh\n{MANAGER_DOUBLE}".encode()

    def do_GET(self):
        # GitHub answers for a release with a redirect.
        self.send_response({"/release": 302, "/file": 200}.get(self.path, 404))
        self.send_header("Location", "/file")
        self.end_headers()
        self.wfile.write(self.BINARY)


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), ReleaseDouble) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_micromamba_is_fetched_and_checked(project, server):
    project.install("curl")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for url, cause in [
            (f"http://127.0.0.1:{deaf.getsockname()[1]}/release", "cannot download"),
            (f"{server}/missing", "cannot download"),
            (f"{server}/release", "wrong checksum"),
        ]:
            result = project.enter(HALAY_MICROMAMBA_URL=url)
            assert result.returncode == 1
            assert cause in result.stderr
            assert [path.suffix for path in (project.cache / "bin").iterdir()] == [".lock"]
    assert not project.creations()

    script = project.root / "tools/shell/environment.sh"
    checksum = hashlib.sha256(ReleaseDouble.BINARY).hexdigest()
    script.write_text(re.sub("[0-9a-f]{64}", checksum, script.read_text()))
    assert project.enter(HALAY_MICROMAMBA_URL=f"{server}/release").returncode == 0
    (project.root / "environment.yml").write_text("dependencies: [b]\n")
    assert project.enter(HALAY_MICROMAMBA_URL=f"{server}/missing").returncode == 0
    assert len(project.creations()) == 2


def test_env_builds_what_is_stale_and_runs_the_command(project):
    build = project.root / "build"
    command = ["sh", "-c", 'pwd; command -v halay; echo "$0"; exit 7', "a  $b"]
    users = {"CXX": "no-such-compiler", "CXXFLAGS": "-bad", "CONDA_PREFIX": "/no/such"}
    first = project.run("tools/env", *command, **users)
    assert (first.returncode, first.stdout) == (7, f"{project.home}\n{build}/bin/halay\na  $b\n")
    assert (build / "settings").read_text() == "g++  OFF"
    assert not (build / "test-product").exists()
    again = project.run("tools/env", *command)
    assert (again.stdout, again.stderr) == (first.stdout, "")

    (project.root / "source").write_text("error: no good\n")
    broken = project.run("tools/env", *command)
    assert (broken.returncode, broken.stdout) == (1, "")
    assert "error: no good" in broken.stderr


def test_build_folder_follows_its_settings_and_a_moved_checkout(project):
    for env, expected in [
        ({"HALAY_WERROR": "ON"}, "ON"),
        ({}, "ON"),
        ({"HALAY_WERROR": "OFF"}, "OFF"),
    ]:
        result = project.run("tools/env", "cat", "b/settings", HALAY_BUILD_DIR="b", **env)
        assert result.stdout.split() == ["g++", expected]
    project.root = project.root.rename(project.home / "moved")
    (project.root / "source").write_text("second\n")
    assert project.run("tools/env", "cat", "b/product", HALAY_BUILD_DIR="b").stdout == "second\n"


def test_flavour_follows_the_gpu_unless_one_is_named(project):
    def chosen(*flags, **env):
        script = 'echo "${HALAY_BUILD_DIR##*/}"; cat "$HALAY_BUILD_DIR/flavour"'
        return project.run("tools/env", *flags, "sh", "-c", script, **env).stdout.split()

    cpu = ["build", ",,,"]
    write_script(project.path / "micromamba", MANAGER_DOUBLE)
    write_script(project.path / "nvidia-smi", "echo 'cannot reach the driver'; exit 9")
    assert chosen() == cpu
    assert not project.creations()
    named = chosen("--cuda", DURING_CREATION='[ "$CONDA_OVERRIDE_CUDA" ] || exit 1')
    (environment,) = project.creations()
    assert named == ["build-cuda", f"ON,{environment},,"]

    write_script(project.path / "nvidia-smi", ONE_GPU)
    assert chosen() == chosen(CUDA_VISIBLE_DEVICES="0") == named
    assert chosen("--cpu") == chosen(HALAY_BUILD_DIR=str(project.root / "build")) == cpu
    assert chosen(CUDA_VISIBLE_DEVICES="") == chosen(CUDA_VISIBLE_DEVICES="-1") == cpu
    assert chosen(HALAY_CUDA_ARCHITECTURES="70;90")[1] == f"ON,{environment},70;90,"

    clash = project.run("tools/env", "--cuda", "true", HALAY_BUILD_DIR=str(project.root / "build"))
    assert clash.returncode == 1
    assert "holds the cpu flavour, not cuda" in clash.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("env --cpu --cuda true", "not both cpu and cuda"),
        ("env --cuda", "no command"),
        ("test --sanitize", "takes address or thread"),
        ("test --sanitize=memory", "not 'memory'"),
        ("test --cuda --sanitize thread", "not both cuda and thread"),
        ("test --sanitize thread -k x", "cannot take '-k'"),
        ("quickstart --output_dir", "needs a folder"),
        ("quickstart --fast", "unknown argument '--fast'"),
    ],
)
def test_bad_command_line(project, line, cause):
    result = project.run(*f"tools/{line}".split())
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_cuda_environment_keeps_the_pins_of_the_first():
    def pins(name):
        return dict(re.findall(r"- ([\w-]+)=([\d.]+)", (ROOT / name).read_text()))

    first, second = pins("environment.yml"), pins("environment-cuda.yml")
    for package in ("libtorch", "libabseil", "libprotobuf"):
        assert first[package] == second[package], package


def test_sanitized_run_builds_and_runs_only_its_own_tests(project):
    result = project.run("tools/test", "--sanitize", "thread", FAIL_CTEST="1")
    assert result.returncode == 0
    assert re.findall("SKIPPED.*", result.stdout) == ["SKIPPED Nccl.Sums: needs a GPU"]
    build = project.root / "build-thread"
    assert (build / "flavour").read_text() == ",,,thread"
    assert [path.name for path in build.glob("*product")] == ["sanitized-product"]


def test_test_fails_if_any_part_does(project):
    shutil.copy(ROOT / "pyproject.toml", project.root)
    (project.root / "tests").mkdir()
    shutil.copy(ROOT / "tests/conftest.py", project.root / "tests")
    (project.root / "tests/test_it.py").write_text("def test_data(shared_data): pass\n")

    result = project.run("tools/test", FAIL_CTEST="1")
    assert result.returncode == 1
    assert re.search("SKIPPED.*needs the public data", result.stdout)
    assert result.stderr.endswith("tests failed in: ctest\n")
    result = project.run("tools/test", HALAY_REQUIRE_ALL_TESTS="1")
    assert result.stderr.endswith("tests failed in: pytest\n")
    assert project.run("tools/test").returncode == 0


@pytest.fixture
def ci(project):
    """Returns the exit code, and each stage's result."""
    double = '[ "$HALAY_WERROR$HALAY_REQUIRE_ALL_TESTS" = ON1 ] && [ "$0 $*" != "$FAILING" ]'
    for name in ("test", "lint"):
        write_script(project.root / "tools" / name, double)

    def run(**variables):
        result = project.run(".ci/run", **variables)
        lines = re.findall(r"^ +\d+ s  (passed|FAILED|NOT RUN)  (.*)", result.stdout, re.M)
        return result.returncode, {stage: outcome for outcome, stage in lines}

    return run


@pytest.mark.parametrize("failing", ["", ALWAYS_IN_CI[1], IF_EARLY_IN_CI[0]])
def test_ci_runs_every_stage_and_fails_if_one_does(ci, failing):
    stages = ALWAYS_IN_CI + IF_EARLY_IN_CI
    outcomes = {stage: "FAILED" if stage == failing else "passed" for stage in stages}
    assert ci(FAILING=failing) == (bool(failing), outcomes)


def test_ci_lists_what_it_had_no_time_for(ci):
    outcomes = dict.fromkeys(ALWAYS_IN_CI, "passed") | dict.fromkeys(IF_EARLY_IN_CI, "NOT RUN")
    assert ci(HALAY_CI_MINUTES="0") == (0, outcomes)


def test_quickstart_writes_where_it_is_told_with_a_rank_for_a_single_gpu(project):
    write_script(project.path / "nvidia-smi", ONE_GPU)
    result = project.run("tools/quickstart", "--output-dir=a b", HALAY_CUDA_ENV_DIR=sys.prefix)
    assert "ran run -np 1 " in result.stdout
    assert f"--model_name {project.home}/a\\ b/model" in result.stdout
    assert (project.home / "a b/eval_results.txt").exists()
    assert not (project.root / "out").exists()


def test_quickstart_trains_from_scratch_only_without_the_hub(project):
    online = project.run("tools/quickstart")
    assert re.search("ran run -np 2 halay-worker classify --model_name sentence-", online.stdout)
    assert "accuracy = 0.5" in online.stdout
    assert "YOUR_TRAIN_FILE" in online.stdout
    offline = project.run("tools/quickstart", HUB_ERROR="no route")
    assert "--model_name examples/tiny-bert --random_init" in offline.stdout
    assert re.search("no route.*from scratch", offline.stderr, re.S)
    assert online.returncode == offline.returncode == 0
