"""How a TorchState saves, restores and shares the objects that it must change in place."""

from collections.abc import Iterable
from typing import Any

import torch

from halay.torch.basics import rank
from halay.torch.elastic.sampler import ElasticSampler
from halay.torch.elastic.snapshot import Snapshot
from halay.torch.functions import (
    broadcast_with_tensors,
    load_optimizer_state,
    named_optimizer_state,
)


class StateHandler:
    def __init__(self, value: Any) -> None:
        self.value = value

    def save(self) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        """Gives all ranks the value of rank 0."""
        raise NotImplementedError

    def set_value(self, value: Any) -> None:
        self.value = value
        self.save()


class StateDictHandler(StateHandler):
    """For anything with state_dict() and load_state_dict()."""

    def save(self) -> None:
        self.prepare()
        self._saved = Snapshot(self.value.state_dict())

    def restore(self) -> None:
        self._load(self._saved.recall())

    def sync(self, root_rank: int = 0) -> None:
        self.prepare()
        own = self._for_others() if rank() == root_rank else None
        # The root loads it too, for what depends on the number of ranks.
        self._load(broadcast_with_tensors(own, root_rank))

    def prepare(self) -> None:
        """Whatever state_dict() needs from the other ranks."""

    def _for_others(self) -> Any:
        return self.value.state_dict()

    def _load(self, state_dict: dict[str, Any]) -> None:
        self.value.load_state_dict(state_dict)


class ModelStateHandler(StateDictHandler):
    pass


class SamplerStateHandler(StateDictHandler):
    pass


class OptimizerStateHandler(StateDictHandler):
    def prepare(self) -> None:
        # A share would die with its rank.
        if hasattr(self.value, "consolidate_state_dict"):
            self.value.consolidate_state_dict(to=None)

    def _for_others(self) -> Any:
        return named_optimizer_state(self.value)

    def _load(self, state_dict: dict[str, Any]) -> None:
        load_optimizer_state(self.value, state_dict)


Entry = tuple[type, type[StateHandler]]

_registry: list[Entry] = [
    (torch.nn.Module, ModelStateHandler),
    (torch.optim.Optimizer, OptimizerStateHandler),
    (ElasticSampler, SamplerStateHandler),
]


def get_handler_registry() -> list[Entry]:
    """Pairs of a class and its handler. The first that fits counts."""
    return _registry


def set_handler_registry(registry: Iterable[Entry]) -> None:
    global _registry
    _registry = list(registry)


def handler_for(value: object) -> StateHandler | None:
    for kind, handler in _registry:
        if isinstance(value, kind):
            return handler(value)
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return StateDictHandler(value)
    return None
