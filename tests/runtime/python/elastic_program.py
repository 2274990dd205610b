"""Usage: elastic_program.py FOLDER OPTIMIZER EVENTS. Trains while it disturbs its own job.

EVENTS maps a step to what happens there, once. At each change the program goes on only when it has
come about, so no outcome depends on timing.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import halay.torch as hvd
import torch

ROWS, BATCH, EPOCHS = 48, 6, 2  # The global batch divides among one, two and three ranks.


def build(seed):
    torch.manual_seed(seed)
    # Large enough for several buckets, on which ranks of different ages must agree.
    layers = [torch.nn.Linear(4, 40000), torch.nn.Tanh(), torch.nn.Linear(40000, 1)]
    model = torch.nn.Sequential(*layers).double()
    return model, torch.optim.AdamW(model.parameters(), lr=1e-4)


def schedule(optimizer):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)


def take_step(model, optimizer, scheduler, rows, midway=lambda: None):
    inputs = torch.randn(ROWS, 4, generator=torch.Generator().manual_seed(1)).double()[rows]
    optimizer.zero_grad()
    (model(inputs) - inputs[:, :1].sin()).square().mean().backward()
    midway()
    optimizer.step()
    scheduler.step()


def offer_slots(folder, slots):
    draft = folder / "draft"
    draft.write_text(f"#!/bin/sh\necho localhost:{slots}\n")
    draft.chmod(0o755)
    return draft.replace(folder / "discover")


def main(folder, wrapper, events):
    hvd.init()
    # Only the first process of slot 0 has the judge's weights.
    model, optimizer = build(int(os.environ["HALAY_RANK"]) + int(os.environ["HALAY_INCARNATION"]))
    optimizer = getattr(hvd, wrapper)(optimizer, model.named_parameters())
    sampler = hvd.elastic.ElasticSampler(range(ROWS))
    state = hvd.elastic.TorchState(
        model, optimizer, scheduler=schedule(optimizer), sampler=sampler, epoch=0, log=[]
    )
    for _ in range(50):
        state.commit()  # These must not make a newcomer the most advanced.

    def due(kind):
        """The argument of this step's event, on the one rank that gets to it first."""
        step = len(state.log)
        argument = events.get(str(step), {}).get(kind)
        marker = folder / f"{kind}{step}"
        if (
            argument is None
            or marker.exists()
            or hvd.rank() != (argument if kind != "slots" else 0)
        ):
            return None
        marker.touch()
        return argument

    def midway():
        if due("kill") is not None:
            os.kill(os.getpid(), signal.SIGKILL)
        if due("raise") is not None:
            raise hvd.HorovodInternalError("a passing fault")

    @hvd.elastic.run
    def train(state):
        assert hvd.local_size() == hvd.size()
        for state.epoch in range(state.epoch, EPOCHS):  # noqa: B020
            sampler.set_epoch(state.epoch)
            batches = torch.utils.data.BatchSampler(sampler, BATCH // hvd.size(), drop_last=False)
            for number, rows in enumerate(batches):
                if slots := due("slots"):
                    offer_slots(folder, slots)
                while events.get(str(len(state.log)), {}).get("size", hvd.size()) != hvd.size():
                    state.check_host_updates()
                    time.sleep(0.05)
                take_step(model, optimizer, state.scheduler, rows, midway)
                sampler.record_batch(number, len(rows))
                state.log.append(hvd.allgather_object(rows))
                if len(state.log) % 2 == 0:
                    state.commit()

    train(state)
    torch.save((state.log, model.state_dict()), folder / f"result{hvd.rank()}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
