"""Runs a training function again in each new group of ranks, until it returns."""

import functools
import sys
import time
from collections.abc import Callable
from typing import Concatenate, cast

from halay.common.exceptions import HorovodInternalError, HostsUpdatedInterrupt
from halay.common.membership import MEMBERSHIP
from halay.torch.basics import rank, regroup, size
from halay.torch.elastic.state import State

SECONDS_BETWEEN_VOTES = 0.1


def run[S: State, **P, R](func: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[S, P], R]:
    """Decorates `func(state, ...)`, which each time begins with the same state on all ranks."""

    @functools.wraps(func)
    def wrapper(state: S, *args: P.args, **kwargs: P.kwargs) -> R:
        outer = MEMBERSHIP.unfinished
        MEMBERSHIP.unfinished = MEMBERSHIP.require_job().elastic()
        # Any other exception leaves it set: this rank has failed, and the others go on.
        try:
            result = _run_to_the_end(state, lambda: func(state, *args, **kwargs))
        except SystemExit as request:
            if not request.code:
                MEMBERSHIP.unfinished = outer
            raise
        except HorovodInternalError as error:
            if error.code == "INVALID_ARGUMENT":
                MEMBERSHIP.unfinished = outer
            raise
        MEMBERSHIP.unfinished = outer
        return result

    return cast(Callable[Concatenate[S, P], R], wrapper)  # `state` may be given by name too.


def _run_to_the_end[R](state: State, train: Callable[[], R]) -> R:
    cause: str | None = None
    failed = False
    while True:
        try:
            if cause is not None:
                _regroup(cause)
                # Only now can no operation of the old group write to the state.
                if failed:
                    state.restore()
                if not MEMBERSHIP.require_job().below_minimum():
                    state.on_reset()
            try:
                # Also in a group that must wait, whose newcomers may outlive the others.
                state.sync()
                _wait_for_minimum(state)
                return train()
            except HostsUpdatedInterrupt:
                state._record()
                cause, failed = "a rank comes or goes", False
        except HorovodInternalError as error:
            if not _recoverable(error):
                raise
            cause, failed = str(error) or "the program raised HorovodInternalError", True


def _recoverable(error: HorovodInternalError) -> bool:
    job = MEMBERSHIP.job  # None once regrouping itself has failed.
    return job is not None and (error.code is None or (error.code == "ABORTED" and job.elastic()))


def _regroup(cause: str) -> None:
    before = size()
    regroup()
    _say(f"regrouped from {before} to {size()} rank{'s' * (size() > 1)}: {cause}")


def _wait_for_minimum(state: State) -> None:
    """Ends by an exception if there is anything to wait for."""
    if MEMBERSHIP.require_job().below_minimum():
        _say(f"too few ranks ({size()}): waiting for more")
        while True:
            state.check_host_updates()
            time.sleep(SECONDS_BETWEEN_VOTES)


def _say(message: str) -> None:
    if rank() == 0:
        print(message, file=sys.stderr, flush=True)
