"""What each rank of `halay.run` runs: `python -m halay.runner.task FOLDER`."""

import contextlib
import os
import pickle
import sys
import traceback
from pathlib import Path

import cloudpickle

from halay.runner import CALL, ERROR, RESULT


def _call(folder: Path, slot: str) -> None:
    with (folder / CALL).open("rb") as file:
        # The shim stays ahead of a Horovod that the caller can import.
        shim = os.environ["PYTHONPATH"].split(os.pathsep)[0]
        sys.path[:] = dict.fromkeys([shim, *pickle.load(file), *sys.path])
        func, args, kwargs = pickle.load(file)
    result = cloudpickle.dumps(func(*args, **kwargs))
    # An elastic job can succeed though this process is killed half way.
    draft = folder / slot
    draft.write_bytes(result)
    draft.rename(draft.with_suffix(f".{RESULT}"))


def main() -> None:
    # The function may parse the command line, and must not find the folder there.
    folder, slot = Path(sys.argv.pop(1)), os.environ["HALAY_RANK"]
    try:
        _call(folder, slot)
    except Exception:
        # The first error is the cause, and the other ranks' follow from it.
        with (
            contextlib.suppress(OSError),
            (folder / ERROR).open("x", errors="backslashreplace") as file,
        ):
            file.write(f"rank {slot}: {traceback.format_exc()}")
        raise


if __name__ == "__main__":
    main()
