"""Runs other programs, and ends the benchmark if one fails."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 600

type Command = Sequence[str | Path]


def exit_on_signals() -> None:
    """Leaving by an exception removes the namespaces and stops the ranks."""
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))


@contextlib.contextmanager
def started(
    command: Command, variables: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    """Yields the process, which does not outlive the block. Its stderr joins its stdout."""
    try:
        process = subprocess.Popen(
            command,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except FileNotFoundError:
        sys.exit(f"{command[0]} is not on PATH")
    with process:
        try:
            yield process
        finally:
            # Not killed at once, so that a launcher can take its ranks along.
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=10)
            process.kill()


def finish(process: subprocess.Popen[str]) -> str:
    """Waits for the process to succeed, and returns what it printed."""
    assert isinstance(process.args, Sequence)
    command = shlex.join(map(str, process.args))
    try:
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        sys.exit(f"{command} did not finish within {PATIENCE_SECONDS} s")
    if process.returncode != 0:
        sys.exit(f"{command} failed:\n{output}")
    return output


def run(command: Command, variables: Mapping[str, str] | None = None) -> str:
    with started(command, variables) as process:
        return finish(process)


def report_in(output: str) -> dict[str, Any]:
    """Returns the JSON object that rank 0 printed, with the launcher's tag or without."""
    for line in output.splitlines():
        if (text := line.removeprefix("[0] ")).startswith('{"'):
            report: dict[str, Any] = json.loads(text)
            return report
    sys.exit(f"expected a line of JSON in:\n{output}")


def run_until_report(command: Command, variables: Mapping[str, str]) -> dict[str, Any]:
    """For a program that may hang after its last line, as Gloo sometimes does while it exits."""
    with started(command, variables) as process:
        assert process.stdout is not None
        deadline = threading.Timer(PATIENCE_SECONDS, process.terminate)
        deadline.daemon = True
        deadline.start()
        output = ""
        for line in process.stdout:
            output += line
            if line.startswith('{"'):
                # Time for another rank to fail its own check of the sums.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    if process.wait(timeout=5) != 0:
                        finish(process)
                break
        deadline.cancel()
    return report_in(output)
