"""The DDP side of recovery.py, for torchrun to restart. It saves and loads no checkpoint.

Usage: recovery_peer.py MODEL FOLDER. FOLDER holds train.tsv. After each step, the number of
restarts so far is added to FOLDER/restarts.
"""

import os
import sys
from pathlib import Path

import torch
import transformers
from torch._C._distributed_c10d import PrefixStore
from torch.distributed.rendezvous import rendezvous

ROWS_A_RANK = 16


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    torch.set_num_threads(1)
    restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
    # The store outlives a restart, and with it the addresses of the ranks that are gone.
    store, rank, ranks = next(rendezvous("env://"))
    store = PrefixStore(restarts, store)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    config = transformers.AutoConfig.from_pretrained(name)
    model = torch.nn.parallel.DistributedDataParallel(
        transformers.AutoModelForSequenceClassification.from_config(config)
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
    lines = (folder / "train.tsv").read_text(encoding="utf-8").splitlines()[1:]
    rows = [line.split("\t") for line in lines]
    for first in range(rank * ROWS_A_RANK, len(rows), ranks * ROWS_A_RANK):
        labels, _, _, texts, others = zip(*rows[first : first + ROWS_A_RANK], strict=True)
        batch = tokenizer(list(texts), list(others), padding=True, return_tensors="pt")
        model(**batch, labels=torch.tensor(list(map(int, labels)))).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            with (folder / "restarts").open("a") as log:
                print(restarts, file=log)


if __name__ == "__main__":
    main()
