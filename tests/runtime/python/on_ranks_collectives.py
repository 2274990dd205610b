"""Every rank of a job runs these. Plain PyTorch, on all ranks' tensors at once, is the judge."""

import json
import threading

import halay.torch as hvd
import pytest
import torch
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def joined():
    hvd.init()


def everyones(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(hvd.size(), *shape, generator=generator).to(dtype)


def test_what_horovod_refuses():
    whole = everyones(3, 4)
    own = whole[hvd.rank()].clone()
    assert_close(hvd.allreduce(own.t()), whole.mean(0).t())
    assert_close(hvd.allreduce(own.bfloat16(), op=hvd.Max), whole.bfloat16().amax(0))
    assert_close(hvd.allgather(own > 0), whole.flatten(0, 1) > 0)
    hvd.allreduce_(own[:, 1], op=hvd.Sum)
    assert_close(own[:, 1], whole.sum(0)[:, 1])
    assert_close(own[:, 0], whole[hvd.rank(), :, 0])


def test_integer_average_is_exact():
    assert hvd.allreduce(torch.tensor([2**60 + 1, -(2**60) - 1])).tolist() == [
        2**60 + 1,
        -(2**60) - 1,
    ]


@pytest.mark.parametrize("op", ["Min", "Max", "Product"])
def test_gradient_of_a_reduction_that_is_not_linear(op):
    whole = everyones(5).requires_grad_()
    reduce = {"Min": torch.amin, "Max": torch.amax, "Product": torch.prod}[op]
    (reduce(whole, 0).square().sum() * hvd.size()).backward()
    own = whole.detach()[hvd.rank()].requires_grad_()
    hvd.allreduce(own, op=getattr(hvd, op)).square().sum().backward()
    assert_close(own.grad, whole.grad[hvd.rank()])


def test_group_of_mixed_types_has_gradients_where_asked():
    wanted, unwanted = torch.ones(2, requires_grad=True), torch.ones(2).double()
    counts, sums, others = hvd.grouped_allreduce([torch.tensor(1), wanted, unwanted], op=hvd.Sum)
    (sums.sum() + others.sum()).backward()
    assert counts == hvd.size()
    assert wanted.grad.tolist() == [hvd.size()] * 2
    assert unwanted.grad is None


def test_an_error_in_backward_keeps_its_class():
    if hvd.size() == 1:
        pytest.skip("needs a peer")
    result = hvd.allreduce(torch.ones(2, requires_grad=True))
    with pytest.raises(hvd.HorovodInternalError) as raised:
        result.sum().backward() if hvd.rank() == 0 else hvd.allreduce(torch.ones(7))
    assert raised.value.code == "INVALID_ARGUMENT"


def test_in_place_on_what_autograd_has_saved():
    norm = torch.nn.BatchNorm1d(2)
    loss = norm(everyones(4, 2).float()[hvd.rank()]).square().sum()
    hvd.broadcast_(norm.running_mean, 0)
    loss.backward()
    assert hvd.allreduce_(norm.weight) is norm.weight


def test_a_users_compressor():
    class Negate:
        def compress(self, tensor):
            return -tensor, "context"

        def decompress(self, tensor, context):
            return {"context": -tensor}[context]

    whole = everyones(3)
    own = whole[hvd.rank()]
    assert_close(hvd.allreduce(own, compression=Negate(), op=hvd.Max), whole.amin(0))
    assert_close(hvd.grouped_allreduce([own], compression=Negate(), op=hvd.Max), [whole.amin(0)])


def test_named_calls_match_in_any_order_and_from_threads():
    results = {}

    def reduce(number):
        results[number] = hvd.allreduce(torch.tensor(number), name=f"é{number}", op=hvd.Sum).item()

    threads = [threading.Thread(target=reduce, args=[n]) for n in range(8)]
    for thread in threads[:: (-1) ** hvd.rank()]:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: n * hvd.size() for n in range(8)}


def test_a_wait_lets_other_threads_run():
    """Rank 0's second thread makes the call without which the others would not come."""
    waiting = threading.Event()
    releaser = threading.Thread(target=lambda: waiting.wait() and hvd.barrier())
    if hvd.rank() == 0:
        releaser.start()
        handle = hvd.allreduce_async(torch.ones(1), name="late", op=hvd.Sum)
        waiting.set()
        assert hvd.synchronize(handle) == hvd.size()
        releaser.join()
    else:
        hvd.barrier()
        hvd.allreduce(torch.ones(1), name="late", op=hvd.Sum)


def test_unnamed_calls_still_match_after_uneven_work():
    alone = hvd.add_process_set([0]) if hvd.size() > 1 else hvd.global_process_set
    if alone.included():
        hvd.allreduce(torch.ones(1), process_set=alone)
    for _ in range(hvd.rank()):
        least = hvd.allreduce(torch.tensor(5), op=hvd.Min)
        assert least == 5
    assert hvd.join() in range(hvd.size())
    assert hvd.allreduce(torch.tensor(1), op=hvd.Sum) == hvd.size()
    hvd.remove_process_set(alone)


def test_objects():
    assert hvd.broadcast_object({"a": 1} if hvd.rank() == 0 else None) == {"a": 1}
    tensors = hvd.allgather_object([torch.full([2], hvd.rank())] * 2)
    assert [pair[1].tolist() for pair in tensors] == [[n, n] for n in range(hvd.size())]


def test_parameters_go_by_name_and_a_mismatch_changes_nothing():
    own = {"a": torch.tensor(hvd.rank()), "b": torch.full([2], 1j + hvd.rank()), "c": None}
    hvd.broadcast_parameters(list(own.items())[:: (-1) ** hvd.rank()], root_rank=0)
    assert (own["a"].item(), own["b"].tolist()) == (0, [1j, 1j])
    if hvd.size() > 1:
        own = {"a": torch.tensor(hvd.rank()), f"b{hvd.rank()}": torch.ones(1)}
        with pytest.raises(hvd.HorovodInternalError, match=r"'b0'.*'b1'"):
            hvd.broadcast_parameters(own, root_rank=0)
        assert own["a"] == hvd.rank()


def test_what_is_no_tensor():
    with pytest.raises(TypeError, match=r"torch\.Tensor"):
        hvd.allreduce(1.5)
    with pytest.raises(ValueError, match="op must be"):
        hvd.allreduce(torch.ones(1), op=9)


class RankAndIndex(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        with pytest.raises(hvd.HorovodInternalError, match="forked"):
            hvd.allreduce(torch.ones(1))
        hvd.shutdown()
        return hvd.rank() + index


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_workers_do_no_harm():
    pending = hvd.allreduce_async(torch.ones(1), name="meanwhile", op=hvd.Sum)
    loader = torch.utils.data.DataLoader(
        RankAndIndex(), num_workers=2, multiprocessing_context="fork"
    )
    for _ in range(2):
        assert [hvd.allreduce(batch, op=hvd.Min).item() for batch in loader] == [0, 1, 2, 3]
    assert hvd.synchronize(pending) == hvd.size()


def test_timeline_holds_what_ran_between_start_and_stop(tmp_path):
    hvd.allreduce(torch.ones(1), name="before")
    if hvd.rank() == 0:
        hvd.start_timeline(tmp_path / "trace.json", mark_cycles=True)
    hvd.allreduce(torch.ones(1), name="during")
    hvd.stop_timeline()
    hvd.allreduce(torch.ones(1), name="after")
    if hvd.rank() == 0:
        spans = [e for e in json.loads((tmp_path / "trace.json").read_text()) if e["ph"] == "X"]
        assert sorted(span["cat"] for span in spans) == ["negotiation", "transfer"]
        assert all("allreduce.during" in span["name"] for span in spans)


def test_init_again_after_shutdown():
    last = hvd.ProcessSet([hvd.size() - 1])
    for _ in range(2):
        handle = hvd.allreduce_async(torch.tensor(1), op=hvd.Sum)
        size = hvd.size()
        hvd.shutdown()
        assert hvd.synchronize(handle) == size
        assert not hvd.is_initialized()
        assert last.size() is None
        hvd.init(process_sets=[last])
        hvd.init(process_sets=[last])
        assert last.included() == (hvd.rank() == size - 1)
    hvd.remove_process_set(last)
