"""Which rank steps which elements of which parameter. Every rank works out the same answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# Cuts fall on multiples of so many elements, which keeps vector loads aligned.
ALIGNMENT = 16


@dataclass(frozen=True)
class Layout:
    """`spans` has a range of elements for each owner, by its place in the process set."""

    spans: dict[int, slice]
    # The dimensions from outermost to innermost in memory. None if one rank has the whole tensor.
    order: tuple[int, ...] | None = None

    def part(self, tensor: Tensor, owner: int) -> Tensor:
        """Of any tensor with the parameter's shape. A view if it has its strides too."""
        if self.order is None:
            return tensor
        return tensor.permute(self.order).reshape(-1)[self.spans[owner]]

    def holds_views_of(self, tensor: Tensor) -> bool:
        return self.order is None or tensor.permute(self.order).is_contiguous()

    def allocate(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        """In host memory, and such that its parts are views."""
        order = self.order or tuple(range(len(shape)))
        return torch.empty_permuted(shape, order, dtype=dtype, device="cpu")


class Partition:
    """Parameters are added when they first need state, so idle ones upset no balance."""

    def __init__(self, members: int) -> None:
        self.layouts: dict[Tensor, Layout] = {}
        self._loads = [0] * members

    def add(self, parameters: Sequence[Tensor], may_cut: Callable[[Tensor], bool]) -> None:
        cut: list[Tensor] = []
        whole: list[Tensor] = []
        for parameter in parameters:
            dense = parameter.permute(_memory_order(parameter)).is_contiguous()
            large = parameter.numel() > ALIGNMENT
            (cut if dense and large and may_cut(parameter) else whole).append(parameter)
        for parameter in sorted(whole, key=Tensor.numel, reverse=True):
            owner = self._loads.index(min(self._loads))
            self._record(parameter, {owner: slice(0, parameter.numel())})
        self._pour(cut)

    def _pour(self, parameters: Sequence[Tensor]) -> None:
        """Fills one rank after another, so that few tensors are cut."""
        level = -(-(sum(self._loads) + sum(map(Tensor.numel, parameters))) // len(self._loads))
        owner = 0
        for parameter in parameters:
            spans, start = {}, 0
            while start < parameter.numel():
                room = level - self._loads[owner]
                if room > 0:
                    stop = min(start - (-room // ALIGNMENT) * ALIGNMENT, parameter.numel())
                    spans[owner], start = slice(start, stop), stop
                if start < parameter.numel():
                    owner += 1
            self._record(parameter, spans)

    def _record(self, parameter: Tensor, spans: dict[int, slice]) -> None:
        self.layouts[parameter] = Layout(
            spans, _memory_order(parameter) if len(spans) > 1 else None
        )
        for owner, span in spans.items():
            self._loads[owner] += span.stop - span.start


def _memory_order(tensor: Tensor) -> tuple[int, ...]:
    return tuple(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
