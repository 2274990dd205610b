"""Environments besides Halay's own, which the first test that needs one creates."""

import subprocess
from pathlib import Path

from tests.conftest import ROOT, unavailable

HOROVOD = "tools/benchmarks/exchange_peers/horovod-environment.yml"


def ask_shell(command, file):
    """Returns the path that a command of tools/shell/environment.sh prints for `file`, its $2."""
    script = f'set -euo pipefail; source "$1"; {command}'
    files = [ROOT / "tools/shell/environment.sh", ROOT / file]
    made = subprocess.run(["bash", "-c", script, "bash", *files], capture_output=True, text=True)
    if made.returncode != 0:
        unavailable(f"needs the packages of {file}: {made.stderr[-300:]}")
    return Path(made.stdout.splitlines()[-1])


def programs_of(file):
    """The bin/ of the conda environment that a file of the project describes."""
    return ask_shell('ensure_environment "$2" found; echo "$found"', file) / "bin"


def packages_of(name, file):
    """A folder for PYTHONPATH, which adds the packages that a file of the project lists."""
    return ask_shell(f'enter_environment; ensure_packages {name} "$2"', file)
