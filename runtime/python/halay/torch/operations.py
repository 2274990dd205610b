"""Starting a collective, and running one as a node of autograd's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import _halay
import torch
from torch import Tensor

from halay.common.membership import MEMBERSHIP
from halay.common.process_sets import ProcessSet, global_process_set, id_of

# The numbers of runtime/collective.h.
ALLREDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, ALL_TO_ALL = 0, 1, 3, 5, 6

# Horovod's numbers, and libhalay's for them.
Average, Sum, Adasum, Min, Max, Product = range(6)
_NATIVE_OPS = {Average: 1, Sum: 0, Adasum: 5, Min: 2, Max: 3, Product: 4}


def native_op(op: int) -> int:
    if op not in _NATIVE_OPS:
        raise ValueError(f"op must be Average, Sum, Adasum, Min, Max or Product, not {op!r}")
    return _NATIVE_OPS[op]


def start(
    kind: int,
    tensors: Tensor | list[Tensor],
    name: str | None,
    process_set: ProcessSet,
    in_place: bool = False,
    op: int = Sum,
    prescale: float = 1.0,
    postscale: float = 1.0,
    compression: int = 0,
    root: int = 0,
    splits: Sequence[int] = (),
    differentiable: bool = False,
) -> int:
    """Returns a handle. A list is a group."""
    return (MEMBERSHIP.job or MEMBERSHIP.require_job()).start(
        kind,
        tensors,
        name or "",
        0 if process_set is global_process_set else id_of(process_set),
        in_place,
        native_op(op),
        prescale,
        postscale,
        compression,
        root,
        splits,
        differentiable,
    )


def poll(handle: int) -> bool:
    """Whether `synchronize` would return at once."""
    if MEMBERSHIP.last_job is None:
        raise ValueError(f"handle {handle} is unknown")
    return MEMBERSHIP.last_job.poll(handle)


def synchronize(handle: int) -> Any:
    """Waits for the result. None if the handle is unknown or has been used."""
    job = MEMBERSHIP.last_job
    return None if job is None else job.wait(handle)


def run(
    kind: int,
    tensors: Tensor | list[Tensor],
    name: str | None,
    process_set: ProcessSet,
    **settings: Any,
) -> Any:
    """Like `start` and `synchronize`, with a differentiable result."""
    inputs = tensors if isinstance(tensors, list) else [tensors]
    if not torch.is_grad_enabled() or not any(
        _has_gradient(tensor) and tensor.requires_grad for tensor in inputs
    ):
        return synchronize(start(kind, tensors, name, process_set, **settings))

    def compute(leaves: list[Tensor]) -> Sequence[Tensor]:
        given = leaves if inputs is tensors else leaves[0]
        handle = start(kind, given, name, process_set, differentiable=True, **settings)
        result = synchronize(handle)
        return [result] if isinstance(result, Tensor) else result

    # Horovod's conventions, as multiples of the gradient of the sum of all ranks' losses.
    members = process_set.size() or 1
    scale = {ALL_GATHER: 1 / members, BROADCAST: 1 / members, REDUCE_SCATTER: members}.get(kind, 1)
    results = _Collective.apply(compute, scale, *inputs)  # type: ignore[no-untyped-call]
    if inputs is tensors:
        return list(results)
    return results if kind == ALL_TO_ALL else results[0]


def _has_gradient(tensor: object) -> bool:
    return isinstance(tensor, Tensor) and tensor.is_floating_point() and not tensor.is_sparse


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, compute: Callable[[list[Tensor]], Sequence[Tensor]], scale: float, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        # All that can, so that the ranks run the same backward pass whichever of them need it.
        results = compute(
            [tensor.detach().requires_grad_(_has_gradient(tensor)) for tensor in inputs]
        )
        ctx.places = [place for place, result in enumerate(results) if result.requires_grad]
        ctx.adjoint = _halay.Adjoint(results[ctx.places[0]])
        ctx.scale = scale
        outputs = tuple(result.detach() for result in results)
        ctx.mark_non_differentiable(*(output for output in outputs if not _has_gradient(output)))
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        returned: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        sums = ctx.adjoint([gradients[place] for place in ctx.places])
        for place, gradient in zip(ctx.places, sums, strict=True):
            returned[2 + place] = gradient if ctx.scale == 1 else gradient * ctx.scale
        return tuple(returned)
