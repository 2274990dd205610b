"""init_process_group("halay"), under torchrun and under `halay run`."""

import os
import signal
import socket
import subprocess
import sys
import textwrap

import pytest

from tests.runtime.python import launching
from tests.runtime.python.launching import HERE, finish
from tests.support.network import NETWORKS, network
from tests.tools.helpers import HOST

ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start(build_dir, launcher, ranks, *arguments):
    if launcher == "halay":
        flags = ["--grace_period", 60]
        return launching.start(build_dir, ranks, *arguments, flags=flags, **ENVIRONMENT)
    command = ["torchrun", "--master-addr", "127.0.0.1", "--master-port", free_port()]
    # It stops the other ranks when one fails, which must leave them time to say why.
    command += ["--nproc-per-node", ranks, "--no-python"]
    command += ["sh", "-c", 'trap "" TERM; exec "$@"', "sh", sys.executable, *arguments]
    return subprocess.Popen(list(map(str, command)), env=os.environ | ENVIRONMENT, **PIPES)


def program(body):
    return ["-c", "import os, torch, torch.distributed as dist\n" + textwrap.dedent(body)]


@pytest.mark.parametrize(("launcher", "ranks"), [("halay", 2), ("torchrun", 3)])
def test_collectives_and_ddp(build_dir, launcher, ranks):
    code, output = finish(start(build_dir, launcher, ranks, HERE / "distributed_ranks.py"))
    assert code == 0, output
    assert output.count(f"{ranks} ranks passed") == ranks, output


@pytest.mark.parametrize(("launcher", "victim"), [("halay", 1), ("torchrun", 0)])
def test_backward_names_a_killed_rank(build_dir, launcher, victim):
    """Under torchrun, rank 0 takes the coordinator with it."""
    body = f"""
        dist.init_process_group("halay")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        for step in range(9):
            loss = model(torch.ones(2)).sum()
            if (step, dist.get_rank()) == (3, {victim}):
                os.kill(os.getpid(), 9)
            loss.backward()
    """
    code, output = finish(start(build_dir, launcher, 2, *program(body)))
    assert "run_backward" in output, output
    assert f"failed: rank {victim} on host {HOST} was lost" in output, output
    if launcher == "halay":
        assert code == 128 + signal.SIGKILL
        assert "waited for it: it was killed by signal 9 (SIGKILL)" in output


@pytest.mark.parametrize("launcher", ["halay", "torchrun"])
def test_a_deadlock_between_groups_is_reported(build_dir, launcher):
    body = """
        dist.init_process_group("halay")
        other = dist.new_group()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        try:
            model(torch.ones(2)).sum().backward() if dist.get_rank() else dist.barrier(other)
        except RuntimeError as error:
            os.write(1, f"{error}\\n".encode())
    """
    code, output = finish(start(build_dir, launcher, 2, *program(body)))
    assert code == 0, output
    for line in [
        "failed: deadlock: ranks wait for each other in different groups",
        f"rank 0 on host {HOST}: waiting for barrier (call 1) in group 1, which rank 1 has not",
        f"rank 1 on host {HOST}: waiting for all_reduce (call ",
        "in the default group, which rank 0 has not called",
    ]:
        assert output.count(line) == 2, output


def test_who_counts_as_deadlocked():
    from halay.distributed.deadlock import Awaited, Standstill, stuck_among, survey

    groups = {"a": [0, 1], "b": [0, 1, 2], "c": [2, 3]}

    def waits(*names, **calls):
        awaited = [Awaited(name, calls[name], "barrier", name, groups[name]) for name in names]
        return Standstill("host", awaited, calls, certain=True)

    def stuck(ranks):
        return sorted(stuck_among(survey(0, ranks.get)))

    assert stuck({0: waits("a", a=1, b=0), 1: waits("b", a=0, b=1)}) == [0, 1]
    # Rank 1's notice is from before a call that it has since finished.
    assert stuck({0: waits("a", a=1, b=1), 1: waits("b", a=0, b=1)}) == []
    # A chain that ends at rank 3, which is merely slow.
    chain = {0: waits("a", a=1, b=1), 1: waits("b", a=0, b=1), 2: waits("c", b=0, c=1)}
    assert stuck(chain) == []
    # Another thread of rank 0 waits for a call that may still end.
    assert stuck({0: waits("a", "b", a=2, b=1), 1: waits("b", a=1, b=2)}) == []


def test_halay_run_shows_the_job_and_blames_the_rank_that_raised(build_dir):
    body = f"""
        import atexit, json, subprocess, time
        dist.init_process_group("halay")
        if dist.get_rank() == 1:
            status = subprocess.check_output(["{build_dir}/bin/halay", "status", "--json"])
            assert int(json.loads(status)["ranks"][1]["pid"]) == os.getpid()
            dist.destroy_process_group()
            atexit.register(time.sleep, 1)
            raise KeyError("no such column")
        dist.barrier()
    """
    code, output = finish(start(build_dir, "halay", 2, *program(body)))
    assert code == 1
    assert output.endswith("exited with code 1: KeyError: 'no such column'\n"), output


def test_a_file_store_stays_private_and_the_programs_exit_handlers_have_their_group(
    build_dir, tmp_path
):
    body = f"""
        import atexit
        atexit.register(lambda: (dist.barrier(), print("said farewell")))
        place = {{"rank": int(os.environ["RANK"]), "world_size": 2}}
        dist.init_process_group("halay", "file://{tmp_path}/store", **place)
        assert os.stat("{tmp_path}/store").st_mode & 0o777 == 0o600

        # A callback may wait for its own call, and is told that it cannot for a later one.
        gloo = dist.new_group(backend="gloo")
        if dist.get_rank() == 1:
            dist.barrier(gloo)
        first, second = (dist.all_reduce(torch.ones(1), async_op=True) for _ in range(2))
        if dist.get_rank() == 0:
            done = first.get_future().then(lambda _: first.wait() and second.wait())
            dist.barrier(gloo)
            try:
                done.wait()
            except RuntimeError as error:
                print(error)
    """
    code, output = finish(start(build_dir, "torchrun", 2, *program(body)))
    assert (code, output.count("said farewell")) == (0, 2), output
    assert "a callback cannot wait for all_reduce (call 2)" in output


def test_it_works_beside_halay_torch(build_dir):
    body = """
        hvd.init()
        torch.distributed.init_process_group("halay")
        torch.distributed.all_reduce(total := torch.ones(1))
        assert hvd.allreduce(total, op=hvd.Sum).item() == 4
    """
    launching.succeed(build_dir, 2, *launching.program(body))


def test_two_hosts_find_each_other_by_the_store():
    body = """
        import halay.distributed
        dist.init_process_group("halay")
        for group in (None, dist.new_group()):
            dist.all_reduce(total := torch.ones(100_000), group=group)
            print(total.mean().item())
        dist.barrier()
    """
    variables = ENVIRONMENT | {"MASTER_ADDR": f"{NETWORKS['control']}.1", "MASTER_PORT": "29500"}
    variables |= {"WORLD_SIZE": "2", "UCX_NET_DEVICES": "data0", "UCX_TLS": "tcp"}
    variables |= {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    with network(2) as hosts:
        jobs = []
        for rank in range(2):
            named = ["unshare", "--uts", "sh", "-c", f'hostname host{rank} && exec "$@"', "sh"]
            command = [*hosts.inside(rank), *named, sys.executable, *program(body)]
            env = os.environ | variables | {"RANK": str(rank)}
            jobs.append(subprocess.Popen(command, env=env, **PIPES))
        for code, output in [finish(job) for job in jobs]:
            assert code == 0, output
            assert "2.0\n2.0\n" in output
        assert hosts.bytes_sent(0) > 400_000
