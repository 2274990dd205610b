"""How a group's ranks find a coordinator, through the store that torch.distributed gives them.

A store may outlive a group, as torchrun's does, and hold the keys of an earlier one with the same
name. So rank 0 opens a new round for each, and a rank takes only an invitation that it saw appear.
"""

import dataclasses
import json
import os
import secrets
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import _halay
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, PrefixStore, Store, TCPStore

from halay.common.membership import MEMBERSHIP

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class _Greeting:
    host: str
    launched: bool  # Whether the launcher's coordinator has this very place for the rank.
    has_token: bool


@dataclass(frozen=True)
class Invitation:
    identity: str  # No other group has it.
    address: str | None = None  # None is the launcher's coordinator.
    token: str = dataclasses.field(default="", repr=False)  # Empty is that of the environment.


@dataclass(frozen=True)
class Rendezvous:
    store: Store
    rank: int
    size: int
    timeout: timedelta
    is_default: bool
    preface: str

    def join(self) -> tuple[_halay.Group, str]:
        """Returns the group and its identity."""
        if self.rank != 0:
            invitation = self._await_invitation()
            return self._accept(invitation), invitation.identity
        turn = self.store.add("rounds", 1)
        invitation, coordinator = self._choose_coordinator(self._await_greetings(turn))
        if invitation.token and isinstance(store := _innermost(self.store), FileStore):
            # It only ever appends, so the token stays in it.
            os.chmod(store.path, 0o600)  # type: ignore[attr-defined]
        self.store.set(f"{turn}/invitation", json.dumps(dataclasses.asdict(invitation)))
        try:
            group = self._accept(invitation)
        finally:
            self.store.set(f"{turn}/invitation", "")  # Whoever reaches the store can read it.
        if coordinator is not None:
            group.keep(coordinator)
        return group, invitation.identity

    def _accept(self, invitation: Invitation) -> _halay.Group:
        return _halay.Group(
            self.rank,
            self.size,
            invitation.address,
            invitation.token,
            self.timeout.total_seconds(),
            self.is_default,
            self.preface,
        )

    def _greeting(self) -> _Greeting:
        launched = (
            self.is_default
            and bool(os.environ.get("HALAY_COORDINATOR"))
            and os.environ.get("HALAY_RANK") == str(self.rank)
            and os.environ.get("HALAY_SIZE") == str(self.size)
            and os.environ.get("HALAY_ELASTIC") != "1"
            and MEMBERSHIP.job is None
        )
        has_token = any(map(os.environ.get, ["HALAY_TOKEN", "HALAY_TOKEN_FILE"]))
        return _Greeting(socket.gethostname(), launched, has_token)

    def _await_greetings(self, turn: int) -> list[_Greeting]:
        keys = {rank: f"{turn}/greeting/{rank}" for rank in range(1, self.size)}
        if not keys:
            return [self._greeting()]
        if not self._poll(lambda: self.store.check(list(keys.values()))):
            missing = [str(rank) for rank, key in keys.items() if not self.store.check([key])]
            raise self._absence(f"rank{'s' * (len(missing) > 1)} {', '.join(missing)}")
        others = [_Greeting(**json.loads(self.store.get(key))) for key in keys.values()]
        return [self._greeting(), *others]

    def _await_invitation(self) -> Invitation:
        greeted = 0
        text = b""

        def invited() -> bool:
            nonlocal greeted, text
            turn = self.store.add("rounds", 0)
            exists = self.store.check([f"{turn}/invitation"])
            if turn != greeted and not exists:
                greeting = json.dumps(dataclasses.asdict(self._greeting()))
                self.store.set(f"{turn}/greeting/{self.rank}", greeting)
                greeted = turn
            elif turn == greeted and exists:
                text = self.store.get(f"{turn}/invitation")
            return bool(text)

        if not self._poll(invited):
            raise self._absence("rank 0, or a rank that it waits for,")
        return Invitation(**json.loads(text))

    def _choose_coordinator(
        self, greetings: list[_Greeting]
    ) -> tuple[Invitation, _halay.Coordinator | None]:
        identity = secrets.token_hex(8)
        if all(each.launched for each in greetings):
            return Invitation(identity), None
        if self.size == 1:
            return Invitation(identity, address=""), None
        token = "" if all(each.has_token for each in greetings) else secrets.token_hex(32)
        one_host = len({each.host for each in greetings}) == 1
        listen, host = (_LOOPBACK, _LOOPBACK) if one_host else _own_address(self.store)
        coordinator = _halay.Coordinator(self.size, listen, token, self.preface)
        return Invitation(identity, f"{host}:{coordinator.port()}", token), coordinator

    def _poll(self, holds: Callable[[], bool]) -> bool:
        """A store's own waits do not answer Ctrl-C."""
        start = time.monotonic()
        while not holds():
            waited = time.monotonic() - start
            if waited > self.timeout.total_seconds():
                return False
            time.sleep(min(0.002 + waited / 10, 0.2))
        return True

    def _absence(self, who: str) -> dist.DistBackendError:
        seconds = self.timeout.total_seconds()
        return dist.DistBackendError(f"{self.preface}{who} did not join within {seconds:g} s")


def _innermost(store: Store) -> Store:
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store


def _own_address(store: Store) -> tuple[str, str]:
    """Where to listen, and what other hosts call it: the way to the store, which all can reach."""
    store = _innermost(store)
    name = store.host if isinstance(store, TCPStore) else socket.gethostname()
    family, kind, _, _, target = socket.getaddrinfo(name, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)  # It picks a route, and sends nothing.
        own: str = probe.getsockname()[0]
    if own.startswith("127.") or own == "::1":
        # Many systems resolve their own name to loopback, where other hosts do not.
        is_literal = name in (target[0], "localhost")
        return "0.0.0.0", socket.gethostname() if is_literal else name
    return own, f"[{own}]" if family == socket.AF_INET6 else own
