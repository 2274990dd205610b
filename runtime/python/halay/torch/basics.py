"""Joining and leaving the job, this rank's place in it, and what Halay was built with."""

import dataclasses
import os
import zlib
from collections import Counter
from collections.abc import Sequence

import _halay
import torch

from halay.common.membership import MEMBERSHIP
from halay.common.process_sets import ProcessSet, global_process_set, register
from halay.torch.collectives import allgather

# Those given to init(), which each later group of an elastic job gets too.
_static_sets: list[ProcessSet] = []


def init(
    comm: Sequence[int] | None = None, process_sets: Sequence[ProcessSet] | str | None = None
) -> None:
    """Blocks until all ranks have called it. Without a launcher: a job of one rank."""
    if isinstance(process_sets, str):
        if process_sets.lower() != "dynamic":
            raise ValueError(f"process_sets is a list or 'dynamic', not {process_sets!r}")
        process_sets = None  # Sets can always be added.
    if MEMBERSHIP.job is None:
        MEMBERSHIP.start()
        _static_sets.clear()
        _survey()
    if comm is not None and not _is_everyone(comm):
        raise ValueError("comm must hold all ranks; use a ProcessSet for some of them")
    for process_set in process_sets or ():
        if process_set not in _static_sets:
            _static_sets.append(process_set)
        _register_if_possible(process_set)


def regroup() -> None:
    """For elastic.run: leaves this group of ranks for the next."""
    MEMBERSHIP.regroup()
    _survey()
    for process_set in _static_sets:
        _register_if_possible(process_set)


def _register_if_possible(process_set: ProcessSet) -> None:
    if not MEMBERSHIP.require_job().elastic() or max(process_set.ranks, default=0) < size():
        register(process_set)


def _is_everyone(comm: object) -> bool:
    if isinstance(comm, Sequence):
        return list(comm) in ([], global_process_set.ranks)
    count = getattr(comm, "Get_size", None)  # An mpi4py communicator's.
    return count is not None and count() == size()


def _survey() -> None:
    own = MEMBERSHIP.require_topology()
    global_process_set.ranks = list(range(own.size))
    if MEMBERSHIP.require_job().elastic():
        # The launcher's count is from when it started this process.
        host = zlib.crc32(os.fsencode(os.environ.get("HALAY_HOST") or os.uname().nodename))
        hosts = allgather(torch.tensor([host], device="cpu")).tolist()
        MEMBERSHIP.topology = own = dataclasses.replace(own, local_size=hosts.count(host))
    if own.local_size >= own.size:
        return
    places = allgather(torch.tensor([[own.local_rank, own.local_size]], device="cpu")).tolist()
    MEMBERSHIP.topology = dataclasses.replace(
        own,
        cross_rank=sum(place == own.local_rank for place, _ in places[: own.rank]),
        cross_size=Counter(place for place, _ in places)[own.local_rank],
        homogeneous=all(count == own.local_size for _, count in places),
    )


def shutdown() -> None:
    """Finishes this rank's operations and leaves. All ranks may then call init() again."""
    MEMBERSHIP.leave(orderly=not MEMBERSHIP.unfinished)


def is_initialized() -> bool:
    return MEMBERSHIP.topology is not None


def rank() -> int:
    return MEMBERSHIP.require_topology().rank


def size() -> int:
    return MEMBERSHIP.require_topology().size


def local_rank() -> int:
    return MEMBERSHIP.require_topology().local_rank


def local_size() -> int:
    return MEMBERSHIP.require_topology().local_size


def cross_rank() -> int:
    """Among the hosts that have this local rank."""
    return MEMBERSHIP.require_topology().cross_rank


def cross_size() -> int:
    return MEMBERSHIP.require_topology().cross_size


def is_homogeneous() -> bool:
    return MEMBERSHIP.require_topology().homogeneous


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    """Rank 0 traces its own operations. Halay has no cycles to mark."""
    if rank() == 0:
        MEMBERSHIP.require_job().start_timeline(os.fsencode(file_path))


def stop_timeline() -> None:
    if rank() == 0:
        MEMBERSHIP.require_job().stop_timeline()


# Halay answers as a Horovod with Gloo and without MPI, whose abilities it has.


def gloo_built() -> bool:
    return True


def gloo_enabled() -> bool:
    return True


def mpi_built() -> bool:
    return False


def mpi_enabled() -> bool:
    return False


def mpi_threads_supported() -> bool:
    raise ValueError("Halay does not use MPI")


def cuda_built() -> bool:
    return _halay.cuda_built


def nccl_built() -> int:
    """NCCL's version code, or 0."""
    if not cuda_built():
        return 0
    major, minor, patch = torch.cuda.nccl.version()[:3]
    return int(major * 10000 + minor * 100 + patch)


def ddl_built() -> bool:
    return False


def ccl_built() -> bool:
    return False


def rocm_built() -> bool:
    return False
