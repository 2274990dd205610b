"""Compares torch.distributed's backends halay and Gloo, turn by turn in one job.

    torchrun --master-addr 127.0.0.1 --nproc-per-node 2 tools/benchmarks/ddp_backend.py

Each trains BERT-base under DDP from the same random weights on the same random tokens, and the
losses must match. Then each sums the buckets that its DDP has made. Times are medians of the
slowest rank.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import BertConfig, BertForSequenceClassification

# DDP makes its final buckets in the second step.
WARM_UP = 2
LOSS_TOLERANCE = 1e-5


class Side:
    def __init__(self, backend: str, args: argparse.Namespace) -> None:
        self.group = dist.new_group(backend=backend)
        self.config = BertConfig()
        self.config.num_hidden_layers = args.layers
        self.shape = (args.batch_size, args.length)
        torch.manual_seed(0)
        self.model = DistributedDataParallel(
            BertForSequenceClassification(self.config),
            process_group=self.group,
            gradient_as_bucket_view=True,
        )
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)
        self.losses: list[float] = []

    def step(self) -> None:
        torch.manual_seed(len(self.losses) * dist.get_world_size() + dist.get_rank())
        tokens = torch.randint(self.config.vocab_size, self.shape)
        self.optimizer.zero_grad()
        loss = self.model(tokens, labels=tokens[:, 0] % 2).loss
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.item())

    def buckets(self) -> list[torch.Tensor]:
        views = [each.grad for each in self.model.parameters() if each.grad is not None]
        storages = {view.untyped_storage().data_ptr(): view.untyped_storage() for view in views}
        return [torch.empty(0).set_(storage) for storage in reversed(storages.values())]

    def exchange(self, tensors: list[torch.Tensor]) -> Callable[[], None]:
        def run() -> None:
            for work in [dist.all_reduce(t, group=self.group, async_op=True) for t in tensors]:
                work.wait()

        return run


def median_milliseconds(tasks: list[Callable[[], None]], rounds: int) -> list[float]:
    seconds = torch.zeros(len(tasks), WARM_UP + rounds, dtype=torch.float64)
    for turn in range(WARM_UP + rounds):
        for index, task in enumerate(tasks):
            dist.barrier()
            start = time.perf_counter()
            task()
            seconds[index, turn] = time.perf_counter() - start
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return [statistics.median(row[WARM_UP:]) * 1e3 for row in seconds.tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--batch-size", type=int, default=4, help="rows a rank")
    parser.add_argument("--length", type=int, default=64, help="tokens a row")
    parser.add_argument("--steps", type=int, default=6, help="timed training steps")
    parser.add_argument("--rounds", type=int, default=9, help="timed exchanges")
    args = parser.parse_args()
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("halay")
    sides = [Side("halay", args), Side("gloo", args)]

    times = {"training step": median_milliseconds([side.step for side in sides], args.steps)}
    tasks = [side.exchange(side.buckets()) for side in sides]
    times["exchange of DDP's buckets"] = median_milliseconds(tasks, args.rounds)
    buckets = sides[1].buckets()
    tasks = [side.exchange(buckets) for side in sides]
    times["the same as plain tensors"] = median_milliseconds(tasks, args.rounds)
    tasks = [side.exchange([torch.zeros(1)]) for side in sides]
    times["one number"] = median_milliseconds(tasks, 30 * args.rounds)

    ours, theirs = (torch.tensor(side.losses, dtype=torch.float64) for side in sides)
    difference = (ours - theirs).abs().max()
    dist.all_reduce(difference, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        mib = sum(bucket.nbytes for bucket in buckets) / 2**20
        print(f"{dist.get_world_size()} ranks, {mib:.0f} MiB in {len(buckets)} buckets")
        print(f"{'ms':26}{'halay':>10}{'Gloo':>10}{'Gloo / halay':>14}")
        for name, (halay, gloo) in times.items():
            print(f"{name:26}{halay:10.3f}{gloo:10.3f}{gloo / halay:14.2f}")
        print(f"the losses of {len(ours)} steps differ by at most {difference:.3g}")
    dist.destroy_process_group()
    if not difference <= LOSS_TOLERANCE:
        sys.exit("the losses do not match")


if __name__ == "__main__":
    main()
