"""Runs the real coordinator for a test."""

import contextlib
import re
import subprocess

PATIENCE = 60  # Seconds. Only a failing test waits this long.


@contextlib.contextmanager
def serving(build_dir, *flags, wrapper=(), env=None):
    """Yields the process and its address."""
    command = [*wrapper, build_dir / "bin" / "halay-coordinator", *map(str, flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=env, **pipes) as process:
        try:
            line = process.stdout.readline()
            match = re.fullmatch(r"listening on ([\d.]+:[1-9]\d*)\n", line)
            assert match, line
            process.address = match[1]
            yield process, match[1]
        finally:
            process.kill()
