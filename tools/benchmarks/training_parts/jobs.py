"""Trains with Halay and with PyTorch's DDP, turn by turn.

`mrpc` fine-tunes BERT-base on the same rows, and `albert` pretrains ALBERT-base on full sequences.
Both sides get two ranks of one thread, and random weights. Speed is the median over the rounds.
Memory is measured in runs of its own, because sampling it costs time.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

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


def peak_pss_mib(peers: Path, command: list[str]) -> float:
    return run([sys.executable, str(peers / "peak_memory.py"), *command])["peak_pss_mib"]


def halay_command(job: list[str], steps: int, scratch: Path) -> list[str]:
    halay = ["halay", "run", "-np", str(RANKS), "halay-worker", *job]
    halay += ["--threads", "1", "--device", "cpu", "--shuffle=false", "--output_dir", str(scratch)]
    return [*halay, "--max_steps", str(WARM_UP_STEPS + steps), "--checkpoint_frequency", "0"]


def halay_speed(command: list[str], scratch: Path) -> float:
    run(command)
    return float(json.loads((scratch / "summary.json").read_text())["samples_per_second"])


def mrpc_job(data: Path, scratch: Path, model: str = BERT) -> list[str]:
    """Leaves its rows in train.tsv."""
    text = (data / "mrpc" / "train.tsv").read_text(encoding="utf-8-sig")
    header, *rows = text.rstrip("\n").split("\n")
    random.Random(0).shuffle(rows)  # As the peer does.
    file = scratch / "train.tsv"
    file.write_text("\n".join([header, *rows]) + "\n", encoding="utf-8")
    job = ["classify", "--model_name", model, "--random_init"]
    return [*job, "--train_file", str(file), "--learning_rate", "2e-5", "--max_grad_norm", "1"]


def albert_job(data: Path, scratch: Path) -> list[str]:
    """One document of one-token lines fills all but its last record to 512 tokens."""
    words = random.Random(0).choices(["river", "stone", "bridge", "light", "house"], k=512 * 1000)
    (scratch / "text").write_text("\n".join(words), encoding="utf-8")
    model = ["--model_name", str(data / "albert")]
    records = str(scratch / "records")
    prepare = ["halay-worker", "prepare", *model, "--input_file", str(scratch / "text")]
    run([*prepare, "--output_dir", records, "--short_seq_prob", "0", "--dupe_factor", "1"])
    return ["pretrain", *model, "--random_init", "--train_dir", records, "--per_gpu_batch_size=2"]


WORKLOADS: dict[str, Callable[[Path, Path], list[str]]] = {"mrpc": mrpc_job, "albert": albert_job}


def compare(peers: Path, workload: str, steps: int, rounds: int, scratch: Path) -> None:
    halay = halay_command(WORKLOADS[workload](peers.parent / "data", scratch), steps, scratch)
    ddp = [*TORCHRUN, str(peers / "train.py"), workload, "ddp", "--steps", str(steps)]

    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(halay_speed(halay, scratch))
        theirs.append(run(ddp)["samples_per_second"])
        print(f"samples/s: Halay {ours[-1]:.2f}, DDP {theirs[-1]:.2f}", file=sys.stderr)
    last = json.loads((scratch / "metrics.jsonl").read_text().splitlines()[-1])
    print(f"Halay's last step: {last['samples']} samples, {last['tokens']} tokens", file=sys.stderr)
    figures = {
        "samples a second": [statistics.median(ours), statistics.median(theirs)],
        "peak PSS, MiB": [peak_pss_mib(peers, command) for command in (halay, ddp)],
    }
    print(f"{'':18}{'Halay':>10}{'DDP':>10}{'ratio':>8}")
    for name, (here, there) in figures.items():
        print(f"{name:18}{here:10.2f}{there:10.2f}{here / there:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="holds train.py and peak_memory.py, beside data/")
    parser.add_argument("--workload", choices=list(WORKLOADS), default="mrpc")
    parser.add_argument("--steps", type=int, default=6, help="timed steps a run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(args.peers.resolve(), args.workload, args.steps, args.rounds, Path(scratch))


if __name__ == "__main__":
    main()
