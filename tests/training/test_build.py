import numpy as np
import pytest
from helpers import make_worker

from ar4e import Ar4eError
from ar4e.bonuses import Bonus


@pytest.mark.parametrize(
    "settings", [{}, {"bonus": "rnd"}, {"preset": "poster"}, {"preset": "ppo", "bonus": "icm"}]
)
def test_a_worker_restores_all_that_it_exported(settings, short_warm_up):
    settings = settings | {"agents": 4, "rollout": 40}
    worker = make_worker("Corridor-v0", **settings)
    for _ in range(3):
        worker.run_iteration()
    arrays = worker.export_arrays()
    assert arrays["adam.bonus.count"] > 0
    assert "preset" in settings or arrays["worker0.elite.reward"].sum() > 0
    restored = make_worker("Corridor-v0", arrays=arrays, **settings)
    np.testing.assert_equal(restored.export_arrays(), arrays)


class IncompleteLearner:
    def __init__(self, context):
        self.actor = context.actor


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learner": IncompleteLearner}, "lacks is_synchronous, update"),
        ({"learner": IncompleteLearner, "learner_kwargs": {"size": 1}}, "learner_kwargs=.*'size'"),
        ({"bonus": IncompleteLearner}, "subclass of ar4e.bonuses.Bonus"),
        ({"bonus": Bonus, "bonus_kwargs": {"bitz": 1}}, "bonus_kwargs=.*'bitz'"),
        ({"encoder": IncompleteLearner}, "subclass of torch.nn.Module"),
        ({"encoder": "torch.nn:Flatten"}, r"fails on the shape \(6,\)"),
        ({"encoder": "os:getcwd"}, "should be a class"),
        ({"encoder": "os:Missing"}, "cannot find 'os:Missing'"),
        ({"bonus": "absent_module:Bonus"}, "cannot import 'absent_module'"),
    ],
)
def test_an_unusable_class_is_named_with_the_cause(settings, message):
    with pytest.raises(Ar4eError, match=message):
        make_worker("Corridor-v0", **settings)
