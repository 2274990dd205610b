"""MRPC with one rank in each of two network namespaces, over a link of limited rate."""

import contextlib
import statistics
import sys
from collections.abc import Iterator
from functools import partial

from exchange_peers import network
from exchange_peers.commands import finish, report_in, started
from exchange_peers.systems import on_own_core, run_across
from targets import Target, print_table

from training_parts import cost_model, jobs
from training_parts.setting import Setting

GIGABIT = 10**9
# The cost model is also checked at these rates, in one run each.
OTHER_RATES = (GIGABIT // 2, 2 * GIGABIT)
# What is left of a link's rate after TCP's, IP's and Ethernet's headers.
PAYLOAD_SHARE = 1448 / 1514

ONE_HOST, HALAY, DDP = "Halay on one host, s a step", "Halay, s a step", "DDP, s a step"
BUSY = "Halay, s a step in which the link is busy"


@contextlib.contextmanager
def limited_link(bits_per_second: int) -> Iterator[tuple[network.Namespace, network.Namespace]]:
    with network.linked_namespaces() as sides:
        for side in sides:
            side.limit(bits_per_second)
        yield sides


def steady_seconds(setting: Setting) -> float:
    """A step's all-gather ends in the next. The last also waits for its own, and is left out."""
    return statistics.mean(step["seconds"] for step in jobs.timed_steps_in(setting.scratch)[:-1])


def time_on_one_host(setting: Setting, job: list[str]) -> dict[str, float]:
    jobs.run(jobs.halay_command(job, setting.steps + 1, setting.scratch))
    return {ONE_HOST: steady_seconds(setting)}


def time_halay(setting: Setting, job: list[str], bits_per_second: int) -> dict[str, float]:
    with limited_link(bits_per_second) as sides:
        run_across(sides, jobs.worker_command(job, setting.steps + 1, setting.scratch))
    return {HALAY: steady_seconds(setting)}


def busy_seconds(setting: Setting, job: list[str]) -> float:
    """Of a steady step. Two lengths of run differ in nothing else."""

    def bytes_sent(steps: int) -> int:
        with network.linked_namespaces() as sides:
            run_across(sides, jobs.worker_command(job, steps, setting.scratch))
            return sides[1].bytes_sent()

    payload = (bytes_sent(1 + setting.steps) - bytes_sent(1)) / setting.steps
    return 8 * payload / PAYLOAD_SHARE / GIGABIT


def time_ddp(setting: Setting) -> dict[str, float]:
    with limited_link(GIGABIT) as sides, contextlib.ExitStack() as stack:
        variables = {"MASTER_ADDR": sides[0].address, "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
        variables |= {"GLOO_SOCKET_IFNAME": network.DEVICE, "OMP_NUM_THREADS": "1"}
        script = [sys.executable, *setting.peer_script("mrpc")]
        ranks = [
            stack.enter_context(
                started(side.command(*on_own_core(rank, script)), variables | {"RANK": str(rank)})
            )
            for rank, side in enumerate(sides)
        ]
        outputs = [finish(process) for process in ranks]
    return {DDP: report_in(outputs[0])["seconds_per_step"]}


def check_cost_model(compute: float, measured: dict[int, float]) -> None:
    rows = [["Gbit/s", "estimated", "measured", "error"]]
    for rate, seconds in sorted(measured.items()):
        link = cost_model.Cluster(hosts=2, network_rate=rate / 8 * PAYLOAD_SHARE)
        estimate = cost_model.step_seconds(compute, link, cost_model.USED_EMBEDDINGS)
        cells = [f"{estimate:.2f}", f"{seconds:.2f}", f"{estimate / seconds - 1:+.1%}"]
        rows.append([f"{rate / GIGABIT:g}", *cells])
    print_table("The cost model, in seconds a step", rows)


def measure(setting: Setting) -> Iterator[Target]:
    # The namespaces do not reach the hub.
    model = jobs.fetch(jobs.BERT)
    job = jobs.mrpc_job(setting.data, setting.scratch, model)
    found = setting.take_turns(
        partial(time_ddp, setting),
        partial(time_halay, setting, job, GIGABIT),
        partial(time_on_one_host, setting, job),
    )
    found[BUSY] = busy_seconds(setting, job)
    print_table("mrpc at 1 Gbit/s", [[name, f"{x:.3f}"] for name, x in found.items()])
    others = {rate: time_halay(setting, job, rate)[HALAY] for rate in OTHER_RATES}
    check_cost_model(found[ONE_HOST], others | {GIGABIT: found[HALAY]})
    cost_model.print_estimate()
    hidden = 100 * (1 - (found[HALAY] - found[ONE_HOST]) / found[BUSY])
    yield Target("mrpc at 1 Gbit/s: percent of the exchange hidden", hidden, ">=", 70)
    yield Target("mrpc at 1 Gbit/s: times DDP's speed", found[DDP] / found[HALAY], ">=", 1.55)
