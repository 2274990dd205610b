"""Python jobs whose ranks die, come and go. One plain process is the judge."""

import itertools
import json
import random

import torch
from torch.testing import assert_close

from tests.runtime.python import elastic_program
from tests.runtime.python.elastic_program import BATCH, EPOCHS, ROWS, offer_slots
from tests.runtime.python.launching import HERE, finish, pass_on_ranks, program, start, succeed


def train(build_dir, folder, ranks, wrapper, events, flags):
    """Returns the sizes of the groups whose steps count, and the job's output."""
    arguments = [HERE / "elastic_program.py", folder, wrapper, json.dumps(events)]
    output = succeed(build_dir, ranks, *arguments, flags=flags)
    model, optimizer = elastic_program.build(0)
    scheduler, batches = elastic_program.schedule(optimizer), []
    for epoch in range(EPOCHS):
        order = list(range(ROWS))
        random.Random(epoch).shuffle(order)
        batches += [sorted(rows) for rows in itertools.batched(order, BATCH)]
    for rows in batches:
        elastic_program.take_step(model, optimizer, scheduler, rows)

    log, _ = torch.load(folder / "result0.pt")
    assert [sorted(itertools.chain(*step)) for step in log] == batches
    results = [torch.load(file)[1] for file in folder.glob("result*.pt")]
    assert_close(results, [model.state_dict()] * len(log[-1]))
    return [size for size, _ in itertools.groupby(map(len, log))], output


def test_states_and_sampler_in_a_job_of_fixed_size(build_dir, tmp_path):
    pass_on_ranks(build_dir, 3, "elastic_ranks.py", tmp_path)


def test_rank_zero_is_killed_and_the_job_waits_for_its_replacement(build_dir, tmp_path):
    events = {3: {"kill": 0}, 11: {"raise": 1}}
    sizes, output = train(build_dir, tmp_path, 2, "DistributedOptimizer", events, ["--min-np", 2])
    assert sizes == [2]
    assert "regrouped from 2 to 1 rank: rank 0 on host" in output
    assert "too few ranks (1)" in output
    assert "regrouped from 2 to 2 ranks" in output


def test_split_state_follows_a_script_and_outlives_a_rank(build_dir, tmp_path):
    events = {3: {"slots": 3, "size": 3}, 7: {"kill": 1}, 11: {"slots": 1, "size": 1}}
    flags = [
        "--min-np",
        1,
        "--max-restarts",
        0,
        "--host-discovery-script",
        offer_slots(tmp_path, 1),
    ]
    sizes, output = train(build_dir, tmp_path, 1, "ShardedOptimizer", events, flags)
    assert sizes == [1, 3, 2, 1]
    assert "Traceback" not in output


def test_a_change_waits_for_a_joined_rank_and_a_shape_bug_ends_the_job(build_dir, tmp_path):
    body = f"""
        import pathlib, time
        from halay.common.membership import MEMBERSHIP
        hvd.init()

        @hvd.elastic.run
        def train(state):
            print("begins with", hvd.size(), "ranks after", state.commits)
            if hvd.size() == 2:
                hvd.allreduce(torch.ones(1 + hvd.rank()), name="odd")
            if hvd.rank() == 1:
                pathlib.Path("{tmp_path}/shrink").touch()
                while not MEMBERSHIP.job.regroup_wanted():
                    time.sleep(0.05)
            for _ in range(3 * (hvd.rank() == 1)):
                state.commits += 1
                state.commit()
            hvd.join()
            state.commits = hvd.broadcast_object(state.commits, 1)
            state.commit()

        train(hvd.elastic.TorchState(commits=0))
    """
    script = offer_slots(tmp_path, f"$(test -e {tmp_path}/shrink && echo 2 || echo 3)")
    flags = ["--min-np", 2, "--max-restarts", 0, "--host-discovery-script", script]
    code, output = finish(start(build_dir, 3, *program(body), flags=flags))
    assert code == 1, output
    assert output.count("begins with 2 ranks after 3") == 2, output
    assert output.count("regrouped") == 1
    assert "odd" in output.splitlines()[-1]


def test_a_newcomer_that_comes_too_late_exits_with_zero(build_dir, tmp_path):
    body = f"""
        import os, pathlib, time
        folder = pathlib.Path("{tmp_path}")

        def signal_and_await(own, other):
            (folder / own).touch()
            while not (folder / other).exists():
                time.sleep(0.05)

        if os.environ["HALAY_RANK"] == "0":
            hvd.init()
            signal_and_await("grow", "started")
            hvd.shutdown()
            signal_and_await("finished", "dismissed")
        else:
            signal_and_await("started", "finished")
            try:
                hvd.init()
            except SystemExit as request:
                print("init() exits with", request.code)
            finally:
                (folder / "dismissed").touch()
    """
    script = offer_slots(tmp_path, f"$(test -e {tmp_path}/grow && echo 2 || echo 1)")
    flags = ["--max-restarts", 0, "--host-discovery-script", script]
    assert "[1] init() exits with 0" in succeed(build_dir, 1, *program(body), flags=flags)
