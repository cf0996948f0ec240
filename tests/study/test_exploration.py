from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from helpers import describe_env

from ar4e import Config
from ar4e.config import EnvSettings
from ar4e.envs.wrappers.noise import ActionNoisyTV, NoisyTV
from ar4e.study import read_study
from ar4e.study.exploration import TASKS


class BlackScreen(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (2, 20, 20), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, **_):
        return np.zeros((2, 20, 20), np.uint8), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def test_tasks_differ_only_in_their_definition_and_budget():
    runs = read_study("exploration").entries
    assert len(runs) == 3 * len(TASKS)
    task_settings = {*EnvSettings.model_fields, "steps", "seed"}
    default = Config(workers=1, stop_success=0.95, stop_window=100).to_dict()
    for run in runs:
        assert {name for name in default if run.settings[name] != default[name]} <= task_settings
    narrowed = read_study("exploration", [7], "2k", ["PointMaze-*"]).entries
    assert [(run.seed, run.steps) for run in narrowed] == [(7, 2000)] * 2


@pytest.mark.parametrize("name", TASKS)
def test_every_task_steps(name):
    with closing(describe_env(**TASKS[name]).make()) as env:
        env.reset(seed=0)
        assert env.step(env.action_space.sample())[0] in env.observation_space


@pytest.mark.parametrize(("wrapper", "changes"), [(NoisyTV, [1, 1, 1]), (ActionNoisyTV, [0, 1, 0])])
def test_noisy_tv_covers_a_quarter_and_changes_as_specified(wrapper, changes):
    env = wrapper(BlackScreen())
    frames = np.array([env.reset(seed=0)[0], *(env.step(action)[0] for action in (1, 0, 1))])
    assert frames[..., :10, :10].std() > 50 and frames.sum() == frames[..., :10, :10].sum()
    assert (frames[1:] != frames[:-1]).any((1, 2, 3)).tolist() == changes
    assert (env.reset(seed=0)[0] == frames[0]).all()
