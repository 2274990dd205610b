"""This process's groups, from their making to its exit."""

import os

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend, _DistributedBackendOptions

from halay.common.exceptions import HorovodInternalError
from halay.common.exits import fatal_error, tell_launcher
from halay.distributed.deadlock import list_ranks
from halay.distributed.rendezvous import Rendezvous
from halay.distributed.watch import Seat, Watch


class Groups:
    def __init__(self) -> None:
        self._seats: list[Seat] = []
        self._watch: Watch | None = None

    def create(self, options: _DistributedBackendOptions) -> Backend:
        if not torch.cuda.is_available():
            # DDP then asks for its buckets, and gets shared memory. NCCL would be asked too.
            os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")
        members = list(options.global_ranks_in_group)
        title = f"group {options.group_id}" if members else "the default group"
        preface = f"in {title}, which numbers {list_ranks(members)} from 0: " if members else ""
        rank, size = options.group_rank, options.group_size
        rendezvous = Rendezvous(options.store, rank, size, options.timeout, not members, preface)
        try:
            group, identity = rendezvous.join()
        except HorovodInternalError as error:
            raise dist.DistBackendError(f"{preface}{error}") from None
        self._add(Seat(group, identity, title, members or list(range(size))))
        return group.backend()

    def leave_at_exit(self) -> None:
        error = fatal_error()
        if error is not None and self._seats:
            tell_launcher(error, any(seat.group.peer_failed() for seat in self._seats))
        try:
            for seat in reversed(self._seats if error is None else []):
                seat.group.shutdown()
        finally:
            self._stop_watch()
            for seat in self._seats:
                seat.group.abort("the process is exiting")
            self._seats = []

    def disown_after_fork(self) -> None:
        self._seats, self._watch = [], None

    def _open_seats(self) -> list[Seat]:
        return [seat for seat in self._seats if not seat.group.ended()]

    def _add(self, seat: Seat) -> None:
        kept = self._open_seats()
        for old in self._seats:
            if old not in kept:
                old.group.shutdown()  # One that has timed out still has its coordinator.
        self._seats = [*kept, seat]
        if len(self._seats) == 1:
            self._stop_watch()  # The default group, and with it the store, may be a new one.
        elif self._watch is None and dist.is_initialized():
            store = dist.distributed_c10d._get_default_store()
            self._watch = Watch(store, dist.get_rank(), self._open_seats)

    def _stop_watch(self) -> None:
        if self._watch is not None:
            self._watch.stop()
            self._watch = None


GROUPS = Groups()
os.register_at_fork(after_in_child=GROUPS.disown_after_fork)
