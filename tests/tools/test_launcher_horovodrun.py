"""horovodrun's flags, config file and variables."""

import re

import pytest

from tests.tools.helpers import HOST

IGNORING = "halay: ignoring what means nothing here: "
MIB = 2**20

# Each as horovodrun 0.28.1 takes it.
MEANINGLESS = """--verbose, --disable-cache,
--cycle-time-ms 3.5, --cache-capacity 0, --hierarchical-allreduce, --no-hierarchical-allreduce,
--hierarchical-allgather, --no-hierarchical-allgather, --torus-allreduce, --no-torus-allreduce,
--autotune, --no-autotune, --autotune-log-file log, --autotune-warmup-samples 3,
--autotune-steps-per-sample 10, --autotune-bayes-opt-max-samples 20,
--autotune-gaussian-process-noise 0.8, --blacklist-cooldown-range 10 100, --timeline-mark-cycles,
--no-timeline-mark-cycles, --mpi-threads-disable, --no-mpi-threads-disable, --mpi-args -q,
--binding-args -q, --num-nccl-streams 2, --thread-affinity 0, --gloo-timeout-seconds 30,
--log-level INFO, --log-with-timestamp, --log-without-timestamp, --log-hide-timestamp,
--no-log-hide-timestamp, --gloo, --mpi, --jsrun, --slots-per-host 2, --elastic-timeout 5,
--reset-limit 1"""


def variables(line):
    return dict(word.split("=") for word in line.split())


def test_version_and_build(halay):
    assert halay.run("run", "-v").stdout == halay.run("--version").stdout
    for flag in ("-cb", "--check-build"):
        report = halay.run("run", flag).stdout
        assert "[X] PyTorch" in report
        assert "[ ] TensorFlow" in report


def test_a_launcher_without_the_python_package_says_so(halay):
    halay.use_coordinator_double(None)
    assert "[ ] PyTorch" in halay.run("run", "-cb").stdout
    result = halay.run_script(1, "echo started", "--horovod")
    assert (result.returncode, result.stdout) == (2, "")
    assert f"Python package is not in {halay.folder}/python" in result.stderr


@pytest.mark.parametrize(("flags", "elastic"), [([], "none"), (["--min-np", "2"], "1")])
def test_ranks_get_horovods_variables(halay, flags, elastic):
    script = """echo $HOROVOD_RANK $HOROVOD_SIZE $HOROVOD_LOCAL_RANK $HOROVOD_LOCAL_SIZE \
        $HOROVOD_CROSS_RANK $HOROVOD_CROSS_SIZE $HOROVOD_HOSTNAME ${HOROVOD_ELASTIC-none}"""
    result = halay.run_script(2, script, *flags, env={"HOROVOD_RANK": "9", "HOROVOD_ELASTIC": "9"})
    expected = [f"[{rank}] {rank} 2 {rank} 2 0 1 {HOST} {elastic}" for rank in range(2)]
    assert (sorted(result.stdout.splitlines()), result.stderr) == (expected, "")


def test_what_means_nothing_is_named_in_one_line(halay):
    flags = [flag.split() for flag in MEANINGLESS.split(",")]
    halay.write(
        "job.yaml",
        "controller: gloo\nparams:\n  cycle_time_ms: 5\n  cache_capacity:\n"
        "  fusion_threshold_mb: 1\n--help: 1\nlogging:\n",
    )
    env = variables(
        "HOROVOD_CYCLE_TIME=5 HOROVOD_EMPTY= HOROVOD_FUSION_THRESHOLD=1 "
        "HOROVOD_DYNAMIC_PROCESS_SETS=1 HOROVOD_ELASTIC_TIMEOUT=1"
    )
    words = ["--horovod", "--config-file", "job.yaml", *(w for flag in flags for w in flag)]
    result = halay.run_script(2, "echo ran", *words, "--gloo", env=env)
    names = ["HOROVOD_CYCLE_TIME", "HOROVOD_ELASTIC_TIMEOUT", "controller (job.yaml:1)"]
    names += ["params.cycle_time_ms (job.yaml:3)", "--help (job.yaml:6)"]
    assert result.stderr == IGNORING + ", ".join(names + [flag[0] for flag in flags]) + "\n"
    assert (result.returncode, result.stdout.count("ran")) == (0, 2)


TIMES = "HOROVOD_STALL_CHECK_TIME_SECONDS=7 HOROVOD_STALL_SHUTDOWN_TIME_SECONDS=8"
DISABLED = f"{TIMES} HOROVOD_STALL_CHECK_DISABLE=1"
BYTES = "HOROVOD_FUSION_THRESHOLD=100"
TWO_MIB = "params: {fusion_threshold_mb: 2}"


@pytest.mark.parametrize(
    ("env", "config", "flags", "expected"),
    [
        ("", "", "", (None, None, None)),
        (f"{BYTES} {TIMES}", "# Nothing", "", (100, 7, 8)),
        (BYTES, TWO_MIB, "", (2 * MIB, None, None)),
        (BYTES, TWO_MIB, "--fusion-threshold-mb 0.5", (MIB // 2, None, None)),
        (BYTES, TWO_MIB, "--fusion_threshold 0", (0, None, None)),
        (DISABLED, "", "", (None, 0, 0)),
        (f"{TIMES} HOROVOD_STALL_CHECK_DISABLE=0", "", "", (None, 7, 8)),
        (DISABLED, "", "--stall-check", (None, 7, 8)),
        (DISABLED, "", "--stall_timeout 9", (None, 0, 9)),
        (DISABLED, "stall_check: {enabled: on, shutdown_time_seconds: 6}", "", (None, 7, 6)),
        ("", "stall_check: {enabled: no, warning_time_seconds: 5}", "", (None, 0, 0)),
        ("", "stall_check: {warning_time_seconds: 5}", "", (None, 5, None)),
        ("", "", "--no-stall-check --stall-check-warning-time-seconds 4", (None, 0, 0)),
        (TIMES, "", "--stall-check-warning-time-seconds 4", (None, 4, 8)),
        (TIMES, "", "--stall-check-shutdown-time-seconds 4", (None, 7, 4)),
    ],
)
def test_flags_beat_the_file_which_beats_the_environment(
    halay, double, env, config, flags, expected
):
    halay.write("job.yaml", config)
    result = halay.run_script(
        1, "true", *flags.split(), "--config-file", "job.yaml", env=variables(env)
    )
    assert (result.returncode, result.stderr) == (0, "")
    (start,) = double.starts()
    told = [start["flags"].get(f) for f in ("fusion_threshold", "stall_warning", "stall_timeout")]
    assert tuple(value and int(value) for value in told) == expected


@pytest.mark.parametrize(
    ("env", "flags", "name", "value"),
    [
        ("HOROVOD_TIMELINE=a", "", "HALAY_TIMELINE", "{folder}/a"),
        ("HOROVOD_TIMELINE=a", "--config-file job.yaml", "HALAY_TIMELINE", "{folder}/c"),
        ("HOROVOD_TIMELINE=a", "--timeline-filename b", "HALAY_TIMELINE", "{folder}/b"),
        ("HOROVOD_TIMELINE=a", "--timeline-filename DYNAMIC", "HALAY_TIMELINE", ""),
        ("HOROVOD_TIMELINE=a", "--timeline-filename DYNAMIC", "HOROVOD_TIMELINE", "DYNAMIC"),
        ("HOROVOD_TIMELINE=a HALAY_TIMELINE=b", "", "HALAY_TIMELINE", "b"),
        ("HOROVOD_START_TIMEOUT=5", "", "HALAY_START_TIMEOUT", "5"),
        ("HOROVOD_START_TIMEOUT=5 HALAY_START_TIMEOUT=6", "", "HALAY_START_TIMEOUT", "6"),
        ("HALAY_START_TIMEOUT=6", "--start-timeout 7", "HALAY_START_TIMEOUT", "7"),
        ("", "--network-interface a --network-interfaces b,c", "NCCL_SOCKET_IFNAME", "a,b,c"),
        ("", "--tcp", "NCCL_IB_DISABLE", "1"),
    ],
)
def test_settings_that_reach_the_ranks(halay, env, flags, name, value):
    halay.write("job.yaml", "timeline:\n  filename: c\n")
    result = halay.run_script(1, f"echo ${name}", *flags.split(), env=variables(env))
    assert (result.stdout, result.stderr) == (f"[0] {value.format(folder=halay.folder)}\n", "")


def test_elastic_timeout_from_the_environment(halay):
    flags = ["--host-discovery-script", "true"]
    result = halay.run_script(1, "echo ran", *flags, env={"HOROVOD_ELASTIC_TIMEOUT": "0"})
    assert (result.returncode, result.stdout) == (1, "")
    assert IGNORING not in result.stderr


@pytest.mark.parametrize(
    ("env", "config", "cause"),
    [
        ("HOROVOD_FUSION_THRESHOLD=64M", "", "HOROVOD_FUSION_THRESHOLD must be a whole number"),
        ("HOROVOD_STALL_CHECK_DISABLE=maybe", "", "HOROVOD_STALL_CHECK_DISABLE must be true"),
        ("", "params:\n  fusion_threshold_mb: lots", "fusion_threshold_mb (job.yaml:2) must be a"),
        ("", "timeline:\n  filename: [a, b]", "filename (job.yaml:2) must be a single value"),
        ("", "params:\n  fusion_threshold_mb:32", "params (job.yaml:1) must hold lines of"),
        ("", "params:\n  a: [1\nb: 2", "job.yaml:3 is not YAML"),
        ("", "params:\n\tfusion_threshold_mb: 1", "indent with spaces, not tabs"),
        ("", "# Mine\rparams:\r  fusion_threshold_mb: 1", "job.yaml ends its lines with CR"),
        ("", "- params", "job.yaml must hold sections"),
    ],
)
def test_bad_setting(halay, env, config, cause):
    halay.write("job.yaml", config)
    result = halay.run_script(1, "echo ran", "--config-file", "job.yaml", env=variables(env))
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_output_files(halay):
    script = 'echo out $HALAY_RANK; printf "err $HALAY_RANK" >&2'
    for _ in range(2):  # The second job replaces the files.
        result = halay.run_script(11, script, "--output-filename", "logs/new")
    assert sorted(result.stdout.splitlines()) == sorted(f"[{r}] out {r}" for r in range(11))
    for rank in range(11):
        assert halay.read(f"logs/new/rank.{rank:02}/stdout") == f"out {rank}\n"
        assert halay.read(f"logs/new/rank.{rank:02}/stderr") == f"err {rank}\n"


def test_a_replacement_adds_to_the_output_file(halay):
    script = 'echo $HALAY_INCARNATION; [ $HALAY_INCARNATION = 1 ] || kill -9 "$$"'
    result = halay.run_script(1, script, "--min-np", "1", "--output-filename", "logs")
    assert (result.returncode, halay.read("logs/rank.0/stdout")) == (0, "0\n1\n")


def test_a_full_disk_under_an_output_file_does_not_end_the_job(halay):
    (halay.folder / "rank.0").mkdir()
    (halay.folder / "rank.0" / "stdout").symlink_to("/dev/full")
    result = halay.run_script(1, "echo a; echo b", "--output-filename", ".")
    assert (result.returncode, result.stdout) == (0, "[0] a\n[0] b\n")
    assert result.stderr.count("No space left on device") == 1


@pytest.mark.parametrize("flag", ["-prefix-timestamp", "--prefix-output-with-timestamp"])
def test_timestamps(halay, flag):
    result = halay.run_script(1, "echo a; printf b", flag, "--output-filename", "logs")
    time = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}"
    assert re.fullmatch(rf"{time} \[0\] a\n{time} \[0\] b\n", result.stdout)
    assert halay.read("logs/rank.0/stdout") == result.stdout.replace("[0] ", "")
