"""How a Python job ends when something goes wrong."""

import os
import signal
import subprocess
import sys

import pytest

from tests.runtime.python.launching import finish, program, start, succeed


def test_without_a_launcher_it_is_a_job_of_one_rank():
    body = "hvd.init(); print(hvd.rank(), hvd.size(), hvd.allreduce(torch.tensor(3)).item())"
    assert subprocess.check_output([sys.executable, *program(body)], text=True) == "0 1 3\n"


def test_the_rank_that_raised_is_blamed_even_if_it_exits_last(build_dir):
    body = """
        import atexit, time
        hvd.init()
        if hvd.rank() == 1:
            hvd.shutdown()
            atexit.register(time.sleep, 1)
            raise KeyError("no such column")
        hvd.allreduce(torch.ones(1), name="loss")
    """
    code, output = finish(start(build_dir, 2, *program(body), flags=["--grace_period", 60]))
    assert code == 1
    assert "HorovodInternalError: rank 1 on host" in output
    assert output.endswith("exited with code 1: KeyError: 'no such column'\n")


def test_a_killed_rank_is_named_though_its_forked_child_lives(build_dir):
    body = """
        import os, signal
        hvd.init()
        model = torch.nn.Linear(2, 2)
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters()))
        for step in range(1, 9):
            if (step, hvd.rank()) == (3, 1):
                os.kill(os.getpid(), signal.SIGKILL) if os.fork() else signal.pause()
            model(torch.ones(2)).sum().backward()
            optimizer.step()
    """
    code, output = finish(start(build_dir, 2, *program(body), flags=["--grace_period", 60]))
    assert code == 128 + signal.SIGKILL
    (error,) = (line for line in output.splitlines() if "HorovodInternalError: " in line)
    assert "rank 1 on host" in error
    assert error.endswith("it was killed by signal 9 (SIGKILL)")


def test_a_deadlock_is_an_error_that_says_who_waits_for_what(build_dir):
    body = "hvd.init(); hvd.allreduce(torch.ones(1), name='ab'[hvd.rank()])"
    code, output = finish(start(build_dir, 2, *program(body)))
    assert code != 0
    assert "HorovodInternalError: deadlock" in output
    assert 'waiting for "allreduce.a", which rank 1 has not submitted' in output


def test_a_child_that_exits_normally_leaves_the_job_alone(build_dir):
    body = """
        import os, sys
        hvd.init()
        model = torch.nn.Linear(2, 2)
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters()))
        for _ in range(3):
            model(torch.ones(2)).sum().backward()
            handle = hvd.allreduce_async(torch.ones(1), op=hvd.Sum)
            if os.fork() == 0:
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
            optimizer.step()
            assert hvd.synchronize(handle) == 2
    """
    succeed(build_dir, 2, *program(body))


WAITS = {
    "init": "hvd.init()",
    "handle": "hvd.allreduce(torch.ones(1), name='late')",
    "step": "optimizer.step()",
    "join": "hvd.join()",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(build_dir, tmp_path, wait):
    """Rank 1 comes only once rank 0 has been interrupted."""
    body = f"""
        import os, pathlib, signal, sys, time
        done = pathlib.Path(sys.argv[1])
        if {wait != "init"}:
            hvd.init()
            optimizer = hvd.DistributedOptimizer(torch.optim.SGD([torch.ones(1)]))
        if os.environ["HALAY_RANK"] == "0":
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                {WAITS[wait]}
            except KeyboardInterrupt:
                done.touch()
        else:
            while not done.exists():
                time.sleep(0.05)
        if {wait == "handle"}:
            if hvd.rank() == 1:
                {WAITS[wait]}
            print("then", hvd.allreduce(torch.tensor(1), op=hvd.Sum).item())
    """
    output = succeed(build_dir, 2, *program(body), tmp_path / "done")
    assert (tmp_path / "done").exists()
    assert output.count("then 2") == (2 if wait == "handle" else 0)


def test_ctrl_c_at_the_launcher_reaches_a_rank_that_waits(build_dir):
    body = """
        import time
        hvd.init()
        try:
            handle = hvd.allreduce_async(torch.ones(1), name=str(hvd.rank()))
            print("waiting")
            time.sleep(600) if hvd.rank() else hvd.synchronize(handle)
        except KeyboardInterrupt:
            print("interrupted")
            raise
    """
    job = start(build_dir, 2, *program(body), flags=["--grace_period", 60])
    assert [job.stdout.readline()[4:] for _ in range(2)] == ["waiting\n"] * 2
    os.kill(job.pid, signal.SIGINT)
    code, output = finish(job)
    assert code == -signal.SIGINT
    assert output.count("] interrupted\n") == 2
