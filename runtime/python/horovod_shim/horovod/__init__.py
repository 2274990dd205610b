"""Halay under Horovod's name. `halay run --horovod` puts this package first on PYTHONPATH.

Each `horovod.X` is the module object `halay.X`, so a program that mixes the two names is in one
job, and catches one set of exception classes.
"""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from halay import run

__all__ = ["run"]
# The release whose interface this is. Programs choose features by it.
__version__ = "0.28.1"


def _own_name(name: str) -> str:
    return "halay" + name.removeprefix("horovod")


class _Aliases(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith("horovod."):
            return None
        own = importlib.util.find_spec(_own_name(fullname))
        if own is None:
            raise ModuleNotFoundError(
                f"Halay has no {fullname}: under `halay run --horovod` it stands in for Horovod,"
                " for PyTorch only",
                name=fullname,
            )
        is_package = own.submodule_search_locations is not None
        return ModuleSpec(fullname, self, origin=own.origin, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        # Import returns what it finds here. From create_module, it would replace the __spec__.
        sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__))


def __getattr__(name: str) -> ModuleType:
    """Programs reach these two without importing them, because Horovod itself has."""
    if name in ("common", "runner"):
        return importlib.import_module(f"horovod.{name}")
    raise AttributeError(f"module 'horovod' has no attribute {name!r}")


# First, or the usual finder would load a second copy of each submodule from Halay's folders.
sys.meta_path.insert(0, _Aliases())
