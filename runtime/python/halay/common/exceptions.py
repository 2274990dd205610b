"""Horovod's exception classes."""


class HorovodInternalError(RuntimeError):
    """A collective failed, on all of its ranks."""

    # libhalay's: "ABORTED" if a rank was lost, and "INVALID_ARGUMENT" if the ranks disagree.
    code: str | None = None


class HostsUpdatedInterrupt(RuntimeError):
    """Ranks are to come or go. No work is lost."""

    def __init__(self, skip_sync: bool) -> None:
        super().__init__(skip_sync)
        self.skip_sync = skip_sync


class HorovodVersionMismatchError(ImportError):
    """Never raised. Programs import it to catch it."""
