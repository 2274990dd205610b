"""The collectives, with Horovod's names and order of arguments.

A name that ends in `_` works in place, and one with `_async` returns a handle for `synchronize`.
The others are differentiable. Ranks match named calls in any order, and unnamed ones by their
order within the process set.
"""

import functools
import operator
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from torch import Tensor

from halay.common.membership import MEMBERSHIP
from halay.common.process_sets import ProcessSet, global_process_set, id_of
from halay.torch.compression import Compression, built_in
from halay.torch.operations import (
    ALL_GATHER,
    ALL_TO_ALL,
    ALLREDUCE,
    BROADCAST,
    REDUCE_SCATTER,
    Average,
    Sum,
    run,
    start,
    synchronize,
)


def _choose_op(average: bool | None, op: int | None) -> int:
    if average is None:
        return Average if op is None else op
    if op is not None:
        raise ValueError("The op parameter supersedes average. Please provide only one of them.")
    warnings.warn(
        "Parameter `average` has been replaced with `op`", DeprecationWarning, stacklevel=3
    )
    return Average if average else Sum


def _reduce(
    kind: int,
    tensors: Tensor | list[Tensor],
    name: str | None,
    process_set: ProcessSet,
    compression: Any,
    op: int,
    prescale: float,
    postscale: float,
) -> Any:
    number = built_in(compression)
    reduce = functools.partial(run, op=op, prescale=prescale, postscale=postscale)
    if number is not None:
        return reduce(kind, tensors, name, process_set, compression=number)
    if not isinstance(tensors, list):
        packed, context = compression.compress(tensors)
        return compression.decompress(reduce(kind, packed, name, process_set), context)
    pairs = [compression.compress(tensor) for tensor in tensors]
    results = reduce(kind, [packed for packed, _ in pairs], name, process_set)
    return [
        compression.decompress(result, context)
        for result, (_, context) in zip(results, pairs, strict=True)
    ]


def check_root(root_rank: int, process_set: ProcessSet) -> int:
    MEMBERSHIP.require_job()
    if root_rank not in process_set.ranks:
        raise ValueError(f"root_rank {root_rank} is not in {process_set}")
    return operator.index(root_rank)


def _check_rows(tensor: Tensor) -> Tensor:
    if isinstance(tensor, Tensor) and tensor.dim() == 0:
        raise ValueError("a scalar has no rows to deal out to the ranks")
    return tensor


def _check_splits(
    tensor: Tensor, splits: Tensor | Sequence[int] | None, process_set: ProcessSet
) -> list[int]:
    MEMBERSHIP.require_job()
    members = len(process_set.ranks)
    try:
        listed = splits.tolist() if isinstance(splits, Tensor) else splits
        rows = [] if listed is None else list(map(operator.index, listed))
    except TypeError:
        raise ValueError(f"splits must be a list of whole numbers, not {splits!r}") from None
    _check_rows(tensor)
    if not rows and len(tensor) % members:
        raise ValueError(f"without splits, {len(tensor)} rows do not divide among {members} ranks")
    if rows and len(rows) != members:
        raise ValueError(f"there are {len(rows)} splits for {members} ranks")
    if min(rows, default=0) < 0 or sum(rows) > len(tensor):
        raise ValueError(f"the splits {rows} do not fit the tensor's {len(tensor)} rows")
    return rows


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """The default op is Average. Integer averages round toward zero."""
    op = _choose_op(average, op)
    return cast(
        Tensor,
        _reduce(
            ALLREDUCE, tensor, name, process_set, compression, op, prescale_factor, postscale_factor
        ),
    )


def allreduce_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    op = _choose_op(average, op)
    handle = start(
        ALLREDUCE, tensor, name, process_set, True, op, prescale_factor, postscale_factor
    )
    return cast(Tensor, synchronize(handle))


def allreduce_async(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    op = _choose_op(average, op)
    return start(ALLREDUCE, tensor, name, process_set, False, op, prescale_factor, postscale_factor)


def allreduce_async_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    op = _choose_op(average, op)
    return start(ALLREDUCE, tensor, name, process_set, True, op, prescale_factor, postscale_factor)


def grouped_allreduce(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    """The tensors succeed or fail together."""
    op = _choose_op(average, op)
    return cast(
        list[Tensor],
        _reduce(
            ALLREDUCE,
            list(tensors),
            name,
            process_set,
            compression,
            op,
            prescale_factor,
            postscale_factor,
        ),
    )


def grouped_allreduce_(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> list[Tensor]:
    op = _choose_op(average, op)
    handle = start(
        ALLREDUCE, list(tensors), name, process_set, True, op, prescale_factor, postscale_factor
    )
    return cast(list[Tensor], synchronize(handle))


def grouped_allreduce_async(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    op = _choose_op(average, op)
    return start(
        ALLREDUCE, list(tensors), name, process_set, False, op, prescale_factor, postscale_factor
    )


def grouped_allreduce_async_(
    tensors: Iterable[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: int | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> int:
    op = _choose_op(average, op)
    return start(
        ALLREDUCE, list(tensors), name, process_set, True, op, prescale_factor, postscale_factor
    )


def sparse_allreduce_async(
    tensor: Tensor, name: str | None, op: int, process_set: ProcessSet = global_process_set
) -> Callable[[], Tensor]:
    """Returns a function that waits for the result."""
    handle = start(ALLREDUCE, tensor, name, process_set, op=op)
    return functools.cache(lambda: synchronize(handle))


def allgather(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Tensor:
    """All members' rows, in rank order. Their numbers may differ."""
    return cast(Tensor, run(ALL_GATHER, tensor, name, process_set))


def allgather_async(
    tensor: Tensor, name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    return start(ALL_GATHER, tensor, name, process_set)


def grouped_allgather(
    tensors: Iterable[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Tensor]:
    return cast(list[Tensor], run(ALL_GATHER, list(tensors), name, process_set))


def grouped_allgather_async(
    tensors: Iterable[Tensor], name: str | None = None, process_set: ProcessSet = global_process_set
) -> int:
    return start(ALL_GATHER, list(tensors), name, process_set)


def broadcast(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    """`root_rank` is a rank of the job, not a place in the set."""
    root = check_root(root_rank, process_set)
    return cast(Tensor, run(BROADCAST, tensor, name, process_set, root=root))


def broadcast_(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor:
    return cast(Tensor, synchronize(broadcast_async_(tensor, root_rank, name, process_set)))


def broadcast_async(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    root = check_root(root_rank, process_set)
    return start(BROADCAST, tensor, name, process_set, root=root)


def broadcast_async_(
    tensor: Tensor,
    root_rank: int,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    root = check_root(root_rank, process_set)
    return start(BROADCAST, tensor, name, process_set, in_place=True, root=root)


def alltoall(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Tensor | tuple[Tensor, Tensor]:
    """The rows sent here and, if `splits` is given, how many came from each member."""
    rows = _check_splits(tensor, splits, process_set)
    pair: tuple[Tensor, Tensor] = run(ALL_TO_ALL, tensor, name, process_set, splits=rows)
    return pair[0] if splits is None else pair


def alltoall_async(
    tensor: Tensor,
    splits: Tensor | Sequence[int] | None = None,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> int:
    """`synchronize` returns the rows and how many came from each member, with or without splits."""
    rows = _check_splits(tensor, splits, process_set)
    return start(ALL_TO_ALL, tensor, name, process_set, splits=rows)


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """This rank's rows of the reduction. Where they do not divide, the first ranks get one more."""
    return cast(
        Tensor,
        _reduce(
            REDUCE_SCATTER,
            _check_rows(tensor),
            name,
            process_set,
            compression,
            op,
            prescale_factor,
            postscale_factor,
        ),
    )


def reducescatter_async(
    tensor: Tensor,
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    return start(
        REDUCE_SCATTER,
        _check_rows(tensor),
        name,
        process_set,
        False,
        op,
        prescale_factor,
        postscale_factor,
    )


def grouped_reducescatter(
    tensors: Iterable[Tensor],
    name: str | None = None,
    compression: Any = Compression.none,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[Tensor]:
    return cast(
        list[Tensor],
        _reduce(
            REDUCE_SCATTER,
            list(map(_check_rows, tensors)),
            name,
            process_set,
            compression,
            op,
            prescale_factor,
            postscale_factor,
        ),
    )


def grouped_reducescatter_async(
    tensors: Iterable[Tensor],
    name: str | None = None,
    op: int = Average,
    process_set: ProcessSet = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> int:
    return start(
        REDUCE_SCATTER,
        list(map(_check_rows, tensors)),
        name,
        process_set,
        False,
        op,
        prescale_factor,
        postscale_factor,
    )


def barrier(process_set: ProcessSet = global_process_set) -> None:
    MEMBERSHIP.require_job().barrier(id_of(process_set))


def join(device: int = -1) -> int:
    """For a rank that has run out of data. Waits for all ranks, and returns the last to join.

    Meanwhile this rank adds nothing to the others' allreduces, and so needs no `device`.
    """
    job = MEMBERSHIP.require_job()
    if MEMBERSHIP.forbid_join:
        raise ValueError(
            "join() cannot be used with a ShardedOptimizer, whose steps need every rank"
        )
    return job.join()
