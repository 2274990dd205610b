"""This process's membership of a job, which Horovod's interface makes a global."""

import atexit
import contextlib
import os
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import _halay
import torch  # noqa: F401 - It loads the LibTorch that _halay needs.

from halay.common.exceptions import HorovodInternalError
from halay.common.exits import fatal_error, tell_launcher

NOT_INITIALIZED = "Horovod has not been initialized; use hvd.init()."
# Each job numbers its handles from a multiple of this, so that none is mistaken for an older one.
HANDLES_A_JOB = 2**48


@dataclass(frozen=True)
class Topology:
    rank: int
    size: int
    local_rank: int
    local_size: int
    cross_rank: int = 0
    cross_size: int = 1
    homogeneous: bool = True


class Attachment(Protocol):
    """Holds something that is good for one job only."""

    def detach(self, regrouping: bool) -> None: ...


class Membership:
    def __init__(self) -> None:
        # None outside init() and shutdown(), and in a forked child.
        self.job: _halay.Job | None = None
        # It outlives shutdown(), and has the outcome of each handle.
        self.last_job: _halay.Job | None = None
        self.topology: Topology | None = None
        self.attachments: weakref.WeakSet[Attachment] = weakref.WeakSet()
        self.forbid_join: weakref.WeakSet[object] = weakref.WeakSet()
        self.optimizers_named: Counter[int] = Counter()  # By process set.
        # While elastic.run has not returned. To leave in good order would end the job for all.
        self.unfinished = False
        self._jobs = 0

    def require_job(self) -> _halay.Job:
        if self.job is not None:
            return self.job
        if self.topology is not None:
            raise HorovodInternalError(
                "a forked process, such as a DataLoader's worker, cannot take part in collectives"
            )
        raise HorovodInternalError(NOT_INITIALIZED)

    def require_topology(self) -> Topology:
        if self.topology is None:
            raise ValueError(NOT_INITIALIZED)
        return self.topology

    def start(self) -> None:
        if self.topology is not None:
            self.require_job()
        with _exit_if_dismissed():
            self._enter(_halay.Job(self._first_handle()))

    def regroup(self) -> None:
        job = self.require_job()
        try:
            if job.elastic():
                with _exit_if_dismissed():
                    successor = job.regroup(self._first_handle())
            else:
                with contextlib.suppress(HorovodInternalError):
                    job.shutdown()
                successor = _halay.Job(self._first_handle())
        finally:
            self._forget(regrouping=True)
        self._enter(successor)

    def leave(self, orderly: bool) -> None:
        """Otherwise the peers see this rank fail."""
        job = self.job
        if job is None:
            return
        try:
            # A failure has been raised where it held an operation up, or has held none up.
            with contextlib.suppress(HorovodInternalError):
                if orderly:
                    job.shutdown()
        finally:
            job.abort()
            self._forget(regrouping=False)

    def leave_at_exit(self) -> None:
        if self.last_job is None:
            return
        error = fatal_error()
        if error is not None:
            aborted = isinstance(error, HorovodInternalError) and error.code == "ABORTED"
            tell_launcher(error, peer_failed=aborted)
        self.leave(orderly=error is None and not self.unfinished)

    def disown_after_fork(self) -> None:
        self.job = self.last_job = None

    def _first_handle(self) -> int:
        return self._jobs % 2**15 * HANDLES_A_JOB + 1  # Programs take 0 for no handle.

    def _enter(self, job: _halay.Job) -> None:
        self._jobs += 1
        self.job = self.last_job = job
        self.topology = Topology(job.rank(), job.size(), job.local_rank(), job.local_size())

    def _forget(self, regrouping: bool) -> None:
        self.job = self.topology = None
        self.optimizers_named.clear()
        for attachment in list(self.attachments):
            attachment.detach(regrouping)


@contextlib.contextmanager
def _exit_if_dismissed() -> Iterator[None]:
    """An elastic job may have no use for this process: it was retired, or the job has finished."""
    try:
        yield
    except HorovodInternalError as error:
        if error.code == "CANCELLED":
            raise SystemExit(0) from None
        raise


MEMBERSHIP = Membership()
atexit.register(MEMBERSHIP.leave_at_exit)
os.register_at_fork(after_in_child=MEMBERSHIP.disown_after_fork)
