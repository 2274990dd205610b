"""ShardedOptimizer: a DistributedOptimizer whose ranks each keep and step a share of the state."""

import contextlib
import inspect
import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from halay.common.membership import MEMBERSHIP
from halay.common.process_sets import ProcessSet, global_process_set, id_of
from halay.torch.compression import Compression
from halay.torch.gradients import Settings
from halay.torch.operations import BROADCAST, Adasum, Average, start, synchronize
from halay.torch.optimizer import Closure, _DistributedOptimizer, wrap
from halay.torch.split_state import SplitState

_SPLIT: weakref.WeakSet[Optimizer] = weakref.WeakSet()


class _ShardedOptimizer(_DistributedOptimizer):
    _OWN = _DistributedOptimizer._OWN | {"_split", "_guard"}

    def _wrap(self, inner: Optimizer, names: dict[Tensor, str], settings: Settings) -> None:
        _check_splittable(inner)
        super()._wrap(inner, names, settings)
        self._split = SplitState(inner, self._gradients)
        self._guard = inner.register_step_pre_hook(_refuse_plain_step)
        _SPLIT.add(inner)
        MEMBERSHIP.forbid_join.add(self)
        # The hooks on `inner` keep the gradients' exchange alive, which must end with the wrapper.
        ending = weakref.finalize(self, self._gradients.detach, False)
        ending.atexit = False  # type: ignore[misc]  # It would wait for buckets in flight.

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._split.load(state_dict)

    def consolidate_state_dict(self, to: int | None = 0) -> None:
        """All ranks call it. Until the next step, rank `to`, or with None each, has the whole."""
        self._split.gather(to)

    def _local_step(self, *closure: Closure, **kwargs: Any) -> Any:
        with torch.enable_grad():
            loss = closure[0]() if closure else None
        self._split.follow_process_set()
        self._guard.remove()
        try:
            if self._split.members == 1:
                self._inner.step(**kwargs)
            else:
                # The program's hooks run around all of it, and so see whole parameters.
                Optimizer.profile_hook_step(self._step_share)(self._inner, **kwargs)
        finally:
            self._guard = self._inner.register_step_pre_hook(_refuse_plain_step)
        return loss

    def _step_share(self, inner: Optimizer, **kwargs: Any) -> None:
        parameters = self._gradients.parameters()
        moving = [parameter for parameter in parameters if parameter.grad is not None]
        self._split.begin_step(moving)
        selection = zlib.crc32(bytes(parameter.grad is not None for parameter in parameters))
        self._agree(selection)
        with self._only_share(moving):
            inner.step(**kwargs)
        self._spread(moving, selection)

    def _agree(self, selection: int) -> None:
        """Or shares would be missed, or stepped twice, in silence."""
        statements = [
            f"the optimizer's state in split {self._split.fingerprint:08x} (all ranks load a state "
            "dict, or else call broadcast_optimizer_state)",
            f"gradients for the selection {selection:08x} of the parameters",
        ]
        if not self._split.elementwise:
            # One that learns a group's option from all of its tensors gives itself away here.
            statements += [
                f"{name!a} = {value} in group {number} of a ShardedOptimizer"
                for number, group in enumerate(self._inner.param_groups)
                for name, value in sorted(group.items())
                if isinstance(value, int | float)
            ]
        name = f"{self._gradients.name()}.shares"
        MEMBERSHIP.require_job().agree(name, id_of(self.process_set), statements)

    @contextlib.contextmanager
    def _only_share(self, moving: list[Tensor]) -> Iterator[None]:
        """Meanwhile views stand in for the cut parameters, and other ranks' have no gradient."""
        inner, place = self._inner, self._split.place
        with contextlib.ExitStack() as undo:

            def replace(owner: object, name: str, value: object) -> None:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

            views = {}
            for parameter in moving:
                layout = self._split.partition.layouts[parameter]
                if not layout.holds_views_of(parameter):
                    raise ValueError("a ShardedOptimizer's parameter has changed its memory format")
                if place not in layout.spans:
                    replace(parameter, "grad", None)
                elif layout.order is not None and parameter.grad is not None:
                    views[parameter] = view = layout.part(parameter.detach(), place)
                    view.grad = layout.part(parameter.grad.detach().to_dense(), place)
                    inner.state[view] = inner.state[parameter]
                    undo.callback(inner.state.pop, view)
            for group in inner.param_groups:
                undo.callback(group.__setitem__, "params", group["params"])
                group["params"] = [views.get(p, p) for p in group["params"]]
            replace(inner, "_optimizer_step_pre_hooks", {})
            replace(inner, "_optimizer_step_post_hooks", {})
            yield

    def _spread(self, moving: list[Tensor], selection: int) -> None:
        parts = defaultdict(list)
        for parameter in moving:
            layout = self._split.partition.layouts[parameter]
            for owner in layout.spans:
                parts[self.process_set.ranks[owner]].append(layout.part(parameter.detach(), owner))
        # A name for each selection, so that one which recurs is not negotiated again.
        name = f"{self._gradients.name()}.values{selection:08x}"
        handles = [
            start(BROADCAST, values, f"{name}.{root}", self.process_set, in_place=True, root=root)
            for root, values in parts.items()
        ]
        for handle in handles:
            synchronize(handle)
        torch.autograd.graph.increment_version(moving)


def _refuse_plain_step(*_: object) -> None:
    raise RuntimeError("this optimizer's state is split; only its ShardedOptimizer can step it")


def _check_splittable(optimizer: Optimizer) -> None:
    if optimizer in _SPLIT:
        raise ValueError("this optimizer has a ShardedOptimizer already")
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    needs_closure = closure is not None and closure.default is closure.empty
    if needs_closure or isinstance(optimizer, torch.optim.LBFGS):
        raise ValueError(
            f"{type(optimizer).__name__} cannot be sharded, since its step looks at all parameters "
            "together; use DistributedOptimizer"
        )


def ShardedOptimizer(
    optimizer: Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Any = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    *,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Like DistributedOptimizer, but each of N ranks keeps 1/N of the optimizer's state.

    To save it, all ranks call consolidate_state_dict(), and then rank 0 calls state_dict().
    """
    if op == Adasum:
        raise ValueError("Adasum needs each rank's whole step; use DistributedOptimizer")
    settings = Settings(
        process_set,
        op,
        compression,
        backward_passes_per_step,
        gradient_predivide_factor,
        sparse_as_dense,
    )
    return wrap(_ShardedOptimizer, optimizer, named_parameters, settings)
