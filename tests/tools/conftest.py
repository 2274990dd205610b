import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.tools.helpers import DEADLINE, eventually, write_script


class Launcher:
    """Runs `halay` in a scratch folder, and finds all that it started by a mark they inherit."""

    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        self.mark = uuid.uuid4().hex

    def use_coordinator_double(self, script):
        """Moves to a copy of the launcher that has `script` beside it, or no coordinator."""
        (self.folder / "bin").mkdir()
        self.program = shutil.copy(self.program, self.folder / "bin")
        if script is not None:
            write_script(self.folder / "bin" / "halay-coordinator", script)

    def start(self, *arguments, env=None, through=(), **options):
        inherited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*through, self.program, *arguments],
            cwd=self.folder,
            env={**inherited, "TEST_MARK": self.mark, **(env or {})},
            process_group=0,
            errors="surrogateescape",
            **(pipes | options),
        )

    def start_script(self, ranks, script, *flags, **options):
        return self.start("run", "-np", str(ranks), *flags, "sh", "-c", script, **options)

    def finish(self, process):
        """Waits for the launcher, and checks that nothing has outlived it."""
        out, err = process.communicate(timeout=DEADLINE)
        assert not self.processes()
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def run(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def run_script(self, *arguments, **options):
        return self.finish(self.start_script(*arguments, **options))

    def await_files(self, *names):
        eventually(lambda: all((self.folder / name).exists() for name in names))

    def processes(self):
        """Maps the id of each live process to its name."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.mark.encode() in (folder / "environ").read_bytes():
                    found[int(folder.name)] = (folder / "comm").read_text().strip()
        return found

    def pids_of(self, name):
        return [pid for pid, found in self.processes().items() if found == name[:15]]

    def pid_of(self, name):
        (pid,) = self.pids_of(name)
        return pid

    def read(self, name):
        return (self.folder / name).read_text()

    def write(self, name, text=""):
        """So that no process sees a part of it."""
        (self.folder / "writing").write_text(text)
        (self.folder / "writing").rename(self.folder / name)


class CoordinatorDouble:
    """Puts coordinator_double.py in the coordinator's place, and works its controls."""

    def __init__(self, halay):
        self.halay = halay
        halay.use_coordinator_double("")
        source = Path(__file__).with_name("coordinator_double.py").read_text()
        halay.write("bin/halay-coordinator", f"#!{sys.executable} -S\n{source}")
        (halay.folder / "bin" / "halay-coordinator").chmod(0o755)

    def starts(self):
        files = sorted(self.halay.folder.glob("start[0-9]*"))
        return [json.loads(file.read_text()) for file in files]

    def heard(self, start=0):
        file = self.halay.folder / f"heard{start}"
        return file.read_text().splitlines() if file.exists() else []

    def say(self, notice):
        self.halay.write("say", notice)
        eventually(lambda: not (self.halay.folder / "say").exists())

    def kill(self):
        os.kill(self.halay.pid_of("halay-coordinator"), signal.SIGKILL)


@pytest.fixture
def halay(build_dir, tmp_path):
    launcher = Launcher(build_dir / "bin" / "halay", tmp_path)
    yield launcher
    for pid in launcher.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def double(halay):
    return CoordinatorDouble(halay)
