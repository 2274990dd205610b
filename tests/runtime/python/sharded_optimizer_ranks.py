"""Three ranks run these. The plain optimizer on the whole batch is the judge."""

import copy
import gc
import io
from functools import partial

import halay.torch as hvd
import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")
ADAMW = partial(optim.AdamW, lr=0.05, weight_decay=0.1)


@pytest.fixture(autouse=True)
def joined():
    hvd.init()
    torch.manual_seed(0)


class Network(nn.Module):
    """One tensor has most of the elements, and they do not lie in their logical order."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 12)
        self.filter = nn.Conv2d(12, 30, 2).to(memory_format=torch.channels_last)
        self.head = nn.Linear(30, 2)
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.rare = nn.Parameter(torch.randn(200))
        self.frozen = nn.Parameter(torch.randn(5000), requires_grad=False)
        self.double()

    def forward(self, step, rank):
        generator = torch.Generator().manual_seed(100 * step + rank)
        pixels = self.table(torch.randint(9, (4, 2, 2), generator=generator)).permute(0, 3, 1, 2)
        loss = (self.gain * self.head(self.filter(pixels).flatten(1).tanh()) - 1).square().mean()
        return loss + self.rare.sin().sum() if step % 2 and rank == 1 else loss


class Normalized(optim.SGD):
    """Its steps would change if its tensors were cut."""

    def step(self, closure=None):
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                parameter.grad /= parameter.grad.norm()
        super().step()


def ordinary(model, optimizer, loss):
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()


class Pair:
    def __init__(self, make=ADAMW, model=None, select=nn.Module.parameters, **options):
        self.model = model or Network()
        self.judge = copy.deepcopy(self.model)
        self.plain, self.inner = make(select(self.judge)), make(select(self.model))
        self.sharded = hvd.ShardedOptimizer(self.inner, self.model.named_parameters(), **options)
        self.steps = 0

    def train(self, steps=3, step=ordinary):
        ranks = self.sharded.process_set.ranks
        for _ in range(steps):
            step(self.judge, self.plain, lambda: self.whole_loss(ranks))
            step(self.model, self.sharded, lambda: self.model(self.steps, hvd.rank()))
            self.steps += 1
        assert_close(self.model.state_dict(), self.judge.state_dict())
        return self

    def whole_loss(self, ranks):
        return sum(self.judge(self.steps, rank) for rank in ranks) / len(ranks)

    def check_state(self):
        self.sharded.consolidate_state_dict(to=None)
        assert_same_state(self.sharded.state_dict(), self.plain.state_dict())


def assert_same_state(found, expected):
    assert found["param_groups"] == expected["param_groups"]
    assert_close(found["state"], expected["state"])


def elements(optimizer):
    states = optimizer.state.values()
    return sum(t.numel() for state in states for t in state.values() if t.dim() > 0)


def through_a_file(value):
    stream = io.BytesIO()
    torch.save(value, stream)
    return torch.load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize(
    "make",
    [
        partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
        partial(optim.Adam, amsgrad=True, foreach=True),
        partial(optim.RMSprop, centered=True, momentum=0.5),
        partial(optim.Adagrad, initial_accumulator_value=0.3),
        partial(ADAMW, fused=True),
        *(optim.Adamax, optim.NAdam, optim.RAdam, optim.Adadelta, optim.Rprop, optim.ASGD),
    ],
)
def test_each_rank_holds_a_third(make):
    pair = Pair(make).train()
    assert elements(pair.sharded) == pytest.approx(elements(pair.plain) / 3, rel=0.06)
    pair.check_state()
    pair.train().check_state()


@pytest.mark.parametrize("make", [optim.Adafactor, partial(Normalized, lr=0.1, momentum=0.9)])
def test_other_optimizers_keep_whole_tensors(make):
    pair = Pair(make).train()
    held = hvd.allgather_object(elements(pair.sharded))
    assert sum(held) == elements(pair.plain)
    assert min(held) > 0
    pair.check_state()
    pair.sharded.load_state_dict(through_a_file(pair.sharded.state_dict()))
    pair.train()


@pytest.mark.parametrize("make", [optim.SparseAdam, partial(optim.SGD, lr=0.1), optim.Adagrad])
def test_sparse_gradients(make):
    model = Network()
    model.table.sparse = True
    Pair(make, model, lambda model: model.table.parameters()).train().check_state()


def test_clipping_and_loss_scaling_with_an_overflow_on_one_rank():
    for make in (ADAMW, partial(ADAMW, fused=True)):
        pair = Pair(make)
        scalers = {side: torch.amp.GradScaler("cpu") for side in (pair.plain, pair.sharded)}

        def step(model, optimizer, loss, pair=pair, scalers=scalers):
            scaler = scalers[optimizer]
            overflows = pair.steps == 1 and (optimizer is pair.plain or hvd.rank() == 2)
            optimizer.zero_grad()
            scaler.scale(loss() * (torch.inf if overflows else 1)).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()

        pair.train(4, step).check_state()
        assert scalers[pair.sharded].get_scale() == 2**15


def test_scheduler_closure_and_accumulation():
    pair = Pair(backward_passes_per_step=2)
    schedulers = {o: optim.lr_scheduler.OneCycleLR(o, 0.1, 9) for o in (pair.plain, pair.sharded)}

    def step(model, optimizer, loss):
        def closure():
            optimizer.zero_grad(set_to_none=False)
            loss().backward()
            loss().backward()
            return 7

        assert optimizer.step(closure) == 7
        schedulers[optimizer].step()

    pair.train(4, step).check_state()


def test_a_group_is_added():
    pair = Pair(select=lambda model: model.head.parameters())
    for model in (pair.model, pair.judge):
        model.filter.requires_grad_(False)
    pair.train()
    for model, optimizer in ((pair.model, pair.sharded), (pair.judge, pair.plain)):
        optimizer.add_param_group({"params": model.filter.requires_grad_().parameters(), "lr": 0.3})
    pair.train().check_state()
    assert elements(pair.sharded) == pytest.approx(elements(pair.plain) / 3, rel=0.06)


def test_step_hooks_see_whole_parameters():
    pair, seen = Pair(), []
    for optimizer in (pair.plain, pair.sharded):
        optimizer.register_step_post_hook(
            lambda o, *_: seen.append([p.clone() for p in o.param_groups[0]["params"]])
        )
    pair.train(2)
    assert_close(seen[1::2], seen[::2])


@pytest.mark.parametrize("ranks", [[0, 1, 2], [1, 2], [1]])
def test_a_checkpoint_loads_on_any_number_of_ranks_and_into_the_plain_optimizer(ranks):
    first = Pair().train()
    first.sharded.consolidate_state_dict()
    saved = hvd.broadcast_object(first.sharded.state_dict() if hvd.rank() == 0 else None)
    members = hvd.global_process_set if len(ranks) == 3 else hvd.add_process_set(ranks)
    if members.included():
        second = Pair(model=copy.deepcopy(first.judge), process_set=members)
        second.plain.load_state_dict(through_a_file(saved))
        second.sharded.load_state_dict(through_a_file(saved))
        assert_same_state(second.sharded.state_dict(), first.plain.state_dict())
        share = elements(first.plain) / len(ranks)
        assert elements(second.sharded) == pytest.approx(share, rel=0.06)
        second.train().check_state()
    hvd.remove_process_set(members)


def test_a_share_is_never_passed_off_as_the_whole():
    pair = Pair().train()
    pair.sharded.consolidate_state_dict(to=1)
    ways = [pair.sharded.state_dict, pair.inner.state_dict]
    ways += [lambda o=o: copy.deepcopy(o).state_dict() for o in (pair.sharded, pair.inner)]
    if hvd.rank() == 1:
        for way in ways:
            assert_same_state(way(), pair.plain.state_dict())
    for stale in (False, True):
        pair.train(int(stale))
        for way in ways if stale or hvd.rank() != 1 else ():
            with pytest.raises(RuntimeError, match="consolidate_state_dict"):
                way()


def test_state_is_broadcast_after_steps_and_after_one_rank_has_loaded():
    pair = Pair().train()
    hvd.broadcast_optimizer_state(pair.sharded, 2)
    pair.train(1)
    pair.plain.state[pair.judge.filter.weight]["exp_avg"].add_(1)
    if hvd.rank() == 0:
        pair.sharded.load_state_dict(through_a_file(pair.plain.state_dict()))
    hvd.broadcast_optimizer_state(pair.sharded, 0)
    pair.train().check_state()


def test_loading_on_one_rank_alone_is_an_error():
    saved = Pair().train().plain.state_dict()
    pair = Pair()
    if hvd.rank() == 0:
        pair.sharded.load_state_dict(saved)
    with pytest.raises(hvd.HorovodInternalError, match="broadcast_optimizer_state"):
        pair.train(1)


def test_an_optimizer_that_learns_from_all_its_tensors_is_found_out():
    class Learning(optim.SGD):
        def step(self, closure=None):
            (group,) = self.param_groups
            group["lr"] = sum(p.grad.norm().item() for p in group["params"] if p.grad is not None)

    with pytest.raises(hvd.HorovodInternalError, match="'lr' = "):
        Pair(Learning).train(2)


def test_torch_state_goes_back_to_a_commit():
    pair = Pair()
    state = hvd.elastic.TorchState(pair.model, pair.sharded)
    state.sync()
    pair.train()
    state.commit()
    for _ in range(2):
        ordinary(pair.model, pair.sharded, lambda: pair.model(77, hvd.rank()))
        state.restore()
    pair.train().check_state()


def test_refusals():
    parameters = list(Network().parameters())
    with pytest.raises(ValueError, match="LBFGS cannot be sharded"):
        hvd.ShardedOptimizer(optim.LBFGS(parameters))
    with pytest.raises(ValueError, match="Adasum"):
        hvd.ShardedOptimizer(optim.SGD(parameters), op=hvd.Adasum)
    pair = Pair().train(1)
    with pytest.raises(ValueError, match="already"):
        hvd.ShardedOptimizer(pair.sharded)
    with pytest.raises(RuntimeError, match="only its ShardedOptimizer"):
        pair.inner.step()
    with pytest.raises(ValueError, match="join"):
        hvd.join()
    del pair
    gc.collect()
    hvd.join()
