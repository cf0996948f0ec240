"""The values that each preset gives to the settings that the user leaves unset."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    # AR4E as published. results/poster.csv was measured with these values.
    "poster": {
        "bonus": "ar4e",
        "steps": 20_000_000,
        "stop_success": 0.0,
        "learner": "a3c",
        "network": "poster",
        "recurrent": True,
        "local_contrast": True,
        "centre_policy": True,
        "rollout": 128,
        "noise_steps": 1,
        "discount": 0.995,
        "gae_lambda": 0.99,
        "learning_rate": 4e-4,
        "entropy_weight": 1e-4,
        "value_weight": 1.5,
        "max_grad_norm": 2.0,
        "clip_reward": True,
        "task_critic": False,
        "settle": False,
        "self_imitation": 0.0,
        "bonus_scale": 5e-5,
        "normalise_bonus": False,
        "bonus_learning_rate": 3e-4,
        "bonus_max_grad_norm": 0.2,
    },
    # PPO with one reward stream, r + bonus_scale·b, and none of the default algorithm's additions.
    "ppo": {
        "bonus": "none",
        "action_effects": False,
        "rollout": 128,
        "noise_steps": 1,
        "discount": 0.99,
        "gae_lambda": 0.95,
        "learning_rate": 3e-4,
        "entropy_weight": 0.01,
        "normalize_reward": True,
        "epochs": 4,
        "minibatches": 16,
        "task_critic": False,
        "settle": False,
        "bonus_scale": 0.01,
        "bonus_learning_rate": 3e-4,
    },
}
