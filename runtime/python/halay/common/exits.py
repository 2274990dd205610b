"""What a rank does at exit when an exception has ended its program."""

import contextlib
import os
import sys
import traceback

import _halay


def fatal_error() -> BaseException | None:
    # A prompt keeps the last exception too, and then goes on.
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def tell_launcher(error: BaseException, peer_failed: bool) -> None:
    """So that `halay run` ends with the first cause, whichever process exits first."""
    descriptor = os.environ.get("HALAY_FAILURE_FD", "")
    if not descriptor.isdigit() or isinstance(error, KeyboardInterrupt):
        return
    if peer_failed:
        _halay.blame_peer_at_exit()
    cause = "".join(traceback.format_exception_only(error)).encode(errors="replace")
    with contextlib.suppress(OSError):
        # A wrapper may have closed it. Files that Python has opened since are not inheritable.
        if os.get_inheritable(int(descriptor)):
            os.write(int(descriptor), cause[:4096])
