"""Real ranks where shared memory is small, limited or refused."""

import contextlib
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import unavailable
from tests.coordinator.serving import PATIENCE, serving
from tests.runtime.probes import ask_all, member, probe

MIB = 1 << 20
WITHOUT_MEMFD = [sys.executable, Path(__file__).with_name("without_memfd.py")]


def after(script):
    return ["bash", "-c", f'{script} && exec "$@"', "bash"]


def in_own_mounts(script):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        unavailable("needs root, for a mount namespace")
    return ["unshare", "--mount", *after(script)]


@contextlib.contextmanager
def ranks_through(build_dir, *prefixes, **variables):
    """A rank for each prefix of a command line."""
    size = len(prefixes)
    with contextlib.ExitStack() as stack:
        _, address = stack.enter_context(serving(build_dir, "--size", size))
        ranks = [
            stack.enter_context(
                probe(build_dir, member(address, rank, size) | variables, wrapper=prefix)
            )
            for rank, prefix in enumerate(prefixes)
        ]
        assert [rank.answer() for rank in ranks] == ["OK"] * size
        yield ranks


def sum_buffers(ranks, count=1):
    """Sums so many buffers of 1 MiB from Allocate, and keeps them."""
    values = np.arange(MIB // 8, dtype="float64")
    for key in range(count):
        for rank in ranks:
            rank.submit(key, values, shared=True)
        for rank in ranks:
            assert np.array_equal(rank.result(key), values * len(ranks))


def lines_at_exit(ranks):
    assert ask_all(ranks, "shutdown") == {"OK"}
    outputs = [rank.process.communicate(timeout=PATIENCE) for rank in ranks]
    assert [rank.process.returncode for rank in ranks] == [0] * len(ranks)
    return [line for output in outputs for line in b"".join(output).decode().splitlines()]


def arenas(rank):
    files = Path(f"/proc/{rank.process.pid}/fd").iterdir()
    return [file.stat() for file in files if "memfd:halay" in file.readlink().name]


@pytest.mark.parametrize(
    "script",
    [
        "mount -t tmpfs -o size=64m tmpfs /dev/shm",
        "mount -t tmpfs -o size=4k tmpfs /dev/shm && head -c 4096 /dev/zero >/dev/shm/full",
        "mount -t tmpfs tmpfs /dev && mknod /dev/null c 1 3 && mknod /dev/urandom c 1 9",
    ],
    ids=["small", "full", "missing"],
)
def test_dev_shm_matters_neither_inside_a_host_nor_between_hosts(build_dir, script):
    prefixes = [in_own_mounts(script)] * 3
    # Naming a device leaves the choice of transports to UCX, as between machines.
    variables = {"HALAY_RANKS_PER_HOST": 2, "UCX_NET_DEVICES": "lo", "UCX_MEM_EVENTS": "no"}
    with ranks_through(build_dir, *prefixes, **variables) as ranks:
        sum_buffers(ranks)
        for rank in ranks:
            assert "/dev/shm" not in Path(f"/proc/{rank.process.pid}/maps").read_text()
        assert lines_at_exit(ranks) == []


def test_shared_memory_is_the_users_alone(build_dir):
    with ranks_through(build_dir, after("umask 0"), ()) as ranks:
        assert [stat.S_IMODE(arena.st_mode) for arena in arenas(ranks[0])] == [0o600] * 2


def test_under_strict_overcommit_no_page_is_left_to_be_refused_later(build_dir, tmp_path):
    (tmp_path / "strict").write_text("2\n")
    strict = in_own_mounts(f"mount --bind {tmp_path}/strict /proc/sys/vm/overcommit_memory")
    with ranks_through(build_dir, strict, strict) as ranks:
        sum_buffers(ranks)
        assert [arena.st_blocks * 512 >= arena.st_size for arena in arenas(ranks[0])] == [True] * 2


def test_buffers_past_the_file_size_limit_cost_one_warning(build_dir):
    with ranks_through(build_dir, (), after("ulimit -f 6144")) as ranks:
        sum_buffers(ranks, 4)
        (warning,) = lines_at_exit(ranks)
    assert "rank 1" in warning and "ulimit -f" in warning and "private memory" in warning


@pytest.mark.parametrize(
    ("prefix", "cause"),
    [(after("ulimit -f 1024"), "ulimit -f"), (WITHOUT_MEMFD, "not permitted")],
    ids=["ulimit", "seccomp"],
)
@pytest.mark.parametrize("limited", [[0, 1, 2], [1]], ids=["all", "one"])
def test_a_rank_without_shared_memory_uses_the_network(build_dir, prefix, cause, limited):
    prefixes = [prefix if rank in limited else () for rank in range(3)]
    with ranks_through(build_dir, *prefixes) as ranks:
        sum_buffers(ranks, 2)
        assert not arenas(ranks[1])
        (warning,) = lines_at_exit(ranks)
    assert "warning" in warning and cause in warning
