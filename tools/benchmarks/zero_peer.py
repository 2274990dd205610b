"""One rank of zero.py's peer: Transformers under DeepSpeed's ZeRO-3, on the CPU, through Gloo.

It gets good ordinary settings: buckets as the Hugging Face Trainer sizes them, batches that are
tokenized beforehand and padded to their longest row, and PyTorch's fused AdamW.
"""

import argparse
import csv
import importlib
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from training_parts.jobs import WARM_UP_STEPS

BATCH = 16


def config_for(width: int) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": BATCH,
        "gradient_clipping": 1.0,
        "zero_optimization": {
            "stage": 3,
            "reduce_bucket_size": width**2,
            "stage3_prefetch_bucket_size": int(0.9 * width**2),
            "stage3_param_persistence_threshold": 10 * width,
        },
    }


def own_batches(model: str, file: Path, count: int, length: int) -> list[dict[str, torch.Tensor]]:
    """The ranks' batches of a step are together the next rows of the file."""
    tokenizer = hf.AutoTokenizer.from_pretrained(model)
    with open(file, encoding="utf-8") as text:
        rows = list(csv.DictReader(text, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = rows[torch.distributed.get_rank() :: torch.distributed.get_world_size()]
    if count * BATCH > len(rows):
        raise SystemExit(f"{file} has too few rows for {count} steps")
    batches = []
    for start in range(0, count * BATCH, BATCH):
        chunk = rows[start : start + BATCH]
        texts = [(row["#1 String"], row["#2 String"]) for row in chunk]
        encoded = tokenizer(
            texts, padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        batches.append({**encoded, "labels": torch.tensor([int(row["Quality"]) for row in chunk])})
    return batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=Path)
    parser.add_argument("steps", type=int)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    os.environ["DS_ACCELERATOR"] = "cpu"  # Read on import.
    deepspeed = importlib.import_module("deepspeed")
    deepspeed.ops.__compatible_ops__.clear()  # Or it would compile operations of its own.
    deepspeed.init_distributed("gloo")

    shape = hf.AutoConfig.from_pretrained(args.model, num_labels=2)
    config = config_for(shape.hidden_size)
    model = hf.AutoModelForSequenceClassification.from_config(shape)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, weight_decay=0, fused=True)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    engine.train()

    count = WARM_UP_STEPS + args.steps
    batches = own_batches(args.model, args.rows, count, shape.max_position_embeddings)
    ends = []
    for batch in batches:
        engine.backward(engine(**batch).loss)
        engine.step()
        ends.append(time.perf_counter())
    if torch.distributed.get_rank() == 0:
        samples = args.steps * engine.train_batch_size()
        print(json.dumps({"samples_per_second": samples / (ends[-1] - ends[WARM_UP_STEPS - 1])}))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
