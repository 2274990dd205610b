"""The heavy libraries that each program loads when it starts, directly or not."""

import re
import subprocess

import pytest

LIBRARIES = {
    "LibTorch": r"lib(torch|c10)",
    "gRPC": r"libgrpc",
    "UCX": r"libuc[mpst]\.",
    "CUDA": r"lib(cuda|cublas|nccl)",
    "Python": r"libpython",
}


def loaded_by(program):
    listing = subprocess.check_output(["ldd", program], text=True)
    return {name for name, start in LIBRARIES.items() if re.search(rf"^\s*{start}", listing, re.M)}


# UCX is loaded only by a job of several hosts. With NCCL, libhalay links CUDA.
@pytest.mark.parametrize(
    ("program", "needed", "optional"),
    [
        ("bin/halay", set(), set()),
        ("bin/halay-coordinator", {"gRPC"}, set()),
        ("bin/halay-status", {"gRPC"}, set()),
        ("bin/halay-bench", {"gRPC"}, {"CUDA"}),
        ("test-bin/session_probe", {"gRPC"}, {"CUDA"}),  # libhalay alone.
        ("bin/halay-worker", {"gRPC", "LibTorch"}, {"CUDA"}),
    ],
)
def test_loads_only_what_its_folder_may_use(build_dir, program, needed, optional):
    assert loaded_by(build_dir / program) - optional == needed
