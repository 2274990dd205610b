"""One launcher on each host, as on a batch system. Hosts start before their names resolve."""

import os

import pytest

from tests.platforms.conftest import finish
from tests.platforms.hosts import NAMES


@pytest.fixture
def env(hosts):
    return os.environ | hosts.variables() | {"HALAY_TOKEN": hosts.network.switch}


@pytest.mark.parametrize("style", ["flags", "Kubeflow", "external coordinator"])
def test_nodes_train_to_the_losses_of_a_local_run(build_dir, hosts, training, start, env, style):
    def node(index):
        flags = ["--nnodes", 2, "--node_rank", index, "--nproc_per_node", 2, "--coordinator"]
        told = {
            "NNODES": "2",
            "NODE_RANK": str(index),
            "NPROC_PER_NODE": "2",
            "MASTER_ADDR": "alder",
        }
        flags, variables = {
            "flags": ([*flags, "alder:4000"], {}),
            "Kubeflow": ([], {f"PET_{name}": value for name, value in told.items()}),
            "external coordinator": ([*flags, "cedar:4000", "--external_coordinator"], {}),
        }[style]
        command = [build_dir / "bin" / "halay", "run", *flags, *training.command(4, "out")]
        return start([*hosts.on(NAMES[index]), *command], env | variables)

    second = node(1)
    assert "waiting for the coordinator at " in second.stderr.readline()
    first = node(0)
    if style == "external coordinator":
        serve = [build_dir / "bin" / "halay-coordinator", "--size", 4, "--listen", "0.0.0.0:4000"]
        start([*hosts.on("cedar"), *serve], env)
    hosts.publish_names()
    for job in (first, second):
        finish(job)
    training.check(4, hosts.files_of("alder") / "out")


def test_a_node_gives_up_on_a_coordinator_that_never_comes(build_dir, hosts, start, env):
    flags = ["--nnodes=2", "--node_rank=1", "-np=2", "--master_addr=alder", "--start_timeout=1"]
    job = start([*hosts.on("birch"), build_dir / "bin" / "halay", "run", *flags, "true"], env)
    _, err = finish(job, code=75)
    assert "the coordinator at alder:29600 did not answer within 1s: cannot resolve alder" in err
