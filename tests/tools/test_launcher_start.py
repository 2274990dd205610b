"""The command line of `halay`, and what each rank starts with."""

import os
import re
import sys

import pytest

from tests.conftest import unavailable
from tests.tools.helpers import HOST, write_script

LISTENS = "echo listening on double:1; exec sleep 1000"


def test_help_and_version(halay):
    assert re.fullmatch(r"halay \d+\.\d+\.\d+\n", halay.run("--version").stdout)
    for arguments, expected in [(["--help"], "status "), (["run", "--help"], "-np N")]:
        result = halay.run(*arguments)
        assert result.returncode == 0
        assert expected in result.stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "Usage"),
        ("walk", "unknown command 'walk'"),
        ("classify --epochs 3", "did you mean halay-worker classify?"),
        ("-np 2 true", "did you mean halay run -np?"),
        ("run true -np 2", "-np N is required"),
        ("run -np", "-np needs a value"),
        ("run -np 2", "no program"),
        ("run -np 0 true", "not '0'"),
        ("run -np two true", "not 'two'"),
        ("run -np 2 --epochs 3 true", "unknown option --epochs"),
        ("run -np 2 --grace-period nan true", "not 'nan'"),
        ("run -np 2 --no_bind=false true", "takes no value"),
        ("run -np 2 --timeline= true", "--timeline needs a file"),
        ("run -np 2 --heartbeat_timeout 2 true", "from 3 to"),
        ("run -np 2 --min-np 3 true", "--min-np 3 is more than -np 2"),
        ("run -np 3 --max-np 2 true", "-np 3 is more than --max-np 2"),
        ("run --min-np 3 --max-np 2 true", "--min-np 3 is more than --max-np 2"),
        ("run -np 2 --reset-limit 3 true", "--reset-limit is for elastic jobs"),
        ("run --host-discovery-script= true", "needs a file"),
        ("run -np 1 -x NO_SUCH_VARIABLE true", "-x NO_SUCH_VARIABLE: that variable is not set"),
        ("run -np 1 -x HALAY_TOKEN=secret true", "every rank gets HALAY_TOKEN without -x"),
        ("run -np 1 -p 0 true", "-p must be a whole number from 1 to 65535"),
        ("run --nnodes 2 true", "--nnodes needs --nproc_per_node or -np"),
        ("run --nnodes 2 -np 3 true", "-np 3 does not divide among 2 nodes"),
        ("run --nnodes 2 -np 2 true", "--nnodes needs --node_rank"),
        ("run --nnodes 2 -np 2 --node_rank 2 true", "there is no --node_rank 2"),
        ("run --nnodes 2 -np 2 --node_rank 1 true", "needs --coordinator HOST:PORT"),
        ("run --nnodes 2 -np 2 --node_rank 1 --coordinator localhost:1 true", "needs a secret"),
        ("run --nnodes 2 -np 2 --min-np 1 true", "do not go with"),
        ("run -np 3 -H localhost:2 true", "needs 3, and -H lists 2"),
        ("run --min-np 3 -H localhost:2 true", "needs 3, and -H lists 2"),
        ("run -np 1 -H localhost:1,localhost:x true", "entry 2, 'localhost:x', is not"),
        ("run -np 1 -H= true", "lists no host"),
        ("run -np 1 -H localhost --hostfile hosts true", "only one of"),
        ("run -np 1 -H localhost --host-discovery-script find true", "only one of"),
        ("run -np 1 --hostfile hosts true", "cannot read hosts: No such file"),
        ("run -np 1 --config-file . true", "cannot read .: Is a directory"),
        ("run -np 1 --config-file /dev/zero true", "larger than 1 MiB"),
        ("run -np 1 --fusion-threshold-mb -1 true", "--fusion-threshold-mb must be a number"),
        ("run -np 1 --start-timeout 0 true", "--start-timeout must be a whole number from 1"),
        ("run -np 1 --blacklist-cooldown-range 1", "needs two values"),
        ("run -np 1 --output-filename /dev/null true", "cannot make /dev/null/rank.0"),
    ],
)
def test_bad_command_line(halay, line, cause):
    result = halay.run(*line.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_arguments_arrive_untouched(halay):
    words = ["-np", "--help", "--", "", "a b", "$(id) `id` *", 'it\'s "so"', "é\udcff"]
    result = halay.run("run", "-np=1", "--", "printf", "<%s>", *words)
    assert result.stdout == "[0] " + "".join(f"<{word}>" for word in words) + "\n"


def test_ranks_get_the_contract(halay):
    script = """echo $HALAY_RANK $HALAY_SIZE $HALAY_LOCAL_RANK $HALAY_LOCAL_SIZE \
        ${HALAY_TERMINAL_COLUMNS-none} $HALAY_COORDINATOR"""
    result = halay.run_script(3, script, env={"HALAY_RANK": "9", "HALAY_TERMINAL_COLUMNS": "9"})
    address = result.stdout.split()[-1]
    assert re.fullmatch(r".+:\d+", address)
    expected = [f"[{rank}] {rank} 3 {rank} 3 none {address}" for rank in range(3)]
    assert sorted(result.stdout.splitlines()) == expected
    assert (result.returncode, result.stderr) == (0, "")


def test_ranks_get_torchruns_variables(halay):
    script = """echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR \
        ${TORCHELASTIC_USE_AGENT_STORE-none} $MASTER_PORT"""
    outer = {"RANK": "9", "MASTER_PORT": "1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    result = halay.run_script(2, script, env=outer)
    port = int(result.stdout.split()[-1])
    assert port > 1
    expected = [f"[{rank}] {rank} 2 {rank} 2 0 127.0.0.1 none {port}" for rank in range(2)]
    assert sorted(result.stdout.splitlines()) == expected


@pytest.mark.parametrize("flag", ["--no-torchrun-env", "--horovod", "--min-np=1"])
def test_jobs_without_torchruns_variables(halay, flag):
    script = "echo ${RANK-none} ${LOCAL_RANK-none} ${WORLD_SIZE-none} $MASTER_PORT"
    result = halay.run_script(1, script, flag, env={"MASTER_PORT": "1"})
    assert result.stdout == "[0] none none none 1\n"


def test_master_port_is_held_until_a_rank_listens(halay):
    code = """import errno, os, socket
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
try:
    socket.socket().bind(address)
except OSError as error:
    print(error.errno == errno.EADDRINUSE)
with socket.create_server(address), socket.create_connection(address):
    print("connected")"""
    result = halay.run("run", "-np", "1", sys.executable, "-Sc", code)
    assert result.stdout == "[0] True\n[0] connected\n"


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        ("-np 2 -H localhost:4", 2),
        ("-np 3 --hosts localhost:1,127.0.0.1:1,localhost", 3),
        ("-Hlocalhost:2", 2),
        ("-hostfile hosts", 3),
        ("-np 2 --min-np 1 --hostfile hosts", 3),
        ("-np 4 --min-np 1 --hostfile hosts", 3),
        ("--min-np 1 --max-np 2 --hostfile hosts", 2),
    ],
)
def test_hosts_that_are_this_one(halay, flags, size):
    halay.write("hosts", f"# Here\r\n{HOST} slots=2\r\n\r\n{HOST}\r\n")
    result = halay.run("run", *flags.split(), "echo")
    assert sorted(result.stdout.splitlines()) == [f"[{rank}] " for rank in range(size)]
    assert result.returncode == 0


def test_timeline_reaches_the_ranks_as_an_absolute_path(halay):
    result = halay.run_script(1, 'echo "$HALAY_TIMELINE"', "--timeline", "a $b.json")
    assert result.stdout == f"[0] {halay.folder}/a $b.json\n"


def test_coordinator_gets_its_flags_and_its_output_is_tagged(halay):
    halay.use_coordinator_double(f'echo "$@" >&2; {LISTENS}')
    result = halay.run_script(2, "true", "--fusion-threshold", "4096")
    assert result.stderr.startswith("[coordinator] --size 2 --fusion_threshold 4096 ")
    assert (result.returncode, result.stdout) == (0, "")


def test_coordinator_is_found_on_path(halay):
    halay.use_coordinator_double(LISTENS)
    (halay.folder / "bin" / "halay-coordinator").rename(halay.folder / "halay-coordinator")
    path = f"{halay.folder}:{os.environ['PATH']}"
    assert halay.run_script(1, "echo $HALAY_COORDINATOR", env={"PATH": path}).stdout == (
        "[0] double:1\n"
    )


@pytest.mark.parametrize(
    ("double", "code", "cause"),
    [
        (None, 127, "cannot start halay-coordinator: No such file"),
        ("echo no port >&2; exit 4", 4, r"\[coordinator\] no port\n.*coordinator .* code 4"),
        ("echo hello; exec sleep 1000", 1, "did not say where it listens; it printed: hello"),
        ("exit 0", 1, "did not say where it listens"),
    ],
)
def test_coordinator_that_does_not_start(halay, double, code, cause):
    halay.use_coordinator_double(double)
    result = halay.run_script(2, "echo started", env={"PATH": os.defpath})
    assert (result.returncode, result.stdout) == (code, "")
    assert re.search(cause, result.stderr)


@pytest.mark.parametrize(
    ("program", "code", "cause"),
    [("no-such-program", 127, "No such file or directory"), ("./text", 126, "Permission denied")],
)
def test_program_that_cannot_start_is_reported_once(halay, program, code, cause):
    (halay.folder / "text").touch()
    result = halay.run("run", "-np", "4", program)
    assert (result.returncode, result.stderr) == (code, f"halay: cannot start {program}: {cause}\n")


def test_a_script_in_place_of_a_program_gets_advice(halay):
    (halay.folder / "train.py").touch()
    advice = "did you mean python train.py?"
    for program in ("train.py", "./train.py"):
        assert advice.replace("train.py", program) in halay.run("run", "-np", "2", program).stderr
    assert "did you mean" not in halay.run("run", "-np", "2", "missing.py").stderr


def test_only_rank_zero_reads_stdin(halay):
    (halay.folder / "input").write_text("one\ntwo\n")
    with (halay.folder / "input").open() as stdin:
        assert halay.run_script(3, "cat", stdin=stdin).stdout == "[0] one\n[0] two\n"


def placements(halay, ranks, *flags, **options):
    """Each rank's processors, HALAY_THREADS and OMP_NUM_THREADS."""
    code = """import os
print(os.environ["HALAY_THREADS"], os.environ["OMP_NUM_THREADS"], *os.sched_getaffinity(0))"""
    result = halay.run("run", "-np", str(ranks), *flags, sys.executable, "-Sc", code, **options)
    rows = [list(map(int, line.split()[1:])) for line in sorted(result.stdout.splitlines())]
    return [(set(cpus), threads, omp) for threads, omp, *cpus in rows]


def test_ranks_divide_the_cores(halay):
    allowed = os.sched_getaffinity(0)
    ((cpus, cores, omp),) = placements(halay, 1)
    assert (cpus, omp) == (allowed, cores)
    if cores < 2:
        unavailable("needs two cores")
    (first, *first_threads), (second, *second_threads) = placements(halay, 2)
    assert first | second == allowed
    assert not first & second
    assert first_threads == second_threads == [cores // 2] * 2
    assert placements(halay, 2, "--no-bind") == [(allowed, cores // 2, cores // 2)] * 2


def test_inherited_affinity_and_thread_count_are_kept(halay):
    cpu = max(os.sched_getaffinity(0))
    options = {"through": ["taskset", "-c", str(cpu)], "env": {"OMP_NUM_THREADS": "7"}}
    for ranks in (1, 3):
        assert placements(halay, ranks, **options) == [({cpu}, 1, 7)] * ranks


def test_an_exported_path_finds_the_program(halay):
    write_script(halay.folder / "elsewhere" / "greet", "echo $GREETING")
    words = ["-x", f"PATH={halay.folder}/elsewhere", "-x", "GREETING=a=b", "greet"]
    assert halay.run("run", "-np", "1", *words).stdout == "[0] a=b\n"
