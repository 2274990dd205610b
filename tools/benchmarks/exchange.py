"""Times allreduce through Halay, Horovod, Gloo, Open MPI and a bare sum, turn by turn.

Prints every figure, and then each of Halay's targets and whether this run met it. Run it through
tools/env on an otherwise idle machine. docs/halay-bench.md gives the method.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from exchange_peers import systems
from exchange_peers.commands import exit_on_signals, report_in, run
from exchange_peers.systems import BARE, BERT, GLOO, HALAY, HOROVOD, ONE_FLOAT, OPEN_MPI, Times
from targets import Target, print_table

SIZES_OF_PART = {
    "gradients": [BERT, systems.SMALL_TENSORS],
    "sizes": ["1MiB", "4MiB", "16MiB", "64MiB", "256MiB"],
    "scalar": [ONE_FLOAT],
}
LINK_SIZE = "64MiB"


def take_turns(script: Path, sizes: list[str], repeats: int, scratch: Path) -> list[Times]:
    """Prints the times, and returns those of each repeat."""
    print("preparing the peers; the first time, that downloads them", file=sys.stderr)
    open_mpi = systems.environment_of("openmpi")
    turns: list[Callable[[list[str]], Times]] = [
        partial(systems.time_open_mpi, open_mpi, systems.build_mpi_program(open_mpi, scratch)),
        systems.time_halay,
        systems.time_bare_sum,
        partial(systems.time_gloo, script),
        partial(systems.time_horovod, systems.environment_of("horovod"), script),
    ]
    results = []
    for repeat in range(repeats):
        print(f"repeat {repeat + 1} of {repeats}", file=sys.stderr)
        results.append({key: time for turn in turns for key, time in turn(sizes).items()})
    rows = [["size", "system", "median", *(f"repeat {n + 1}" for n in range(repeats))]]
    for system, size in sorted(results[0], key=lambda key: sizes.index(key[1])):
        found = [times[system, size] for times in results]
        rows.append([size, system, *(f"{x:,.2f}" for x in (statistics.median(found), *found))])
    print_table("Allreduce by two ranks, in microseconds", rows)
    return results


def summarise(results: Sequence[Times], pick: Callable[[list[float]], float]) -> Times:
    return {key: pick([times[key] for times in results]) for key in results[0]}


def allreduce_targets(times: Times, parts: Sequence[str]) -> Iterator[Target]:
    def speed_up(memory: str, size: str, peers: Sequence[str], bound: float) -> Target:
        best = min(peers, key=lambda peer: times[peer, size])
        name = "one float" if size == ONE_FLOAT else size
        what = f"{name} in {memory} memory: times as fast as {best}"
        return Target(what, times[best, size] / times[HALAY[memory], size], ">=", bound)

    if "gradients" in parts:
        slowdown = times[HALAY["buffer"], BERT] / times[BARE, BERT]
        yield Target(
            f"{BERT} in buffer memory: times as long as the bare sum", slowdown, "<=", 1.15
        )
        yield speed_up("buffer", BERT, [HOROVOD, GLOO, *OPEN_MPI], 1.9)
        yield speed_up("ordinary", BERT, [HOROVOD, GLOO, *OPEN_MPI], 1.4)
    if "sizes" in parts:
        for memory in HALAY:
            for size in SIZES_OF_PART["sizes"]:
                yield speed_up(memory, size, list(OPEN_MPI), 1)
    if "scalar" in parts:
        yield speed_up("ordinary", ONE_FLOAT, [GLOO], 30)


def link_targets() -> Iterator[Target]:
    found = {kind: systems.time_link(LINK_SIZE, kind) for kind in ("none", "fp16")}
    rows = [["compression", *found["none"]]]
    rows += [[kind, *(f"{x:,.3f}" for x in figures.values())] for kind, figures in found.items()]
    print_table(f"Allreduce of {LINK_SIZE} between two namespaces, over 1 Gbit/s", rows)
    yield Target("link: percent that payload takes", 100 * found["none"]["share"], ">=", 90)
    speed_up = found["none"]["microseconds"] / found["fp16"]["microseconds"]
    yield Target("link: times as fast with fp16", speed_up, ">=", 1.8)


def print_report(command: list[str]) -> dict[str, list[dict[str, float]]]:
    report = report_in(run([*command, "--json"]))
    for key, rows in report.items():
        cells = [[f"{x:.3f}" if isinstance(x, float) else str(x) for x in r.values()] for r in rows]
        print_table(f"{' '.join(command)}: {key}", [list(rows[0]), *cells])
    return report


def coordinator_targets() -> Iterator[Target]:
    report = print_report(["halay-bench", "coordinator", "--ranks", "102,1024", "--tensors", "400"])
    few, many = report["negotiation"]
    what = "1,024 simulated ranks"
    yield Target(f"{what}: seconds to negotiate", many["negotiation_ms"] / 1e3, "<", 2)
    for cost, key in (("time", "negotiation_ms"), ("processor time", "coordinator_cpu_ms")):
        yield Target(f"{what}: times the {cost} of 102", many[key] / few[key], "<=", 12)
    _, later = report["traffic"]
    yield Target("real sessions after step one: heartbeats", later["heartbeats"], ">", 0)
    yield Target("real sessions after step one: other messages", later["other_messages"], "<=", 0)


def idle_targets() -> Iterator[Target]:
    for row in print_report([*systems.HALAY_RUN, "halay-bench", "idle"])["idle"]:
        yield Target(f"{row['state']} rank: percent of a core", row["core_percent"], "<", 1)


OTHER_PARTS = {"link": link_targets, "coordinator": coordinator_targets, "idle": idle_targets}


def compare(script: Path, parts: Sequence[str], repeats: int) -> None:
    rows = [["", "measured", "target", "", "by least times"]]
    if sizes := [size for part, own in SIZES_OF_PART.items() if part in parts for size in own]:
        with tempfile.TemporaryDirectory() as scratch:
            results = take_turns(script, sizes, repeats, Path(scratch))
        # The medians decide. Where the least times disagree with them, the machine was unsteady.
        usual = allreduce_targets(summarise(results, statistics.median), parts)
        least = allreduce_targets(summarise(results, min), parts)
        rows += [[*a.cells(), f"{b.figure:.2f}"] for a, b in zip(usual, least, strict=True)]
    for part, measure in OTHER_PARTS.items():
        if part in parts:
            rows += [[*target.cells(), ""] for target in measure()]
    print_table("Targets", rows)


def main() -> None:
    parts = [*SIZES_OF_PART, *OTHER_PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "peers", type=Path, help="holds the exchange.py that times Horovod and Gloo"
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3, help="turns that each system gets")
    args = parser.parse_args()
    script = args.peers.resolve() / "exchange.py"
    if not script.is_file():
        parser.error(f"{script} does not exist")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    exit_on_signals()
    compare(script, args.parts, args.repeats)


if __name__ == "__main__":
    main()
