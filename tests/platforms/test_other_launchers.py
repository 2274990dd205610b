"""Ranks that another launcher has started. All run in namespaces, where nothing can call out."""

import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT, unavailable
from tests.platforms.conftest import finish
from tests.support.environments import HOROVOD, programs_of

TWICE = """if True:
    import os, torch, halay.torch as hvd
    for _ in range(2):
        hvd.init()
        total = hvd.allreduce(torch.tensor(hvd.rank() + 1), op=hvd.Sum).item()
        os.write(1, f"{hvd.local_rank()} of {hvd.local_size()} has {total}\\n".encode())
        hvd.shutdown()
"""


@pytest.fixture
def env(hosts):
    hosts.publish_names()
    return os.environ | hosts.variables()


@pytest.fixture(params=["torchrun", "Open MPI", "MPICH"])
def two_ranks(request, hosts, programs):
    if request.param == "torchrun":
        launcher = ["torchrun", "--standalone", "--nproc-per-node", 2, "--no-python"]
    elif request.param == "Open MPI":
        launcher = [programs / "mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 2]
    else:
        launcher = [programs_of(HOROVOD) / "mpirun", "-np", 2]
    return [*hosts.on("alder"), *launcher]


def test_a_worker_and_then_a_python_program_need_no_setting(two_ranks, hosts, training, start, env):
    both = ['"$@" && exec "$0" -c "$TWICE"', sys.executable, *training.command(2, "out")]
    out, _ = finish(start([*two_ranks, "sh", "-c", *both], env | {"TWICE": TWICE}))
    training.check(2, hosts.files_of("alder") / "out")
    assert (out.count("0 of 2 has 3\n"), out.count("1 of 2 has 3\n")) == (2, 2)


def test_torchrun_on_two_hosts_needs_only_a_token(hosts, training, start, env):
    def launch(variables):
        flags = ["--nnodes=2", "--master-addr=alder", "--no-python"]
        return [
            start(
                [
                    *hosts.on(name),
                    "torchrun",
                    f"--node-rank={index}",
                    *flags,
                    *training.command(2, "out"),
                ],
                env | variables,
            )
            for index, name in enumerate(["alder", "birch"])
        ]

    for job in launch({"HALAY_TOKEN": hosts.network.switch}):
        finish(job)
    training.check(2, hosts.files_of("alder") / "out")


def test_slurms_variables_on_uneven_hosts(hosts, training, start, env):
    """No Slurm runs here: the variables are those that srun documents."""
    step = {"JOB_ID": "7", "STEP_ID": "0", "NTASKS": "3", "TASKS_PER_NODE": "2,1"}
    step |= {"STEP_NODELIST": "alder,birch"}

    def task(rank, node, local, **variables):
        own = step | {"PROCID": rank, "NODEID": node, "LOCALID": local}
        variables |= {f"SLURM_{name}": str(value) for name, value in own.items()}
        command = [*hosts.on(["alder", "birch"][node]), *training.command(3, "out")]
        return start(command, env | variables)

    _, err = finish(task(2, 1, 0), code=2)
    assert "a job of several hosts needs a secret; give every rank the same HALAY_TOKEN" in err
    places = [(2, 1, 0), (1, 0, 1), (0, 0, 0)]
    for job in [task(*place, HALAY_TOKEN=hosts.network.switch) for place in places]:
        finish(job)
    training.check(3, hosts.files_of("alder") / "out")


def test_ray_runs_the_example(hosts, start, env, tmp_path_factory):
    made = subprocess.run([ROOT / "tools" / "ray-path"], stdout=subprocess.PIPE, text=True)
    if made.returncode != 0:
        unavailable("needs Ray from PyPI")
    env |= {
        "PYTHONPATH": f"{env['PYTHONPATH']}:{made.stdout.strip()}",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    # The paths of its sockets must be short.
    private = [
        "sh",
        "-ec",
        'mount -t tmpfs tmpfs /mnt; export RAY_TMPDIR=/mnt HOME=/mnt; exec "$@"',
        "sh",
    ]
    example = [sys.executable, ROOT / "examples" / "python" / "ray_train.py"]
    out, _ = finish(start([*hosts.on("alder"), *private, *example], env))
    assert "2 ranks learnt y = 3.00 x + 1.00" in out
