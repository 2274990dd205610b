"""Runs on each rank: torch.distributed on the halay backend, beside Gloo and plain PyTorch.

It does not import halay, which `import torch` must find by itself.
"""

import copy
import functools
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

same = functools.partial(torch.testing.assert_close, rtol=0, atol=0)
FOLDS = [
    (ReduceOp.SUM, torch.add),
    (ReduceOp.PRODUCT, torch.mul),
    (ReduceOp.MIN, torch.minimum),
    (ReduceOp.MAX, torch.maximum),
]
BITWISE_FOLDS = [
    (ReduceOp.BAND, torch.bitwise_and),
    (ReduceOp.BOR, torch.bitwise_or),
    (ReduceOp.BXOR, torch.bitwise_xor),
]


def data(seed, *shape, dtype=torch.float32):
    """Small whole numbers, so that no order of summation matters."""
    generator = torch.Generator().manual_seed(seed)
    numbers = torch.randint(1, 6, shape, generator=generator)
    return numbers > 3 if dtype == torch.bool else numbers.to(dtype)


class Collectives:
    """Each rank can make every rank's input, and so knows the result."""

    def __init__(self, group, async_op):
        self.how = {"group": group, "async_op": async_op}
        self.rank, self.size = group.rank(), group.size()
        self.is_root = self.rank == self.size - 1
        self.root = dist.get_global_rank(group, self.size - 1)

    def call(self, collective, *arguments, **options):
        if work := collective(*arguments, **options, **self.how):
            work.wait()

    def inputs(self, *shape, **options):
        return [data(rank, *shape, **options) for rank in range(self.size)]

    def check_reductions(self, dtype, folds):
        for op, fold in folds:
            inputs = self.inputs(self.size * 2, 3, dtype=dtype)
            own, total = inputs[self.rank], functools.reduce(fold, inputs)
            self.call(dist.all_reduce, tensor := own.clone(), op)
            same(tensor, total)
            self.call(dist.reduce, tensor := own.clone(), self.root, op)
            if self.is_root:
                same(tensor, total)
            self.call(dist.reduce_scatter_tensor, tensor := own[:2] * 0, own.clone(), op)
            same(tensor, total.split(2)[self.rank])
            self.call(dist.reduce_scatter, tensor := own[:2] * 0, list(own.clone().split(2)), op)
            same(tensor, total.split(2)[self.rank])

    def check_moves(self, dtype):
        inputs = self.inputs(self.size, 2, dtype=dtype)
        own = inputs[self.rank]

        def blanks():
            return [torch.zeros_like(own) for _ in inputs]

        self.call(dist.broadcast, tensor := own.clone(), self.root)
        same(tensor, inputs[-1])
        self.call(dist.all_gather, parts := blanks(), own)
        same(parts, inputs)
        self.call(dist.all_gather_into_tensor, tensor := torch.cat(blanks()), own)
        same(tensor, torch.cat(inputs))
        self.call(dist.gather, own, parts := blanks() if self.is_root else None, self.root)
        same(parts, inputs if self.is_root else None)
        self.call(dist.scatter, tensor := blanks()[0], inputs if self.is_root else None, self.root)
        same(tensor, own)
        self.call(dist.all_to_all_single, tensor := blanks()[0], own)
        same(tensor, torch.stack([each[self.rank] for each in inputs]))

    def check_like_gloo(self):
        for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.int64):
            self.check_reductions(dtype, FOLDS)
            self.check_moves(dtype)
        self.check_reductions(torch.int32, BITWISE_FOLDS)
        self.check_moves(torch.bool)
        for shape in [(), (0, 3), (300_001,)]:
            inputs = self.inputs(*shape)
            self.call(dist.all_reduce, tensor := inputs[self.rank].clone())
            same(tensor, sum(inputs))

        inputs = self.inputs(4, 3)
        self.call(dist.all_reduce_coalesced, pair := [inputs[self.rank] * 1, inputs[0][0] * 2])
        same(pair, [sum(inputs), inputs[0][0] * 2 * self.size])
        lists = [[torch.zeros(4, 3), torch.zeros(3)] for _ in inputs]
        self.call(dist.all_gather_coalesced, lists, [inputs[self.rank], inputs[self.rank][1]])
        same(lists, [[each, each[1]] for each in inputs])
        sparse = [(each * (each > 3)).to_sparse() for each in inputs]
        self.call(dist.all_reduce, tensor := sparse[self.rank].clone())
        same(tensor.to_dense(), sum(each.to_dense() for each in sparse))

        # Rank a sends a + b rows to rank b.
        splits = [self.rank + other for other in range(self.size)]
        sent = [data(10 * self.rank + b, rows, 2) for b, rows in enumerate(splits)]
        due = [data(10 * a + self.rank, rows, 2) for a, rows in enumerate(splits)]
        tensor = torch.zeros(sum(splits), 2)
        self.call(dist.all_to_all_single, tensor, torch.cat(sent), splits, splits)
        same(tensor, torch.cat(due))
        self.call(dist.barrier)
        return sent, due

    def check_all(self):
        sent, due = self.check_like_gloo()
        self.call(dist.all_to_all, parts := [each * 0 for each in due], sent)
        same(parts, due)
        self.check_reductions(torch.complex64, FOLDS[:1])
        self.check_moves(torch.complex64)
        self.check_moves(torch.float8_e4m3fn)

        inputs = self.inputs(self.size * 2, 3)
        own = inputs[self.rank]
        self.call(dist.all_reduce, tensor := own * self.size, ReduceOp.AVG)
        same(tensor, sum(inputs))
        for factor in (self.rank + 0.5, torch.tensor([self.rank + 0.5])):
            self.call(dist.all_reduce, tensor := own.clone(), dist._make_nccl_premul_sum(factor))
            same(tensor, sum(each * (rank + 0.5) for rank, each in enumerate(inputs)))
        self.call(dist.reduce, tensor := own.clone(), self.root)
        same(tensor, sum(inputs) if self.is_root else own)

        uneven = [data(rank, rank, 2) for rank in range(self.size)]
        self.call(dist.all_gather, parts := [each * 0 for each in uneven], uneven[self.rank])
        same(parts, uneven)
        self.call(dist.reduce_scatter, tensor := uneven[self.rank] * 0, uneven)
        same(tensor, uneven[self.rank] * self.size)

        self.call(dist.all_reduce, (tensor := own.clone())[:, 1])
        same(tensor, torch.stack([own[:, 0], sum(inputs)[:, 1], own[:, 2]], 1))
        self.call(dist.broadcast, (tensor := own.clone()).t(), self.root)
        same(tensor, inputs[-1])
        with torch.inference_mode():
            self.call(dist.all_reduce, (tensor := own.clone()).t())
            self.call(dist.all_gather, parts := [own * 0 for _ in inputs], own * 1)
        same([tensor, parts], [sum(inputs), inputs])

        # Autograd has saved the tensor, and must not notice.
        saved = own.clone().requires_grad_().exp()
        self.call(dist.all_reduce, saved.detach())
        saved.sum().backward()


def check_objects():
    rank, size = dist.get_rank(), dist.get_world_size()
    objects = [{"rank": "x" * 100 * each} for each in range(size)]
    dist.all_gather_object(gathered := [None] * size, objects[rank])
    assert gathered == objects
    dist.broadcast_object_list(shared := [objects[rank]], src=1)
    assert shared == [objects[1]]
    dist.gather_object(objects[rank], gathered := [None] * size if rank == 1 else None, dst=1)
    assert gathered == (objects if rank == 1 else None)
    dist.scatter_object_list(own := [None], objects if rank == 1 else None, src=1)
    assert own == [objects[rank]]


def check_futures():
    size = dist.get_world_size()

    def again(future):
        (tensor,) = future.value()
        return dist.all_reduce(tensor, async_op=True).get_future().wait()[0]

    # Nothing waits for the first call but its callback, which itself waits, as PowerSGD's does.
    chained = dist.all_reduce(torch.ones(2), async_op=True).get_future().then(again)
    same(chained.wait(), torch.full((2,), float(size**2)))

    tensors = [torch.full((1000,), float(number)) for number in range(100)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    dist.barrier()
    assert all(work.is_completed() for work in works)
    same(tensors, [torch.full((1000,), float(number * size)) for number in range(100)])


class Model(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.embedding = nn.Embedding(6, 16, sparse=sparse)
        self.body = nn.Sequential(nn.Linear(16, 300), nn.Tanh(), nn.Linear(300, 16))
        self.branch = nn.Linear(16, 16)
        self.register_buffer("shift", torch.rand(()))

    def forward(self, ids, branches):
        hidden = self.body(self.embedding(ids)) + self.shift
        return (self.branch(hidden) if branches else hidden).square().mean()


def train(group, passes=1, sparse=False, hook=None, **options):
    """Returns the losses and the weights. Without a group, one process does all ranks' work."""
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank if group else 0)
    model = module = Model(sparse)
    if group:
        model = DistributedDataParallel(module, process_group=group, bucket_cap_mb=0.01, **options)
        if hook:
            model.register_comm_hook(group, hook)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    losses = []
    for step in range(4):
        optimizer.zero_grad()
        for turn in range(passes):
            for each in [rank] if group else range(size):
                ids = data(100 * step + 10 * turn + each, 5, dtype=torch.int64)
                branches = "find_unused_parameters" not in options or step == each
                if group and turn < passes - 1:
                    with model.no_sync():
                        (loss := model(ids, branches)).backward()
                else:
                    loss = model(ids, branches)
                    (loss if group else loss / size).backward()
                losses += [loss.item()] if each == rank else []
        optimizer.step()
    return losses, copy.deepcopy(module.state_dict())


def check_ddp(gloo):
    for options in [
        {},
        {"find_unused_parameters": True},
        {"passes": 3, "gradient_as_bucket_view": True},
        {"static_graph": True},
        {"sparse": True},
        {"hook": default_hooks.fp16_compress_hook},
    ]:
        ours = train(dist.group.WORLD, **options)
        rough = {"rtol": 1e-3, "atol": 1e-3} if "hook" in options else {"rtol": 1e-5, "atol": 1e-6}
        torch.testing.assert_close(ours, train(None, **options), **rough)
        # The sum of two has one order only.
        exact = {"rtol": 0, "atol": 0} if dist.get_world_size() == 2 else rough
        torch.testing.assert_close(ours, train(gloo, **options), **exact)


def check_buckets_are_shared():
    model = DistributedDataParallel(nn.Linear(64, 64), gradient_as_bucket_view=True)
    model(torch.ones(64)).sum().backward()
    address = model.module.weight.grad.data_ptr()
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            assert "memfd" in line, line


def check_uneven_inputs():
    model = DistributedDataParallel(nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with model.join():
        for _ in range(1 + 2 * dist.get_rank()):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
    weight = model.module.weight.detach()
    dist.all_gather(weights := [weight * 0 for _ in range(dist.get_world_size())], weight)
    same(weights, [weight] * len(weights))


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        with pytest.raises(dist.DistBackendError, match="a forked process"):
            dist.barrier()
        dist.destroy_process_group() if index == 1 else None
        return index


def check_forked_workers():
    for row in torch.utils.data.DataLoader(Rows(), num_workers=1):
        dist.all_reduce(total := row.clone())
        same(total, row * dist.get_world_size())
    dist.barrier()


def check_mistakes():
    rank, size = dist.get_rank(), dist.get_world_size()
    with pytest.raises(
        dist.DistBackendError, match=r"all_reduce \(call \d+\) failed: .*float32.2."
    ):
        dist.all_reduce(torch.ones(1 + rank))
    work = dist.barrier(async_op=True) if rank else dist.all_reduce(torch.ones(1), async_op=True)
    with pytest.raises(dist.DistBackendError, match=r"rank 0.*allreduce.*barrier"):
        work.get_future().wait()
    with pytest.raises(dist.DistBackendError, match="rank 1 sent 2 elements, and the output"):
        dist.all_gather([torch.ones(1)] * size, torch.ones(1 + rank))
    with pytest.raises(ValueError, match=f"of 5 elements is not {size} times one of 1"):
        dist.all_gather_into_tensor(torch.ones(5), torch.ones(1))
    with pytest.raises(ValueError, match="complex numbers"):
        dist.reduce(torch.ones(1, dtype=torch.complex64), 0, ReduceOp.PRODUCT)
    with pytest.raises(NotImplementedError, match="no send and recv"):
        dist.send(torch.ones(1), (rank + 1) % size)
    dist.barrier()


def check_interrupted_waits(gloo):
    """The other ranks come only once rank 0 has given up, twice."""
    first, second = torch.ones(1), torch.ones(1)
    if dist.get_rank() == 0:
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            dist.all_reduce(first)
        work = dist.all_reduce(second, async_op=True)
        with pytest.raises(dist.DistBackendError, match="still in flight after 10ms"):
            work.wait(timedelta(milliseconds=10))
        dist.barrier(gloo)
    else:
        dist.barrier(gloo)
        dist.all_reduce(first)
        dist.all_reduce(second)
    dist.barrier()
    assert first.item() == second.item() == dist.get_world_size()


def check_subgroups(gloo):
    rank, size = dist.get_rank(), dist.get_world_size()
    for ranks in ([size - 2, size - 1], [0, size - 1], [1]):
        group = dist.new_group(ranks)
        if rank in ranks:
            Collectives(group, async_op=False).check_like_gloo()

    group = dist.new_group([size - 2, size - 1])
    if rank == size - 1:
        group.set_timeout(timedelta(milliseconds=200))
        for _ in range(2):
            with pytest.raises(dist.DistBackendError, match="call 1 passed its timeout of 200"):
                dist.all_reduce(torch.ones(1), group=group)
    dist.barrier(gloo)
    if rank == size - 2:
        lost = f"numbers ranks {size - 2}, {size - 1} from 0: .* rank 1 on host .* lost"
        with pytest.raises(dist.DistBackendError, match=lost):
            dist.all_reduce(torch.ones(1), group=group)

    # Its rank 0 takes the coordinator along.
    group = dist.new_group()
    if rank == 0:
        dist.destroy_process_group(group)
    dist.barrier()
    if rank != 0:
        with pytest.raises(dist.DistBackendError, match=r"rank 0 on host .* left the job"):
            dist.barrier(group)


def main():
    assert "_halay" not in sys.modules
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    store, rank, size = next(dist.rendezvous("env://"))
    # The second group finds the keys of the first in the store, before rank 0 has come.
    dist.init_process_group("halay", store=store, rank=rank, world_size=size)
    dist.destroy_process_group()
    time.sleep(0.3 if rank == 0 else 0)
    dist.init_process_group("halay", store=store, rank=rank, world_size=size)

    gloo = dist.new_group(backend="gloo")
    Collectives(gloo, async_op=False).check_like_gloo()
    for async_op in (False, True):
        Collectives(dist.group.WORLD, async_op).check_all()
    check_objects()
    check_futures()
    check_ddp(gloo)
    check_buckets_are_shared()
    check_uneven_inputs()
    check_forked_workers()
    check_mistakes()
    check_interrupted_waits(gloo)
    check_subgroups(gloo)
    # The process exits with a call in flight, and without destroy_process_group.
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    future.then(lambda done: os.write(1, f"{done.value()[0].item():.0f} ranks passed\n".encode()))


main()
