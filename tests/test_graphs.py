"""The GPU path, without a GPU.

A replay of recorded operators on the CPU shows that the graphs compute what the functions do. The
meta device, whose tensors have no data, shows that the host never waits for the device.
"""

from collections import Counter
from functools import partial

import pytest
import torch
from helpers import describe_env, make_worker
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from toy_envs import Clock, Corridor, Switch

import ar4e
from ar4e import graphs
from ar4e.distributed.context import WorkerContext
from ar4e.learners.return_statistics import ReturnStatistics
from ar4e.training.messages import WorkerSpec
from ar4e.training.worker import Worker

aten = torch.ops.aten
pytestmark = pytest.mark.usefixtures("short_warm_up")


def list_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class OperatorLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.calls.append((operator, args, kwargs or {}, result))
        return result


class ReplayBackend:
    """Repeats the captured operators on the captured tensors, as a CUDA graph does."""

    captures = 0

    def __init__(self, device):
        pass

    def run(self, function):
        return function()

    def capture(self, function):
        ReplayBackend.captures += 1
        with OperatorLog() as log:
            result = function()
        # Reading a value back, or uploading a constant, fails in a real capture.
        forbidden = {
            aten._local_scalar_dense.default,
            aten.nonzero.default,
            aten.lift_fresh.default,
        }
        assert not forbidden & {call[0] for call in log.calls}
        replays = iter([[]])  # unlike a real capture, this one has run the function already

        @torch.inference_mode()
        def replay():
            for operator, args, kwargs, outputs in next(replays, log.calls):
                values = list_tensors(operator(*args, **kwargs))
                for output, value in zip(list_tensors(outputs), values, strict=True):
                    if output.data_ptr() != value.data_ptr():
                        output.copy_(value)

        return replay, result


class SynchronizationLog(TorchDispatchMode):
    """Counts what would make the host wait for a GPU, and answers each read with a constant."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.overloadpacket is aten.to:  # it stays composite on inference tensors
            with self:
                return operator.decompose(*args, **kwargs)
        tensors = list_tensors(args, kwargs)
        is_on_device = any(tensor.is_meta for tensor in tensors)
        target = kwargs.get("device") if operator is aten._to_copy.default else None
        if operator is aten._local_scalar_dense.default and is_on_device:
            self.counts["read"] += 1
            return 0.0
        if is_on_device and target == torch.device("cpu"):
            self.counts["read"] += 1
            return torch.full_like(args[0], 3, device="cpu")  # an action of every toy environment
        is_mixed = is_on_device and any(tensor.is_cpu and tensor.ndim for tensor in tensors)
        is_upload = target == torch.device("meta") and not is_on_device
        is_asynchronous = kwargs.get("non_blocking") or (
            operator is aten.copy_.default and args[0].is_meta and args[2:] == (True,)
        )
        if (is_mixed or is_upload) and not is_asynchronous:
            self.counts[str(operator)] += 1
        if operator is aten._fused_adam_.tensor_lr:  # it has no kernel for the meta device
            return None
        return operator(*args, **kwargs)


def test_graph_has_its_own_inputs_and_outputs_for_each_shape(monkeypatch):
    monkeypatch.setitem(graphs.BACKENDS, "cpu", ReplayBackend)
    call_sizes = []

    def scale(batch, factor):
        call_sizes.append(len(batch["x"]))
        return (batch["x"] * factor,)

    graphed = graphs.make_graphed(scale, torch.device("cpu"))
    cases = [(n, size, factor) for n in range(6) for size, factor in ((1, 2), (2, 2), (2, 3))]
    results = [graphed({"x": torch.full((size,), n)}, factor) for n, size, factor in cases]
    assert [x.tolist() for (x,) in results] == [[n * factor] * size for n, size, factor in cases]
    assert call_sizes == [1, 2, 2] * (graphs.WARM_UP_CALLS + 1)


GRAPHED_RUNS = {
    "default": (partial(Corridor, length=3, limit=5), {}),
    "grid": (Switch, {}),
    "images": (Clock, {}),
    "ar4e": (partial(Corridor, length=3, limit=5), {"bonus": "ar4e"}),
    "textbook": (Corridor, {"preset": "ppo", "bonus": "rnd", "epochs": 1}),
    "continuous": ("Pendulum-v1", {}),
}
SHORT_UPDATES = {"agents": 4, "minibatches": 2, "bonus_updates": 2}


@pytest.fixture
def short_stalls(monkeypatch):
    """Explorers start at once, and the critic takes few steps."""
    monkeypatch.setattr(ReturnStatistics, "is_stalled", property(lambda self: self.step > 16))
    monkeypatch.setattr("ar4e.learners.extrinsic_critic.UPDATES_PER_ROUND", 2)


@pytest.mark.parametrize("name", GRAPHED_RUNS)
def test_replayed_graphs_train_exactly_as_the_functions_do(name, monkeypatch, short_stalls):
    def train():
        env, settings = GRAPHED_RUNS[name]
        worker = make_worker(env, **SHORT_UPDATES | settings)
        metrics = [worker.run_iteration().metrics for _ in range(9)]
        return metrics, {key: x.tolist() for key, x in worker.export_arrays().items()}

    expected = train()
    monkeypatch.setitem(graphs.BACKENDS, "cpu", ReplayBackend)
    monkeypatch.setattr(ReplayBackend, "captures", 0)
    assert train() == expected
    assert ReplayBackend.captures >= 4  # acting, the bonus, the advantages and the policy


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name == "images" else pytest.mark.long)
        for name in (*GRAPHED_RUNS, "recurrent")
    ],
)
def test_host_waits_only_for_actions_and_once_after_the_update(name, short_stalls):
    env, settings = GRAPHED_RUNS.get(name, (Clock, {"recurrent": True}))
    settings = SHORT_UPDATES | settings | {"rollout": 8, "precision": "float32"}
    config = ar4e.Config(env=env, **settings).model_copy(update={"device": "meta"})
    with SynchronizationLog() as log:
        worker = Worker(WorkerSpec(config, describe_env(env)), WorkerContext())
        if critic := worker.learner.critic:  # a constant action may earn no reward
            critic.statistics.state["reward_range"][:] = 0, 1
        for _ in range(3):
            log.counts.clear()
            rollout = worker.collector.collect()
            assert log.counts.pop("read") == config.rollout
            metrics = worker.learner.update(rollout)
            assert not log.counts
    assert metrics["policy_loss"].is_meta and rollout.observations
