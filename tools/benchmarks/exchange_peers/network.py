"""Two network namespaces that see each other, and nothing else, through a veth pair."""

import contextlib
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from exchange_peers.commands import run

DEVICE = "veth0"


@dataclass(frozen=True)
class Namespace:
    name: str
    address: str

    def command(self, *words: str) -> list[str]:
        return ["ip", "netns", "exec", self.name, *words]

    def limit(self, bits_per_second: int) -> None:
        """Limits what it sends. The burst is 2 ms of a gigabit link."""
        tbf = ["tbf", "rate", f"{bits_per_second}bit", "burst", "256kb", "latency", "20ms"]
        run(["tc", "-netns", self.name, "qdisc", "add", "dev", DEVICE, "root", *tbf])

    def describe_device(self) -> Any:
        return json.loads(run(["ip", "-n", self.name, "-json", "-s", "link", "show", DEVICE]))[0]

    def bytes_sent(self) -> int:
        return int(self.describe_device()["stats64"]["tx"]["bytes"])

    def await_carrier(self) -> None:
        """The kernel may take a second to notice it, and until then UCX passes the device over."""
        deadline = time.monotonic() + 30
        while self.describe_device()["operstate"] != "UP":
            if time.monotonic() > deadline:
                sys.exit(f"{DEVICE} in {self.name} did not come up")
            time.sleep(0.05)

    def listen_on_loopback(self) -> socket.socket:
        def enter_and_listen() -> socket.socket:
            with open(f"/run/netns/{self.name}", "rb") as namespace:
                os.setns(namespace, os.CLONE_NEWNET)
            return socket.create_server(("127.0.0.1", 0))

        # Only this thread changes namespace, and a socket stays where it was made.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_listen).result()


@contextlib.contextmanager
def linked_namespaces() -> Iterator[tuple[Namespace, Namespace]]:
    if os.geteuid() != 0:
        sys.exit("Open MPI and the link need network namespaces, and so root; see --parts")
    with contextlib.ExitStack() as cleanup:
        # From the range that RFC 2544 sets aside for benchmarks.
        first, second = (
            Namespace(f"halay-exchange-{os.getpid()}-{host}", f"198.18.0.{host}") for host in (1, 2)
        )
        for side in (first, second):
            run(["ip", "netns", "add", side.name])
            cleanup.callback(run, ["ip", "netns", "delete", side.name])
        peer = ["peer", "name", DEVICE, "netns", second.name]
        run(["ip", "-n", first.name, "link", "add", DEVICE, "type", "veth", *peer])
        for side in (first, second):
            run(["ip", "-n", side.name, "address", "add", f"{side.address}/30", "dev", DEVICE])
            for device in ("lo", DEVICE):
                run(["ip", "-n", side.name, "link", "set", device, "up"])
        first.await_carrier()
        second.await_carrier()
        yield first, second


def copy_until_closed(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def relay_connections(listener: socket.socket, port: int) -> None:
    with contextlib.suppress(OSError):  # The listener is shut down.
        while True:
            inner, _ = listener.accept()
            outer = socket.create_connection(("127.0.0.1", port))
            for ends in ((inner, outer), (outer, inner)):
                threading.Thread(target=copy_until_closed, args=ends, daemon=True).start()


@contextlib.contextmanager
def relayed(namespace: Namespace, port: int) -> Iterator[str]:
    """Yields a loopback address inside the namespace that leads to our own loopback's port."""
    with namespace.listen_on_loopback() as listener:
        threading.Thread(target=relay_connections, args=(listener, port), daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
