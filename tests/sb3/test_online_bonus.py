"""The rewards, statistics and random numbers of a bonus inside `VecCuriosity`."""

from functools import partial

import numpy as np
import pytest
import torch
from sb3_components import (
    RAW,
    CountBonus,
    LinearBonus,
    LosslessCountBonus,
    assert_state_equals,
    copy_state,
    make_curiosity,
    run_steps,
)
from stable_baselines3.common.vec_env import DummyVecEnv
from toy_envs import Clock

from ar4e.bonuses import BONUSES
from ar4e.sb3 import VecCuriosity


@pytest.mark.parametrize("bonus", BONUSES)
def test_vec_curiosity_reward_matches_bonus(bonus):
    clocks = DummyVecEnv([Clock, partial(Clock, length=5)] * 16)
    venv = VecCuriosity(clocks, bonus, normalise_bonus=False, precision="float32")
    run_steps(venv, 17)  # two updates
    venv.training = False
    first = venv.reset()
    actions = (np.arange(12)[:, None] + np.arange(32)) % 4
    observations, rewards, dones, infos = map(np.stack, zip(*map(venv.step, actions), strict=True))
    transitions = venv.bonus.transitions([first, *observations], actions, dones, "SameStep")
    with torch.no_grad():
        expected = venv.bonus(transitions, venv.bonus.initial_memory(32)).reward.numpy()
    assert rewards - 1 == pytest.approx(expected, rel=1e-3, abs=1e-5)
    assert expected.any() and not expected[dones].any()
    assert [info["episode"]["r"] for info in infos[4] if "episode" in info] == [5] * 16


@pytest.mark.parametrize("bonus", BONUSES)
def test_built_in_bonus_counts_each_transition_once(bonus):
    venv = make_curiosity(bonus, env_count=32)
    run_steps(venv, 11)  # the reset below follows a partial batch
    run_steps(venv, 8)
    counts = {k: x.item() for k, x in venv.bonus.state_dict().items() if k.endswith(".count")}
    # An encoder's statistics include the first observation of each call, except the embedding's.
    call_count = 8 + 2
    for name, count in counts.items():
        if name.startswith("embedding."):
            assert count == 19 * 32, name
        elif "encoder." in name:
            assert count == (19 + call_count) * 32, name
        else:
            assert count == (19 - 3) * 32, name  # three steps end an episode
    assert len(counts) >= 2


@pytest.mark.parametrize("bonus", [CountBonus, LosslessCountBonus])
def test_count_bonus_counts_each_transition_once_and_immediately(bonus):
    venv = make_curiosity(bonus, env_count=32, **RAW)
    _, rewards, dones, _ = run_steps(venv, 20)
    visit_counts = 32 * (np.arange(20) // 5 + 1)
    assert rewards[:, 0] + 1 == pytest.approx(np.where(dones[:, 0], 0, 1 / visit_counts), abs=1e-6)
    assert venv.bonus.counts.tolist() == [4 * 32] * 5
    assert venv.bonus.total.dtype == torch.long and venv.bonus.total.item() == 2**40 + 20 * 32
    assert venv.metrics["visited"] == 5
    assert venv.bonus.offset.item() == pytest.approx(0.998 if bonus is CountBonus else 1, abs=1e-5)


@pytest.mark.parametrize("bonus", [LinearBonus, "sb3_components:LinearBonus"])
def test_parameterless_bonus_receives_its_kwargs(bonus):
    venv = make_curiosity(bonus, env_count=64, bonus_kwargs={"weight": 3}, **RAW)
    rewards = run_steps(venv, 5)[1]
    assert rewards[:, 0].tolist() == [2, 5, 8, 11, -1]
    assert venv.metrics == {"bonus": 7.5}


def test_learning_continues_after_zero_grad():
    venv = make_curiosity(CountBonus, env_count=64)
    venv.bonus.zero_grad()
    with torch.no_grad():
        run_steps(venv, 4)
    assert venv.bonus.offset.item() == pytest.approx(0.999)


@pytest.mark.parametrize("bonus", ["episodic", "rnd", CountBonus])
def test_training_false_freezes_all_state(bonus):
    venv = make_curiosity(bonus, env_count=32)
    run_steps(venv, 11)
    expected = copy_state(venv)
    venv.training = False
    assert (run_steps(venv, 10)[1] != -1).any()
    assert_state_equals(venv, expected)
    venv.training = True
    run_steps(venv, 1, reset=False)
    assert venv.bonus.moments.count == expected["moments.count"] + 32


def test_seed_determines_rewards_and_preserves_global_random_state():
    def collect_rewards(seed, global_seed, env_seed=None):
        torch.manual_seed(global_seed)
        global_state, numpy_state = torch.get_rng_state(), str(np.random.get_state())
        venv = make_curiosity("ar4e", env_count=32, seed=seed)
        if env_seed:
            venv.seed(env_seed)
        rewards = run_steps(venv, 12)[1]
        assert torch.equal(torch.get_rng_state(), global_state)
        assert str(np.random.get_state()) == numpy_state
        return rewards

    expected = collect_rewards(seed=1, global_seed=0)
    assert np.array_equal(collect_rewards(seed=1, global_seed=7), expected)
    assert not np.array_equal(collect_rewards(seed=2, global_seed=0), expected)
    assert not np.array_equal(collect_rewards(seed=1, global_seed=0, env_seed=3), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_bonus_learns_and_loads_on_cpu():
    global_state = torch.cuda.get_rng_state()
    venv = make_curiosity("ar4e", Clock, env_count=8, device="cuda")
    run_steps(venv, 40)
    assert venv.metrics["inverse_loss"] > 0
    assert torch.equal(torch.cuda.get_rng_state(), global_state)
    venv.save("bonus.safetensors")
    on_cpu = make_curiosity("ar4e", Clock).load("bonus.safetensors")
    torch.testing.assert_close(on_cpu.bonus.state_dict(), venv.bonus.cpu().state_dict())
