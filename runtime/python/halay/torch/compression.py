"""Compressors. Any object with `compress` and `decompress` is one."""

from typing import Any

import torch
from torch import Tensor


class Compressor:
    @staticmethod
    def compress(tensor: Tensor) -> tuple[Tensor, Any]:
        """Returns what travels, and what `decompress` needs besides."""
        raise NotImplementedError

    @staticmethod
    def decompress(tensor: Tensor, ctx: Any) -> Tensor:
        raise NotImplementedError


class NoneCompressor(Compressor):
    @staticmethod
    def compress(tensor: Tensor) -> tuple[Tensor, Any]:
        return tensor, None

    @staticmethod
    def decompress(tensor: Tensor, ctx: Any) -> Tensor:
        return tensor


class FP16Compressor(Compressor):
    @staticmethod
    def compress(tensor: Tensor) -> tuple[Tensor, Any]:
        return (tensor.half() if tensor.is_floating_point() else tensor), tensor.dtype

    @staticmethod
    def decompress(tensor: Tensor, ctx: Any) -> Tensor:
        return tensor.to(ctx) if ctx.is_floating_point else tensor


class BF16Compressor(FP16Compressor):
    @staticmethod
    def compress(tensor: Tensor) -> tuple[Tensor, Any]:
        return (tensor.to(torch.bfloat16) if tensor.is_floating_point() else tensor), tensor.dtype


class Compression:
    none = NoneCompressor
    fp16 = FP16Compressor
    bf16 = BF16Compressor


def built_in(compression: Any) -> int | None:
    """Its number in libhalay, which scales values before it rounds them. None for a user's own."""
    for number, known in enumerate((NoneCompressor, FP16Compressor, BF16Compressor)):
        if compression is known or type(compression) is known:
            return number
    return None
