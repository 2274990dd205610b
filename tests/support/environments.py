"""Conda environments besides Halay's own, which the first test that needs one creates."""

import subprocess
from pathlib import Path

from tests.conftest import ROOT, unavailable

HOROVOD = "tools/benchmarks/exchange_peers/horovod-environment.yml"


def programs_of(file):
    """The bin/ of the environment that a file of the project describes."""
    script = 'set -euo pipefail; source "$1"; ensure_environment "$2" found; echo "$found"'
    files = [ROOT / "tools/shell/environment.sh", ROOT / file]
    made = subprocess.run(["bash", "-c", script, "bash", *files], capture_output=True, text=True)
    if made.returncode != 0:
        unavailable(f"needs the packages of {file}: {made.stderr[-300:]}")
    return Path(made.stdout.splitlines()[-1]) / "bin"
