"""Runs the peers' own scripts through halay.torch, Horovod, Gloo and DDP, turn by turn.

Every side has two ranks of one thread. Each figure is the median over the rounds, and memory is
measured in runs of its own.
"""

import argparse
import statistics
import sys
from pathlib import Path

from exchange_peers import systems
from exchange_peers.systems import GLOO, HOROVOD, PYTHON_CASES
from targets import print_table
from training_parts.jobs import TORCHRUN, peak_pss_mib, run

HALAY = "halay.torch"
# Without the launcher's tags, so that rank 0's report is a line of JSON.
UNTAGGED = ["bash", "-o", "pipefail", "-c", '"$@" | sed "s/^\\[0\\] //"', "bash"]


def halay_command(script: Path, *arguments: str) -> list[str]:
    return [*UNTAGGED, *systems.HALAY_RUN, sys.executable, str(script), *arguments]


def exchange(script: Path, rounds: int) -> None:
    sizes, horovod = list(PYTHON_CASES), systems.environment_of("horovod")
    results = []
    for _ in range(rounds):
        report = run(halay_command(script, HALAY))
        times = {(HALAY, size): report[case] for size, case in PYTHON_CASES.items()}
        times |= systems.time_gloo(script, sizes) | systems.time_horovod(horovod, script, sizes)
        print(times, file=sys.stderr)
        results.append(times)
    rows = [["", HALAY, GLOO, HOROVOD, f"{GLOO} over it", f"{HOROVOD} over it"]]
    for size, case in PYTHON_CASES.items():
        ours, *theirs = (
            statistics.median(times[system, size] for times in results)
            for system in (HALAY, GLOO, HOROVOD)
        )
        ratios = [f"{time / ours:.2f}" for time in theirs]
        rows.append([case, *(f"{time:,.1f}" for time in (ours, *theirs)), *ratios])
    print_table("Allreduce, in microseconds", rows)


def training(peers: Path, steps: int, rounds: int) -> None:
    script, length = peers / "train.py", f"--steps={steps}"
    commands = [halay_command(script, "mrpc", HALAY, length)]
    commands += [[*TORCHRUN, str(script), "mrpc", "ddp", length]]
    speeds = []
    for _ in range(rounds):
        speeds.append([run(command)["samples_per_second"] for command in commands])
        print(f"samples/s: {speeds[-1]}", file=sys.stderr)
    figures = {
        "samples a second": [statistics.median(side) for side in zip(*speeds, strict=True)],
        "peak PSS, MiB": [peak_pss_mib(peers, command) for command in commands],
    }
    rows = [[name, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}"] for name, (a, b) in figures.items()]
    print_table("BERT-base on MRPC", [["", HALAY, "DDP", "ratio"], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="holds exchange.py, train.py and peak_memory.py")
    parts = ["exchange", "training"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--steps", type=int, default=6, help="timed steps a training run")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    peers = args.peers.resolve()
    if "exchange" in args.parts:
        exchange(peers / "exchange.py", args.rounds)
    if "training" in args.parts:
        training(peers, args.steps, args.rounds)


if __name__ == "__main__":
    main()
