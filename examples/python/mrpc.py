"""Fine-tunes a Transformers model on MRPC. It is a Horovod program but for one import.

halay run -np 2 python examples/python/mrpc.py --train_file train.tsv --eval_file dev.tsv
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import halay.torch as hvd
import torch
import transformers

Row = dict[str, str]


def read_rows(file: Path) -> list[Row]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def predict(model: Any, tokenizer: Any, rows: list[Row]) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the logits and the labels."""
    pairs = [(row["#1 String"], row["#2 String"]) for row in rows]
    batch = tokenizer(pairs, padding=True, truncation=True, max_length=128, return_tensors="pt")
    labels = torch.tensor([int(row["Quality"]) for row in rows], device=model.device)
    return model(**batch.to(model.device)).logits, labels


def train(model: Any, tokenizer: Any, rows: list[Row], args: argparse.Namespace) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate, fused=True)
    optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters())
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    hvd.broadcast_optimizer_state(optimizer, root_rank=0)

    # Every rank draws the same global batches, and takes its own rows of each.
    shuffler = torch.Generator().manual_seed(0)
    orders = (torch.randperm(len(rows), generator=shuffler) for _ in range(args.epochs))
    batches = [batch for order in orders for batch in order.split(args.batch_size * hvd.size())]
    batches = batches[: args.max_steps]
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))

    model.train()
    for step, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        loss = torch.zeros((), device=model.device)
        if own := [rows[index] for index in batch[hvd.rank() :: hvd.size()].tolist()]:
            logits, labels = predict(model, tokenizer, own)
            # Weighted so that the ranks' average is the mean over the batch, however it divides.
            loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
            loss = loss * hvd.size() / len(batch)
            loss.backward()
        optimizer.synchronize()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        with optimizer.skip_synchronize():
            optimizer.step()
        schedule.step()
        mean = hvd.allreduce(loss.detach(), name="loss").item()
        if hvd.rank() == 0:
            print(f"step {step}: loss {mean:.6f}")


@torch.no_grad()
def accuracy(model: Any, tokenizer: Any, rows: list[Row], batch_size: int) -> float:
    model.eval()
    own, right = rows[hvd.rank() :: hvd.size()], 0
    for first in range(0, len(own), batch_size):
        logits, labels = predict(model, tokenizer, own[first : first + batch_size])
        right += int((logits.argmax(1) == labels).sum())
    return hvd.allreduce(torch.tensor(right), name="right", op=hvd.Sum).item() / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train_file", type=Path, required=True)
    parser.add_argument("--eval_file", type=Path, required=True)
    parser.add_argument("--model_name", default="google-bert/bert-base-cased")
    parser.add_argument("--output_dir", type=Path, help="where to save the model")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--max_steps", type=int)
    parser.add_argument("--batch_size", type=int, default=16, help="rows a rank")
    parser.add_argument("--learning_rate", type=float, default=2e-5)
    args = parser.parse_args()

    hvd.init()
    torch.manual_seed(hvd.rank())
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model_name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(args.model_name)
    if hvd.cuda_built() and torch.cuda.is_available():
        torch.cuda.set_device(hvd.local_rank())
        model.cuda()

    train(model, tokenizer, read_rows(args.train_file), args)
    result = accuracy(model, tokenizer, read_rows(args.eval_file), args.batch_size)
    if hvd.rank() == 0:
        print(f"accuracy {result:.4f}")
        if args.output_dir:
            model.save_pretrained(args.output_dir)
            tokenizer.save_pretrained(args.output_dir)


if __name__ == "__main__":
    main()
