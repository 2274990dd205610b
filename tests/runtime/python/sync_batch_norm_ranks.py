"""Three ranks run these. Plain batch normalization of the whole batch is the judge."""

import halay.torch as hvd
import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")
PLAIN = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
CHANNELS = 3


@pytest.fixture(autouse=True)
def joined():
    hvd.init()
    torch.manual_seed(0)


def own(whole, rows):
    return whole.detach().split(rows)[hvd.rank()]


def pair(dims=2, **options):
    judge = PLAIN[dims](CHANNELS, **options).double()
    for parameter in judge.parameters():
        nn.init.uniform_(parameter, 0.5, 2)
    layer = hvd.SyncBatchNorm(CHANNELS, **options).double()
    layer.load_state_dict(judge.state_dict())
    return layer, judge


def compare(model, judge, whole, rows, **tolerance):
    """One pass each way. The judge works in double precision whatever `whole` has."""
    part, exact = own(whole, rows).requires_grad_(), whole.double().requires_grad_()
    upstream = torch.randn(whole.shape).to(whole.dtype)
    output, expected = model(part), judge(exact)
    assert output.dtype == whole.dtype
    found = torch.autograd.grad(output, [part, *model.parameters()], own(upstream, rows))
    wanted = torch.autograd.grad(expected, [exact, *judge.parameters()], upstream.double())
    options = {"check_dtype": False, **tolerance}
    assert_close(output, own(expected, rows), **options)
    assert_close(found[0], own(wanted[0], rows), **options)
    sums = [hvd.allreduce(gradient.double(), op=hvd.Sum) for gradient in found[1:]]
    assert_close(sums, wanted[1:], **options)
    assert_close(model.state_dict(), judge.state_dict(), **options)
    return output


@pytest.mark.parametrize("rows", [[2, 2, 2], [1, 4, 1], [0, 3, 2], [0, 0, 2], [0, 0, 0]])
@pytest.mark.parametrize("tail", [(), (4,), (2, 3), (2, 1, 3)])
def test_shapes(rows, tail):
    layer, judge = pair(2 + len(tail))
    for _ in range(2):
        compare(layer, judge, torch.randn(sum(rows), CHANNELS, *tail).double() * 3 + 1, rows)


@pytest.mark.parametrize(
    "options",
    [{"affine": False}, {"momentum": None}, {"track_running_stats": False}, {"eps": 0.5}],
    ids=str,
)
def test_options_in_training_and_evaluation(options):
    layer, judge = pair(**options)
    for training in (True, True, True, False):
        whole = torch.randn(7, CHANNELS).double()
        compare(layer.train(training), judge.train(training), whole, [1, 2, 4])


def test_evaluation_needs_no_other_rank():
    layer, judge = pair()
    if hvd.rank() == 1:
        whole = torch.randn(2, CHANNELS).double()
        assert_close(layer.eval()(whole), judge.eval()(whole))
    hvd.barrier()


def test_six_dimensions_whose_extents_differ():
    layer, judge = pair(3)
    parts = [torch.randn(1, CHANNELS, 2, 1, rank + 1, 2).double() for rank in range(3)]
    expected = judge(torch.cat([part.flatten(2) for part in parts], 2)).split([4, 8, 12], 2)
    assert_close(layer(parts[hvd.rank()]).flatten(2), expected[hvd.rank()])


def test_channels_last_stays():
    whole = torch.randn(6, CHANNELS, 2, 2).double().to(memory_format=torch.channels_last)
    assert compare(*pair(4), whole, [2, 1, 3]).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("narrow_layer", [False, True])
def test_reduced_precision(dtype, narrow_layer):
    layer, judge = pair(3)
    judge.load_state_dict(layer.to(dtype if narrow_layer else torch.float32).state_dict())
    # The squares and the sums are both beyond float16.
    whole = (torch.randn(6, CHANNELS, 200) * 300 + 400).to(dtype)
    eps = torch.finfo(dtype).eps
    with torch.autocast("cpu", dtype, enabled=not narrow_layer):
        compare(
            layer, judge, whole, [1, 0, 5], rtol=4 * eps, atol=eps * (32 if narrow_layer else 1)
        )


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1e4), (torch.float64, 1e10)])
def test_a_large_mean_does_not_cancel_the_variance(dtype, offset):
    layer, judge = pair(3, momentum=1.0)
    whole = torch.randn(9, CHANNELS, 5, dtype=dtype) + offset
    compare(layer.to(dtype), judge, whole, [2, 3, 4], rtol=0.01, atol=0.02)


def test_several_layers_and_a_shared_one():
    (first, first_judge), (second, second_judge) = pair(), pair(eps=0.1)
    mix = nn.Linear(CHANNELS, CHANNELS).double()
    model = nn.Sequential(first, nn.ReLU(inplace=True), mix, second, nn.Tanh(), first)
    judge = nn.Sequential(first_judge, nn.ReLU(), mix, second_judge, nn.Tanh(), first_judge)
    compare(model, judge, torch.randn(8, CHANNELS).double(), [3, 0, 5])


@pytest.mark.parametrize("affine", [True, False])
def test_only_one_ranks_input_needs_a_gradient(affine):
    layer, judge = pair(affine=affine)
    whole = torch.randn(6, CHANNELS).double().requires_grad_()
    part = own(whole, 2).requires_grad_(hvd.rank() == 1)
    judge(whole).exp().sum().backward()
    layer(part).exp().sum().backward()
    assert_close(part.grad, own(whole.grad, 2) if hvd.rank() == 1 else None)


def test_with_distributed_optimizer():
    layer, judge = pair()
    plain = torch.optim.SGD(judge.parameters(), lr=0.1)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(layer.parameters(), lr=0.1))
    for _ in range(3):
        whole = torch.randn(6, CHANNELS).double()
        for model, stepper, batch in ((judge, plain, whole), (layer, optimizer, own(whole, 2))):
            stepper.zero_grad()
            model(batch).sin().mean().backward()
            stepper.step()
    assert_close(layer.state_dict(), judge.state_dict())


def test_a_joined_rank_counts_as_an_empty_batch():
    layer, judge = pair()
    whole = torch.randn(5, CHANNELS).double()
    if hvd.rank() > 0:
        compare(layer, judge, whole, [0, 2, 3])
    hvd.join()


def test_one_value_is_refused_on_all_ranks():
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        hvd.SyncBatchNorm(CHANNELS)(own(torch.ones(1, CHANNELS), [0, 1, 0]))
