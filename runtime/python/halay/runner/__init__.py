"""Runs a function on several ranks, as `horovod.run` does. It never imports PyTorch."""

import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

PathName = str | os.PathLike[str]

# The files through which the caller and the ranks talk.
CALL, ERROR, RESULT = "call", "error", "result"


def run[Result](
    func: Callable[..., Result],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int = 1,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: Sequence[int] | None = None,
    hosts: str | None = None,
    hostfile: PathName | None = None,
    host_discovery_script: PathName | None = None,
    start_timeout: int | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: PathName | None = None,
    disable_cache: bool | None = None,
    output_filename: PathName | None = None,
    verbose: int | None = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: str | Sequence[str] | None = None,
    executable: PathName | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[Result]:
    """Calls `func(*args, **kwargs)` on each rank of a new job, and returns the results in order.

    The other arguments are flags of `halay run --horovod`, but for `executable`, the ranks'
    Python. Raises RuntimeError if the job fails.
    """
    import cloudpickle  # Only this function needs it installed.

    if hosts is not None and hostfile is not None:
        raise ValueError("give hosts or hostfile, not both")
    if use_gloo and use_mpi:
        raise ValueError("give use_gloo or use_mpi, not both")
    if network_interfaces is not None and not isinstance(network_interfaces, str):
        network_interfaces = ",".join(network_interfaces)
    values = {
        "num-proc": num_proc if np is None else np,
        "min-np": min_num_proc if min_np is None else min_np,
        "max-np": max_num_proc if max_np is None else max_np,
        "slots-per-host": slots,
        "reset-limit": reset_limit,
        "hosts": hosts,
        "hostfile": hostfile,
        "host-discovery-script": host_discovery_script,
        "start-timeout": start_timeout,
        "ssh-port": ssh_port,
        "ssh-identity-file": ssh_identity_file,
        "output-filename": output_filename,
        "mpi-args": mpi_args,
        "network-interface": network_interface,
        "network-interfaces": network_interfaces,
    }
    switches = {
        "disable-cache": disable_cache,
        "verbose": verbose,
        "gloo": use_gloo,
        "mpi": use_mpi,
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    flags += [f"--{name}" for name, given in switches.items() if given]
    if cooldown_range is not None:
        least, most = cooldown_range
        flags += ["--blacklist-cooldown-range", str(least), str(most)]

    # A function from a module travels by name, so the ranks must find what this process finds.
    # Another Python has packages of its own.
    search_path = sys.path if executable is None else sys.path[:1]
    with tempfile.TemporaryDirectory(prefix="halay-run-") as name:
        folder = Path(name).absolute()
        with (folder / CALL).open("wb") as file:
            pickle.dump(search_path, file)
            cloudpickle.dump((func, tuple(args), dict(kwargs or {})), file)
        _launch(flags, executable or sys.executable, folder)
        results = sorted(folder.glob(f"*.{RESULT}"), key=lambda path: int(path.stem))
        return [pickle.loads(path.read_bytes()) for path in results]


def _launch(flags: list[str], python: PathName, folder: Path) -> None:
    environment = dict(os.environ)
    # If this process is a rank, its own share of the cores is too much for each of these.
    if environment.get("OMP_NUM_THREADS") == environment.get("HALAY_THREADS"):
        environment.pop("OMP_NUM_THREADS", None)
    task = [os.fspath(python), "-m", "halay.runner.task", str(folder)]
    code = subprocess.call(
        [_find_launcher(), "run", "--horovod", *flags, "--", *task],
        stdin=subprocess.DEVNULL,
        env=environment,
    )
    if code != 0:
        error = folder / ERROR
        cause = f":\n{error.read_text()}" if error.exists() else "; its reason is on stderr"
        raise RuntimeError(f"halay run exited with code {code}{cause}")


def _find_launcher() -> str:
    """The one that was built with this package, or else any."""
    beside = Path(__file__).absolute().parent.parent.parent.parent / "bin" / "halay"
    installed = Path(sysconfig.get_path("scripts")) / "halay"
    found = shutil.which(beside) or shutil.which(installed) or shutil.which("halay")
    if found is None:
        raise RuntimeError(f"the halay command is neither at {beside} nor on PATH")
    return os.fspath(found)
