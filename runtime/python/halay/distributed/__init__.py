"""The backend "halay" of torch.distributed. `import torch` registers it, and so does this import.

Every program that imports torch runs this file, and torch may be half imported or not at all. So
it imports late, and loads Halay only when a group is made.
"""

import atexit
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch._C._distributed_c10d import Backend, _DistributedBackendOptions

_IMPORTER = os.getpid()


def _leave_at_exit() -> None:
    """Registered at import, so that it runs after the program's own handlers."""
    if groups := sys.modules.get("halay.distributed.groups"):
        groups.GROUPS.leave_at_exit()


def _create(options: "_DistributedBackendOptions", _pg_options: object) -> "Backend":
    from halay.distributed.groups import GROUPS

    if os.getpid() != _IMPORTER:  # multiprocessing clears a child's handlers.
        atexit.register(_leave_at_exit)
    return GROUPS.create(options)


def register() -> None:
    try:
        import torch.distributed as dist

        if dist.is_available():
            devices = ["cpu", "cuda"]
            dist.Backend.register_backend("halay", _create, extended_api=True, devices=devices)
    except Exception as error:  # It would make `import torch` fail.
        print(f"halay: cannot register with torch.distributed: {error}", file=sys.stderr)


register()
atexit.register(_leave_at_exit)
