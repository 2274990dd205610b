"""Subsets of the ranks, each with collectives of its own."""

import operator
from collections.abc import Iterable

from halay.common.exceptions import HorovodInternalError
from halay.common.membership import MEMBERSHIP


class ProcessSet:
    """Until it is added, its id, size and rank are None."""

    process_set_id: int | None = None
    mpi_comm = None

    def __init__(self, ranks_or_comm: Iterable[int]) -> None:
        if not isinstance(ranks_or_comm, Iterable):
            raise ValueError("a ProcessSet takes a list of ranks; Halay does not use MPI")
        self.ranks = sorted(map(operator.index, ranks_or_comm))

    def size(self) -> int | None:
        return None if self.process_set_id is None else len(self.ranks)

    def rank(self) -> int | None:
        """This rank's place in the set."""
        if self.process_set_id is None:
            return None
        id_of(self)
        return self.ranks.index(MEMBERSHIP.require_topology().rank)

    def included(self) -> bool:
        return MEMBERSHIP.require_topology().rank in self.ranks

    def __str__(self) -> str:
        return (
            f"ProcessSet(process_set_id={self.process_set_id}, ranks={self.ranks}, mpi_comm=None)"
        )

    __repr__ = __str__


class _Registry:
    """The sets of the present job, each with all the objects that stand for it."""

    def __init__(self) -> None:
        self.sets: dict[tuple[int, ...], list[ProcessSet]] = {}

    def detach(self, regrouping: bool) -> None:
        for alike in self.sets.values():
            for process_set in alike:
                process_set.process_set_id = None
        self.sets.clear()


global_process_set = ProcessSet([])
global_process_set.process_set_id = 0
_REGISTRY = _Registry()
MEMBERSHIP.attachments.add(_REGISTRY)


def id_of(process_set: ProcessSet) -> int:
    """For a collective of this rank's."""
    if process_set.process_set_id is None:
        raise ValueError(f"{process_set} has not been added, or has been removed")
    if not process_set.included():
        raise ValueError(f"rank {MEMBERSHIP.require_topology().rank} is not in {process_set}")
    return process_set.process_set_id


def register(process_set: ProcessSet) -> None:
    """Like add_process_set, but a set that exists is no error."""
    ranks = tuple(process_set.ranks)
    if process_set.ranks == global_process_set.ranks:
        process_set.process_set_id = 0
    elif ranks in _REGISTRY.sets:
        process_set.process_set_id = _REGISTRY.sets[ranks][0].process_set_id
    else:
        try:
            process_set.process_set_id = MEMBERSHIP.require_job().add_process_set(ranks)
        except HorovodInternalError as error:
            if error.code != "INVALID_ARGUMENT":
                raise
            raise ValueError(str(error)) from None
    if process_set is not global_process_set:
        _REGISTRY.sets.setdefault(ranks, []).append(process_set)


def add_process_set(process_set: ProcessSet | Iterable[int]) -> ProcessSet:
    """All ranks call it, members or not."""
    MEMBERSHIP.require_topology()
    if not isinstance(process_set, ProcessSet):
        process_set = ProcessSet(process_set)
    if process_set.process_set_id is not None:
        raise ValueError(f"{process_set} has been added already")
    if process_set.ranks == global_process_set.ranks or tuple(process_set.ranks) in _REGISTRY.sets:
        raise ValueError(f"a process set with the ranks {process_set.ranks} exists already")
    register(process_set)
    return process_set


def remove_process_set(process_set: ProcessSet) -> bool:
    """All ranks call it. False for the global set, and for one that is not there."""
    if not process_set.process_set_id:
        return False
    MEMBERSHIP.require_job().remove_process_set(process_set.process_set_id)
    for alike in _REGISTRY.sets.pop(tuple(process_set.ranks)):
        alike.process_set_id = None
    return True
