"""Batch normalization by the statistics of all ranks' batches together."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.modules.batchnorm import _BatchNorm

from halay.torch.basics import rank, size
from halay.torch.collectives import allreduce_
from halay.torch.operations import Sum

# Of the gradients of input, weight and bias.
_SUMS_ONLY = (False, True, True)


class SyncBatchNorm(_BatchNorm):
    """Takes (N, C, ...), where all but C may differ between the ranks, and N may be 0.

    The gradients of `weight` and `bias` are this rank's own, for the optimizer to combine.
    """

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")

    def forward(self, input: Tensor) -> Tensor:
        if (not self.training and self.running_mean is not None) or size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        count, mean, variance, differentiated = _measure(input)
        if count == 1:
            raise ValueError(
                "Expected more than 1 value per channel when training, got 1 on all ranks together"
            )
        if self.training and self.track_running_stats:
            self._track(count, mean, variance)
        # A rank whose input needs no gradient must still add to the sums of those whose input does.
        anchor = input.new_empty(0).requires_grad_(differentiated)
        output: Tensor = _Normalize.apply(  # type: ignore[no-untyped-call]
            input, self.weight, self.bias, anchor, mean, variance, count, self.eps
        )
        return output

    def _track(self, count: int, mean: Tensor, variance: Tensor) -> None:
        factor = self.momentum or 0.0
        if self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                factor = 1 / int(self.num_batches_tracked)
        if count == 0:
            return
        unbiased = variance * (count / (count - 1))
        for running, latest in ((self.running_mean, mean), (self.running_var, unbiased)):
            if running is not None:
                # Unversioned, as in BatchNorm: an earlier pass in eval mode may have saved it.
                running.data.copy_(running.to(latest.dtype).lerp(latest, factor))


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _measure(input: Tensor) -> tuple[int, Tensor, Tensor, bool]:
    """All ranks' values per channel, their mean and variance, and if any needs a gradient."""
    channels = input.shape[1]
    wide = _widen(input.detach())
    # A row for each rank. Unlike an allgather, the sum of such tables goes on if a rank has joined.
    table = input.new_zeros((size(), 2 + 2 * channels), dtype=torch.float64)
    own = table[rank()]
    own[0] = input.numel() // channels
    own[1] = input.requires_grad and torch.is_grad_enabled()
    if input.numel() > 0:
        own[2:] = torch.cat(torch.batch_norm_update_stats(wide, None, None, 0.0))
    allreduce_(table, op=Sum)

    count, differentiated = table[:, :2].sum(0).tolist()
    shares = table[:, :1] / max(count, 1)
    means, variances = table[:, 2:].chunk(2, dim=1)
    mean = (shares * means).sum(0)
    # Squares of deviations only. The mean square less the squared mean would cancel.
    variance = (shares * (variances + (means - mean).square())).sum(0)
    return int(count), mean.to(wide.dtype), variance.to(wide.dtype), differentiated > 0


def _apply(
    input: Tensor, mean: Tensor, variance: Tensor, eps: float, weight: Tensor, bias: Tensor
) -> Tensor:
    return torch.nn.functional.batch_norm(input, mean, variance, weight, bias, eps=eps)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        anchor: Tensor,
        mean: Tensor,
        variance: Tensor,
        count: int,
        eps: float,
    ) -> Tensor:
        weight = torch.ones_like(mean) if weight is None else weight.to(mean.dtype)
        bias = torch.zeros_like(mean) if bias is None else bias.to(mean.dtype)
        ctx.save_for_backward(input, weight, mean, variance)
        ctx.count, ctx.eps, ctx.differentiated = count, eps, anchor.requires_grad
        return _apply(_widen(input), mean, variance, eps, weight, bias).to(input.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight, mean, variance = ctx.saved_tensors
        input, gradient = _widen(input), _widen(gradient)
        inverse = (variance + ctx.eps).rsqrt()
        if input.numel() == 0:
            of_weight, of_bias = torch.zeros_like(mean), torch.zeros_like(mean)
        else:
            _, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
                gradient, input, weight, None, None, mean, inverse, True, ctx.eps, _SUMS_ONLY
            )
        of_input = None
        if ctx.differentiated:
            scale = weight * inverse
            sums = allreduce_(torch.stack([of_weight, of_bias]), op=Sum)
            # What reaches the input through the statistics is affine in the normalized input.
            slope, offset = sums * (-scale / max(ctx.count, 1))
            of_input = _apply(input, mean, variance, ctx.eps, slope, offset)
            of_input.addcmul_(gradient, scale.view(-1, *[1] * (input.dim() - 2)))
        results = (of_input, of_weight, of_bias, *[None] * 5)
        wanted = zip(results, ctx.needs_input_grad, strict=True)
        return tuple(result if needed else None for result, needed in wanted)
