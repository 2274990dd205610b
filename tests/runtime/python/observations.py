"""Uses the interface through any module that has it, and writes down what comes out.

Usage: observations.py MODULE FOLDER. It runs under Horovod's older Python and PyTorch too.
"""

# Each lambda is called at once.
# ruff: noqa: B023

import importlib
import json
import sys
import warnings
from pathlib import Path

import torch

hvd = importlib.import_module(sys.argv[1])
SEEN = {}


def plain(value):
    if isinstance(value, torch.Tensor):
        dense = value.detach().to_dense()
        values = dense.double().flatten().tolist()
        return [str(value.dtype), str(list(value.shape)), str(value.layout), *values]
    if isinstance(value, (list, tuple)):
        return [part for item in value for part in plain(item)]
    return [value if isinstance(value, (int, float)) else repr(value)]


def see(name, action):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            outcome = plain(action())
        except Exception as error:
            outcome = [type(error).__name__]
    assert name not in SEEN
    SEEN[name] = outcome + sorted({warning.category.__name__ for warning in warned})


def own(*shape, dtype=torch.float32):
    """Small whole numbers of both signs, which differ between ranks."""
    generator = torch.Generator().manual_seed(hvd.rank())
    return torch.randint(-9, 10, shape, generator=generator).to(dtype)


def before_init():
    for name in ("rank", "size", "local_rank", "cross_size", "is_initialized", "barrier"):
        see(f"{name} before init", getattr(hvd, name))
    see("allreduce before init", lambda: hvd.allreduce(torch.ones(1), op=hvd.Sum))
    unused = hvd.ProcessSet([1, 0])
    for name in ("size", "rank", "included"):
        see(f"a set's {name} before init", getattr(unused, name))


def topology():
    for name in ("rank", "size", "local_rank", "local_size", "cross_rank", "cross_size"):
        see(name, getattr(hvd, name))
    see("ops", lambda: [hvd.Average, hvd.Sum, hvd.Adasum, hvd.Min, hvd.Max, hvd.Product])
    see("error class", lambda: issubclass(hvd.HorovodInternalError, RuntimeError))
    see("barrier", hvd.barrier)


def reductions():
    for dtype in (torch.int32, torch.int64, torch.float16, torch.float32, torch.float64):
        x = own(2, 3, dtype=dtype)
        for op in ("Average", "Sum", "Min", "Max", "Product"):
            see(f"{op} of {dtype}", lambda: hvd.allreduce(x, op=getattr(hvd, op)))
        scales = {"prescale_factor": 0.5, "postscale_factor": 3.0, "op": hvd.Sum}
        see(f"scaled {dtype}", lambda: hvd.allreduce(x, **scales))
        see(f"scattered {dtype}", lambda: hvd.reducescatter(own(4, 2, dtype=dtype), op=hvd.Sum))
    see("scalar", lambda: hvd.allreduce(own()))
    see("empty", lambda: hvd.allreduce(own(0, 3)))
    see("average=", lambda: [hvd.allreduce(own(2), False), hvd.allreduce(own(2), True, "n")])
    see("average= and op=", lambda: hvd.allreduce(own(2), average=True, op=hvd.Sum))
    see("fp16", lambda: hvd.allreduce(own(3), None, "c", hvd.Compression.fp16, hvd.Sum))
    see("compressor", lambda: hvd.Compression.fp16.compress(own(2)))
    x = own(3)
    see("in place", lambda: [hvd.allreduce_(x, None, "i", hvd.Sum, 2.0, 0.5) is x, x])
    see("async", lambda: [hvd.synchronize(hvd.allreduce_async(x, None, "a", hvd.Max)), x])
    see("async in place", lambda: [hvd.synchronize(hvd.allreduce_async_(x)) is x, x])
    group = [own(2), own(1, 3)]
    see("group", lambda: hvd.grouped_allreduce(group, None, "g", hvd.Compression.none, hvd.Sum))
    see("async group", lambda: hvd.synchronize(hvd.grouped_allreduce_async(group)))
    see("group in place", lambda: [hvd.grouped_allreduce_(group, op=hvd.Min), group])
    see("async group in place", lambda: [hvd.synchronize(hvd.grouped_allreduce_async_(group))])
    see("sparse", lambda: hvd.sparse_allreduce_async(own(3, 2).to_sparse(), "s", hvd.Average)())
    world = hvd.global_process_set
    none = hvd.Compression.none
    see("scatter", lambda: hvd.reducescatter(own(5, 2), "r", none, hvd.Average, world, 2.0, 3.0))
    see("async scatter", lambda: hvd.synchronize(hvd.reducescatter_async(own(4), "r", hvd.Sum)))
    see("scatter a group", lambda: hvd.grouped_reducescatter([own(3), own(7, 2)]))
    see("async scatter a group", lambda: hvd.synchronize(hvd.grouped_reducescatter_async([own(3)])))
    see("scatter a scalar", lambda: hvd.reducescatter(own()))
    see("scatter with Adasum", lambda: hvd.reducescatter(own(3), op=hvd.Adasum))
    if hvd.size() < 3:
        see("Adasum", lambda: hvd.allreduce(own(6), op=hvd.Adasum))


def movements():
    rank, size = hvd.rank(), hvd.size()
    for dtype in (torch.uint8, torch.int8, torch.int16, torch.int64, torch.float16):
        see(f"gather {dtype}", lambda: hvd.allgather(own(rank + 1, 2).abs().to(dtype)))
        see(f"broadcast {dtype}", lambda: hvd.broadcast(own(2).abs().to(dtype), size - 1))
    see("gather none from some", lambda: hvd.allgather(own(rank, 2), "rows"))
    see("gather a scalar", lambda: hvd.allgather(own()))
    see("async gather", lambda: hvd.synchronize(hvd.allgather_async(own(2))))
    see("gather a group", lambda: hvd.grouped_allgather([own(rank + 1), own(2, 2)], "g"))
    see("async gather a group", lambda: hvd.synchronize(hvd.grouped_allgather_async([own(1)])))
    x = own(3)
    see("async broadcast", lambda: [hvd.synchronize(hvd.broadcast_async(x, 0, "b")), x])
    see("broadcast in place", lambda: [hvd.broadcast_(x, size - 1) is x, x])
    see("broadcast a scalar", lambda: hvd.synchronize(hvd.broadcast_async_(own(), 0)))
    see("no such root", lambda: hvd.broadcast(x, size))
    splits = [(rank + place) % 3 for place in range(size)]
    see("alltoall", lambda: hvd.alltoall(own(2 * size, 2)))
    see("async alltoall", lambda: hvd.synchronize(hvd.alltoall_async(own(size))))
    see("splits", lambda: hvd.alltoall(own(sum(splits) + 1, 2), splits, "t"))
    see("int32 splits", lambda: hvd.alltoall(own(9), torch.tensor(splits, dtype=torch.int32)))
    see("too many rows", lambda: hvd.alltoall(own(size), [2] * size))
    see("too many splits", lambda: hvd.alltoall(own(9), [1] * (size + 1)))
    see("real splits", lambda: hvd.alltoall(own(size), torch.ones(size)))
    see("rows that do not divide", lambda: hvd.alltoall(own(7)))
    see("object", lambda: hvd.broadcast_object({"rank": rank}, size - 1, "object"))
    see("function", lambda: hvd.broadcast_object(lambda: rank)())
    see("objects", lambda: hvd.allgather_object("x" * rank))


def mistakes():
    rank = hvd.rank()
    see("shapes differ", lambda: hvd.allreduce(own(2, 3) if rank else own(3, 2)))
    see("types differ", lambda: hvd.allreduce(own(2).double() if rank else own(2)))
    see("columns differ", lambda: hvd.allgather(own(2, rank + 1)))
    see("roots differ", lambda: hvd.broadcast(own(2), rank))
    see("complex", lambda: hvd.allreduce(own(2).to(torch.complex64)))
    handle = hvd.allreduce_async(own(1))
    while not hvd.poll(handle):
        pass
    see("a handle", lambda: [hvd.synchronize(handle), hvd.synchronize(handle)])
    see("poll a used handle", lambda: hvd.poll(handle))
    if rank == 0:
        handle = hvd.allreduce_async(own(1), name="twice")
        if hvd.size() > 1:
            see("poll", lambda: hvd.poll(handle))
            see("duplicate name", lambda: hvd.allreduce_async(own(1), name="twice"))
    see("a name on two kinds", lambda: hvd.allgather(own(1), name="twice"))
    if rank > 0:
        handle = hvd.allreduce_async(own(1), name="twice")
    see("the first of that name", lambda: hvd.synchronize(handle))


def gradients():
    def gradient(collective, *shapes):
        inputs = [own(*shape).requires_grad_() for shape in shapes]
        result = collective(*inputs)
        results = result if isinstance(result, list) else [result]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Horovod warns of its own use of `average`.
            torch.autograd.backward(results, [own(*each.shape) + 1 for each in results])
        return [tensor.grad for tensor in inputs]

    rank, size = hvd.rank(), hvd.size()
    scales = {"prescale_factor": 2.0, "postscale_factor": 0.25}
    splits = [(rank + place) % 2 + 1 for place in range(size)]
    cases = {
        "average": (lambda x: hvd.allreduce(x, name="da", **scales), (3,)),
        "sum": (lambda x: hvd.allreduce(x, name="ds", op=hvd.Sum), (3,)),
        "group": (lambda *x: hvd.grouped_allreduce(list(x), name="dg"), (3,), (2, 2)),
        "gather": (lambda x: hvd.allgather(x, "dr"), (rank + 1, 2)),
        "gathered group": (lambda *x: hvd.grouped_allgather(list(x)), (rank + 1,), (2,)),
        "broadcast": (lambda x: hvd.broadcast(x, size - 1), (3,)),
        "alltoall": (hvd.alltoall, (size, 2)),
        "splits": (lambda x: hvd.alltoall(x, splits)[0], (sum(splits),)),
        "scattered sum": (lambda x: hvd.reducescatter(x, op=hvd.Sum, **scales), (5,)),
        "scattered average": (hvd.reducescatter, (5,)),
        "scattered group": (lambda *x: hvd.grouped_reducescatter(list(x)), (4,), (3, 2)),
    }
    for name, case in cases.items():
        see(f"gradient of {name}", lambda: gradient(*case))


def wrapped(kind=torch.optim.SGD, **options):
    model = torch.nn.Linear(3, 2)
    with torch.no_grad():
        model.weight.copy_(own(2, 3) / 8)
        model.bias.copy_(own(2) / 8)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    inner = kind(model.parameters(), lr=0.01)
    options.setdefault("named_parameters", model.named_parameters())
    return model, hvd.DistributedOptimizer(inner, **options)


def optimizers():
    def train(passes=1, clip=None, **options):
        model, optimizer = wrapped(backward_passes_per_step=passes, **options)
        for _ in range(3):
            optimizer.zero_grad()
            for _ in range(passes):
                model(own(4, 3)).square().mean().backward()
            if clip is None:
                optimizer.step()
                continue
            optimizer.synchronize()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            if clip == "skip":
                with optimizer.skip_synchronize():
                    optimizer.step()
            else:
                optimizer.step()
        return [type(optimizer).__name__, isinstance(optimizer, torch.optim.SGD), model.weight]

    see("train", train)
    see("train with Adam", lambda: train(kind=torch.optim.Adam, named_parameters=None))
    see("train on sums", lambda: train(op=hvd.Sum))
    see("accumulate", lambda: train(passes=2))
    see("predivide", lambda: train(gradient_predivide_factor=4.0))
    see("groups", lambda: train(groups=2))
    see("num_groups", lambda: train(num_groups=1))
    see("clip", lambda: train(clip="skip"))
    see("clip without skipping", lambda: train(clip="again"))
    if hvd.size() < 3:
        see("train with Adasum", lambda: train(op=hvd.Adasum))
    stranger = torch.nn.Parameter(torch.ones(1))
    see("no pairs", lambda: wrapped(named_parameters=[stranger]))
    see("same names", lambda: wrapped(named_parameters=[("a", stranger), ("a", stranger)]))
    see("names missing", lambda: wrapped(named_parameters=[("a", stranger)]))
    see("predivided sum", lambda: wrapped(op=hvd.Sum, gradient_predivide_factor=2.0))
    see("in two groups", lambda: wrapped(groups=[[stranger], [stranger]]))
    see("no passes", lambda: wrapped(backward_passes_per_step=0))
    see("no parameters", lambda: hvd.broadcast_parameters(7, 0))

    model, optimizer = wrapped()
    model(own(4, 3)).sum().backward()
    see("zero_grad too soon", optimizer.zero_grad)
    see("a pass too many", model(own(4, 3)).sum().backward)
    optimizer.step()

    model, optimizer = wrapped(torch.optim.Adam)
    model(own(4, 3)).sum().backward()
    optimizer.step()
    optimizer.param_groups[0]["lr"] = hvd.rank() + 1.0
    optimizer.state[model.bias]["exp_avg"].fill_(hvd.rank())
    hvd.broadcast_optimizer_state(optimizer, hvd.size() - 1)
    see("state", lambda: [optimizer.param_groups[0]["lr"], optimizer.state[model.bias]["exp_avg"]])


def process_sets():
    rank, size = hvd.rank(), hvd.size()
    world = hvd.global_process_set
    see("global set", lambda: [world.process_set_id, world.ranks, world.size(), world.rank()])
    see("a set not added", lambda: [hvd.ProcessSet([0]).rank(), hvd.ProcessSet([0]).included()])
    see("remove the global set", lambda: hvd.remove_process_set(world))
    see("add the global set", lambda: hvd.add_process_set(range(size)))
    if size == 1:
        return
    part = hvd.add_process_set(list(range(size - 1, 0, -1)))
    see("a set", lambda: [part.process_set_id, part.ranks, part.size(), part.included()])
    see("rank in a set", part.rank)
    see("a set twice", lambda: hvd.add_process_set(part.ranks))
    see("average in a set", lambda: hvd.allreduce(own(2), name="part", process_set=part))
    see("gather in a set", lambda: hvd.allgather(own(rank), "part", part))
    see("broadcast in a set", lambda: hvd.broadcast(own(2), size - 1, "part", part))
    see("root outside a set", lambda: hvd.broadcast(own(2), 0, "part", part))
    see("remove a set", lambda: [hvd.remove_process_set(part), hvd.remove_process_set(part)])
    see("a removed set", lambda: [part.process_set_id, part.size()])


def joining():
    rank, size = hvd.rank(), hvd.size()
    for turn in range(rank + 1):
        see(f"average in turn {turn}", lambda: hvd.allreduce(own(2), name=f"turn{turn}"))
    if rank == size - 1 > 0:
        see("maximum beside a joined rank", lambda: hvd.allreduce(-own(1).abs() - 1, op=hvd.Max))
        see("gather beside a joined rank", lambda: hvd.allgather(own(1), "late"))
    see("join", hvd.join)


def refusals():
    see("bf16", lambda: hvd.allreduce(own(2).bfloat16(), name="bf16", op=hvd.Sum))
    see("bool", lambda: hvd.allgather(own(2) > 0, "bool"))
    see("strided", lambda: hvd.allreduce(own(2, 3).t(), name="strided"))
    see("int64 splits", lambda: hvd.alltoall(own(3), torch.ones(hvd.size()).long(), "int64"))
    see("scatter the maximum", lambda: hvd.reducescatter(own(3), "max", op=hvd.Max))
    see("generator", lambda: hvd.broadcast_parameters(iter([("a", own(1))]), 0))
    see("set_to_none", lambda: wrapped()[1].zero_grad(set_to_none=True))


def main():
    before_init()
    hvd.init(process_sets="dynamic")
    # Horovod numbers unnamed operations by all that a rank has done, so the parts in which the
    # ranks do different things come last.
    for part in (topology, reductions, movements, gradients, optimizers, refusals):
        part()
    for part in (mistakes, process_sets, joining):
        part()
    Path(sys.argv[2], f"{hvd.rank()}.json").write_text(json.dumps(SEEN))
    hvd.shutdown()


if __name__ == "__main__":
    main()
