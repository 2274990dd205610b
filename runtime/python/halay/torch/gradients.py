"""Combines the ranks' gradients of one optimizer's parameters, in place."""

import os
import warnings
import zlib
from dataclasses import dataclass
from typing import Any

import _halay
import torch
from torch import Tensor

from halay.common.membership import MEMBERSHIP
from halay.common.process_sets import ProcessSet, id_of
from halay.torch.collectives import allreduce_, allreduce_async
from halay.torch.compression import built_in
from halay.torch.operations import Adasum, Max, native_op, synchronize


@dataclass
class Settings:
    process_set: ProcessSet
    op: int
    compression: Any
    passes: int
    predivide: float
    sparse_as_dense: bool


class Gradients:
    """Follows the process from one job or group to the next."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, names: dict[Tensor, str], settings: Settings
    ) -> None:
        self.settings = settings
        self._optimizer = optimizer
        self._names = names
        self._places = {parameter: place for place, parameter in enumerate(names)}
        self._parameters: list[Tensor] = []
        self._fingerprint: int | None = None
        self._name: str | None = None
        self._exchange: _halay.Exchange | None = None
        self._rounds = 0
        self._warned = False
        # For a user's compressor, where no exchange watches the backward pass.
        self._hooked: set[Tensor] = set()
        self._accumulated: set[int] = set()
        self._placeholders: dict[Tensor, Tensor] = {}
        MEMBERSHIP.attachments.add(self)
        # A newcomer has made fewer optimizers than the others, so elastic jobs name them by use.
        if self.shared() and not MEMBERSHIP.require_job().elastic():
            self.name()
            lazy = any(map(torch.nn.parameter.is_lazy, self.parameters()))
            if settings.op != Adasum and not lazy:
                self._attach()

    def shared(self) -> bool:
        """Whether this rank has any other to share them with."""
        process_set = self.settings.process_set
        MEMBERSHIP.require_topology()
        if process_set.process_set_id is None:
            id_of(process_set)
        return len(process_set.ranks) > 1 and bool(process_set.included())

    def name(self) -> str:
        if self._name is None:
            number = id_of(self.settings.process_set)
            self._name = f"halay.optimizer{MEMBERSHIP.optimizers_named[number]}"
            MEMBERSHIP.optimizers_named[number] += 1
        return self._name

    def parameters(self) -> list[Tensor]:
        """In the order of their names, since an optimizer's may come from a set."""
        groups = self._optimizer.param_groups
        present = dict.fromkeys(parameter for group in groups for parameter in group["params"])
        if present.keys() != set(self._parameters):
            last = len(self._places)
            self._parameters = sorted(present, key=lambda tensor: self._places.get(tensor, last))
            self._fingerprint = None
        return self._parameters

    def underway(self) -> bool:
        """Whether a backward pass has begun a round that `combine` has not ended."""
        return self._exchange is not None and self._exchange.underway()

    def outdated(self) -> bool:
        """Whether they may have changed since `combine`, as after a step that was skipped."""
        if self._exchange is not None:
            return self._exchange.underway()
        if not self.shared():
            return False
        return self._name is None or not self._hooked or bool(self._accumulated)

    def fill_with_zeros(self, parameters: list[Tensor]) -> None:
        """They count as no gradient, unless something is added to them."""
        for parameter in parameters:
            parameter.grad = self._placeholders[parameter] = torch.zeros_like(parameter)

    def drop_unused_zeros(self) -> None:
        while self._placeholders:
            parameter, zeros = self._placeholders.popitem()
            if parameter.grad is zeros and zeros._version == 0:
                parameter.grad = None

    def overflow_together(self) -> None:
        """For Adasum, which combines none: a GradScaler must skip a step on all ranks or none."""
        if not self.shared():
            return
        dense = [p.grad for p in self.parameters() if p.grad is not None and not p.grad.is_sparse]
        overflow = torch.tensor(not all(each.isfinite().all() for each in dense), device="cpu")
        name, process_set = f"{self.name()}.overflow", self.settings.process_set
        if allreduce_(overflow, name=name, op=Max, process_set=process_set) and dense:
            dense[0].fill_(torch.inf)

    def set_passes(self, passes: int) -> None:
        self.settings.passes = passes
        if self._exchange is not None:
            self._exchange.set_passes(passes)

    def combine(self) -> None:
        if not self.shared():
            return
        self._rounds += 1
        MEMBERSHIP.require_job().report(self._rounds)
        parameters = self.parameters()
        exchange = self._exchange or self._attach()
        if exchange is None:
            self._combine_compressed(parameters)
            return
        if self._fingerprint is None:
            listing = [(self._names.get(p), p.dtype, p.shape) for p in parameters]
            self._fingerprint = zlib.crc32(ascii(listing).encode())
        exchange.finish(parameters, self._fingerprint)
        if not self._warned and exchange.edits_gradients():
            self._warned = True
            warnings.warn(
                "gradients were changed between backward() and step(), before they were combined. "
                "Each rank's own were changed, and they no longer travel during backward(). "
                "To clip the combined gradients, call optimizer.synchronize() first.",
                stacklevel=2,
            )

    def detach(self, regrouping: bool) -> None:
        if regrouping:
            # They are half summed, in buckets to which a lost rank may still write.
            for parameter in self.parameters():
                parameter.grad = None
        self._exchange = self._name = None

    def disown_after_fork(self) -> None:
        """The buckets are shared with the parent."""
        if self._exchange is not None:
            for parameter in self._parameters:
                parameter.grad = None

    def _attach(self) -> _halay.Exchange | None:
        settings = self.settings
        compression = built_in(settings.compression)
        if compression is None:
            return None
        # Only one exchange can hook a parameter. An older one comes back if it is used again.
        own = set(self.parameters())
        for other in list(MEMBERSHIP.attachments):
            if isinstance(other, Gradients) and not own.isdisjoint(other._parameters):
                other._exchange = None
        self._exchange = _halay.Exchange(
            MEMBERSHIP.require_job(),
            self.name(),
            self._parameters,
            id_of(settings.process_set),
            native_op(settings.op),
            settings.passes,
            compression,
            settings.predivide,
            settings.sparse_as_dense,
        )
        return self._exchange

    @torch.no_grad()
    def _combine_compressed(self, parameters: list[Tensor]) -> None:
        """A user's compressor works on whole gradients, and so outside the buckets."""
        settings = self.settings
        accumulated = self._accumulated  # The hooks must not keep the optimizer alive.
        accumulated.clear()
        for parameter in parameters:
            if parameter.requires_grad and parameter not in self._hooked:
                self._hooked.add(parameter)
                parameter.register_post_accumulate_grad_hook(lambda p: accumulated.add(id(p)))
        exist = torch.tensor([p.grad is not None for p in parameters], device="cpu")
        allreduce_(exist, name=f"{self.name()}.census", op=Max, process_set=settings.process_set)
        flights = []
        for place, parameter in enumerate(parameters):
            if not exist[place]:
                continue
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            packed, context = settings.compression.compress(gradient.to_dense())
            handle = allreduce_async(
                packed,
                name=f"{self.name()}.gradient{place}",
                op=settings.op,
                prescale_factor=1 / settings.predivide,
                postscale_factor=settings.predivide,
                process_set=settings.process_set,
            )
            flights.append((parameter, handle, context))
        for parameter, handle, context in flights:
            parameter.grad = settings.compression.decompress(synchronize(handle), context)


def _disown_all() -> None:
    for attachment in list(MEMBERSHIP.attachments):
        if isinstance(attachment, Gradients):
            attachment.disown_after_fork()


os.register_at_fork(after_in_child=_disown_all)
