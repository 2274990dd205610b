"""Jobs whose ranks are session_probe processes, which a test steers line by line."""

import contextlib
import os
import select
import subprocess

import numpy as np

from tests.coordinator.serving import PATIENCE, serving

KINDS = ["allreduce", "reduce-scatter", "all-gather", "broadcast", "barrier"]
KINDS += ["uneven-all-gather", "all-to-all"]
TYPES = ["uint8", "int32", "int64", "float32", "float64"]
REDUCTIONS = ["sum", "average", "min", "max", "product"]


class Rank:
    def __init__(self, process):
        self.process = process
        self.received = bytearray()

    def tell(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        self.process.stdin.flush()

    def answer(self):
        while b"\n" not in self.received:
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], "a rank hangs"
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "a rank ended"
            self.received += chunk
        line, _, self.received = self.received.partition(b"\n")
        return line.decode()

    def ask(self, *words):
        self.tell(*words)
        return self.answer()

    def submit(
        self,
        key,
        memory,
        *,
        name=None,
        kind="allreduce",
        shape=None,
        reduction="sum",
        root=0,
        scales=(1, 1),
        shared=False,
        offsets=(0, 0),
        process_set=0,
        splits=(),
        staged=False,
    ):
        """`memory` holds the input and the output, at `offsets` elements."""
        memory = np.asarray(memory)
        self.tell(
            "stage" if staged else "submit",
            *(key, f"={key if name is None else name}", KINDS.index(kind)),
            *(TYPES.index(memory.dtype.name), REDUCTIONS.index(reduction), root, *scales),
            *(int(shared), *(offset * memory.itemsize for offset in offsets)),
            f"={memory.tobytes().hex()}",
            process_set,
            *(memory.shape if shape is None else shape),
            *(",", *splits),
        )

    def result(self, key, dtype="float64"):
        """The operation's memory, after it has succeeded."""
        answer = self.ask("wait", key)
        assert answer.startswith("OK "), answer
        return np.frombuffer(bytes.fromhex(answer[3:]), dtype)


@contextlib.contextmanager
def probe(build_dir, variables, *arguments, wrapper=()):
    """A rank whose first answer is the status of its start."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HALAY_")}
    if not variables.get("HALAY_RANKS_PER_HOST"):
        environment["UCX_MEM_EVENTS"] = "no"  # Or loading UCX takes most of a test's time.
    environment |= {name: str(value) for name, value in variables.items()}
    command = [*wrapper, build_dir / "test-bin" / "session_probe", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            yield Rank(process)
        finally:
            process.kill()


def member(address, rank, size):
    return {"HALAY_COORDINATOR": address, "HALAY_RANK": rank, "HALAY_SIZE": size}


@contextlib.contextmanager
def job(build_dir, size, ranks_per_host="", flags=(), **variables):
    """Yields the coordinator's process and the ranks, all started."""
    variables["HALAY_RANKS_PER_HOST"] = ranks_per_host
    with contextlib.ExitStack() as stack:
        coordinator, address = stack.enter_context(serving(build_dir, "--size", size, *flags))
        ranks = [
            stack.enter_context(probe(build_dir, member(address, rank, size) | variables))
            for rank in range(size)
        ]
        assert [rank.answer() for rank in ranks] == ["OK"] * size
        yield coordinator, ranks


def ask_all(ranks, *words):
    """The distinct answers."""
    for rank in ranks:
        rank.tell(*words)
    return {rank.answer() for rank in ranks}


def assert_sums(ranks, name):
    for index, rank in enumerate(ranks):
        rank.submit(name, [index + 1.0])
    for rank in ranks:
        assert rank.result(name) == [sum(range(len(ranks) + 1))]
