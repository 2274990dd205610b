"""What a program keeps across a change of ranks: commits, and the way back to the last one."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from halay.common.exceptions import HostsUpdatedInterrupt
from halay.common.membership import MEMBERSHIP
from halay.torch.basics import rank, size
from halay.torch.collectives import allgather, allreduce_
from halay.torch.elastic.handlers import (
    ModelStateHandler,
    OptimizerStateHandler,
    SamplerStateHandler,
    StateDictHandler,
    StateHandler,
    get_handler_registry,
    handler_for,
    set_handler_registry,
)
from halay.torch.elastic.snapshot import Snapshot
from halay.torch.functions import broadcast_object
from halay.torch.operations import Max, Sum

# Horovod has the handlers in this module.
__all__ = [
    "ModelStateHandler",
    "ObjectState",
    "OptimizerStateHandler",
    "SamplerStateHandler",
    "State",
    "StateHandler",
    "TorchState",
    "get_handler_registry",
    "set_handler_registry",
]


class State:
    """A subclass defines `save`, `restore` and `sync`."""

    def __init__(
        self,
        bcast_object: Callable[..., Any] = broadcast_object,
        get_rank: Callable[[], int] = rank,
    ) -> None:
        self._bcast_object = bcast_object
        self._rank = get_rank
        self._reset_callbacks: list[Callable[[], object]] = []
        # How far the saved copy has got. 0 until the first sync, so a newcomer's do not count.
        self._commits = 0

    def register_reset_callbacks(self, callbacks: Iterable[Callable[[], object]]) -> None:
        """They run in each new group, before `sync`, on the ranks that were in the one before."""
        self._reset_callbacks.extend(callbacks)

    def on_reset(self) -> None:
        self.reset()
        for callback in self._reset_callbacks:
            callback()

    def commit(self) -> None:
        """Saves the state, and then checks for ranks that come or go. All ranks call it."""
        self._record()
        self.check_host_updates()

    def check_host_updates(self) -> None:
        """Raises HostsUpdatedInterrupt on all ranks or on none, and only within `run`."""
        if not MEMBERSHIP.unfinished:
            return
        votes = [MEMBERSHIP.require_job().regroup_wanted(), self._commits]
        # A rank that had joined has missed commits, and here catches up with the count.
        wanted, self._commits = _reduce(votes, "halay.elastic.vote", Max)
        # One that is in join() cannot hear the outcome, so the change waits for it.
        if wanted and _reduce([1], "halay.elastic.voters", Sum) == [size()]:
            raise HostsUpdatedInterrupt(skip_sync=False)

    def save(self) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        """Gives all ranks the same state."""
        raise NotImplementedError

    def reset(self) -> None:
        """Runs in each new group, before the callbacks."""

    def _record(self) -> None:
        self.save()
        if self._commits:
            self._commits += 1


class ObjectState(State):
    """Each keyword becomes an attribute, which is saved by value."""

    def __init__(
        self,
        bcast_object: Callable[..., Any] = broadcast_object,
        get_rank: Callable[[], int] = rank,
        **kwargs: Any,
    ) -> None:
        super().__init__(bcast_object, get_rank)
        self._names = list(kwargs)
        self._assign(kwargs)
        # Not `save`, for which a subclass may not be ready.
        self._saved = self._snapshot()

    def save(self) -> None:
        self._saved = self._snapshot()

    def restore(self) -> None:
        self._assign(self._saved.recall(self._shared()))

    def sync(self) -> None:
        own = torch.tensor([self._commits], device="cpu")
        commits = allgather(own, "halay.elastic.commits").tolist()
        # Rank 0 is the oldest process, and has saved all that any commit() has returned from.
        root = commits.index(max(commits)) if self._syncs_from_any_rank() else 0
        self._sync_from(root)
        # Only now, so that if the root is lost meanwhile this rank still has a whole commit.
        self.save()
        self._commits = max(commits) + 1

    def _syncs_from_any_rank(self) -> bool:
        """What a program syncs itself comes from rank 0, and the rest must match it."""
        return type(self).sync is ObjectState.sync

    def _sync_from(self, root: int) -> None:
        if self._rank() == root:
            self._bcast_object(self._snapshot(), root)
        else:
            self._assign(self._bcast_object(None, root).recall(self._shared()))

    def _shared(self) -> dict[str, object]:
        return {}

    def _snapshot(self) -> Snapshot:
        return Snapshot({name: getattr(self, name) for name in self._names}, self._shared())

    def _assign(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)


class TorchState(ObjectState):
    """Values with a handler, or with a state dict, are restored in place. Others are replaced."""

    def __init__(self, model: Any = None, optimizer: Any = None, **kwargs: Any) -> None:
        self._handlers: dict[str, StateHandler] = {}
        values = {"model": model, "optimizer": optimizer} | kwargs
        super().__init__(broadcast_object, rank, **dict.fromkeys(values))
        self._assign(values)
        self._saved = self._snapshot()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_names", ()) and value is not getattr(self, name, None):
            if name in self._handlers:
                self._handlers[name].set_value(value)
            elif (handler := handler_for(value)) is not None:
                handler.save()
                self._handlers[name] = handler
        super().__setattr__(name, value)

    def save(self) -> None:
        # These can fail with a peer, which must not leave half a commit.
        for handler in self._handlers.values():
            if isinstance(handler, StateDictHandler):
                handler.prepare()
        for handler in self._handlers.values():
            handler.save()
        super().save()

    def restore(self) -> None:
        for handler in self._handlers.values():
            handler.restore()
        super().restore()

    def _syncs_from_any_rank(self) -> bool:
        ours = (type(handler).sync is StateDictHandler.sync for handler in self._handlers.values())
        return super()._syncs_from_any_rank() and all(ours)

    def _sync_from(self, root: int) -> None:
        for _, handler in sorted(self._handlers.items()):
            if root != 0 and isinstance(handler, StateDictHandler):
                handler.sync(root)
            else:
                handler.sync()
        super()._sync_from(root)

    def _shared(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self._handlers}

    def _assign(self, values: dict[str, Any]) -> None:
        # A snapshot may be from before the attribute had a handler.
        super()._assign({name: v for name, v in values.items() if name not in self._handlers})


def _reduce(values: list[int], name: str, op: int) -> list[int]:
    return allreduce_(torch.tensor(values, device="cpu"), name=name, op=op).tolist()
