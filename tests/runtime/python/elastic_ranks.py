"""Three ranks of a job that is not elastic run these."""

import random

import halay.torch as hvd
import pytest
import torch
from halay.common.elastic import ObjectState
from halay.common.exceptions import HostsUpdatedInterrupt
from halay.torch.elastic.state import StateHandler, get_handler_registry, set_handler_registry
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def joined():
    hvd.init()


def linear(value):
    model = torch.nn.Linear(2, 1, bias=False)
    torch.nn.init.constant_(model.weight, value)
    return model


def step(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()


def test_restore_undoes_changes_in_place_each_time():
    model = linear(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    group = optimizer.param_groups[0]
    values = {"losses": [torch.ones(1)], "holder": {"optimizer": optimizer}}
    state = hvd.elastic.TorchState(model, optimizer, scheduler=scheduler, **values)
    step(model, optimizer)
    state.commit()
    for _ in range(2):
        step(model, optimizer)
        scheduler.step()
        state.losses[0] += 1
        state.losses.append(3)
        state.restore()
        assert model.weight.tolist() == [[0.5, 0.5]]
        assert optimizer.state[model.weight]["momentum_buffer"].tolist() == [[1, 1]]
        assert (group["lr"], scheduler.last_epoch) == (0.5, 0)
        assert_close(state.losses, [torch.ones(1)])
        assert state.scheduler is scheduler
        assert state.holder["optimizer"] is optimizer


def test_sync_sends_the_present_values_and_saves_them():
    state = hvd.elastic.TorchState(linear(hvd.rank() + 1), epoch=0)
    state.epoch = 10 + hvd.rank()
    state.sync()
    state.epoch = 99
    state.restore()
    assert (state.epoch, state.model.weight.tolist(), state.optimizer) == (10, [[1, 1]], None)


def test_a_model_is_set_later():
    state = hvd.elastic.TorchState()
    for value in (1, 2):
        state.model = model = linear(value)
        model.weight.data.zero_()
        state.restore()
        assert state.model is model
        assert model.weight.tolist() == [[value, value]]


def advance_last_rank(state):
    state.sync()
    state.epoch = hvd.rank()
    state.model.weight.data.fill_(hvd.rank())
    if hvd.rank() == 2:
        state.commit()
    state.sync()


def test_state_comes_from_the_most_advanced_commit():
    state = hvd.elastic.TorchState(linear(7), epoch=7)
    advance_last_rank(state)
    assert (state.epoch, state.model.weight.tolist()) == (2, [[2, 2]])


def test_with_a_handler_of_the_programs_all_comes_from_rank_zero():
    class SetHandler(StateHandler):
        def save(self):
            self.saved = set(self.value)

        def restore(self):
            self.value.intersection_update(self.saved)

        def sync(self):
            self.value.update(hvd.broadcast_object(self.value))

    registry = get_handler_registry()
    set_handler_registry([*registry, (set, SetHandler)])
    seen = {hvd.rank()}
    state = hvd.elastic.TorchState(linear(7), epoch=7, seen=seen)
    set_handler_registry(registry)
    advance_last_rank(state)
    seen.add(9)
    state.restore()
    assert (state.epoch, state.model.weight.tolist(), seen) == (0, [[0, 0]], {0, hvd.rank()})


def test_run_goes_back_after_the_programs_error_and_on_after_an_interrupt():
    model = linear(1)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1))
    state, calls = hvd.elastic.TorchState(model, optimizer, steps=0), []
    state.register_reset_callbacks([lambda: calls.append("reset")])
    errors = [HostsUpdatedInterrupt(False), hvd.HorovodInternalError()]

    @hvd.elastic.run
    def train(state, result):
        calls.append(state.steps)
        for commits in (True, False):
            step(model, optimizer)
            state.steps += 1
            if commits:
                state.commit()
        if errors:
            model(torch.ones(2)).sum().backward()
            raise errors.pop()
        return result

    assert train(state, result="done") == "done"
    assert calls == [0, "reset", 1, "reset", 3]
    assert model.weight.tolist() == [[-4, -4]]


def test_object_state():
    state = ObjectState(hvd.broadcast_object, hvd.rank, seen={"by": [hvd.rank()]})
    state.sync()
    state.seen["by"].append(5)
    state.restore()
    assert state.seen == {"by": [0]}


@pytest.mark.parametrize("processed", [0, 4, 10, 11, 12])
def test_the_sampler_deals_out_the_rest_and_pads_only_the_last_turn(processed):
    order = list(range(11))
    random.Random(5 + 2).shuffle(order)
    sampler = hvd.elastic.ElasticSampler(range(11), seed=5)
    sampler.load_state_dict({"epoch": 2, "processed_num": processed})
    sampler.set_epoch(2)
    turns = list(zip(*hvd.allgather_object(list(sampler)), strict=True))
    dealt, rest = [row for turn in turns for row in turn], order[processed:]
    assert len(turns) == len(sampler)
    assert dealt[: len(rest)] == rest
    assert len(dealt) < len(rest) + 3
    sampler.set_epoch(2)  # As at the end of an epoch.
    assert list(sampler)[:3] == order[hvd.rank() : 9 : 3]
