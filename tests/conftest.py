"""Fixtures shared by the Python tests.

A test that needs the shared data, the hub or root skips without it, and fails
instead where HALAY_REQUIRE_ALL_TESTS is set, as it is in CI. One that needs
a GPU skips even there, with pytest.skip.
"""

import os
import signal
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def unavailable(reason):
    if os.environ.get("HALAY_REQUIRE_ALL_TESTS"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def private_tmpdir(tmp_path_factory):
    """A job that fails leaves its report in TMPDIR, and many do here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
        yield


@pytest.fixture(scope="session", autouse=True)
def children_get_signals():
    """A run that was started in the background ignores these, and would pass that on."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def build_dir():
    """Holds bin/ with Halay's programs and test-bin/ with the tests' own."""
    return Path(os.environ.get("HALAY_BUILD_DIR", ROOT / "build"))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which is no part of the project."""
    folder = Path(os.environ.get("HALAY_SHARED_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        unavailable(f"needs the public data sets in {folder}")
    return folder


@pytest.fixture(scope="session")
def hub_model():
    """Returns a function from a model's name to its folder, fetched by the hub's own client."""
    import huggingface_hub

    def fetch(name, weights=True):
        files = ["config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt"]
        files += ["special_tokens_map.json", "spiece.model"]
        files += ["model.safetensors"] if weights else []
        for file in files:
            try:
                path = huggingface_hub.hf_hub_download(name, file, etag_timeout=10)
                folder = Path(path).parent
            except Exception as error:
                if file in ("config.json", "model.safetensors"):
                    unavailable(f"needs {name} from the hub: {type(error).__name__}")
        return folder

    return fetch
