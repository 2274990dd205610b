"""Copies of Python objects whose tensors lie in host memory."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves


class Snapshot:
    """`shared` names objects that the value may refer to, and that are not copied with it."""

    def __init__(self, value: Any, shared: Mapping[str, object] | None = None) -> None:
        # deepcopy takes whatever its memo holds for the copy of an object.
        memo: dict[int, Any] = {id(t): _Parked(t) for t in tree_leaves(value) if type(t) is Tensor}
        memo |= {id(item): _Reference(name) for name, item in (shared or {}).items()}
        self._value = copy.deepcopy(value, memo)

    def recall(self, shared: Mapping[str, object] | None = None) -> Any:
        """A fresh copy, with each tensor on its kind of device again."""
        return copy.deepcopy(self._value, {id(_Reference): shared})


class _Parked:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach().to("cpu", copy=True)
        self.device = tensor.device.type  # Another rank has another GPU.
        self.requires_grad = tensor.requires_grad and tensor.is_leaf

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.tensor.to(self.device, copy=True).requires_grad_(self.requires_grad)


class _Reference:
    def __init__(self, name: str) -> None:
        self.name = name

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return memo[id(_Reference)][self.name]
