"""A real etcd, kube-apiserver and kube-controller-manager, in the namespace of a test's switch."""

import contextlib
import json
import subprocess

from tests.support.network import COORDINATOR_HOST
from tests.tools.helpers import eventually

CONTROLLERS = "deployment,replicaset,job,endpointslice,serviceaccount"


class Kubectl:
    def __init__(self, command):
        self.command = command

    def attempt(self, *words, text=None):
        command = [*self.command, *map(str, words)]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    def __call__(self, *words, text=None):
        done = self.attempt(*words, text=text)
        assert done.returncode == 0, done.stderr
        return done

    def get(self, *words):
        return json.loads(self("get", "-o", "json", *words).stdout)

    def post(self, pod, action, body):
        name = pod["metadata"]["name"]
        path = f"/api/v1/namespaces/default/pods/{name}/{action}"
        self(
            "create", "--raw", path, "-f", "-", text=json.dumps(body | {"metadata": {"name": name}})
        )


@contextlib.contextmanager
def control_plane(network, programs, folder):
    """Its default namespace admits only pods that meet the restricted security standard."""
    folder.mkdir()
    key, config = folder / "accounts.key", folder / "kubeconfig"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{network.switch},admin,admin,system:masters\n")
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": "apiserver.crt"}
    config.write_text(
        json.dumps(
            {
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": {"token": network.switch}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            }
        )
    )
    client = [programs / "kubectl", f"--kubeconfig={config}", f"--cache-dir={folder}/cache"]
    kubectl = Kubectl([*network.inside(), *client])
    with contextlib.ExitStack() as servers:

        def serve(name, **flags):
            log = servers.enter_context((folder / f"{name}.log").open("w"))
            words = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
            command = [*network.inside(), programs / name, *words]
            process = subprocess.Popen(command, stdout=log, stderr=log, env={})
            servers.enter_context(process)
            servers.callback(process.kill)

        serve("etcd", data_dir=folder / "etcd")
        serve(
            "kube-apiserver",
            etcd_servers="http://127.0.0.1:2379",
            bind_address="127.0.0.1",
            advertise_address=COORDINATOR_HOST,
            cert_dir=folder,
            token_auth_file=folder / "tokens.csv",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_account_issuer="test",
            service_cluster_ip_range="198.19.0.0/24",
        )
        eventually(lambda: kubectl.attempt("get", "--raw", "/readyz").returncode == 0)
        serve(
            "kube-controller-manager",
            kubeconfig=config,
            controllers=CONTROLLERS,
            leader_elect="false",
            secure_port=0,
        )
        eventually(lambda: kubectl.attempt("get", "serviceaccount", "default").returncode == 0)
        kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        yield kubectl
