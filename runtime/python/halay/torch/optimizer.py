"""DistributedOptimizer: any optimizer, stepping as one process would on all ranks' data."""

import contextlib
import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from halay.common.process_sets import ProcessSet, global_process_set
from halay.torch.collectives import allreduce, grouped_allreduce_
from halay.torch.compression import Compression
from halay.torch.gradients import Gradients, Settings
from halay.torch.operations import Adasum, Average, Sum, native_op

Closure = Callable[[], Any]


class _DistributedOptimizer(Optimizer):
    """Mixed into the wrapped optimizer's class. That one keeps all state, and takes the steps."""

    # What is set on the wrapper itself. Schedulers replace `step`.
    _OWN = frozenset(
        {"_inner", "_gradients", "_parameter_names", "_synchronized", "_skipping", "step"}
        | {"_scaled", "zero_grad", "backward_passes_per_step", "__class__"}
    )

    def _wrap(self, inner: Optimizer, names: dict[Tensor, str], settings: Settings) -> None:
        self._inner = inner
        self._parameter_names = names
        self._gradients = Gradients(inner, names, settings)
        self._synchronized = False
        self._scaled = False  # Whether a GradScaler has seen the combined gradients.
        self._skipping = False

    def __getattr__(self, name: str) -> Any:
        if name in self._OWN:
            raise AttributeError(name)
        # GradScaler has no hook before it reads the gradients, but it comes by here to find them.
        # On its own rank's gradients, it would skip a step that the other ranks take.
        if name == "param_groups" and _caller() == torch.GradScaler.__module__:
            if self.op == Adasum:
                self._gradients.overflow_together()
            elif self._needs_combining():
                self.synchronize()
            self._scaled = True
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._OWN:
            object.__setattr__(self, name, value)
        else:
            setattr(self._inner, name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._OWN:
            object.__delattr__(self, name)
        else:
            delattr(self._inner, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy, or a pickle, is of the plain optimizer."""
        return object.__new__, (type(self._inner),), self._inner.__getstate__()

    def state_dict(self) -> dict[str, Any]:
        return self._inner.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._inner.load_state_dict(state_dict)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._inner.add_param_group(param_group)

    @property
    def op(self) -> int:
        return self._gradients.settings.op

    @property
    def process_set(self) -> ProcessSet:
        return self._gradients.settings.process_set

    @property
    def gradient_predivide_factor(self) -> float:
        return self._gradients.settings.predivide

    @property
    def sparse_as_dense(self) -> bool:
        return self._gradients.settings.sparse_as_dense

    @property
    def backward_passes_per_step(self) -> int:
        return self._gradients.settings.passes

    @backward_passes_per_step.setter
    def backward_passes_per_step(self, passes: int) -> None:
        self._gradients.set_passes(_check_passes(passes))

    def set_backward_passes_per_step(self, passes: int) -> None:
        self.backward_passes_per_step = passes

    def synchronize(self) -> None:
        """Makes each `grad` the combined gradient, such as to clip it."""
        self._gradients.drop_unused_zeros()
        if self.op == Adasum:
            return
        # A second sum would count each gradient once for each rank.
        if self._needs_combining() or self.op != Sum:
            self._gradients.combine()
        self._synchronized = True

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """For a step that follows `synchronize`."""
        skipping, self._skipping = self._skipping, True
        try:
            yield
        finally:
            self._skipping = skipping

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if self._gradients.underway():
            raise AssertionError(
                "optimizer.zero_grad() was called after loss.backward(), while gradients travel. "
                "Call optimizer.step() or optimizer.synchronize() first."
            )
        self._synchronized = self._scaled = False
        self._gradients.drop_unused_zeros()
        self._inner.zero_grad(*args, **kwargs)

    def step(self, closure: Closure | None = None, **kwargs: Any) -> Any:
        self._gradients.drop_unused_zeros()
        try:
            if self.op == Adasum:
                return self._step_and_combine(closure, **kwargs)
            if closure is None:
                self._combine_for_step()
                return self._local_step(**kwargs)
            if self._gradients.underway():
                self.synchronize()
            return self._local_step(lambda: self._evaluate(closure), **kwargs)
        finally:
            self._synchronized = self._scaled = False

    def _local_step(self, *closure: Closure, **kwargs: Any) -> Any:
        return self._inner.step(*closure, **kwargs)

    def _needs_combining(self) -> bool:
        return not self._synchronized or self._gradients.outdated()

    def _combine_for_step(self) -> None:
        if self._needs_combining():
            self.synchronize()
        elif not self._skipping and not self._scaled:
            warnings.warn(
                "optimizer.step() called without optimizer.skip_synchronize() context after "
                "optimizer.synchronize(). That can cost a second exchange of the gradients.",
                stacklevel=3,
            )
            self.synchronize()

    def _evaluate(self, closure: Closure) -> Any:
        loss = closure()
        if self._needs_combining():
            self.synchronize()
        if not isinstance(self._inner, torch.optim.LBFGS) or not self._gradients.shared():
            return loss
        # A line search must take the same turns on every rank.
        name = f"{self._gradients.name()}.loss"
        own = torch.as_tensor(loss).detach()
        return allreduce(own, name=name, op=self.op, process_set=self.process_set)

    def _step_and_combine(self, closure: Closure | None, **kwargs: Any) -> Any:
        """Each rank steps by its own gradients, and Adasum combines the steps."""
        arguments = () if closure is None else (closure,)
        if not self._gradients.shared():
            return self._local_step(*arguments, **kwargs)
        values = [p.detach() for p in self._gradients.parameters() if p.requires_grad]
        starts = [value.clone() for value in values]
        loss = self._local_step(*arguments, **kwargs)
        # The steps take the parameters' place, so that one copy is enough.
        torch._foreach_sub_(values, starts)
        try:
            name = f"{self._gradients.name()}.steps"
            grouped_allreduce_(values, name=name, op=Adasum, process_set=self.process_set)
        except BaseException:
            torch._foreach_copy_(values, starts)
            raise
        torch._foreach_add_(values, starts)
        return loss


def _caller() -> str | None:
    """The module that called the function that calls this."""
    return sys._getframe(2).f_globals.get("__name__")


def _check_passes(passes: int) -> int:
    if passes < 1:
        raise ValueError(f"backward_passes_per_step must be > 0, not {passes}")
    return passes


def _name_parameters(
    optimizer: Optimizer, named_parameters: Iterable[tuple[str, Tensor]] | None
) -> dict[Tensor, str]:
    groups = [group["params"] for group in optimizer.param_groups]
    if named_parameters is None:
        return {
            parameter: f"allreduce.noname.{number}.{place}"
            for number, group in enumerate(groups)
            for place, parameter in enumerate(group)
        }
    pairs = list(named_parameters)
    if not all(isinstance(pair, tuple) for pair in pairs):
        raise ValueError(
            "named_parameters should be a sequence of tuples (name, parameter), "
            "as model.named_parameters() gives"
        )
    repeated = [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]
    if repeated:
        raise ValueError(
            f"names in named_parameters must be unique; found duplicates: {', '.join(repeated)}"
        )
    names = {parameter: name for name, parameter in pairs}
    missing = [list(p.shape) for group in groups for p in group if p not in names]
    if missing:
        raise ValueError(
            f"named_parameters was given, but {len(missing)} of the optimizer's parameters were "
            f"not named; the first has the shape {missing[0]}"
        )
    return names


def _check_groups(num_groups: int, groups: int | list[list[Tensor]] | None) -> None:
    """They would only say what to fuse, which the buckets settle."""
    if num_groups != 0:
        warnings.warn(
            "Parameter `num_groups` has been replaced by `groups`", DeprecationWarning, stacklevel=3
        )
    if groups is None or (isinstance(groups, int) and groups >= 0):
        return
    if not isinstance(groups, list):
        raise ValueError("groups should be a non-negative integer or a list of lists of tensors")
    members = [member for group in groups for member in group]
    if not all(isinstance(member, Tensor) for member in members):
        raise ValueError("groups must consist of torch.Tensor objects")
    if len(set(members)) < len(members):
        raise ValueError("a parameter can only appear once in groups")


def wrap(
    mixin: type[_DistributedOptimizer],
    optimizer: Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None,
    settings: Settings,
) -> Any:
    native_op(settings.op)
    _check_passes(settings.passes)
    if settings.predivide != 1 and settings.op != Average:
        raise ValueError("gradient_predivide_factor is not supported with op != Average")
    if not (settings.predivide > 0 and math.isfinite(settings.predivide)):
        raise ValueError(f"gradient_predivide_factor must be positive, not {settings.predivide}")
    if isinstance(optimizer, _DistributedOptimizer):
        optimizer = optimizer._inner
    names = _name_parameters(optimizer, named_parameters)
    bases = (mixin,) if type(optimizer) is Optimizer else (mixin, type(optimizer))
    wrapper: _DistributedOptimizer = object.__new__(type(type(optimizer).__name__, bases, {}))
    wrapper._wrap(optimizer, names, settings)
    return wrapper


def DistributedOptimizer(
    optimizer: Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Any = Compression.none,
    backward_passes_per_step: int = 1,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: int | list[list[Tensor]] | None = None,
    sparse_as_dense: bool = False,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Returns an instance of a subclass of the optimizer's class, which shares its state.

    Gradients lie in shared buckets, which leave while backward() still runs. To read or change
    them before step(), call synchronize().
    """
    _check_groups(num_groups, groups)
    settings = Settings(
        process_set,
        op,
        compression,
        backward_passes_per_step,
        gradient_predivide_factor,
        sparse_as_dense,
    )
    return wrap(_DistributedOptimizer, optimizer, named_parameters, settings)
