"""Fine-tunes BERT-base on MRPC on one GPU, with Halay and with Transformers, turn by turn.

Both start from the same random weights and take the same rows, in fp32. Transformers gets batches
that are tokenized beforehand, padded to their longest row and pinned, and a fused AdamW.
"""

import argparse
import csv
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers as hf

WARM_UP_STEPS = 2
RATE = 2e-5


@dataclass
class Work:
    model: Path
    rows: Path
    batch: int
    steps: int
    dropout: float


@dataclass
class Result:
    losses: list[float]
    samples_per_second: float
    peak_mib: float


def save_model(folder: Path, vocabulary: Path) -> None:
    torch.manual_seed(0)
    words = vocabulary.read_bytes().count(b"\n")
    config = hf.AutoConfig.for_model("bert", vocab_size=words, id2label={0: "0", 1: "1"})
    model = hf.AutoModelForSequenceClassification.from_config(config)
    model.save_pretrained(folder)
    shutil.copy(vocabulary, folder / "vocab.txt")
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def with_halay(work: Work, *flags: str) -> Result:
    output = work.model.parent / "output"
    command = ["halay-worker", "classify", "--device=cuda", "--shuffle=false", *flags]
    command += [f"--model_name={work.model}", f"--train_file={work.rows}", f"--output_dir={output}"]
    command += [f"--train_batch_size={work.batch}", f"--max_steps={work.steps}"]
    command += [f"--dropout={work.dropout}", f"--learning_rate={RATE}", "--max_grad_norm=1"]
    subprocess.run([*command, "--lr_scheduler_type=constant"], check=True)
    summary = json.loads((output / "summary.json").read_text())
    lines = (output / "metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines]
    return Result(losses, summary["samples_per_second"], summary["peak_device_memory_mib"][0])


def read_batches(work: Work) -> list[dict[str, torch.Tensor]]:
    tokenizer = hf.AutoTokenizer.from_pretrained(work.model)
    with open(work.rows, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    batches = []
    for first in range(0, len(rows), work.batch):
        chunk = rows[first : first + work.batch]
        texts = [[row[name] for row in chunk] for name in ("#1 String", "#2 String")]
        batch = dict(tokenizer(*texts, padding=True, return_tensors="pt"))
        batch["labels"] = torch.tensor([int(row["Quality"]) for row in chunk])
        batches.append({name: value.pin_memory() for name, value in batch.items()})
    return [batches[step % len(batches)] for step in range(work.steps)]


def with_transformers(work: Work) -> Result:
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    model = hf.AutoModelForSequenceClassification.from_pretrained(
        work.model, hidden_dropout_prob=work.dropout, attention_probs_dropout_prob=work.dropout
    )
    model.cuda().train()
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0, fused=True)
    batches, losses, start = read_batches(work), [], 0.0
    for step, batch in enumerate(batches):
        if step == WARM_UP_STEPS:
            torch.cuda.synchronize()
            start = time.perf_counter()
        loss = model(**{name: value.cuda(non_blocking=True) for name, value in batch.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    samples = sum(len(batch["labels"]) for batch in batches[WARM_UP_STEPS:])
    peak = torch.cuda.max_memory_reserved() / 2**20
    return Result(torch.stack(losses).tolist(), samples / seconds, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, help="MRPC's train.tsv")
    parser.add_argument("vocabulary", type=Path, help="bert-base-cased's vocab.txt")
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 64])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model"
        save_model(model, args.vocabulary)
        work = Work(model, args.rows, batch=16, steps=20, dropout=0)
        pairs = zip(with_halay(work).losses, with_transformers(work).losses, strict=True)
        print(f"losses without dropout differ by at most {max(abs(a - b) for a, b in pairs):.1e}")
        for batch in args.batches:
            work = Work(model, args.rows, batch, args.steps, dropout=0.1)
            rounds = [
                (with_halay(work), with_halay(work, "--half_attention"), with_transformers(work))
                for _ in range(args.rounds)
            ]
            for i, name in enumerate(["Halay", "Halay, half attention", "Transformers"]):
                speeds = [results[i].samples_per_second for results in rounds]
                print(
                    f"batch {batch}, {name}: {statistics.median(speeds):.0f} samples/s "
                    f"({min(speeds):.0f} to {max(speeds):.0f}), {rounds[0][i].peak_mib:.0f} MiB"
                )


if __name__ == "__main__":
    main()
