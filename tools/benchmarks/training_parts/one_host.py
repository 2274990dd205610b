"""Two ranks on one host: beside DDP, the cores' product rate, and two jobs of one rank."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from exchange_peers.commands import finish, report_in, started
from exchange_peers.systems import on_own_core
from targets import Target, print_table

from training_parts import jobs, needed_products
from training_parts.setting import Setting

SPEED_OVER_DDP = {"mrpc": 1.75, "imdb": 1.6, "albert": 1.2}
PERCENT_OF_PRODUCT_RATE = {"mrpc": 90, "albert": 88}

HALAY, DDP, SEPARATE = "Halay, samples/s", "DDP, samples/s", "two jobs of one rank, samples/s"
LIBRARIES = {library: f"{library}, GFLOP/s" for library in ("oneDNN", "MKL")}


def run_together(commands: Sequence[Sequence[str]]) -> list[str]:
    """Gives each a core of its own, and returns what each printed."""
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(started(on_own_core(rank, command), {"OMP_NUM_THREADS": "1"}))
            for rank, command in enumerate(commands)
        ]
        return [finish(process) for process in processes]


def product_rates() -> dict[str, float]:
    command = [sys.executable, str(Path(__file__).with_name("product_rate.py"))]
    reports = [report_in(output) for output in run_together([command] * jobs.RANKS)]
    return {name: sum(each[library] for each in reports) for library, name in LIBRARIES.items()}


def separate_jobs(setting: Setting) -> dict[str, float]:
    """Between them, their steps have the rows of the two-rank job's steps."""
    header, rows = jobs.read_rows(setting.scratch / "train.tsv")
    folders = [setting.scratch / f"alone{rank}" for rank in range(jobs.RANKS)]
    commands = []
    for rank, folder in enumerate(folders):
        file = jobs.write_rows(folder.with_suffix(".tsv"), header, rows[rank :: jobs.RANKS])
        job = jobs.classify_job(jobs.BERT, file)
        commands.append(jobs.worker_command(job, setting.steps, folder))
    run_together(commands)
    return {SEPARATE: sum(jobs.summary_in(folder)["samples_per_second"] for folder in folders)}


def operations_a_sample(setting: Setting, workload: str) -> float:
    """Of the timed steps of the last run."""
    steps = jobs.timed_steps_in(setting.scratch)
    batch = int(steps[0]["samples"])
    if workload == "albert":
        lengths = [needed_products.RECORD_TOKENS] * batch * len(steps)
        operations = needed_products.of_an_albert_record()
    else:
        lengths = needed_products.mrpc_lengths(setting.data, setting.scratch / "train.tsv")
        lengths = lengths[jobs.WARM_UP_STEPS * batch :][: batch * len(steps)]
        operations = needed_products.of_classifying(lengths)
    if (tokens := sum(step["tokens"] for step in steps)) != sum(lengths):
        sys.exit(f"Halay trained on {tokens} tokens, and the peer's rows have {sum(lengths)}")
    return operations


def measure(workload: str, setting: Setting) -> Iterator[Target]:
    job = jobs.WORKLOADS[workload](setting.data, setting.scratch)
    halay = jobs.halay_command(job, setting.steps, setting.scratch)
    ddp = [*jobs.TORCHRUN, *setting.peer_script(workload)]
    turns = [
        lambda: {DDP: jobs.run(ddp)["samples_per_second"]},
        lambda: {HALAY: jobs.halay_speed(halay, setting.scratch)},
    ]
    if workload in PERCENT_OF_PRODUCT_RATE:
        turns.append(product_rates)
    if workload == "mrpc":
        turns.append(partial(separate_jobs, setting))
    found = setting.take_turns(*turns)
    phases = jobs.summary_in(setting.scratch)["seconds_by_phase"][0]
    ours, theirs = (jobs.peak_pss_mib(setting.peers, command) for command in (halay, ddp))

    figures = found | {"Halay, peak MiB": ours, "DDP, peak MiB": theirs}
    total = sum(phases.values())
    figures |= {f"rank 0, percent {name}": 100 * part / total for name, part in phases.items()}
    print_table(workload, [[name, f"{figure:,.3f}"] for name, figure in figures.items()])

    speed_up = found[HALAY] / found[DDP]
    yield Target(f"{workload}: times DDP's speed", speed_up, ">=", SPEED_OVER_DDP[workload])
    if workload in PERCENT_OF_PRODUCT_RATE:
        needed = found[HALAY] * operations_a_sample(setting, workload) / 1e9
        share = 100 * needed / max(found[name] for name in LIBRARIES.values())
        bound = PERCENT_OF_PRODUCT_RATE[workload]
        yield Target(f"{workload}: percent of the product rate", share, ">=", bound)
    if workload == "mrpc":
        yield Target("mrpc: share of DDP's memory", ours / theirs, "<=", 0.55)
        efficiency = 100 * found[HALAY] / found[SEPARATE]
        yield Target("mrpc: percent of two separate jobs' speed", efficiency, ">=", 97)
