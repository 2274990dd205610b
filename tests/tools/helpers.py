"""Shared by the tests of the launcher and of the scripts."""

import socket
import time

# Generous, for a loaded machine. Nothing waits this long unless it fails.
DEADLINE = 120
HOST = socket.gethostname()
# A shell command by which a rank tells the test that it runs.
READY = "true >ready$HALAY_RANK"


def eventually(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def wait_for(file):
    """A shell command."""
    return f"until [ -e {file} ]; do sleep 0.02; done"


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
