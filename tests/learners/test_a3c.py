from functools import partial

import pytest
from helpers import make_worker
from toy_envs import Clock


def test_value_offset_and_not_the_network_carries_a_constant_return():
    worker = make_worker(partial(Clock, length=200), preset="poster", bonus="none", discount=0.8)
    for _ in range(12):
        worker.run_iteration()
    assert worker.learner.actor.centering.value_offset.item() == pytest.approx(5, abs=0.3)
    assert worker.collector.collect().values.mean().item() == pytest.approx(5, abs=0.1)


def test_learning_rate_warms_up_and_scales_with_the_environments():
    worker = make_worker(Clock, preset="poster", agents=4, rollout=10)
    rates = [worker.run_iteration().metrics["learning_rate"] for _ in range(2)]
    assert rates == pytest.approx([4e-4 * 2 * steps / 200_000 for steps in (40, 80)])
