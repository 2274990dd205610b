"""Measures how soon training goes on after a rank is killed, and what watching for that costs.

All runs fine-tune MiniLM on MRPC with one thread a rank. The sides take turns, and each figure is
a median over the rounds.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from training_parts.jobs import WARM_UP_STEPS, halay_command, halay_speed, mrpc_job

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RANKS = 3
MARK = f"RECOVERY_BENCHMARK={os.getpid()}"


def processes_with(*entries: str) -> list[Path]:
    """Those of this benchmark's jobs whose environment has all the entries."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            environment = (folder / "environ").read_bytes().split(b"\0")
            if all(entry.encode() in environment for entry in (MARK, *entries)):
                found.append(folder)
    return found


@contextlib.contextmanager
def running(command: list[str], log: Path) -> Iterator[Callable[[], list[str]]]:
    """Yields a function that waits for the next line of `log`, and returns all of them."""
    log.unlink(missing_ok=True)
    env = os.environ | dict([MARK.split("=")]) | {"GLOO_SOCKET_IFNAME": "lo"}
    env["TMPDIR"] = str(log.parent)

    def lines() -> list[str]:
        return log.read_text().split("\n")[:-1] if log.exists() else []

    def await_line() -> list[str]:
        before = len(lines())
        deadline = time.monotonic() + 300
        while len(lines()) == before:
            if job.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{' '.join(command)} failed:\n{errors.read_text()}")
            time.sleep(0.01)
        return lines()

    errors = log.with_name("errors.txt")
    with errors.open("w") as sink, subprocess.Popen(command, env=env, stderr=sink) as job:
        try:
            yield await_line
        finally:
            job.terminate()  # A run in the background would ignore SIGINT.


def seconds_to_recover(
    command: list[str], log: Path, victim: str, is_recovered: Callable[[str], bool]
) -> tuple[float, float]:
    """Returns the time of an ordinary step, and that from a kill to the end of the next."""
    with running(command, log) as await_line:
        for _ in range(WARM_UP_STEPS + 1):
            await_line()
        start = time.monotonic()
        for _ in range(4):
            await_line()
        step = (time.monotonic() - start) / 4
        time.sleep(random.random() * step)
        (process,) = processes_with(victim)
        start = time.monotonic()
        os.kill(int(process.name), signal.SIGKILL)
        while not is_recovered(await_line()[-1]):
            pass
        return step, time.monotonic() - start


def recovery(job: list[str], rounds: int, scratch: Path) -> None:
    halay = ["halay", "run", "-np", str(RANKS), "--min-np", str(RANKS - 1), "halay-worker", *job]
    halay += ["--threads=1", "--device=cpu", "--log_examples", f"--output_dir={scratch}"]
    ddp = ["torchrun", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    ddp += ["--local-addr=127.0.0.1", f"--nproc-per-node={RANKS}", "--max-restarts=3"]
    ddp += [str(Path(__file__).with_name("recovery_peer.py")), MODEL, str(scratch)]

    ours, theirs = [], []
    for turn in range(rounds):
        victim = turn % RANKS
        ours.append(
            seconds_to_recover(
                halay,
                scratch / "metrics.jsonl",
                f"HALAY_RANK={victim}",
                lambda line: len(json.loads(line)["examples"]) < RANKS,
            )
        )
        theirs.append(
            seconds_to_recover(ddp, scratch / "restarts", f"RANK={victim}", lambda n: n != "0")
        )
        print(f"rank {victim}: Halay {ours[-1][1]:.2f} s, DDP {theirs[-1][1]:.2f} s", flush=True)
    print(f"{'seconds':24}{'Halay':>8}{'DDP':>8}{'ratio':>8}")
    for column, name in enumerate(["a step", "kill to the next step"]):
        here, there = (statistics.median(run[column] for run in side) for side in (ours, theirs))
        print(f"{name:24}{here:8.2f}{there:8.2f}{here / there:8.2f}")


def core_seconds(process: Path, names: tuple[str, ...] = ("",)) -> float:
    """Of its threads whose names begin so."""
    return sum(
        int((thread / "schedstat").read_text().split()[0]) / 1e9
        for thread in (process / "task").iterdir()
        if (thread / "comm").read_text().startswith(names)
    )


def watching_share(command: list[str], steps: int, scratch: Path) -> float:
    """The share of the job's processor time that all but the ranks' own work takes."""

    def read() -> tuple[float, float]:
        ranks = processes_with("HALAY_SIZE=2")
        others = [process for process in processes_with() if process not in ranks]
        watching = sum(map(core_seconds, others))
        watching += sum(core_seconds(rank, ("event_engine", "grpc", "lifeguard")) for rank in ranks)
        return watching, sum(map(core_seconds, ranks + others))

    with running(command, scratch / "metrics.jsonl") as await_line:
        await_line()
        before = read()
        while len(await_line()) < steps:
            pass
        after = read()
    return (after[0] - before[0]) / (after[1] - before[1])


def overhead(job: list[str], baseline: Path, steps: int, rounds: int, scratch: Path) -> None:
    usual = halay_command(job, steps, scratch)
    earlier = [str(baseline / "halay"), *usual[1:]]
    elastic = [*usual[:2], "--min-np", "1", *usual[2:]]
    pairs = {"fixed size": (usual, earlier), "elastic": (elastic, [*earlier, "--zero_stage=0"])}
    print(f"{'speed over the baseline':24}{'median':>8}{'least':>8}{'most':>8}{'watching':>10}")
    for name, (ours, theirs) in pairs.items():
        ratios = []
        for turn in range(rounds):
            order = (ours, theirs) if turn % 2 == 0 else (theirs, ours)
            speeds = [halay_speed(command, scratch) for command in order]
            ratios.append(speeds[turn % 2] / speeds[1 - turn % 2])
        figures = "".join(f"{f(ratios):8.3f}" for f in (statistics.median, min, max))
        print(f"{name:24}{figures}{watching_share(ours, steps, scratch):10.2%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds mrpc/train.tsv")
    parser.add_argument(
        "--baseline", type=Path, help="another build's bin/; measures the cost beside it instead"
    )
    parser.add_argument("--steps", type=int, default=20, help="timed steps a run, for the cost")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        job = mrpc_job(args.data.resolve(), scratch, MODEL)
        if args.baseline:
            overhead(job, args.baseline.resolve(), args.steps, args.rounds, scratch)
        else:
            recovery(job, args.rounds, scratch)


if __name__ == "__main__":
    main()
