"""How long a job takes to start, and how it grows with its rows and its steps."""

import sys
import time
from collections.abc import Iterator
from functools import partial

from exchange_peers.commands import started
from exchange_peers.systems import HALAY_RUN, ROOT
from targets import Target, print_table

from training_parts import jobs
from training_parts.setting import Setting

FEW_STEPS = 200


def seconds_to_first_step(setting: Setting) -> dict[str, float]:
    """The README's command, until the line that the worker prints as it begins its first step."""
    command = [*HALAY_RUN, "halay-worker", "classify", "--model_name", jobs.BERT]
    command += ["--train_file", f"{setting.data}/mrpc/train.tsv", "--learning_rate", "2e-5"]
    command += ["--eval_file", f"{setting.data}/mrpc/dev.tsv"]
    start, output = time.perf_counter(), ""
    with started([*command, "--output_dir", setting.scratch / "start"]) as launcher:
        assert launcher.stdout is not None
        for line in launcher.stdout:
            if "training: steps" in line:
                seconds = time.perf_counter() - start
                launcher.kill()  # Its ranks die with it, and save no checkpoint.
                return {"seconds": seconds}
            output += line
    sys.exit(f"the job did not start:\n{output}")


def measure_start(setting: Setting) -> Iterator[Target]:
    jobs.fetch(jobs.BERT)
    seconds = setting.take_turns(partial(seconds_to_first_step, setting))["seconds"]
    yield Target("seconds from halay run to the first step", seconds, "<", 3)


def cost_of(setting: Setting, name: str, copies: int, length: str) -> dict[str, float]:
    """On the bundled tiny BERT, whose arithmetic hides no other cost."""
    header, rows = jobs.read_rows(setting.data / "mrpc" / "train.tsv")
    file = jobs.write_rows(setting.scratch / "copies.tsv", header, rows * copies)
    job = jobs.classify_job(str(ROOT / "examples" / "tiny-bert"), file)
    output = setting.scratch / "growth"
    start = time.perf_counter()
    jobs.run([*HALAY_RUN, "halay-worker", *job, length, "--output_dir", str(output)])
    seconds = time.perf_counter() - start
    summary = jobs.summary_in(output)
    return {
        f"{name}, command's seconds": seconds,
        f"{name}, steps' seconds": summary["train"]["seconds"],
        f"{name}, peak MiB": sum(summary["peak_memory_mib"]),
    }


def measure_growth(setting: Setting) -> Iterator[Target]:
    found = setting.take_turns(
        *(partial(cost_of, setting, f"rows x{n}", n, "--epochs=1") for n in (1, 10)),
        *(
            partial(cost_of, setting, f"steps x{n}", 1, f"--max_steps={n * FEW_STEPS}")
            for n in (1, 10)
        ),
    )
    print_table("growth", [[name, f"{figure:,.2f}"] for name, figure in found.items()])

    def growth(of: str, cost: str) -> float:
        return found[f"{of} x10, {cost}"] / found[f"{of} x1, {cost}"]

    for of in ("rows", "steps"):
        # Start-up would flatter the whole command's figure.
        times = max(growth(of, f"{whose} seconds") for whose in ("command's", "steps'"))
        yield Target(f"ten times the {of}: times the time", times, "<=", 11)
    yield Target("ten times the steps: times the memory", growth("steps", "peak MiB"), "<=", 1.02)
