"""Hosts with names, folders and sshd of their own, in namespaces that reach nothing else."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.network import NETWORKS, Network, ip, network
from tests.tools.helpers import eventually, write_script

NAMES = ["alder", "birch", "cedar"]
SSH_PORT = 2222

# Takes the host's name and the test's folder. It leaves the machine's own files as they are.
BECOME = """hostname "$1"
mount --bind "$2/$1" "$2/work"
for file in hosts passwd shadow resolv.conf; do mount --bind "$2/etc/$file" "/etc/$file"; done
cd "$2/work"; shift 2; exec "$@"
"""


@dataclass
class Hosts:
    network: Network
    folder: Path

    def on(self, name):
        """What goes before a command. Each host has another working folder at the same path."""
        alone = ["unshare", "--uts", "--mount", "sh", "-ec", BECOME, "sh", name, str(self.folder)]
        return [*self.network.inside(NAMES.index(name)), *alone]

    def files_of(self, name):
        return self.folder / name

    def publish_names(self, names=NAMES):
        self.publish({name: f"{NETWORKS['control']}.{i + 1}" for i, name in enumerate(names)})

    def publish(self, addresses):
        """In place, since the file is mounted."""
        lines = [f"{address} {name}\n" for name, address in addresses.items()]
        with (self.folder / "etc" / "hosts").open("r+") as file:
            file.write("".join(["127.0.0.1 localhost\n", *lines]))
            file.truncate()

    def processes_on(self, name):
        """Maps the id of each to its name."""
        command = ["ip", "netns", "pids", self.network.hosts[NAMES.index(name)]]
        found = {}
        for pid in subprocess.check_output(command, text=True).split():
            with contextlib.suppress(OSError):
                found[int(pid)] = Path(f"/proc/{pid}/comm").read_text().strip()
        return found

    def leftovers(self):
        return [
            each for name in NAMES for each in self.processes_on(name).values() if each != "sshd"
        ]

    def variables(self):
        return {"PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}


def add_decoys(namespace, number):
    """One has the same address on every host, like Docker's bridge. No peer reaches the other."""
    ip(namespace, "link", "add", "aaa0", "up", "type", "veth", "peer", "name", "eth0")
    ip(namespace, "link", "set", "eth0", "up")
    ip(namespace, "address", "add", "198.18.0.1/25", "dev", "aaa0")
    ip(namespace, "address", "add", f"198.18.0.{129 + number}/25", "dev", "eth0")


@contextlib.contextmanager
def named_hosts(folder):
    """Their names do not resolve yet."""
    for name in ["etc", "work", *NAMES]:
        (folder / name).mkdir()
    users = f"root:x:0:0::{folder}:/bin/sh\nsshd:x:65534:65534::/:/bin/false\n"
    files = {"hosts": "127.0.0.1 localhost\n", "passwd": users, "shadow": "root:*:1::::::\n"}
    for name, text in (files | {"resolv.conf": "nameserver 127.0.0.1\n"}).items():
        (folder / "etc" / name).write_text(text)
    with network(len(NAMES)) as made:
        for number, namespace in enumerate(made.hosts):
            add_decoys(namespace, number)
        eventually(lambda: all(map(made.is_up, range(len(NAMES)))))
        hosts = Hosts(made, folder)
        try:
            yield hosts
        finally:
            for pid in [pid for name in NAMES for pid in hosts.processes_on(name)]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, 9)


@contextlib.contextmanager
def serving_ssh(hosts, programs):
    """Every login prints a greeting to stdout first, as some people's shells do."""
    folder = hosts.folder
    for key in ("host_key", "user_key"):
        keygen = [programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
        subprocess.run(keygen, check=True)
    (folder / "known_hosts").write_text("* " + (folder / "host_key.pub").read_text())
    known = f"-o UserKnownHostsFile={folder}/known_hosts -o IdentityAgent=none"
    write_script(folder / "bin" / "ssh", f'exec {programs}/ssh -F /dev/null {known} "$@"')
    (folder / "sshd_config").write_text(f"""
        Port {SSH_PORT}
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/user_key.pub
        StrictModes no
        PidFile none
        PerSourcePenalties no
        ForceCommand echo Welcome; printf 'to this host'; eval "$SSH_ORIGINAL_COMMAND"
    """)
    # sshd insists on an empty /var/empty, which few machines have.
    prepare = """mkdir -p "$0/empty" "$0.work"
        mount -t overlay -o "lowerdir=/var,upperdir=$0,workdir=$0.work" overlay /var; exec "$@"
    """
    with contextlib.ExitStack() as servers:
        for name in NAMES:
            sshd = [programs / "sshd", "-D", "-e", "-f", folder / "sshd_config"]
            command = [*hosts.on(name), "sh", "-ec", prepare, folder / f"var-{name}", *sshd]
            log = folder / f"sshd-{name}.log"
            server = servers.enter_context(
                subprocess.Popen(command, stderr=servers.enter_context(log.open("w")))
            )
            servers.callback(server.kill)
            eventually(lambda s=server, log=log: s.poll() or "listening" in log.read_text())
            assert server.poll() is None, log.read_text()
        yield
