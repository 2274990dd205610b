"""The coordinator's Prometheus metrics, and its clients that misbehave."""

import contextlib
import socket

import pytest

from tests.coordinator.callers import scrape, status_json
from tests.coordinator.serving import PATIENCE, serving
from tests.runtime.probes import assert_sums, job


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, port), PATIENCE)


def metrics_of(build_dir, address):
    return status_json(build_dir, "--coordinator", address)["metrics_address"]


@pytest.fixture(scope="module")
def metrics(build_dir):
    with serving(build_dir, "--size", 2) as (_, address):
        yield metrics_of(build_dir, address)


def test_has_a_series_for_the_job_and_for_each_rank(build_dir):
    with job(build_dir, 2) as (_, ranks):
        assert_sums(ranks, "x")
        code, text = scrape(status_json(build_dir, ranks[0].process.pid)["metrics_address"])
    assert code == 200 and "# TYPE halay_decisions_total counter\n" in text
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    assert samples["halay_decisions_total"] == "1"
    assert samples['halay_ranks{state="lost"}'] == "0"
    assert samples[f'halay_rank_step{{rank="1",slot="1",host="{socket.gethostname()}"}}'] == "0"


def test_serves_one_page(metrics):
    assert scrape(metrics, path="/metrics?x=1")[0] == 200
    assert scrape(metrics, path="/")[0] == 404
    assert scrape(metrics, method="POST")[0] == 405


@pytest.mark.parametrize(
    ("pieces", "code"),
    [
        ([b"GET /met", b"rics HTTP/1.0\r\n\r", b"\n"], 200),
        ([b"\x16\x03\x01\xff\n\n"], 400),
        ([b"\n\n"], 400),
        ([b"GET /metrics HTTP/1.1\r\nCookie: ", b"x" * (8 << 20)], 431),
    ],
    ids=["split", "binary", "empty", "huge"],
)
def test_answers_odd_requests(metrics, pieces, code):
    with connect(metrics) as client:
        for piece in pieces:
            client.sendall(piece)
            assert scrape(metrics)[0] == 200
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 %d " % code)


def test_idle_clients_are_dropped_and_keep_nobody_out(metrics):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(metrics)) for _ in range(200)]
        assert scrape(metrics)[0] == 200
        assert idle[0].recv(1) == b""


def test_a_client_that_does_not_read_holds_up_neither_others_nor_the_end(build_dir):
    # Ranks enough for an answer that fills the sockets' buffers.
    with serving(build_dir, "--size", 20000) as (coordinator, address):
        metrics = metrics_of(build_dir, address)
        with connect(metrics) as slow:
            slow.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
            assert slow.recv(1) == b"H"
            assert scrape(metrics)[1].count("\nhalay_rank_step{") == 20000
            coordinator.terminate()
            assert coordinator.wait(PATIENCE) == 0


def test_a_successor_takes_the_port_at_once(build_dir):
    with serving(build_dir, "--size", 1) as (_, address):
        metrics = metrics_of(build_dir, address)
        lingering = connect(metrics)
        assert scrape(metrics)[0] == 200
    with lingering, serving(build_dir, "--size", 1, "--metrics", metrics):
        assert scrape(metrics)[0] == 200
