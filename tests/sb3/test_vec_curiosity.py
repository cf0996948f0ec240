"""`VecCuriosity` among Stable-Baselines3's wrappers, algorithms and callbacks."""

import numpy as np
import pytest
import sb3_ppo
import sb3_sac
import torch
from sb3_components import (
    RAW,
    LinearBonus,
    StepCounter,
    assert_state_equals,
    copy_state,
    make_curiosity,
    run_steps,
)
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import CallbackList, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    unwrap_vec_normalize,
)

from ar4e import Ar4eError
from ar4e.bonuses import BONUSES
from ar4e.sb3 import VecCuriosity


def add_bonus(venv):
    return VecCuriosity(venv, LinearBonus, **RAW)


def stack_frames(venv):
    return VecFrameStack(venv, 2)


def apply_wrappers(wrappers, venv=None):
    venv = venv or DummyVecEnv([StepCounter] * 2)
    for wrapper in wrappers:
        venv = wrapper(venv)
    return venv


def test_both_orders_with_vec_normalize_give_the_same_steps():
    inside = run_steps(apply_wrappers([VecNormalize, add_bonus]), 12)
    outside = run_steps(apply_wrappers([add_bonus, VecNormalize]), 12)
    np.testing.assert_array_equal(inside[0], outside[0])
    np.testing.assert_array_equal(inside[1], outside[1])


@pytest.mark.parametrize(
    "wrappers",
    [
        [add_bonus],
        [VecMonitor, add_bonus],
        [VecNormalize, add_bonus],
        [add_bonus, VecNormalize],
        [VecNormalize, VecMonitor, add_bonus],
        [VecNormalize, stack_frames, add_bonus],
    ],
)
def test_infos_have_the_unnormalized_task_reward_and_return(wrappers):
    infos = run_steps(apply_wrappers(wrappers), 5)[3][:, 0]
    assert [info["task_reward"] for info in infos] == [-1] * 5
    assert [info["intrinsic_reward"] for info in infos] == [1, 2, 3, 4, 0]
    assert infos[-1]["episode"]["r"] == -5


def test_wrapped_vec_normalize_has_no_bonus_by_itself():
    normalized = apply_wrappers([VecNormalize])
    run_steps(add_bonus(normalized), 2)
    run_steps(normalized, 2)
    assert normalized.get_original_reward().tolist() == [-1, -1]


def test_training_false_freezes_inner_vec_normalize():
    normalized = apply_wrappers([VecNormalize])
    venv = add_bonus(stack_frames(normalized))
    run_steps(venv, 3)
    venv.training = False
    counts = normalized.obs_rms.count, normalized.ret_rms.count
    run_steps(venv, 3)
    assert (normalized.obs_rms.count, normalized.ret_rms.count) == counts
    venv.training = True
    assert normalized.training


def test_ppo_trains_bonus_and_logs_metrics_and_task_returns():
    venv = make_curiosity("ar4e", env_count=32)
    initial = copy_state(venv)
    model = PPO("MlpPolicy", venv, n_steps=10, batch_size=320, n_epochs=1)
    model.learn(320, callback=venv.callback())
    for name, parameter in venv.bonus.named_parameters():
        assert torch.equal(parameter, initial[name]) != parameter.requires_grad, name
    assert {episode["r"] for episode in model.ep_info_buffer} == {-5}
    assert venv.metrics["inverse_loss"] > 0
    assert evaluate_policy(model, venv, 2)[0] == -5


def test_callback_records_metrics():
    venv = make_curiosity(LinearBonus, env_count=64)
    model = SAC("MlpPolicy", venv, buffer_size=512, learning_starts=512)
    model.learn(256, callback=venv.callback())
    assert model.logger.name_to_value["curiosity/bonus"] == 2.5


@pytest.mark.filterwarnings("error:Training and eval env")
@pytest.mark.parametrize(
    ("training_wrappers", "eval_wrappers"),
    [
        ([add_bonus], []),
        ([VecNormalize, add_bonus], [VecNormalize]),
        ([add_bonus, VecNormalize], [VecNormalize]),
        ([VecNormalize, add_bonus], [VecNormalize, add_bonus]),
        ([stack_frames, add_bonus, VecNormalize], [stack_frames, VecNormalize]),
    ],
)
def test_eval_callback_reports_task_return_with_training_statistics(
    training_wrappers, eval_wrappers
):
    venv = apply_wrappers(training_wrappers)
    eval_env = apply_wrappers(eval_wrappers, make_vec_env(StepCounter))
    eval_env.training = False
    callback = EvalCallback(eval_env, eval_freq=4, n_eval_episodes=1, verbose=0)
    model = PPO("MlpPolicy", venv, n_steps=4, batch_size=8, n_epochs=1)
    model.learn(8, callback=[CallbackList([callback])])
    assert callback.last_mean_reward == -5
    if normalizer := unwrap_vec_normalize(venv):
        assert normalizer.obs_rms.mean[-1] > 0
        assert np.array_equal(unwrap_vec_normalize(eval_env).obs_rms.mean, normalizer.obs_rms.mean)


def test_default_bonus_is_episodic_on_policy_and_rnd_off_policy():
    venv = make_curiosity()
    PPO("MlpPolicy", venv, n_steps=2, batch_size=4, n_epochs=1).learn(4)
    assert type(venv.bonus) is BONUSES["episodic"]
    venv.training = False
    model = SAC("MlpPolicy", venv, buffer_size=8).learn(4)
    assert type(venv.bonus) is BONUSES["rnd"] and not venv.training
    bonus = venv.bonus
    model.learn(4)
    assert venv.bonus is bonus


def test_off_policy_algorithm_retains_a_named_or_loaded_bonus():
    named = make_curiosity("episodic", seed=1)
    named.save("bonus.safetensors")
    expected = copy_state(named)
    for venv in (named, make_curiosity().load("bonus.safetensors")):
        venv.training = False
        SAC("MlpPolicy", venv, buffer_size=8).learn(4)
        assert_state_equals(venv, expected)


def test_invalid_use_raises():
    with pytest.raises(Ar4eError, match="venv should be a VecEnv, but is a StepCounter"):
        VecCuriosity(StepCounter())
    with pytest.raises(Ar4eError, match="unknown setting 'bonus_scal'"):
        make_curiosity(bonus_scal=1)
    with pytest.raises(Ar4eError, match="step was called before"):
        run_steps(make_curiosity(), 1, reset=False)


@pytest.mark.parametrize("example", [sb3_ppo, sb3_sac])
def test_example_fails_its_task_after_few_steps(example):
    assert example.train_and_evaluate(None, steps=128, seed=0) == 0


@pytest.mark.long
@pytest.mark.parametrize(("example", "steps"), [(sb3_ppo, 100_000), (sb3_sac, 10_000)])
def test_example_solves_its_task_with_the_default_bonus(example, steps):
    assert example.train_and_evaluate(None, steps, seed=101) > 0.9
