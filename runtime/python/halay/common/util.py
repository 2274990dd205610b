"""The public part of `horovod.common.util`: build probes that need no job, and small helpers."""

import contextlib
import importlib.util
import os
import re
from collections.abc import Iterator, Sequence

EXTENSIONS = ["torch"]


def extension_available(ext_base_name: str, verbose: bool = False) -> bool:
    return ext_base_name in EXTENSIONS and importlib.util.find_spec("_halay") is not None


def gpu_available(ext_base_name: str, verbose: bool = False) -> bool:
    """Whether Halay was built for GPUs, and this process sees one."""
    if not extension_available(ext_base_name) or not nccl_built():
        return False
    import torch

    return torch.cuda.device_count() > 0


def nccl_built(verbose: bool = False) -> bool:
    from halay.torch import cuda_built  # Here, because it loads PyTorch.

    return cuda_built()


# The answers of halay.torch: those of a Horovod with Gloo and without MPI.


def gloo_built(verbose: bool = False) -> bool:
    return True


def mpi_built(verbose: bool = False) -> bool:
    return False


def ddl_built(verbose: bool = False) -> bool:
    return False


def ccl_built(verbose: bool = False) -> bool:
    return False


@contextlib.contextmanager
def env(**kwargs: str | None) -> Iterator[None]:
    """Sets environment variables for a block. None leaves one as it is."""
    changes = {name: value for name, value in kwargs.items() if value is not None}
    before = {name: os.environ.get(name) for name in changes}
    try:
        os.environ.update(changes)
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def num_rank_is_power_2(num_rank: int) -> bool:
    return num_rank > 0 and num_rank.bit_count() == 1


def split_list[Item](l: Sequence[Item], n: int) -> list[Sequence[Item]]:  # noqa: E741 - Horovod's name.
    """Into `n` consecutive parts. Where they differ in length, the longer come first."""
    length, longer = divmod(len(l), n)
    starts = [part * length + min(part, longer) for part in range(n + 1)]
    return [l[starts[part] : starts[part + 1]] for part in range(n)]


def is_iterable(x: object) -> bool:
    try:
        iter(x)  # type: ignore[call-overload]
    except TypeError:
        return False
    return True


def is_version_greater_equal_than(ver: str, target: str) -> bool:
    """By three numbers. "2.10.0+cpu" counts as 2.10.0, and "2.10.0rc1" comes before it."""

    def numbers(version: str) -> list[int]:
        found = re.match(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?(a|b|rc|\.dev)?", version)
        if found is None:
            raise ValueError(f"{version!r} is not a version, such as '2.1.0'")
        *parts, early = found.groups()
        return [*(int(part or 0) for part in parts), early is None]

    return numbers(ver) >= numbers(target)
