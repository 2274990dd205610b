"""Making the ranks' models, optimizers and Python objects equal."""

import io
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import cloudpickle
import torch
from torch import Tensor

from halay.common.membership import MEMBERSHIP
from halay.common.process_sets import ProcessSet, global_process_set, id_of
from halay.torch.basics import rank
from halay.torch.collectives import allgather_async, broadcast_, check_root
from halay.torch.operations import BROADCAST, start, synchronize

_NAMES = "halay.names"


def _broadcast_bytes(
    data: bytes | None, root_rank: int, name: str | None, process_set: ProcessSet
) -> bytes | bytearray:
    """`data` is None on all but the root."""
    length = torch.tensor(len(data or b""), device="cpu")
    broadcast_(length, root_rank, name and f"{name}.length", process_set)
    buffer = bytearray(int(length) if data is None else data)
    tensor = torch.frombuffer(buffer, dtype=torch.uint8)
    broadcast_(tensor, root_rank, name and f"{name}.bytes", process_set)
    return buffer


def broadcast_object(
    obj: Any,
    root_rank: int = 0,
    name: str | None = None,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Returns the root's object, whatever the others pass."""
    is_root = rank() == root_rank
    data = cloudpickle.dumps(obj) if is_root else None
    received = _broadcast_bytes(data, root_rank, name, process_set)
    return obj if is_root else pickle.loads(received)


def allgather_object(
    obj: Any, name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Any]:
    """Returns each member's object, in rank order."""
    own = torch.frombuffer(bytearray(cloudpickle.dumps(obj)), dtype=torch.uint8)
    gathered = synchronize(allgather_async(own, name, process_set))
    buffer = bytearray(len(gathered))
    torch.frombuffer(buffer, dtype=torch.uint8).copy_(gathered)
    # A pickle knows its own end.
    stream = io.BytesIO(buffer)
    return [pickle.load(stream) for _ in process_set.ranks]


def broadcast_parameters(
    params: Mapping[str, Tensor] | Iterable[Tensor | tuple[str, Tensor]],
    root_rank: int,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Overwrites the tensors with the root's. If the ranks' lists differ, it changes nothing."""
    if isinstance(params, Tensor | str) or not isinstance(params, Iterable):
        raise ValueError(f"params must be a state dict or a list of tensors, not {type(params)}")
    named = [
        item if isinstance(item, tuple) else (None, item)
        for item in (params.items() if isinstance(params, Mapping) else params)
    ]
    named.sort(key=lambda pair: str(pair[0]))
    statements = []
    tensors: list[Tensor] = []
    for name, tensor in named:
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor):
            raise ValueError(f"{name} is a {type(tensor).__name__}; send it with broadcast_object")
        label = f"tensor {len(tensors)}" if name is None else ascii(name)
        statements.append(f"{label} as {tensor.device.type} {tensor.dtype} {list(tensor.shape)}")
        tensors.append(torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor)
    root = check_root(root_rank, process_set)
    MEMBERSHIP.require_job().agree("halay.parameters", id_of(process_set), statements)
    synchronize(start(BROADCAST, tensors, "halay.parameters", process_set, True, root=root))


def broadcast_with_tensors(
    obj: Any, root_rank: int = 0, process_set: ProcessSet = global_process_set
) -> Any:
    """Like broadcast_object, but the tensors in `obj` travel with no copy in a pickle.

    They arrive as plain tensors, on the CPU or on this rank's current GPU.
    """
    tensors: dict[int, Tensor] = {}

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> Any:
            if type(item) is not Tensor or item.layout != torch.strided or item.is_quantized:
                return None
            tensors[id(item)] = item
            # A fused optimizer takes it that its state lies in memory as the parameter does.
            strides = torch.empty_like(item, device="meta").stride()
            return id(item), item.device.type, item.dtype, tuple(item.shape), strides

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> Tensor:
            key, device, dtype, shape, strides = pid
            if key not in tensors:
                tensors[key] = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            return tensors[key]

    root = check_root(root_rank, process_set)
    if rank() == root:
        stream = io.BytesIO()
        Packer(stream).dump(obj)
        _broadcast_bytes(stream.getvalue(), root, None, process_set)
    else:
        obj = Unpacker(io.BytesIO(_broadcast_bytes(None, root, None, process_set))).load()
    dense = [torch.view_as_real(t) if t.is_complex() else t for t in tensors.values()]
    synchronize(start(BROADCAST, dense, None, process_set, True, root=root))
    return obj


def _names_by_group(optimizer: torch.optim.Optimizer) -> list[list[str | None]]:
    names = getattr(optimizer, "_parameter_names", {})
    return [[names.get(each) for each in group["params"]] for group in optimizer.param_groups]


def named_optimizer_state(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """For another rank, whose optimizer may list the same parameters in another order."""
    return optimizer.state_dict() | {_NAMES: _names_by_group(optimizer)}


def load_optimizer_state(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """Like load_state_dict, but whoever holds a parameter group sees its new options."""
    orders = zip(state.pop(_NAMES, ()), _names_by_group(optimizer), strict=False)
    for number, (theirs, own) in enumerate(orders):
        places = {name: place for place, name in enumerate(theirs)}
        if theirs != own and len(places) == len(own) and places.keys() == set(own):
            group = state["param_groups"][number]
            for key in group.keys() & {"params", "param_names"}:
                group[key] = [group[key][places[name]] for name in own]
    groups = list(optimizer.param_groups)
    optimizer.load_state_dict(state)
    for place, group in enumerate(groups):
        loaded = dict(optimizer.param_groups[place])
        group.clear()
        group.update(loaded)
        optimizer.param_groups[place] = group


def broadcast_optimizer_state(
    optimizer: torch.optim.Optimizer,
    root_rank: int,
    model: torch.nn.Module | None = None,
    process_set: ProcessSet = global_process_set,
) -> None:
    """Gives every rank the root's state and options. It takes no step.

    Before the first step it leaves zero gradients, as Horovod does, except in `model`'s sparse
    embeddings.
    """
    is_root = rank() == root_rank
    consolidate = getattr(optimizer, "consolidate_state_dict", None)  # A ShardedOptimizer's.
    if consolidate is not None:
        consolidate(root_rank)
    state = broadcast_with_tensors(
        named_optimizer_state(optimizer) if is_root else None, root_rank, process_set
    )
    # Loading splits the state anew, which the root must do as the others do.
    if not is_root or consolidate is not None:
        load_optimizer_state(optimizer, state)
    gradients = getattr(optimizer, "_gradients", None)  # A DistributedOptimizer's.
    if gradients is None or consolidate is not None or state["state"]:
        return
    if not isinstance(optimizer, torch.optim.SparseAdam):
        modules = () if model is None else model.modules()
        sparse = {p for m in modules if getattr(m, "sparse", False) is True for p in m.parameters()}
        lacking = [p for p in gradients.parameters() if p.requires_grad and p.grad is None]
        gradients.fill_with_zeros(
            [p for p in lacking if p not in sparse and not torch.nn.parameter.is_lazy(p)]
        )
