"""Halay's side of the peers' workloads: two ranks of one thread, on the peers' own rows."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from exchange_peers import commands
from exchange_peers.systems import HALAY_RUN

RANKS = 2
WARM_UP_STEPS = 2
BERT = "google-bert/bert-base-cased"
TORCHRUN = ["torchrun", "--master-addr", "127.0.0.1", "--nproc-per-node", str(RANKS)]


def run(command: list[str]) -> dict[str, float]:
    """Returns the JSON objects that the command prints, merged."""
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    merged: dict[str, float] = {}
    for line in done.stdout.splitlines():
        if line.startswith("{"):
            merged |= json.loads(line)
    return merged


def fetch(model: str) -> str:
    """Returns its folder in the cache."""
    return commands.run(["halay-worker", "fetch", "--model_name", model]).splitlines()[-1]


def peak_pss_mib(peers: Path, command: list[str]) -> float:
    return run([sys.executable, str(peers / "peak_memory.py"), *command])["peak_pss_mib"]


def worker_command(job: list[str], steps: int, scratch: Path) -> list[str]:
    worker = ["halay-worker", *job, "--threads", "1", "--device", "cpu", "--shuffle=false"]
    worker += ["--max_steps", str(WARM_UP_STEPS + steps), "--checkpoint_frequency", "0"]
    return [*worker, "--output_dir", str(scratch)]


def halay_command(job: list[str], steps: int, scratch: Path) -> list[str]:
    return [*HALAY_RUN, *worker_command(job, steps, scratch)]


def summary_in(folder: Path) -> dict[str, Any]:
    summary: dict[str, Any] = json.loads((folder / "summary.json").read_text())
    return summary


def timed_steps_in(folder: Path) -> list[dict[str, float]]:
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines[WARM_UP_STEPS:]]


def halay_speed(command: list[str], scratch: Path) -> float:
    run(command)
    return float(summary_in(scratch)["samples_per_second"])


def read_rows(file: Path) -> tuple[str, list[str]]:
    """Returns a TSV file's header and its other lines."""
    header, *rows = file.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
    return header, rows


def write_rows(file: Path, header: str, rows: list[str]) -> Path:
    file.write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    return file


def classify_job(model: str, file: Path) -> list[str]:
    job = ["classify", "--model_name", model, "--random_init"]
    return [*job, "--train_file", str(file), "--learning_rate", "2e-5", "--max_grad_norm", "1"]


def in_peers_order(data_set: Path, scratch: Path) -> Path:
    header, rows = read_rows(data_set / "train.tsv")
    random.Random(0).shuffle(rows)
    return write_rows(scratch / "train.tsv", header, rows)


def mrpc_job(data: Path, scratch: Path, model: str = BERT) -> list[str]:
    """Leaves its rows in train.tsv."""
    return classify_job(model, in_peers_order(data / "mrpc", scratch))


def imdb_job(data: Path, scratch: Path) -> list[str]:
    job = classify_job("google-bert/bert-base-uncased", in_peers_order(data / "imdb", scratch))
    return [*job, "--train_batch_size", "2"]


def albert_job(data: Path, scratch: Path) -> list[str]:
    """One document of one-token lines fills all but its last record to 512 tokens."""
    words = random.Random(0).choices(["river", "stone", "bridge", "light", "house"], k=512 * 1000)
    (scratch / "text").write_text("\n".join(words), encoding="utf-8")
    model = ["--model_name", str(data / "albert")]
    records = str(scratch / "records")
    prepare = ["halay-worker", "prepare", *model, "--input_file", str(scratch / "text")]
    run([*prepare, "--output_dir", records, "--short_seq_prob", "0", "--dupe_factor", "1"])
    return ["pretrain", *model, "--random_init", "--train_dir", records, "--per_gpu_batch_size=2"]


WORKLOADS: dict[str, Callable[[Path, Path], list[str]]] = {
    "mrpc": mrpc_job,
    "imdb": imdb_job,
    "albert": albert_job,
}
