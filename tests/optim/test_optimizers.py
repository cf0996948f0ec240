import pytest
import torch
from helpers import make_worker_contexts, run_on_workers
from torch import nn

from ar4e import Ar4eError
from ar4e.distributed.communicator import Communicator
from ar4e.optim import FlatOptimizer, SharedOptimizer

GRADIENTS = torch.tensor([[1.0, -2], [3, 0.5]])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("counts", torch.tensor([2**40 + 1, 0]))
        self.register_buffer("is_seen", torch.tensor([False, False, False]))

    def observe(self, rank):
        self.mean.fill_(rank + 1)
        self.counts = self.counts + torch.tensor([0, rank + 1])  # a new tensor, not in place
        self.is_seen[rank] = True


def step_reference_adam(gradients):
    module = Counter()
    optimizer = torch.optim.Adam(module.parameters(), 0.1)
    for gradient in gradients:
        module.weight.grad = gradient
        optimizer.step()
    return module.weight


def test_synchronous_workers_take_identical_steps_on_the_mean_gradient():
    def train(communicator):
        module = Counter()
        optimizer = FlatOptimizer("toy", module, 0.1, 100, communicator)
        for _ in range(5):
            optimizer.backward_and_step(module.weight @ GRADIENTS[communicator.rank])
        return module.weight

    first, second = run_on_workers(2, train)
    assert torch.equal(first, second)
    torch.testing.assert_close(first, step_reference_adam([GRADIENTS.mean(0)] * 5))


def test_synchronous_workers_average_statistics_and_sum_count_increments():
    def count(communicator):
        module = Counter()
        optimizer = FlatOptimizer("toy", module, 0.1, 100, communicator)
        for _ in range(2):
            module.observe(communicator.rank)
            optimizer.sync_buffers()
        return module.mean.item(), module.counts.tolist(), module.is_seen.tolist()

    assert run_on_workers(2, count) == [(1.5, [2**40 + 1, 6], [True, True, False])] * 2


def test_asynchronous_gradients_and_counts_are_applied_once_each():
    with make_worker_contexts(2) as contexts:
        modules = Counter(), Counter()
        optimizers = [
            SharedOptimizer("toy", module, 0.1, 100, Communicator(context))
            for module, context in zip(modules, contexts, strict=True)
        ]
        for rank, (module, optimizer) in enumerate(zip(modules, optimizers, strict=True)):
            optimizer.backward_and_step(module.weight @ GRADIENTS[rank])
            module.observe(rank)
            optimizer.sync_buffers()
        for module, optimizer in zip(modules, optimizers, strict=True):
            optimizer.pull_parameters()
            assert optimizer.state_dict()["adam.toy.count"] == 2
            assert module.counts.tolist() == [2**40 + 1, 3]
            torch.testing.assert_close(module.weight, step_reference_adam(GRADIENTS))


def test_learning_continues_after_the_module_zeroes_its_gradients():
    module = Counter()
    optimizer = FlatOptimizer("toy", module, 0.1, 100)
    for gradient in GRADIENTS:
        module.zero_grad()
        optimizer.backward_and_step(module.weight @ gradient)
    torch.testing.assert_close(module.weight, step_reference_adam(GRADIENTS))


def test_gradient_norm_is_reported_before_clipping_and_nan_is_refused():
    module = Counter()
    optimizer = FlatOptimizer("toy", module, 0.1, 1)
    assert optimizer.backward_and_step(module.weight @ torch.tensor([3.0, 4])) == 5
    assert module.weight.grad.tolist() == pytest.approx([0.6, 0.8])
    with pytest.raises(Ar4eError, match="NaN or infinity in the toy's loss"):
        optimizer.backward_and_step(module.weight.sum() * torch.nan)
    assert module.weight.isfinite().all()
