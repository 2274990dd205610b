"""Halay for Python. `halay.torch` has the interface of `horovod.torch`."""

from halay.runner import run

__all__ = ["run"]
