"""Trains on MRPC with Halay, at its default stage and at stage 3, and with DeepSpeed's ZeRO-3.

All take the same rows in fp32, on two ranks of one thread, from random weights. Speed is the median
over the rounds. Memory is measured in runs of its own, because sampling it costs time.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from training_parts.jobs import (
    BERT,
    TORCHRUN,
    halay_command,
    halay_speed,
    mrpc_job,
    peak_pss_mib,
    run,
)

HERE = Path(__file__).resolve().parent


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def compare(peers: Path, model: str, steps: int, rounds: int, scratch: Path) -> None:
    default = halay_command(mrpc_job(peers.parent / "data", scratch, model), steps, scratch)
    deepspeed = ["env", f"PYTHONPATH={output_of(HERE.parent / 'deepspeed-path')}", *TORCHRUN]
    deepspeed += [str(HERE / "zero_peer.py"), model, str(scratch / "train.tsv"), str(steps)]
    commands = {
        "Halay": default,
        "Halay, stage 3": [*default, "--zero_stage", "3"],
        "DeepSpeed, stage 3": deepspeed,
    }

    speeds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            if command is deepspeed:
                speeds[name].append(run(command)["samples_per_second"])
            else:
                speeds[name].append(halay_speed(command, scratch))
            print(f"samples/s: {name} {speeds[name][-1]:.2f}", file=sys.stderr)
    figures = {
        "samples a second": [statistics.median(each) for each in speeds.values()],
        "peak PSS, MiB": [peak_pss_mib(peers, command) for command in commands.values()],
    }
    columns = [*commands, "stage 3 / default", "stage 3 / DeepSpeed"]
    print(f"{'':18}" + "".join(f"{column:>21}" for column in columns))
    for name, (usual, split, theirs) in figures.items():
        row = (usual, split, theirs, split / usual, split / theirs)
        print(f"{name:18}" + "".join(f"{figure:21.2f}" for figure in row))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="holds peak_memory.py, beside data/")
    parser.add_argument("--model", default=BERT, help="gives the shape and the tokenizer")
    parser.add_argument("--steps", type=int, default=6, help="timed steps a run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(args.peers.resolve(), args.model, args.steps, args.rounds, Path(scratch))


if __name__ == "__main__":
    main()
