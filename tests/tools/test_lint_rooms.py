"""Which #include lines tools/lint refuses."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def includes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("linter.includes")


@pytest.fixture
def findings(includes, tmp_path, capsys):
    """Writes files that each include one header, and checks the first."""

    def check(files):
        for name, header in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"#include <vector>\n\n#include {header}\n")
        passed = includes.check_rooms(tmp_path, [tmp_path / next(iter(files))])
        lines = capsys.readouterr().out.splitlines()[:-1]
        assert passed == (not lines)
        return lines

    return check


@pytest.mark.parametrize(
    ("file", "header", "refused"),
    [
        ("coordinator/a.cc", "<ATen/core/Tensor.h>", "LibTorch"),
        ("coordinator/a.cc", "<ucp/api/ucp.h>", "UCX"),
        ("coordinator/a.h", "<cuda_runtime_api.h>", "CUDA"),
        ("coordinator/a.cc", '"runtime/session.h"', "runtime/"),
        ("coordinator/a.cc", '"runtime/host/posix.h"', "runtime/host/"),
        ("runtime/a.cc", '"torch/torch.h"', "LibTorch"),
        ("runtime/a.cc", '"runtime/torch/halay.h"', "runtime/torch/"),
        ("runtime/a.cc", '"coordinator/server.h"', "coordinator/"),
        ("runtime/host/a.cc", "<nccl.h>", "CUDA"),
        ("runtime/host/a.cc", '"coordinator/options.h"', "coordinator/"),
        ("runtime/nccl/a.cu", "<c10/core/Device.h>", "LibTorch"),
        ("runtime/torch/a.cc", "<c10/cuda/CUDAStream.h>", "CUDA"),
        ("runtime/torch/a.cc", "<pybind11/pybind11.h>", "Python"),
        ("runtime/torch/a.cc", '"models/model.h"', "models/"),
        ("models/hub/a.cc", "<runtime/session.h>", "runtime/"),
        ("models/a.cc", '"worker/options.h"', "worker/"),
        ("models/a.cc", "<parquet/api/reader.h>", "Arrow"),
        ("worker/a.cc", '"proto/coordinator.grpc.pb.h"', "gRPC"),
        ("worker/a.cc", '"tests/fuzz/support.h"', "tests/"),
        ("tools/launcher/hosts/a.cc", "<torch/torch.h>", "LibTorch"),
    ],
)
def test_names_a_forbidden_include(findings, includes, file, header, refused):
    room = includes.room_of(file)
    assert findings({file: header}) == [f"{file}:3: {room} may not use {refused} ({header[1:-1]})"]


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("coordinator/a.cc", '"runtime/launch_contract.h"'),
        ("runtime/hosted_coordinator.cc", '"coordinator/server.h"'),
        ("models/hub/a.cc", "<curl/curl.h>"),
        ("worker/a.cc", '"models/hub/hub.h"'),
        ("tests/coordinator/a.cc", "<torch/torch.h>"),
    ],
)
def test_accepts(findings, file, header):
    assert findings({file: header}) == []


def test_follows_a_library_through_permitted_headers(findings):
    files = {
        "tools/launcher/a.cc": '"runtime/variables.h"',
        "runtime/variables.h": '"runtime/deeper.h"',
        "runtime/deeper.h": "<grpcpp/channel.h>",
    }
    assert findings(files) == [
        "tools/launcher/a.cc:3: tools/launcher/ may not use gRPC (runtime/variables.h)"
    ]


def test_resolves_a_relative_path(findings):
    files = {"models/a.cc": '"../worker/a.h"', "worker/a.h": '"a.h"'}
    assert findings(files) == ["models/a.cc:3: models/ may not use worker/ (worker/a.h)"]


def test_a_new_folder_needs_a_room(findings):
    assert findings({"util/a.h": "<string>"}) == ["util/a.h: lies in no room"]


def test_every_exception_is_needed(includes):
    tree = includes.Includes(ROOT)
    for door in includes.DOORS:
        used = set()
        for user in door.users.split():
            paths = (ROOT / user).rglob("*") if user.endswith("/") else [ROOT / user]
            files = [str(p.relative_to(ROOT)) for p in paths if p.suffix in (".cc", ".h")]
            headers = {
                header
                for file in files
                if user in (file, includes.room_of(file))
                for _, header in tree.of(file)
            }
            own = {*headers, *map(includes.room_of, headers), *map(includes.library_of, headers)}
            assert own & set(door.uses.split()), user
            used |= own
        assert set(door.uses.split()) <= used
