"""The rewards in the samples of off-policy algorithms."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_components import (
    EPISODE_LENGTH,
    RAW,
    CountBonus,
    EpisodicLinearBonus,
    GoalStepCounter,
    LinearBonus,
    StepCounter,
    assert_state_equals,
    copy_state,
    make_curiosity,
)
from stable_baselines3 import DQN, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize
from toy_envs import Noise

from ar4e import Ar4eError
from ar4e.bonuses import Bonus, Outcome
from ar4e.sb3 import VecCuriosity

HER = {"replay_buffer_class": HerReplayBuffer}
ALGORITHMS = [(SAC, None), (TD3, None), (DQN, spaces.Discrete(2))]


def collect(algorithm, venv, step_count=24, **options):
    """Return a model after `step_count` steps, the last of which is followed by an update."""
    policy = "MultiInputPolicy" if isinstance(venv.observation_space, spaces.Dict) else "MlpPolicy"
    defaults = {"buffer_size": 64, "batch_size": 8, "train_freq": 1, "seed": 0}
    options = defaults | {"learning_starts": step_count - 1} | options
    model = algorithm(policy, venv, policy_kwargs={"net_arch": [4]}, **options)
    return model.learn(step_count)


def sample_rewards(model):
    """Return the unnormalized next step indices and rewards of 200 samples."""
    normalizer = model.get_vec_normalize_env()
    samples = model.replay_buffer.sample(200, normalizer)
    observations, rewards = samples.next_observations, samples.rewards.numpy()
    if isinstance(observations, dict):
        observations = {key: tensor.numpy() for key, tensor in observations.items()}
    else:
        observations = observations.numpy()
    if normalizer:
        observations = normalizer.unnormalize_obs(observations)
        rewards = normalizer.unnormalize_reward(rewards)
    observations = observations["observation"] if isinstance(observations, dict) else observations
    return observations[:, 0].round(), rewards[:, 0]


def assert_samples_have_weight(model, weight, task_rewards=-1):
    step_indices, rewards = sample_rewards(model)
    expected = task_rewards + weight * (step_indices % EPISODE_LENGTH)
    assert rewards == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("algorithm", "action_space"), ALGORITHMS)
@pytest.mark.parametrize(("bonus", "weight"), [(LinearBonus, 10), (EpisodicLinearBonus, 1)])
@pytest.mark.parametrize("uses_her", [False, True])
def test_samples_have_current_lifelong_or_stored_episodic_bonus(
    algorithm, action_space, bonus, weight, uses_her
):
    make_env = partial(GoalStepCounter if uses_her else StepCounter, action_space)
    venv = make_curiosity(bonus, make_env, **RAW)
    model = collect(algorithm, venv, **HER if uses_her else {})
    venv.bonus.weight = 10
    assert_samples_have_weight(model, weight, np.repeat([-1, 100], [40, 160]) if uses_her else -1)


@pytest.mark.parametrize("is_normalizer_inside", [False, True])
@pytest.mark.parametrize(("bonus", "weight"), [(LinearBonus, 10), (EpisodicLinearBonus, 1)])
@pytest.mark.parametrize("uses_her", [False, True])
def test_samples_have_bonus_with_vec_normalize(is_normalizer_inside, bonus, weight, uses_her):
    venv = DummyVecEnv([GoalStepCounter if uses_her else StepCounter] * 2)
    normalize = partial(VecNormalize, clip_reward=1e6)
    curiosity = VecCuriosity(normalize(venv) if is_normalizer_inside else venv, bonus, **RAW)
    venv = curiosity if is_normalizer_inside else normalize(curiosity)
    model = collect(SAC, venv, **HER if uses_her else {})
    curiosity.bonus.weight = 10
    assert_samples_have_weight(model, weight, np.repeat([-1, 100], [40, 160]) if uses_her else -1)
    assert {episode["r"] for episode in model.ep_info_buffer} == {-5}


@pytest.mark.parametrize("buffer_size", [64, 20])
def test_n_step_return_discounts_current_bonus(buffer_size):
    venv = make_curiosity(LinearBonus, **RAW)
    model = collect(SAC, venv, 30, n_steps=3, gamma=0.5, buffer_size=buffer_size)
    venv.bonus.weight = 10
    samples = model.replay_buffer.sample(100)
    rewards = np.array([9, 19, 29, 39, -1, 0, 0])
    expected = [rewards[t : t + 3] @ [1, 0.5, 0.25] for t in samples.observations[:, 0].int()]
    assert samples.rewards[:, 0].tolist() == expected


def test_memory_optimized_buffer_has_current_bonus():
    venv = make_curiosity(LinearBonus, **RAW)
    options = {"replay_buffer_kwargs": {"handle_timeout_termination": False}, "buffer_size": 14}
    model = collect(SAC, venv, optimize_memory_usage=True, **options)
    venv.bonus.weight = 10
    assert_samples_have_weight(model, 10)


def test_sampling_changes_no_statistics():
    venv = make_curiosity(CountBonus)
    model = collect(SAC, venv, 6, n_steps=3)  # some counts are still 0
    expected = copy_state(venv)
    assert sample_rewards(model)[1].max() < 10
    assert_state_equals(venv, expected)
    assert venv.bonus.counts.sum() == 6 and venv.training


class ChecksumBonus(Bonus):
    """Depends on the value and the position of every element of a step."""

    def assess(self, transitions, memory):
        parts = [transitions.actions]
        parts += [x for part in transitions.observations.values() for x in (part[:-1], part[1:])]
        values = torch.cat([part.flatten(2).float() for part in parts], -1)
        return Outcome(values @ torch.arange(1.0, values.shape[-1] + 1).cos())


IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)


@pytest.mark.parametrize(
    ("algorithm", "observation_space", "action_space"),
    [
        (SAC, spaces.Box(-1, 1, (2, 3), np.float64), spaces.Box(-3, 7, (2,))),
        (DQN, spaces.Discrete(5), spaces.Discrete(3)),
        (DQN, IMAGE, spaces.Discrete(3)),
        (DQN, spaces.Dict(camera=IMAGE, gear=spaces.Discrete(3)), spaces.Discrete(3)),
    ],
)
def test_recomputed_bonus_receives_the_collected_step(algorithm, observation_space, action_space):
    venv = make_curiosity(ChecksumBonus, partial(Noise, observation_space, action_space), **RAW)
    buffer = collect(algorithm, venv).replay_buffer
    np.random.seed(0)
    recomputed = buffer.sample(50).rewards
    np.random.seed(0)
    stored = pickle.loads(pickle.dumps(buffer)).sample(50).rewards
    assert abs(buffer.intrinsic_rewards).max() > 0.5
    torch.testing.assert_close(recomputed, stored, rtol=1e-3, atol=0.02)


@pytest.mark.parametrize("uses_her", [False, True])
def test_saved_model_and_buffer_continue_with_a_new_wrapper(uses_her, tmp_path):
    make_env = GoalStepCounter if uses_her else StepCounter
    model = collect(
        SAC, make_curiosity(LinearBonus, make_env, **RAW), 20, **HER if uses_her else {}
    )
    model.save("model")
    model.save_replay_buffer("buffer")
    assert b"ar4e" not in (tmp_path / "buffer.pkl").read_bytes()
    venv = make_curiosity(LinearBonus, make_env, bonus_kwargs={"weight": 10}, **RAW)
    model = SAC.load("model", venv)
    model.load_replay_buffer("buffer")
    model.learn(2, reset_num_timesteps=False)
    assert model.replay_buffer.pos == 11
    assert_samples_have_weight(model, 10, np.repeat([-1, 100], [40, 160]) if uses_her else -1)


def test_buffer_follows_set_env():
    model = collect(SAC, make_curiosity(LinearBonus, **RAW), 10)
    model.set_env(make_curiosity(LinearBonus, bonus_kwargs={"weight": 10}, **RAW))
    assert_samples_have_weight(model.learn(2), 10)
    model.set_env(DummyVecEnv([StepCounter] * 2))
    assert type(model.learn(2).replay_buffer) is ReplayBuffer


class VecScaleReward(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, 2 * rewards, dones, infos


@pytest.mark.parametrize(
    ("wrapper", "changed"),
    [(partial(VecFrameStack, n_stack=2), "observations"), (VecScaleReward, "rewards")],
)
def test_outer_wrapper_that_prevents_recomputation_raises(wrapper, changed):
    with pytest.raises(Ar4eError, match=f"changes the {changed}.*move that wrapper inside"):
        collect(SAC, wrapper(make_curiosity(LinearBonus, **RAW)))
    collect(SAC, wrapper(make_curiosity(EpisodicLinearBonus, **RAW)))


class ConstantBuffer(ReplayBuffer):
    def sample(self, batch_size, env=None):
        return None


def test_buffer_that_bypasses_its_rewards_raises():
    with pytest.raises(Ar4eError, match="replay_buffer_class=ConstantBuffer does not sample"):
        collect(SAC, make_curiosity(LinearBonus), replay_buffer_class=ConstantBuffer)
