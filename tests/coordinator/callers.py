"""Those who call a coordinator besides its ranks: halay-status, a scraper, and bare gRPC."""

import contextlib
import functools
import http.client
import json
import os
import queue
import subprocess
import tempfile
from pathlib import Path

from tests.conftest import ROOT
from tests.coordinator.serving import PATIENCE


def environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("HALAY_")}
    return inherited | {name: str(value) for name, value in variables.items()}


def status(build_dir, *arguments, **variables):
    command = [build_dir / "bin" / "halay-status", *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run(command, env=environment(**variables), **options)


def status_json(build_dir, *arguments, **variables):
    result = status(build_dir, "--json", *arguments, **variables)
    assert (result.returncode, result.stderr, result.stdout.count("\n")) == (0, "", 1)
    return json.loads(result.stdout)


def scrape(address, token=None, path="/metrics", method="GET"):
    """The code and the body."""
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


@functools.cache
def message_class(name):
    from google.protobuf import descriptor_pb2, message_factory

    with tempfile.TemporaryDirectory() as folder:
        schema = Path(folder) / "schema"
        subprocess.run(["protoc", f"-o{schema}", "proto/coordinator.proto"], cwd=ROOT, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(schema.read_bytes()).file
    return message_factory.GetMessages(files)[f"halay.proto.{name}"]


class Stream:
    """A call of Attend that says whatever a test likes."""

    def __init__(self, channel, token):
        self.outgoing = queue.SimpleQueue()
        self.incarnation = 0
        attend = channel.stream_stream(
            "/halay.proto.Coordinator/Attend",
            response_deserializer=message_class("CoordinatorMessage").FromString,
        )
        metadata = [("authorization", f"Bearer {token}")] if token else []
        self.call = attend(iter(self.outgoing.get, None), metadata=metadata, timeout=PATIENCE)

    def send(self, **body):
        message = message_class("RankMessage")(incarnation=self.incarnation, **body)
        self.outgoing.put(message.SerializeToString())

    def register(self, rank, size, host=b"a"):
        fields = {"rank": rank, "size": size, "timeout_ms": PATIENCE * 1000}
        self.send(registration=fields | {"member": {"host": host}})

    def await_welcome(self):
        message = next(self.call)
        assert message.HasField("welcome"), message
        self.incarnation = message.incarnation

    def ending(self):
        """The name of the call's code, and its text."""
        return self.call.code().name, self.call.details()


@contextlib.contextmanager
def stream(address, token=None, authority=None):
    """With `authority` it speaks TLS, but shows no certificate."""
    # Or gRPC would act in every later fork of the test process.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    import grpc

    options = [("grpc.enable_http_proxy", 0)]
    if authority:
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(authority), options)
    else:
        channel = grpc.insecure_channel(address, options)
    with channel:
        opened = Stream(channel, token)
        try:
            yield opened
        finally:
            opened.outgoing.put(None)
