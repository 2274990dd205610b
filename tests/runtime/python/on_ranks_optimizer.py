"""Every rank of a job runs these. One plain process on the whole batch is the judge."""

import copy
import io
import os

import halay.torch as hvd
import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")
STEPS = 4


@pytest.fixture(autouse=True)
def joined():
    hvd.init()
    torch.manual_seed(0)


def network():
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2)).double()


def loss_of(model, step, rank):
    generator = torch.Generator().manual_seed(100 * step + rank)
    return (model(torch.randn(4, 3, generator=generator).double()) - 1).square().mean()


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.05, weight_decay=0.1)


def ordinary(model, optimizer, losses):
    for loss in losses:
        optimizer.zero_grad(set_to_none=True)
        loss().backward()
        optimizer.step()


def compare(train=ordinary, model=None, make=adamw, loss=loss_of, **options):
    """`train` gets a model, its optimizer, and for each step a function that gives the loss."""
    model = model or network()
    judge = copy.deepcopy(model)
    ranks = options.get("process_set", hvd.global_process_set).ranks
    divisor = 1 if options.get("op") == hvd.Sum else len(ranks)
    whole = [lambda s=s: sum(loss(judge, s, r) for r in ranks) / divisor for s in range(STEPS)]
    train(judge, make(judge), whole)
    optimizer = hvd.DistributedOptimizer(make(model), model.named_parameters(), **options)
    train(model, optimizer, [lambda s=s: loss(model, s, hvd.rank()) for s in range(STEPS)])
    assert_close(model.state_dict(), judge.state_dict())
    return model, optimizer


def synchronize(optimizer):
    getattr(optimizer, "synchronize", lambda: None)()


def test_gradients_lie_in_one_bucket_that_stays():
    model, optimizer = compare()
    places = [parameter.grad.data_ptr() for parameter in model.parameters()]
    ordinary(model, optimizer, [lambda: loss_of(model, 0, 0)])
    if hvd.size() > 1:
        assert places == [parameter.grad.data_ptr() for parameter in model.parameters()]
        assert len({p.grad.untyped_storage().data_ptr() for p in model.parameters()}) == 1


@pytest.mark.parametrize("op", [hvd.Average, hvd.Sum])
@pytest.mark.parametrize("zero", ["in place", "by the model", "never"])
def test_ways_to_zero(op, zero):
    def train(model, optimizer, losses):
        for loss in losses:
            loss().backward()
            optimizer.step()
            if zero != "never":
                optimizer.zero_grad(False) if zero == "in place" else model.zero_grad()

    compare(train, make=lambda model: torch.optim.SGD(model.parameters(), 0.01), op=op)


@pytest.mark.parametrize("op", [hvd.Average, hvd.Sum])
def test_clipping_without_skip_synchronize(op):
    def train(model, optimizer, losses):
        for loss in losses:
            optimizer.zero_grad()
            loss().backward()
            synchronize(optimizer)
            assert nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1
            optimizer.step()

    with pytest.warns(UserWarning, match="called without optimizer.skip_synchronize") as warned:
        compare(train, make=lambda model: torch.optim.SGD(model.parameters(), 0.5), op=op)
    assert len(warned) == STEPS


@pytest.mark.parametrize("how", ["in place", "by assignment", "in a new job"])
def test_changing_gradients_before_they_are_combined_is_no_race(how):
    def train(model, optimizer, losses):
        if how == "in a new job":  # As in an elastic one, no hook sees the first backward pass.
            hvd.shutdown()
            hvd.init()
        for loss in losses:
            optimizer.zero_grad()
            loss().backward()
            hvd.barrier()  # By now a bucket that had left would have been summed.
            for parameter in model.parameters():
                own = 2 if type(optimizer) is torch.optim.SGD else factor
                if how == "by assignment":
                    parameter.grad = parameter.grad * own
                else:
                    parameter.grad.mul_(own)
            optimizer.step()

    # Every rank has the same loss, so the factors' mean is what counts.
    factor = 2 + hvd.rank() - (hvd.size() - 1) / 2
    options = {"make": lambda model: torch.optim.SGD(model.parameters(), 0.01)}
    options["loss"] = lambda model, step, _: loss_of(model, step, 0)
    if hvd.size() > 1:
        with pytest.warns(UserWarning, match=r"call optimizer\.synchronize\(\) first") as warned:
            compare(train, **options)
        assert len(warned) == 1


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("style", ["plain", "clipping", "Horovod's"])
def test_grad_scaler_skips_a_step_on_all_ranks(style, fused):
    def loss(model, step, rank):
        return loss_of(model, step, rank) * (float("inf") if (step, rank) == (2, 0) else 1)

    def train(model, optimizer, losses):
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for own in losses:
            optimizer.zero_grad()
            scaler.scale(own()).backward()
            if style == "Horovod's" and hasattr(optimizer, "synchronize"):
                optimizer.synchronize()
                scaler.unscale_(optimizer)
                with optimizer.skip_synchronize():
                    scaler.step(optimizer)
            else:
                if style == "clipping":
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 512

    compare(train, make=lambda m: torch.optim.SGD(m.parameters(), 0.1, fused=fused), loss=loss)


@pytest.mark.parametrize("made", ["before wrapping", "after wrapping"])
def test_scheduler_follows_a_loaded_state(made):
    schedulers = []

    def make(model):
        optimizer = adamw(model)
        if made == "before wrapping":
            schedulers.append(torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5))
        return optimizer

    def train(model, optimizer, losses):
        if made == "after wrapping":
            schedulers.append(torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5))
        for loss in losses:
            ordinary(model, optimizer, [loss])
            schedulers[-1].step()
            optimizer.load_state_dict(optimizer.state_dict())
        assert optimizer.param_groups[0]["lr"] == 0.05 / 2**STEPS

    compare(train, make=make)


def test_state_from_before_wrapping_is_kept_and_a_pickle_is_plain():
    def make(model):
        optimizer = adamw(model)
        ordinary(model, optimizer, [lambda: loss_of(model, 9, 0)])
        return optimizer

    _, optimizer = compare(make=make)
    file = io.BytesIO()
    torch.save(optimizer, file)
    for twin in (
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
        copy.deepcopy(optimizer),
    ):
        assert type(twin) is torch.optim.AdamW
        assert_close(twin.state_dict()["state"], optimizer.state_dict()["state"])


class Doubled:
    @staticmethod
    def compress(tensor):
        return tensor * 2, None

    @staticmethod
    def decompress(tensor, _):
        return tensor / 2


@pytest.mark.parametrize("compression", [hvd.Compression.none, Doubled])
def test_parameters_that_some_ranks_or_none_use(compression):
    def loss(model, step, rank):
        branch = loss_of(model[1], step, rank) if (step + rank) % 3 == 0 else 0
        return loss_of(model[0], step, rank) + branch

    model = nn.ModuleList([network(), network(), network()])
    compare(model=model, loss=loss, compression=compression)
    assert model[2][0].weight.grad is None


@pytest.mark.parametrize("then", ["a compressor", "a new job"])
def test_the_step_after_a_skipped_one_is_combined(then):
    def loss(model, step, rank):
        return loss_of(model, step, rank) * (float("inf") if (step, rank) == (1, 0) else 1)

    def train(model, optimizer, losses):
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for step, own in enumerate(losses):
            if (then, step) == ("a new job", 2):
                hvd.shutdown()
                hvd.init()
            model.zero_grad()
            scaler.scale(own()).backward()
            scaler.step(optimizer)
            scaler.update()

    compare(train, loss=loss, **({"compression": Doubled} if then == "a compressor" else {}))


def test_adasum_skips_a_step_on_all_ranks():
    model = network()
    before = copy.deepcopy(model.state_dict())
    optimizer = hvd.DistributedOptimizer(adamw(model), op=hvd.Adasum)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    scaler.scale(loss_of(model, 0, 0) * (1 if hvd.rank() else float("inf"))).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 512
    assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_cannot_change_the_gradients():
    model, _ = compare()
    before = [parameter.grad.clone() for parameter in model.parameters()]
    if (child := os.fork()) == 0:
        code = 1
        try:
            model.zero_grad(set_to_none=False)
            loss_of(model, 9, 9).backward()
            code = 0
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0
    assert_close([parameter.grad for parameter in model.parameters()], before, rtol=0, atol=0)


def test_parameters_thawed_and_added_later():
    def train(model, optimizer, losses):
        ordinary(model, optimizer, losses[:2])
        model[0].weight.requires_grad_()
        optimizer.add_param_group({"params": model[2].parameters()})
        model.zero_grad()
        ordinary(model, optimizer, losses[2:])

    model = network()
    model[0].weight.requires_grad_(False)
    compare(train, model, make=lambda model: adamw(model[0]))


def test_ranks_may_list_parameters_in_different_orders():
    def train(model, optimizer, losses):
        ordinary(model, optimizer, losses[:2])
        if hasattr(optimizer, "synchronize"):
            hvd.broadcast_optimizer_state(optimizer, 0)
        ordinary(model, optimizer, losses[2:])

    order = (-1) ** hvd.rank()
    compare(train, make=lambda m: torch.optim.Adam(list(m.parameters())[::order], 0.1))


def test_ranks_with_different_parameters_are_told():
    weight = nn.Parameter(torch.ones(2))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight]), [(str(hvd.rank()), weight)])
    weight.sum().backward()
    if hvd.size() > 1:
        with pytest.raises(hvd.HorovodInternalError, match="parameters differ in name"):
            optimizer.step()


def test_number_of_passes_changes_and_a_step_may_come_early():
    def train(model, optimizer, losses):
        for loss, allowed, passes in zip(losses, [2, 3, 3, 1], [2, 3, 2, 1], strict=True):
            getattr(optimizer, "set_backward_passes_per_step", lambda _: None)(allowed)
            optimizer.zero_grad()
            for _ in range(passes):
                loss().backward()
            optimizer.step()

    compare(train, make=lambda model: torch.optim.SGD(model.parameters(), 0.02))


@pytest.mark.parametrize("as_dense", [False, True])
def test_sparse_gradients(as_dense):
    def loss(model, step, rank):
        return model(torch.tensor([step, rank, rank])).square().sum()

    def make(model):
        return torch.optim.SparseAdam(list(model.parameters()), 0.1)

    model = nn.Embedding(6, 2, sparse=True).double()
    compare(model=model, make=make, loss=loss, sparse_as_dense=as_dense)


def test_closure_with_a_line_search():
    def train(model, optimizer, losses):
        def closure():
            optimizer.zero_grad()
            loss = losses[0]()
            loss.backward()
            return loss

        optimizer.step(closure)

    options = {"max_iter": 4, "line_search_fn": "strong_wolfe"}
    compare(train, make=lambda model: torch.optim.LBFGS(model.parameters(), **options))


def test_a_second_wrapper_takes_the_parameters_over():
    def train(model, first, losses):
        second = torch.optim.SGD(model.parameters(), 0.1)
        if hasattr(first, "synchronize"):
            second = hvd.DistributedOptimizer(second, model.named_parameters())
        for optimizer, loss in zip([second, first, second, first], losses, strict=True):
            ordinary(model, optimizer, [loss])

    compare(train)


def test_lazy_module():
    model = nn.LazyLinear(2).double()
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters()))
    loss_of(model, 0, 0)
    judge = copy.deepcopy(model)
    sum(loss_of(judge, 0, rank) / hvd.size() for rank in range(hvd.size())).backward()
    ordinary(model, optimizer, [lambda: loss_of(model, 0, hvd.rank())])
    assert_close(model.weight.grad, judge.weight.grad)


def test_process_set():
    if hvd.size() < 3:
        pytest.skip("needs three ranks")
    pair = hvd.add_process_set([0, 2])
    if pair.included():
        compare(process_set=pair)
    else:
        model = network()
        optimizer = hvd.DistributedOptimizer(adamw(model), process_set=pair)
        ordinary(model, optimizer, [lambda: loss_of(model, 0, 0)])
    compare()
    hvd.remove_process_set(pair)


def test_uneven_data_and_then_the_state_of_the_last_rank():
    model = network()
    judge = copy.deepcopy(model)
    plain, size = adamw(judge), hvd.size()
    optimizer = hvd.DistributedOptimizer(adamw(model), model.named_parameters())
    group = optimizer.param_groups[0]
    for _ in range(2):
        whole = [
            lambda s=s: sum(loss_of(judge, s, r) for r in range(s + 1, size)) / size
            for s in range(size - 1)
        ]
        ordinary(judge, plain, whole)
        own = [lambda s=s: loss_of(model, s, hvd.rank()) for s in range(hvd.rank())]
        ordinary(model, optimizer, own)
        last = hvd.join()
        hvd.broadcast_parameters(model.state_dict(), last)
        hvd.broadcast_optimizer_state(optimizer, last)
        assert_close(model.state_dict(), judge.state_dict())
        assert_close(optimizer.state_dict()["state"], plain.state_dict()["state"])
    assert optimizer.param_groups[0] is group


def test_an_empty_state_is_broadcast_with_its_options_and_without_a_step():
    model = network()
    before = copy.deepcopy(model.state_dict())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1 + hvd.rank(), weight_decay=0.5)
    hvd.broadcast_optimizer_state(optimizer, hvd.size() - 1)
    assert optimizer.param_groups[0]["lr"] == hvd.size()
    assert not optimizer.state
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_zero_gradients_that_a_broadcast_leaves_move_no_unused_parameter():
    def train(model, optimizer, losses):
        if hasattr(optimizer, "synchronize"):
            hvd.broadcast_optimizer_state(optimizer, 0)
            assert not any(parameter.grad.any() for parameter in model.parameters())
        for loss in losses:
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()

    model = nn.ModuleList([network(), network()])
    compare(train, model, loss=lambda model, step, rank: loss_of(model[0], step, rank))


def test_broadcast_state_keeps_its_memory_format():
    weight = nn.Parameter(torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last))
    weight.grad = torch.randn_like(weight)
    optimizer = torch.optim.AdamW([weight], fused=True)
    optimizer.step()
    before = optimizer.state[weight]["exp_avg"].clone()
    hvd.broadcast_optimizer_state(optimizer, 0)
    assert_close(optimizer.state[weight]["exp_avg"], before, check_stride=True)


def test_optimizer_outlives_its_job():
    def train(model, optimizer, losses):
        ordinary(model, optimizer, losses[:2])
        hvd.shutdown()
        hvd.init()
        ordinary(model, optimizer, losses[2:])

    compare(train)
