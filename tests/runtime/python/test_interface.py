"""halay.torch on one, two and three ranks, judged by plain PyTorch and by Horovod."""

import json
import os
import subprocess

import pytest

from tests.runtime.python.launching import HERE, succeed
from tests.support.environments import HOROVOD, programs_of

# What Horovod raises where Halay differs on purpose. docs/horovod.md lists them.
REFUSED = dict.fromkeys(["bf16", "bool", "strided", "int64 splits", "generator"], "ValueError")
REFUSED |= {"scatter the maximum": "HorovodInternalError", "set_to_none": "TypeError"}
REFUSED |= {"gradient of gathered group": "AttributeError"}


@pytest.mark.parametrize(("ranks", "per_host"), [(1, ""), (2, ""), (3, "2")])
def test_beside_plain_pytorch(build_dir, tmp_path, ranks, per_host):
    files = sorted(HERE.glob("on_ranks_*.py"))
    # pytest removes old folders of its own, and the ranks would race to do so.
    variables = {"HALAY_RANKS_PER_HOST": per_host, "PYTEST_DEBUG_TEMPROOT": str(tmp_path)}
    output = succeed(build_dir, ranks, "-m", "pytest", "-xq", *files, **variables)
    assert output.count(" passed") == ranks


@pytest.fixture(scope="module")
def horovod():
    """The folder of its programs."""
    return programs_of(HOROVOD)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_beside_horovod(build_dir, horovod, tmp_path, ranks):
    ours, theirs = tmp_path / "halay", tmp_path / "horovod"
    ours.mkdir()
    theirs.mkdir()
    succeed(build_dir, ranks, HERE / "observations.py", "halay.torch", ours)
    command = [f"{horovod}/mpirun", "-hosts", "127.0.0.1", "-np", str(ranks), f"{horovod}/python"]
    command += [HERE / "observations.py", "horovod.torch", theirs]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, env=env | {"OMP_NUM_THREADS": "1"}, check=True, timeout=600)

    for rank in range(ranks):
        here, there = (json.loads((side / f"{rank}.json").read_text()) for side in (ours, theirs))
        assert list(here) == list(there)
        for name, error in REFUSED.items():
            assert there.pop(name) == [error]
            assert "Error" not in str(here.pop(name))
        assert there.pop("gather a scalar") == ["IndexError"]
        assert here.pop("gather a scalar") == ["HorovodInternalError"]
        if rank == ranks - 1 > 0:
            assert there.pop("maximum beside a joined rank")[-1] == 0
            assert here.pop("maximum beside a joined rank")[-1] < 0
        assert here == {name: pytest.approx(seen, 1e-5, 1e-6) for name, seen in there.items()}
