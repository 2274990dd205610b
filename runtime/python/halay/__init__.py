"""Halay for Python. `halay.torch` has the interface of `horovod.torch`."""
