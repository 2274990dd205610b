"""Times an allreduce by two ranks through each system.

Each function takes sizes as halay-bench names them, and returns microseconds by system and size.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from exchange_peers import network
from exchange_peers.commands import finish, report_in, run, run_until_report, started

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]

HALAY_RUN = ["halay", "run", "-np", "2"]
HALAY = {"buffer": "Halay, buffers", "ordinary": "Halay, ordinary"}
BARE = "bare sum"
GLOO = "Gloo"
HOROVOD = "Horovod"

ONE_FLOAT = "4"
BERT = "bert-base"
SMALL_TENSORS = "1000x4KiB"
# What the peers' own exchange.py can time, and its names for them.
PYTHON_CASES = {ONE_FLOAT: "scalar"} | {x: x for x in ("1MiB", "16MiB", SMALL_TENSORS, BERT)}

# Without "any", Open MPI takes UCX only for a fast network card.
UCX = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
OPEN_MPI = {
    "Open MPI, sm": {"pml": "ob1", "btl": "self,sm"},
    "Open MPI, UCX": UCX,
    "Open MPI, UCC": UCX | {"coll_ucc_enable": "1", "coll_ucc_priority": "100"},
}

LINK_BITS_PER_SECOND = 10**9
WARM_UP_ROUNDS = 3  # As in tools/bench/method.h.

type Times = dict[tuple[str, str], float]


def environment_of(peer: str) -> Path:
    """Creates the peer's conda environment in Halay's cache, unless it is there."""
    script = 'set -euo pipefail; source "$1"; ensure_environment "$2" found; echo "$found"'
    files = [ROOT / "tools" / "shell" / "environment.sh", HERE / f"{peer}-environment.yml"]
    return Path(run(["bash", "-c", script, "bash", *files]).splitlines()[-1])


def size_flags(sizes: Sequence[str]) -> list[str]:
    return ["--sizes", ",".join(sizes), "--json"]


def time_halay(sizes: Sequence[str]) -> Times:
    output = run([*HALAY_RUN, "halay-bench", "--operations", "allreduce", *size_flags(sizes)])
    rows = report_in(output)["collectives"]
    return {(HALAY[row["memory"]], row["size"]): row["microseconds"] for row in rows}


def time_bare_sum(sizes: Sequence[str]) -> Times:
    rows = report_in(run(["halay-bench", "bare", *size_flags(sizes)]))["bare"]
    return {(BARE, row["size"]): row["microseconds"] for row in rows}


def time_in_python(
    system: str, command: list[str | Path], variables: dict[str, str], sizes: Sequence[str]
) -> Times:
    cases = {size: PYTHON_CASES[size] for size in sizes if size in PYTHON_CASES}
    report = run_until_report([*command, "--cases", *cases.values()], variables)
    return {(system, size): report[case] for size, case in cases.items()}


def time_gloo(script: Path, sizes: Sequence[str]) -> Times:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        master = ["--master-addr", "127.0.0.1", "--master-port", str(unused.getsockname()[1])]
    command: list[str | Path] = ["torchrun", *master, "--nproc-per-node", "2", script, "gloo"]
    return time_in_python(GLOO, command, {"GLOO_SOCKET_IFNAME": "lo"}, sizes)


def time_horovod(environment: Path, script: Path, sizes: Sequence[str]) -> Times:
    programs = environment / "bin"
    command: list[str | Path] = [programs / "mpirun", "-hosts", "127.0.0.1", "-bind-to", "core"]
    command += ["-np", "2", programs / "python", script, "horovod.torch"]
    # By default its cache is too small for a thousand tensors.
    return time_in_python(HOROVOD, command, {"HOROVOD_CACHE_CAPACITY": "4096"}, sizes)


def build_mpi_program(environment: Path, folder: Path) -> Path:
    program, libraries = folder / "mpi_allreduce", environment / "lib"
    flags = ["-std=c++20", "-O3", f"-I{ROOT}", f"-isystem{environment}/include"]
    flags += [f"{libraries}/libmpi.so", f"-Wl,-rpath,{libraries}"]
    run(["g++", HERE / "mpi_allreduce.cc", *flags, "-o", program])
    return program


def time_open_mpi(environment: Path, program: Path, sizes: Sequence[str]) -> Times:
    """Like Gloo, it gets BERT-base's gradients in flat buckets."""
    known = {ONE_FLOAT: ONE_FLOAT, BERT: BERT}
    known |= {size: str(int(size[:-3]) << 20) for size in sizes if size.endswith("MiB")}
    arguments = {size: known[size] for size in sizes if size in known}
    mpirun = [f"{environment}/bin/mpirun", "--allow-run-as-root", "--bind-to", "core", "-np", "2"]
    times: Times = {}
    # Its launcher needs an interface besides loopback. Here that leads nowhere.
    with network.linked_namespaces() as (namespace, _):
        for system, parameters in OPEN_MPI.items():
            variables = {f"OMPI_MCA_{name}": value for name, value in parameters.items()}
            command = namespace.command(*mpirun, str(program), *arguments.values())
            report = report_in(run(command, variables))
            times |= {(system, size): report[name] for size, name in arguments.items()}
    return times


def on_own_core(rank: int, command: Sequence[str]) -> list[str]:
    cores = sorted(os.sched_getaffinity(0))
    return ["taskset", "-c", str(cores[rank % len(cores)]), *command]


def run_across(sides: Sequence[network.Namespace], program: list[str]) -> str:
    """Runs one rank in each namespace, as if on two hosts. Returns what rank 0 printed."""
    with contextlib.ExitStack() as stack:
        coordinator = stack.enter_context(started(["halay-coordinator", "--size", "2"]))
        assert coordinator.stdout is not None
        if not (greeting := coordinator.stdout.readline()).startswith("listening on "):
            sys.exit(f"halay-coordinator did not start: {greeting}")
        port = int(greeting.rpartition(":")[2])
        ranks = []
        for rank, side in enumerate(sides):
            variables = {
                "HALAY_RANK": str(rank),
                "HALAY_SIZE": "2",
                "HALAY_RANKS_PER_HOST": "1",
                "HALAY_COORDINATOR": stack.enter_context(network.relayed(side, port)),
                "UCX_NET_DEVICES": network.DEVICE,
            }
            command = side.command(*on_own_core(rank, program))
            ranks.append(stack.enter_context(started(command, variables)))
        outputs = [finish(process) for process in ranks]
    return outputs[0]


def time_link(size: str, compression: str) -> dict[str, float]:
    """Two ranks send one tensor's worth of bytes each way, or half of that in fp16."""
    flags = ["--operations", "allreduce", "--memory", "buffer", "--compression", compression]
    with network.linked_namespaces() as sides:
        for side in sides:
            side.limit(LINK_BITS_PER_SECOND)
        output = run_across(sides, ["halay-bench", *flags, "--rounds", "5", *size_flags([size])])
        (row,) = report_in(output)["collectives"]
        sent = [side.bytes_sent() / (WARM_UP_ROUNDS + row["rounds"]) for side in sides]
    payload = row["bytes"] if compression == "none" else row["bytes"] / 2
    if min(sent) < payload:
        sys.exit(f"only {min(sent):.0f} of a round's {payload:.0f} bytes crossed the link")
    return {
        "microseconds": row["microseconds"],
        "share": 8e6 * payload / row["microseconds"] / LINK_BITS_PER_SECOND,
        "sent_over_payload": max(sent) / payload,
    }
