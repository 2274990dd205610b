"""Python programs under the launcher: torch.distributed, `--horovod` and `halay.run`."""

import json
import os
import subprocess
import sys

import pytest

from tests.tools.helpers import DEADLINE

SAME_MODULES = """
import importlib, importlib.util, os, sys
import horovod
assert "torch" not in sys.modules
assert horovod.__version__ == "0.28.1"
assert importlib.util.find_spec("horovod.torch") is not None
os.environ["HOROVOD_TIMELINE"] = "trace.json"

import horovod.torch as hvd
assert hvd.mpi_ops.allreduce is hvd.allreduce
import torch
import halay, halay.torch
from horovod.torch.mpi_ops import allreduce_async_, is_homogeneous, synchronize

assert horovod.run is halay.run is horovod.runner.run
assert horovod.common.exceptions.HorovodInternalError is hvd.HorovodInternalError
for name in '''torch torch.elastic torch.elastic.state torch.elastic.sampler torch.mpi_ops
        torch.compression torch.functions torch.optimizer torch.sync_batch_norm common
        common.exceptions common.process_sets common.elastic common.util'''.split():
    module = importlib.import_module("horovod." + name)
    assert module is importlib.import_module("halay." + name), name
    assert module.__name__ == module.__spec__.name == "halay." + name
for name in ("tensorflow", "tensorflow.keras", "keras", "mxnet", "spark", "torch.nothing"):
    try:
        importlib.import_module("horovod." + name)
    except ImportError as error:
        assert "Halay has no horovod." in str(error), error
    else:
        raise AssertionError(name)
for probe in ("mpi_built", "gloo_built", "nccl_built", "ddl_built", "ccl_built"):
    assert getattr(horovod.common.util, probe)() == bool(getattr(hvd, probe)()), probe

hvd.init()
assert halay.torch.rank() == int(os.environ["HOROVOD_RANK"]) and is_homogeneous()
print(synchronize(allreduce_async_(torch.tensor(hvd.rank() + 1), name="both", op=hvd.Sum)).item())
"""


def test_torch_distributed_finds_its_ranks(halay):
    code = """import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
print(dist.get_rank(), total.item())
dist.destroy_process_group()"""
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    result = halay.run("run", "-np", "2", sys.executable, "-c", code, env=env)
    assert {"[0] 0 3", "[1] 1 3"} <= set(result.stdout.splitlines()), result.stderr


@pytest.fixture
def installed(halay):
    """A PYTHONPATH with another Horovod on it, and without Halay."""
    (halay.folder / "site" / "horovod").mkdir(parents=True)
    halay.write("site/horovod/__init__.py", "__version__ = 'installed'")
    halay.write("site/horovod/tensorflow.py")
    return str(halay.folder / "site")


def test_horovod_is_halay(halay, installed):
    flags = ["-np", "2", "--horovod"]
    result = halay.run(
        "run", *flags, sys.executable, "-c", SAME_MODULES, env={"PYTHONPATH": installed}
    )
    assert sorted(result.stdout.splitlines()) == ["[0] 3", "[1] 3"], result.stderr
    assert any("both" in event["name"] for event in json.loads(halay.read("trace.json")))


def test_an_installed_horovod_is_found_without_the_flag(halay, installed, build_dir):
    code = "import halay, horovod; print(horovod.__version__)"
    env = {"PYTHONPATH": f"{build_dir}/python:{installed}"}
    result = halay.run("run", "-np", "1", sys.executable, "-c", code, env=env)
    assert result.stdout == "[0] installed\n"


def test_the_working_directory_does_not_get_onto_the_path(halay, build_dir):
    result = halay.run_script(1, "echo $PYTHONPATH", "--horovod", env={"PYTHONPATH": ""})
    python = build_dir.resolve() / "python"
    assert result.stdout == f"[0] {python}/horovod_shim:{python}\n"


def test_a_rank_that_never_joins_meets_the_start_timeout(halay):
    join = f'"{sys.executable}" -c "import horovod.torch as hvd; hvd.init()"'
    script = f"[ $HALAY_RANK = 1 ] && exec sleep 1000; exec {join}"
    flags = ["--horovod", "--start-timeout", "2", "--grace-period", "0.1"]
    result = halay.run_script(2, script, *flags)
    assert result.returncode != 0
    assert "rank 1" in result.stderr


@pytest.fixture
def caller(halay, installed, build_dir):
    """Runs a script from a folder that is not the working directory, with no halay on PATH."""

    def call(source):
        for name in ("code", "tmp"):
            (halay.folder / name).mkdir()
        halay.write("code/main.py", source)
        halay.write("code/neighbour.py", "def double(x): return 2 * x")
        env = {"PYTHONPATH": f"{installed}:{build_dir}/python", "PATH": os.defpath}
        env |= {"TMPDIR": str(halay.folder / "tmp"), "TEST_MARK": halay.mark}
        result = subprocess.run(
            [sys.executable, "code/main.py"],
            cwd=halay.folder,
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        assert result.returncode == 0, result.stderr
        assert not halay.processes()
        assert not list((halay.folder / "tmp").glob("halay-run-*"))
        return result

    return call


def test_run_returns_each_ranks_result(caller):
    caller("""
import dataclasses, os, sys
import halay
from neighbour import double

@dataclasses.dataclass
class Answer:
    value: int

def work(a, b):
    import horovod
    assert horovod.run is halay.run and len(sys.argv) == 1
    return Answer(double(int(os.environ["HOROVOD_RANK"])) + a * b)

assert halay.run(work, (3,), {"b": 5}, 11) == [Answer(2 * rank + 15) for rank in range(11)]
assert halay.run(lambda: None, np=2, hosts="localhost:2", use_gloo=True) == [None, None]
assert halay.run(os.getenv, ["HOROVOD_ELASTIC"], min_num_proc=1, cooldown_range=[1, 9]) == ["1"]
assert "torch" not in sys.modules
""")


def test_run_joins_the_ranks_in_one_elastic_job(caller):
    caller("""
import halay

def work():
    import horovod.torch as hvd
    hvd.init()
    train = hvd.elastic.run(lambda state: hvd.allgather_object(hvd.rank()))
    return hvd.rank(), train(hvd.elastic.ObjectState())

assert halay.run(work, num_proc=2, min_num_proc=1) == [(0, [0, 1]), (1, [0, 1])]
""")


def test_run_raises_the_cause_of_a_failure(caller):
    result = caller("""
import os, halay

def work():
    return 1 / (1 - int(os.environ["HOROVOD_RANK"]))

for options in ({"num_proc": 2}, {"hosts": "localhost:1", "num_proc": 2}):
    try:
        halay.run(work, **options)
    except RuntimeError as error:
        print(error)
""")
    assert "exited with code 1:\nrank 1: Traceback" in result.stdout
    assert "ZeroDivisionError" in result.stdout
    assert "exited with code 2; its reason is on stderr" in result.stdout
    assert "too few slots" in result.stderr


def test_helpers(caller):
    caller("""
import os
from halay.common import util

assert util.extension_available("torch") and not util.extension_available("tensorflow")
assert not util.gpu_available("tensorflow")
assert util.split_list(list(range(7)), 3) == [[0, 1, 2], [3, 4], [5, 6]]
assert util.split_list([1, 2], 3) == [[1], [2], []]
assert [n for n in range(-2, 9) if util.num_rank_is_power_2(n)] == [1, 2, 4, 8]
assert util.is_iterable("a") and not util.is_iterable(3)
versions = ["2.9.1", "2.10.0rc1", "2.10.0+cpu", "10.0"]
assert [util.is_version_greater_equal_than(v, "2.10.0") for v in versions] == [0, 0, 1, 1]
before = dict(os.environ)
with util.env(NEW="a", TMPDIR="b", PATH=None):
    assert dict(os.environ) == before | {"NEW": "a", "TMPDIR": "b"}
assert dict(os.environ) == before
""")
