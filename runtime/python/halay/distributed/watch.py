"""A thread that looks for deadlocks between groups, through the default group's store."""

import contextlib
import dataclasses
import json
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import _halay
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from halay.distributed.deadlock import Awaited, Standstill, stuck_among, survey, table

_LOOK_SECONDS = 0.5
# How long a rank stands still before it says so. While any thread runs, a wait is mostly harmless.
_CERTAIN_SECONDS = 1
_UNCERTAIN_SECONDS = 10
_FAREWELL_SECONDS = 5
_EPOLL_CALLS = ("232 ", "281 ")  # The numbers of epoll_wait and epoll_pwait on x86-64.


@dataclass(frozen=True)
class Seat:
    """This rank's part in one group."""

    group: _halay.Group
    identity: str
    title: str
    members: list[int]


@dataclass(frozen=True)
class _Sight:
    threads: list[int]
    awaited: list[Awaited]
    calls: dict[str, int]


def _socket_loops() -> list[int]:
    """The threads of PyTorch's store and of Gloo, which have no names for the census to know."""
    pythons = {thread.native_id for thread in threading.enumerate()}
    loops = []
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            listens = (task / "syscall").read_text().startswith(_EPOLL_CALLS)
            if listens and int(task.name) not in pythons:
                loops.append(int(task.name))
    return loops


class Watch:
    def __init__(self, store: Store, rank: int, seats: Callable[[], list[Seat]]) -> None:
        self._store = PrefixStore("halay.watch", store)
        self._rank = rank
        self._seats = seats
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="halay", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        with contextlib.suppress(OSError):
            Path("/proc/thread-self/comm").write_text("halay")  # For the thread census.
        # A store goes with the process that hosts it, whose loss the groups report.
        with contextlib.suppress(dist.DistError):
            while not self._stopped.wait(_LOOK_SECONDS) and self._seats():
                if (sight := self._look()).awaited:
                    self._attend(sight)
        del self._store  # It holds a port or a file.

    def _look(self) -> _Sight:
        sight = _Sight([], [], {})
        for seat in self._seats():
            sight.calls[seat.identity] = seat.group.calls()
            for thread, number, name in seat.group.waiters():
                sight.threads.append(thread)
                sight.awaited.append(Awaited(seat.identity, number, name, seat.title, seat.members))
        return sight

    def _attend(self, sight: _Sight) -> None:
        """Until anything changes. The last rank of a deadlock to publish finds it."""
        start = time.monotonic()
        mailbox = secrets.token_hex(8)
        published: Standstill | None = None
        while not self._stopped.wait(_LOOK_SECONDS) and self._look() == sight:
            if published is not None and published.certain:
                if self._store.check([mailbox]):
                    self._give_up(mailbox)
                continue
            waited = time.monotonic() - start
            certain = (
                waited >= _CERTAIN_SECONDS
                and _halay.other_threads_are_inert([*sight.threads, *_socket_loops()])
                and self._look() == sight
            )
            if certain or (published is None and waited >= _UNCERTAIN_SECONDS):
                published = Standstill(socket.gethostname(), sight.awaited, sight.calls, certain)
                notice = {"mailbox": mailbox, **dataclasses.asdict(published)}
                self._store.set(str(self._rank), json.dumps(notice))
                self._judge()
        if published is not None:  # Even a certain wait can end, by its timeout.
            self._store.set(str(self._rank), "")

    def _judge(self) -> None:
        mailboxes = {}

        def look_up(rank: int) -> Standstill | None:
            if not self._store.check([str(rank)]) or not (text := self._store.get(str(rank))):
                return None
            notice = json.loads(text)
            mailboxes[rank] = notice.pop("mailbox")
            notice["awaited"] = [Awaited(**each) for each in notice["awaited"]]
            return Standstill(**notice)

        found = survey(self._rank, look_up)
        if stuck := stuck_among({rank: each for rank, each in found.items() if each.certain}):
            report = "deadlock: ranks wait for each other in different groups" + table(stuck)
            keys = [mailboxes[rank] for rank in stuck]
            for key in keys:
                self._store.set(key, json.dumps([report, keys]))
        elif self._rank in (stuck := stuck_among(found)):
            print(
                "halay: warning: ranks wait for each other in different groups; this is a "
                f"deadlock unless another thread calls what is missing{table(stuck)}",
                file=sys.stderr,
            )

    def _give_up(self, mailbox: str) -> None:
        report, mailboxes = json.loads(self._store.get(mailbox))
        groups = [seat.group for seat in self._seats()]
        for group in groups:
            group.condemn(report)
        try:
            # A rank that has not read the report would take this one's leaving for the cause.
            self._store.set(f"{mailbox}/read", "")
            deadline = time.monotonic() + _FAREWELL_SECONDS
            receipts = [f"{each}/read" for each in mailboxes]
            while not self._store.check(receipts) and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            for group in groups:
                group.abort(report)
