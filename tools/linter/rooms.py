"""Which folder may include what. A folder belongs to the deepest room above it."""

from typing import NamedTuple

# The libraries that only some rooms may use, by their headers. The first that fits counts.
LIBRARIES = {
    "CUDA": r"(ATen|c10)/cuda/|cu(da|blas|dnn|rand|solver|sparse)|cub/|nccl|nvml|nvtx|thrust/",
    "LibTorch": r"(ATen|c10|caffe2|torch)/",
    "gRPC": r"grpc(pp|\+\+)?/|.*\.grpc\.pb\.h",
    "UCX": r"uc[mpst]/",
    "Arrow": r"(arrow|parquet)/",
    "Python": r"pybind11/|Python\.h",
}

# The other rooms, and those libraries, that each room may use.
ROOMS = {
    "proto/": "",
    "coordinator/": "proto/ gRPC",
    "runtime/": "proto/ runtime/host/ runtime/nccl/ runtime/network/ runtime/timeline/ gRPC",
    "runtime/host/": "runtime/ UCX",
    "runtime/nccl/": "runtime/ CUDA",
    "runtime/network/": "",
    "runtime/timeline/": "",
    "runtime/torch/": "runtime/ runtime/timeline/ LibTorch",
    "runtime/python/": "runtime/ runtime/torch/ LibTorch Python",
    "models/": "LibTorch",
    "models/kernels/cuda/": "models/ LibTorch CUDA",
    "worker/": "proto/ runtime/ runtime/timeline/ runtime/torch/ models/ LibTorch Arrow",
    "tools/launcher/": "runtime/network/",
    "tools/status/": "proto/ coordinator/ gRPC",
    "tools/bench/": "proto/ runtime/ tools/launcher/ gRPC",
    "tools/benchmarks/": "tools/bench/",
    "examples/": "runtime/torch/ LibTorch",
}

# These may include anything, and no room may include them.
UNCHECKED = "tests/"


class Door(NamedTuple):
    """An exception: the rooms or files `users` may also use these rooms, headers or libraries."""

    users: str
    uses: str
    reason: str


DOORS = [
    Door(
        "runtime/hosted_coordinator.cc runtime/coordinator_link.cc",
        "coordinator/",
        "Where no launcher does, rank 0 hosts the coordinator; a job of one rank, without gRPC.",
    ),
    Door(
        "runtime/",
        "coordinator/address.h coordinator/credentials.h coordinator/options.h",
        "A client must read addresses, secrets and limits as the service does.",
    ),
    Door(
        "runtime/",
        "coordinator/attendance.h coordinator/describe.h coordinator/fusion_planner.h "
        "coordinator/operation_key.h coordinator/printable.h",
        "In replay the ranks match, fuse and name operations by the coordinator's own rules.",
    ),
    Door(
        "coordinator/ tools/launcher/ tools/status/",
        "runtime/launch_contract.h",
        "What a job's programs tell each other. It is installed with libhalay, and links nothing.",
    ),
    Door(
        "tools/launcher/",
        "coordinator/address.h runtime/setting_variables.h runtime/variables.h",
        "The launcher writes the addresses and variables that the others read.",
    ),
    Door(
        "coordinator/",
        "runtime/blocked_signals.h",
        "A scope guard that links nothing.",
    ),
    Door(
        "coordinator/metrics_server.cc runtime/network/",
        "runtime/host/posix.h",
        "For its owner of a descriptor, which links nothing.",
    ),
    Door(
        "runtime/torch/current_stream_cuda.cc",
        "CUDA",
        "Only LibTorch's CUDA half knows the caller's stream.",
    ),
]
