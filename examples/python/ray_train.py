"""A Horovod-style program under Ray Train, which starts the ranks.

    python examples/python/ray_train.py

On a cluster of several hosts, export one HALAY_TOKEN on all of them before `ray start`.
"""

import ray
import torch
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer

RANKS = 2


def train() -> None:
    import halay.torch as hvd

    hvd.init()
    torch.manual_seed(hvd.rank())
    model = torch.nn.Linear(1, 1)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(
        torch.optim.SGD(model.parameters(), lr=0.1), model.named_parameters()
    )
    for _ in range(100):
        inputs = torch.randn(16, 1)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), 3 * inputs + 1).backward()
        optimizer.step()
    if hvd.rank() == 0:
        print(
            f"{hvd.size()} ranks learnt y = {model.weight.item():.2f} x + {model.bias.item():.2f}"
        )
    hvd.shutdown()


if __name__ == "__main__":
    ray.init(include_dashboard=False)
    TorchTrainer(train, scaling_config=ScalingConfig(num_workers=RANKS)).fit()
