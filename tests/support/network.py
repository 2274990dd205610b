"""Hosts as network namespaces of the test's own, which reach each other and nothing else.

Each has two links to a switch: `control0`, for the coordinator, and `data0`, for tensors.
"""

import contextlib
import json
import os
import shutil
import subprocess
import uuid
from dataclasses import dataclass

from tests.conftest import unavailable
from tests.tools.helpers import eventually

# From the range that RFC 2544 sets aside for benchmarks.
NETWORKS = {"control": "198.18.1", "data": "198.18.2"}
COORDINATOR_HOST = NETWORKS["control"] + ".254"


def ip(namespace, *words):
    command = ["ip", "-n", namespace, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@dataclass
class Network:
    switch: str
    hosts: list

    def inside(self, host=None):
        """What goes before a command. The coordinator's place is the switch."""
        return ["ip", "netns", "exec", self.switch if host is None else self.hosts[host]]

    def cut(self, host, *links):
        """Packets vanish, and neither side is told."""
        for link in links:
            ip(self.switch, "link", "set", f"{link}{host}", "nomaster")

    def mend(self, host):
        for link in NETWORKS:
            ip(self.switch, "link", "set", f"{link}{host}", "master", link)
        ip(self.hosts[host], "neighbour", "flush", "all")
        subprocess.run(self.shape(host, "delete"), check=False, capture_output=True)

    def slow(self, host, kilobits):
        limit = ["tbf", "rate", f"{kilobits}kbit", "burst", "32kb", "latency", "200ms"]
        subprocess.run([*self.shape(host, "replace"), *limit], check=True)

    def shape(self, host, verb):
        return ["tc", "-netns", self.hosts[host], "qdisc", verb, "dev", "data0", "root"]

    def bytes_sent(self, host):
        (link,) = json.loads(ip(self.hosts[host], "-json", "-s", "link", "show", "data0"))
        return link["stats64"]["tx"]["bytes"]

    def is_up(self, host):
        links = json.loads(ip(self.hosts[host], "-json", "link", "show", "type", "veth"))
        return all(link["operstate"] == "UP" for link in links)

    def variables(self):
        """For each rank, and for the coordinator."""
        return {
            "HALAY_RANKS_PER_HOST": "1",
            "HALAY_TOKEN": self.switch,
            "UCX_NET_DEVICES": "data0",
            "UCX_TLS": "tcp",
        }


@contextlib.contextmanager
def network(hosts):
    if os.geteuid() != 0 or not shutil.which("tc"):
        unavailable("needs root and iproute2, for network namespaces")
    switch = f"halay-test-{uuid.uuid4().hex[:8]}"
    made = Network(switch, [f"{switch}-{host}" for host in range(hosts)])
    with contextlib.ExitStack() as cleanup:
        for name in [switch, *made.hosts]:
            subprocess.run(["ip", "netns", "add", name], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
            ip(name, "link", "set", "lo", "up")
        for link, prefix in NETWORKS.items():
            ip(switch, "link", "add", link, "up", "type", "bridge")
            ip(switch, "address", "add", f"{prefix}.254/24", "dev", link)
            for host, name in enumerate(made.hosts):
                peer = ["type", "veth", "peer", "name", f"{link}0", "netns", name]
                ip(switch, "link", "add", f"{link}{host}", "up", "master", link, *peer)
                ip(name, "address", "add", f"{prefix}.{host + 1}/24", "dev", f"{link}0")
                ip(name, "link", "set", f"{link}0", "up")
        # UCX passes over a device whose carrier the kernel has not noticed yet.
        eventually(lambda: all(made.is_up(host) for host in range(hosts)))
        yield made
