"""A double of the scheduler, the kubelet and the cluster's DNS.

It runs each pod's own command and environment on one of the test's hosts: as process 1, under
the pod's user id, with a new address, its volumes and a read-only root. The build is the image.
"""

import base64
import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from shlex import join

from tests.platforms.hosts import NAMES
from tests.support.network import NETWORKS, ip

PROBE = """import grpc, sys
check = grpc.insecure_channel(sys.argv[1]).unary_unary("/grpc.health.v1.Health/Check")
sys.exit(check(b"", timeout=int(sys.argv[2])) != b"\\x08\\x01")  # SERVING
"""


def expand(text, variables):
    def replace(found):
        return variables.get(found[1], found[0]) if found[1] else "$"

    return re.sub(r"\$\$|\$\(([^)]+)\)", replace, text)


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass
class Container:
    host: str
    address: str
    process: subprocess.Popen
    log: Path
    ready: bool = False
    stopping: bool = False

    def terminate(self):
        self.stopping = True
        pid = self.process.pid
        for first in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(first), signal.SIGTERM)


class KubeletDouble:
    def __init__(self, kubectl, hosts, image_path, volume):
        self.kubectl, self.hosts, self.image_path, self.volume = kubectl, hosts, image_path, volume
        self.admits = lambda pod: True
        self.running = {}
        self.logs = {}
        self.numbers = itertools.count(10)
        self.names = {}
        self.error = None
        nodes = [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": n}} for n in NAMES]
        kubectl("create", "-f", "-", text="\n".join(map(json.dumps, nodes)))

    @contextlib.contextmanager
    def serving(self):
        stop = threading.Event()

        def serve():
            try:
                while not stop.wait(0.2):
                    self.step()
            except Exception as error:
                self.error = error

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
            for container in self.running.values():
                container.process.kill()
                container.process.wait()
            for name, log in self.logs.items():
                print(f"== {name}\n{log.read_text()[-2000:]}")

    def step(self):
        items = self.kubectl.get("pods,endpointslices")["items"]
        self.publish([item for item in items if item["kind"] == "EndpointSlice"])
        for pod in (item for item in items if item["kind"] == "Pod"):
            if pod["metadata"]["name"] in self.running:
                self.tend(pod)
            elif "nodeName" not in pod["spec"] and self.admits(pod):
                self.start(pod)

    def publish(self, slices):
        names = {}
        for each in slices:
            service = each["metadata"]["labels"]["kubernetes.io/service-name"]
            for endpoint in each["endpoints"] or []:
                if endpoint["conditions"]["ready"]:
                    names[service] = endpoint["addresses"][0]
                    if "hostname" in endpoint:
                        names[f"{endpoint['hostname']}.{service}"] = names[service]
        if names != self.names:
            self.names = names
            self.hosts.publish(names)

    def variables_of(self, pod):
        variables = {"PATH": self.image_path, "CUDA_VISIBLE_DEVICES": ""}
        for entry in pod["spec"]["containers"][0]["env"]:
            source = entry.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                stored = self.kubectl.get("secret", secret["name"])["data"][secret["key"]]
                value = base64.b64decode(stored).decode()
            elif source:
                path = source["fieldRef"]["fieldPath"]
                kind, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path).groups()
                value = pod["metadata"][kind][key]
            else:
                value = expand(entry.get("value", ""), variables)
            variables[entry["name"]] = value
        return variables

    def setup_of(self, pod):
        spec = pod["spec"]
        (container,) = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        lines = [["hostname", spec.get("hostname", pod["metadata"]["name"])]]
        for mount in container["volumeMounts"]:
            volume, path = volumes[mount["name"]], mount["mountPath"]
            if "persistentVolumeClaim" in volume:
                lines.append(["mount", "--bind", str(self.volume), path])
            elif volume["emptyDir"].get("medium") == "Memory":
                lines.append(["mount", "-t", "tmpfs", "tmpfs", path])
            else:  # An empty one might hide the build.
                lines.append(["mount", "--rbind", path, path])
        if container["securityContext"]["readOnlyRootFilesystem"]:
            lines.append(["mount", "-o", "remount,bind,ro", "/"])
        lines.append(["cd", container.get("workingDir", "/")])
        first = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        user = ["unshare", f"--map-user={spec['securityContext']['runAsUser']}"]
        return "\n".join([*map(join, lines), f'exec {join(first + user)} "$@"'])

    def start(self, pod):
        free = set(NAMES) - {container.host for container in self.running.values()}
        if not free:
            return
        host, name = min(free), pod["metadata"]["name"]
        self.kubectl.post(pod, "binding", {"kind": "Binding", "target": {"name": host}})
        address = f"{NETWORKS['control']}.{next(self.numbers)}"
        namespace = self.hosts.network.hosts[NAMES.index(host)]
        ip(namespace, "-4", "address", "flush", "dev", "control0")
        ip(namespace, "address", "add", f"{address}/24", "dev", "control0")
        (container,) = pod["spec"]["containers"]
        variables = self.variables_of(pod)
        words = [
            expand(word, variables) for word in container["command"] + container.get("args", [])
        ]
        command = [*self.hosts.on(host), "sh", "-ec", self.setup_of(pod), "sh", *words]
        log = self.hosts.folder / f"{name}.log"
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = subprocess.Popen(command, env=variables, **streams)
        self.running[name] = Container(host, address, process, log)
        self.logs[name] = log
        self.report(pod, "Running", {"running": {"startedAt": now()}})

    def tend(self, pod):
        name = pod["metadata"]["name"]
        container = self.running[name]
        deleted = "deletionTimestamp" in pod["metadata"]
        if (code := container.process.poll()) is not None:
            container.ready = False
            ending = {"exitCode": code, "finishedAt": now()}
            self.report(pod, "Failed" if code else "Succeeded", {"terminated": ending})
            del self.running[name]
            if deleted:
                self.kubectl("delete", "pod", name, "--force", "--wait=false", "--ignore-not-found")
        elif deleted and not container.stopping:
            container.terminate()
        elif not container.ready and self.probe(pod, container):
            container.ready = True
            self.report(pod, "Running", {"running": {"startedAt": now()}})

    def probe(self, pod, container):
        probe = pod["spec"]["containers"][0].get("readinessProbe")
        if probe is None:
            return True
        target = [f"{container.address}:{probe['grpc']['port']}", str(probe["timeoutSeconds"])]
        command = [*self.hosts.network.inside(), sys.executable, "-c", PROBE, *target]
        env = {"PATH": os.environ["PATH"]}
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    def report(self, pod, phase, state):
        name = pod["metadata"]["name"]
        container = self.running[name]
        own = {key: pod["spec"]["containers"][0][key] for key in ("name", "image")}
        own |= {"imageID": "", "restartCount": 0, "ready": container.ready, "state": state}
        status = {
            "phase": phase,
            "podIP": container.address,
            "podIPs": [{"ip": container.address}],
            "conditions": [{"type": "Ready", "status": str(container.ready)}],
            "containerStatuses": [own],
        }
        self.kubectl(
            "patch", "pod", name, "--subresource=status", "-p", json.dumps({"status": status})
        )
