"""Who gets into a job, and what the coordinator refuses those who do."""

import contextlib
import secrets
import subprocess

import pytest

from tests.conftest import unavailable
from tests.coordinator.callers import environment, scrape, status, status_json, stream
from tests.coordinator.serving import PATIENCE, serving
from tests.runtime.probes import ask_all, assert_sums, member, probe

TOKEN = secrets.token_hex(16)
MAX_RANKS = 1 << 20
MAX_MESSAGE_BYTES = 64 << 20
MAX_NAME_BYTES = 4096
MAX_ADDRESS_BYTES = 64 << 10


def guarded(build_dir, credentials, size=2):
    return serving(build_dir, "--size", size, env=environment(**credentials))


@contextlib.contextmanager
def admitted(build_dir, address, credentials):
    with (
        probe(build_dir, member(address, 0, 2) | credentials) as first,
        probe(build_dir, member(address, 1, 2) | credentials) as second,
    ):
        assert [first.answer(), second.answer()] == ["OK", "OK"]
        yield [first, second]


def refusal(build_dir, address, credentials, *arguments):
    """All that a process says which tries to be rank 0."""
    with probe(build_dir, member(address, 0, 2) | credentials, *arguments) as rank:
        said = b"".join(rank.process.communicate(timeout=PATIENCE)).decode()
        assert rank.process.returncode == 1
        return said


def start_coordinator(build_dir, *flags, **variables):
    command = [build_dir / "bin" / "halay-coordinator", "--size", "1", *map(str, flags)]
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    return subprocess.run(command, env=environment(**variables), **options)


@pytest.mark.parametrize(
    ("token", "complaint"),
    [("", "carries no token"), (TOKEN[:-1], "not this job's"), (TOKEN + "0", "not this job's")],
    ids=["none", "shorter", "longer"],
)
def test_without_the_token_nothing_answers_and_the_job_is_unharmed(build_dir, token, complaint):
    right = {"HALAY_TOKEN": TOKEN}
    with guarded(build_dir, right) as (_, address):
        said = refusal(build_dir, address, {"HALAY_TOKEN": token})
        shown = status(build_dir, "--coordinator", address, HALAY_TOKEN=token)
        assert (shown.returncode, shown.stdout) == (1, "")
        for text in (said, shown.stderr):
            assert complaint in text and TOKEN[:-1] not in text
        with admitted(build_dir, address, right) as ranks:
            assert complaint in refusal(build_dir, address, {"HALAY_TOKEN": token})
            metrics = status_json(build_dir, "--coordinator", address, **right)["metrics_address"]
            assert scrape(metrics, token) == (401, "401 Unauthorized\n")
            assert scrape(metrics, TOKEN)[0] == 200
            assert_sums(ranks, "x")


def test_a_token_in_a_file_is_the_same_token(build_dir, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    in_file = {"HALAY_TOKEN_FILE": tmp_path / "token"}
    for served, given in [(in_file, {"HALAY_TOKEN": TOKEN}), ({"HALAY_TOKEN": TOKEN}, in_file)]:
        with guarded(build_dir, served) as (_, address):
            assert "carries no token" in refusal(build_dir, address, {})
            with admitted(build_dir, address, given) as ranks:
                assert len(status_json(build_dir, ranks[0].process.pid)["ranks"]) == 2


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"HALAY_TOKEN_FILE": "/dev/null"}, "which is empty"),
        ({"HALAY_TOKEN_FILE": "/no such file"}, "No such file"),
        ({"HALAY_TOKEN": TOKEN, "HALAY_TOKEN_FILE": __file__}, "not both"),
        ({"HALAY_TOKEN": f"{TOKEN}\n{TOKEN}"}, "one line"),
        ({"HALAY_TLS_CA": __file__}, "TLS needs all of"),
    ],
    ids=["empty", "missing", "both", "lines", "half"],
)
def test_bad_credentials_never_pass_for_none(build_dir, variables, complaint):
    result = start_coordinator(build_dir, **variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr and TOKEN not in result.stderr


@pytest.mark.parametrize("flag", ["--listen", "--metrics"])
@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_listening_beyond_loopback_needs_a_token(build_dir, flag, address):
    result = start_coordinator(build_dir, flag, address)
    assert (result.returncode, result.stdout) == (2, "")
    assert "HALAY_TOKEN" in result.stderr


def test_with_a_token_it_listens_anywhere(build_dir):
    # In a namespace of its own, "anywhere" is open to nobody.
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        unavailable("needs root, for a network namespace")
    flags = ["--size", 1, "--listen", "0.0.0.0:0", "--metrics", "0.0.0.0:0"]
    options = {"wrapper": ["unshare", "--net"], "env": environment(HALAY_TOKEN=TOKEN)}
    with serving(build_dir, *flags, **options) as (_, address):
        assert address.startswith("0.0.0.0:")


def test_the_health_check_needs_no_token(build_dir):
    with guarded(build_dir, {"HALAY_TOKEN": TOKEN}) as (_, address):
        command = [build_dir / "test-bin" / "health_probe", address]
        assert subprocess.check_output(command, timeout=PATIENCE) == b"0801"  # SERVING


def issue_certificate(folder):
    """A new authority, and one certificate from it for both ends."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for flags in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=job -keyout job.key -out job.pem -CA ca.pem -CAkey ca.key"
        " -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ):
        command = f"openssl req -x509 {key} {flags}".split()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    files = {"CERT": "job.pem", "KEY": "job.key", "CA": "ca.pem"}
    return {f"HALAY_TLS_{name}": folder / file for name, file in files.items()}


def test_mutual_tls_admits_only_the_authoritys_own(build_dir, tmp_path_factory):
    token = {"HALAY_TOKEN": TOKEN}
    ours, theirs = (issue_certificate(tmp_path_factory.mktemp("tls")) for _ in range(2))
    trusting = {"HALAY_TLS_CA": ours["HALAY_TLS_CA"]}
    distrusting = {"HALAY_TLS_CA": theirs["HALAY_TLS_CA"]}
    with guarded(build_dir, ours | token) as (_, address):
        for credentials in (token, theirs | trusting | token, ours | distrusting | token, ours):
            result = status(build_dir, "--coordinator", address, **credentials)
            assert (result.returncode, result.stdout) == (1, "")
        assert address in refusal(build_dir, address, token, 500)
        with stream(address, TOKEN, ours["HALAY_TLS_CA"].read_bytes()) as without_certificate:
            without_certificate.register(0, 2)
            assert without_certificate.ending()[0] == "UNAVAILABLE"

        with admitted(build_dir, address, ours | token) as ranks:
            assert_sums(ranks, "x")
            assert len(status_json(build_dir, ranks[1].process.pid)["ranks"]) == 2


def test_a_key_that_is_not_the_certificates_is_named(build_dir, tmp_path):
    credentials = issue_certificate(tmp_path) | {"HALAY_TLS_KEY": tmp_path / "ca.key"}
    result = start_coordinator(build_dir, **credentials)
    assert result.returncode != 0 and "TLS key" in result.stderr


def test_what_passes_a_limit_is_refused_and_the_job_goes_on(build_dir):
    with guarded(build_dir, {}) as (_, address), admitted(build_dir, address, {}) as ranks:
        for rank, host, code in [
            (0, b"x" * MAX_MESSAGE_BYTES, "RESOURCE_EXHAUSTED"),
            (0, b"x" * MAX_ADDRESS_BYTES, "RESOURCE_EXHAUSTED"),
            (MAX_RANKS, b"a", "INVALID_ARGUMENT"),
        ]:
            with stream(address) as caller:
                caller.register(rank, 2, host)
                assert caller.ending()[0] == code

        for rank in ranks:
            rank.submit("long", [1.0], name="x" * (MAX_NAME_BYTES + 1))
        (answer,) = ask_all(ranks, "wait", "long")
        assert answer.startswith("INVALID_ARGUMENT") and str(MAX_NAME_BYTES) in answer
        assert_sums(ranks, "x" * MAX_NAME_BYTES)


def test_the_coordinator_checks_a_names_length_itself(build_dir):
    with guarded(build_dir, {}, size=1) as (_, address), stream(address) as rank:
        rank.register(0, 1)
        rank.await_welcome()
        rank.send(readiness={"requests": [{"operation": {"name": b"x" * (MAX_NAME_BYTES + 1)}}]})
        code, text = rank.ending()
        assert code == "RESOURCE_EXHAUSTED" and f"more than {MAX_NAME_BYTES} bytes" in text


def test_a_job_of_too_many_ranks_does_not_start(build_dir):
    result = start_coordinator(build_dir, "--min_size", MAX_RANKS + 1)
    assert result.returncode == 2 and str(MAX_RANKS) in result.stderr
    with probe(build_dir, {"HALAY_SIZE": MAX_RANKS + 1}) as rank:
        assert str(MAX_RANKS) in rank.answer()
