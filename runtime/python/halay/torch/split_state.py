"""An optimizer's state in shares: cutting it as it is loaded, and putting it together to save."""

import copy
import zlib
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, optim
from torch.optim import Optimizer

from halay.common.process_sets import ProcessSet
from halay.torch.functions import broadcast_object, broadcast_with_tensors, load_optimizer_state
from halay.torch.gradients import Gradients
from halay.torch.partition import Layout, Partition

# Exactly these classes: a subclass may measure whole tensors.
ELEMENTWISE = (
    *(optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam),
    *(optim.Adagrad, optim.Adadelta, optim.RMSprop, optim.Rprop, optim.ASGD),
)

State = dict[str, Any]  # Of one parameter.


class SplitState:
    """Keeps `optimizer.state` to this rank's share.

    It works through the optimizer's hooks, so that a program which still holds the plain optimizer
    cannot save a share by mistake.
    """

    def __init__(self, optimizer: Optimizer, gradients: Gradients) -> None:
        self._optimizer = optimizer
        self._gradients = gradients
        self.elementwise = type(optimizer) in ELEMENTWISE
        self.place, self.members = 0, 1
        self.partition = Partition(1)
        self.fingerprint = 0  # Of the partition's history.
        # All ranks' shares, in host memory, until the next step.
        self._whole: dict[Tensor, State] | None = {}
        self._whole_everywhere = True
        optimizer.register_state_dict_post_hook(self._complete, prepend=True)
        self._loading = optimizer.register_load_state_dict_pre_hook(self._reduce)
        vars(optimizer)["__getstate__"] = self._attributes_to_pickle
        self.follow_process_set()

    def follow_process_set(self) -> None:
        """Splits the state anew if the ranks have changed."""
        if self._seat() == (self.place, self.members):
            return
        if self._optimizer.state or self.partition.layouts:
            load_optimizer_state(self._optimizer, self._optimizer.state_dict())
        else:
            self._start_over()

    def load(self, state_dict: dict[str, Any]) -> None:
        # The program's own hooks must see the whole, and so come first.
        self._loading.remove()
        self._loading = self._optimizer.register_load_state_dict_pre_hook(self._reduce)
        self._optimizer.load_state_dict(state_dict)

    def begin_step(self, moving: list[Tensor]) -> None:
        self._whole, self._whole_everywhere = None, False
        new = [parameter for parameter in moving if parameter not in self.partition.layouts]
        if new:
            state = self._optimizer.state
            state.update(self._deal({p: state.pop(p, {}) for p in new}))

    def _whole_state(self) -> dict[Any, Any]:
        """What the plain optimizer's `state` would be."""
        if self.members == 1:
            return self._optimizer.state
        if self._whole is None:
            raise RuntimeError(
                "this rank has only its share of a ShardedOptimizer's state. After the last step, "
                "and before the ranks change, all ranks must call "
                "optimizer.consolidate_state_dict(), which gives rank 0 the whole"
            )
        layouts = self.partition.layouts
        rest = {key: entry for key, entry in self._optimizer.state.items() if key not in layouts}
        return self._whole | rest

    def gather(self, to: int | None) -> None:
        self.follow_process_set()
        if self.members == 1 or (to is None and self._whole_everywhere):
            return
        process_set = self._process_set
        if to is not None and broadcast_object(self._whole is not None, to, None, process_set):
            return
        receives = to in (None, process_set.ranks[self.place])
        parameters, layouts = self._gradients.parameters(), self.partition.layouts
        own = {
            number: self._optimizer.state[parameter]
            for number, parameter in enumerate(parameters)
            if parameter in layouts
            and self.place in layouts[parameter].spans
            and self._optimizer.state.get(parameter)
        }
        whole: dict[Tensor, State] = {}
        # One rank's at a time, so that a device never holds more than two shares.
        for owner, root in enumerate(process_set.ranks):
            share = broadcast_with_tensors(own, root, process_set)
            for number, state in share.items() if receives else ():
                parameter = parameters[number]
                _paste(whole.setdefault(parameter, {}), state, parameter, layouts[parameter], owner)
            del share
        if receives:
            self._whole, self._whole_everywhere = whole, to is None

    @property
    def _process_set(self) -> ProcessSet:
        return self._gradients.settings.process_set

    def _seat(self) -> tuple[int, int]:
        if not self._gradients.shared():
            return 0, 1
        return self._process_set.rank() or 0, len(self._process_set.ranks)

    def _start_over(self) -> None:
        self.place, self.members = self._seat()
        self.partition, self.fingerprint = Partition(self.members), 0
        self._whole, self._whole_everywhere = {}, True

    def _deal(self, states: dict[Tensor, State]) -> dict[Tensor, State]:
        """Adds the parameters to the partition, and returns copies of this rank's share."""
        numbered = [(n, p) for n, p in enumerate(self._gradients.parameters()) if p in states]
        parameters = [parameter for _, parameter in numbered]
        self.partition.add(parameters, lambda p: self.elementwise and _may_cut(p, states[p]))
        layouts = self.partition.layouts
        news = [(number, layouts[p], sorted(map(str, states[p]))) for number, p in numbered]
        self.fingerprint = zlib.crc32(ascii(news).encode(), self.fingerprint)
        return {
            parameter: _cut(states[parameter], layouts[parameter], self.place)
            for parameter in parameters
            if states[parameter] and self.place in layouts[parameter].spans
        }

    def _keys(self, state_dict: dict[str, Any]) -> dict[Tensor, Any] | None:
        """What stands for each parameter in a state dict. None if the groups do not match."""
        ours = [group["params"] for group in self._optimizer.param_groups]
        theirs = [group["params"] for group in state_dict["param_groups"]]
        if list(map(len, ours)) != list(map(len, theirs)):
            return None
        pairs = zip(ours, theirs, strict=True)
        return {p: key for group, keys in pairs for p, key in zip(group, keys, strict=True)}

    def _complete(self, _: Optimizer, state_dict: dict[str, Any]) -> None:
        keys = self._keys(state_dict) or {}
        state_dict["state"] = {keys.get(p, p): state for p, state in self._whole_state().items()}

    def _attributes_to_pickle(self) -> dict[str, Any]:
        attributes = type(self._optimizer).__getstate__(self._optimizer)
        return attributes | {"state": defaultdict(dict, self._whole_state())}

    def _reduce(self, _: Optimizer, state_dict: dict[str, Any]) -> None:
        keys = self._keys(state_dict)
        if keys is None:
            return  # The optimizer refuses it.
        self._start_over()
        if self.members == 1:
            return
        rest = dict(state_dict["state"])
        states = {parameter: rest.pop(key) for parameter, key in keys.items() if rest.get(key)}
        self._whole = {
            parameter: {name: _on_host(value) for name, value in state.items()}
            for parameter, state in states.items()
        }
        state_dict["state"] = rest | {keys[p]: share for p, share in self._deal(states).items()}


def _per_element(value: object) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0


def _on_host(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value


def _may_cut(parameter: Tensor, state: State) -> bool:
    tensors = [*filter(_per_element, state.values())]
    tensors += [] if parameter.grad is None else [parameter.grad]
    return all(t.layout == torch.strided and t.shape == parameter.shape for t in tensors)


def _cut(state: State, layout: Layout, owner: int) -> State:
    return {
        name: layout.part(value, owner).clone() if _per_element(value) else copy.deepcopy(value)
        for name, value in state.items()
    }


def _paste(whole: State, share: State, parameter: Tensor, layout: Layout, owner: int) -> None:
    for name, value in share.items():
        if layout.order is not None and _per_element(value):
            if name not in whole:
                whole[name] = layout.allocate(parameter.shape, value.dtype)
            layout.part(whole[name], owner).copy_(value)
        elif isinstance(value, Tensor):
            whole[name] = value.to("cpu", copy=True)
        else:
            whole[name] = copy.deepcopy(value)
