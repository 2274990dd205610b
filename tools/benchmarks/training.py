"""Measures training beside PyTorch's DDP and beside the machine's limits, turn by turn.

Prints every figure, and then each of Halay's targets and whether this run met it. Run it through
tools/env on an otherwise idle machine. docs/performance.md gives the method.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from exchange_peers.commands import exit_on_signals
from targets import Target, print_table
from training_parts import growth, jobs, link, one_host, plot
from training_parts.setting import Setting

PARTS: dict[str, Callable[[Setting], Iterator[Target]]] = {
    **{workload: partial(one_host.measure, workload) for workload in jobs.WORKLOADS},
    "link": link.measure,
    "start": growth.measure_start,
    "growth": growth.measure_growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="holds train.py and peak_memory.py, beside data/")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), help="all if omitted")
    parser.add_argument(
        "--workload", nargs=1, choices=list(jobs.WORKLOADS), dest="parts", help="that part alone"
    )
    parser.add_argument("--steps", type=int, default=6, help="timed steps a run")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets")
    parser.add_argument("--plot", type=Path, help="an SVG file to draw the targets into")
    args = parser.parse_args()
    if not (args.peers / "train.py").is_file():
        parser.error(f"{args.peers / 'train.py'} does not exist")
    if min(args.steps, args.rounds) < 1:
        parser.error("--steps and --rounds must be at least 1")
    parts = args.parts or list(PARTS)
    if "link" in parts and os.geteuid() != 0:
        if args.parts:
            parser.error("the part link needs network namespaces, and so root")
        print("not run: the part link, which needs root")
        parts.remove("link")
    exit_on_signals()
    targets: list[Target] = []
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch:
            setting = Setting(args.peers.resolve(), Path(scratch), args.steps, args.rounds)
            targets += PARTS[part](setting)
    print_table("Targets", [["", "measured", "target", ""], *map(Target.cells, targets)])
    if args.plot:
        args.plot.write_text(plot.as_svg(targets))


if __name__ == "__main__":
    main()
