"""Stands in for halay-coordinator, with files in the working directory for its controls.

The Nth to start records itself in startN and its notices in heardN, or fails if busyN exists.
It sends the text of a file named say, and reads nothing while one named deaf exists.
"""

import json
import os
import select
import socket
import sys
import time
from pathlib import Path


def main():
    number = len(list(Path().glob("start[0-9]*")))
    flags = {name[2:]: value for name, value in zip(sys.argv[1::2], sys.argv[2::2], strict=True)}
    Path("starting").write_text(json.dumps({"flags": flags, "token": os.getenv("HALAY_TOKEN")}))
    Path("starting").rename(f"start{number}")
    if Path(f"busy{number}").exists():
        sys.exit("the port is busy")
    launcher = socket.socket(fileno=int(os.environ["HALAY_LAUNCHER_FD"]))
    launcher.send(b"serving")
    print("listening on double:1", flush=True)
    with open(f"heard{number}", "ab", buffering=0) as heard:
        while True:
            if Path("say").exists():
                launcher.send(Path("say").read_bytes())
                Path("say").unlink()
            if Path("deaf").exists():
                time.sleep(0.02)
            elif select.select([launcher], [], [], 0.02)[0]:
                heard.write(launcher.recv(1 << 16) + b"\n")


if __name__ == "__main__":
    main()
