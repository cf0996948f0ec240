"""A trained policy that acts on an environment's own observations."""

from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import Tensor

from ar4e.bonuses import Bonus, build_bonus
from ar4e.config import BonusSettings, PolicySettings
from ar4e.errors import Ar4eError
from ar4e.networks.actor_critic import ActorCritic, make_actor
from ar4e.networks.weights import load_weights
from ar4e.preprocessing import convert_to_env_actions, preprocess_observations, stack_observations
from ar4e.runs.checkpoint import Checkpoint
from ar4e.runs.run_directory import open_checkpoint
from ar4e.user_code import POLICY_SETTINGS, UserCode, restore_user_code


def restore_policy(checkpoint: Checkpoint) -> ActorCritic:
    """Return the frozen policy, in float32 on the CPU so that it acts alike on every machine.

    The checkpoint's config must have passed through `restore_user_code`.
    """
    config = checkpoint.config
    with torch.random.fork_rng(devices=[]):  # initialization must not consume the caller's draws
        settings = config.select(PolicySettings)
        policy = make_actor(checkpoint.spaces, settings, torch.float32, config.learner)
    load_weights(policy, "policy", checkpoint.arrays)
    return policy.requires_grad_(False).eval()


def restore_bonus(checkpoint: Checkpoint) -> Bonus | None:
    """Return the frozen bonus, under the same conditions; None if the run has none."""
    if not checkpoint.config.uses_bonus:
        return None
    bonus = build_bonus(checkpoint.spaces, checkpoint.config.select(BonusSettings), torch.float32)
    load_weights(bonus, "bonus", checkpoint.arrays)
    return bonus.requires_grad_(False).eval()


class Agent:
    """A policy with its recurrent state. Call `act` on each step, and `reset` between episodes."""

    def __init__(self, policy: ActorCritic, seed: int | None = None) -> None:
        self.policy = policy
        self._generator = torch.Generator()
        if seed is None:
            self._generator.seed()
        else:
            self._generator.manual_seed(seed)
        self.reset()

    def reset(self) -> None:
        """Clear the recurrent state."""
        self.state = self.policy.initial_state(1)

    @torch.inference_mode()
    def logits(self, observation: Any) -> Tensor:
        """Advance by one observation, and return the parameters of the action distribution."""
        spaces = self.policy.spaces
        is_tuple_space = spaces.fields[0].keys[:1] == (0,)
        if (
            isinstance(observation, tuple)
            and isinstance(observation[-1], dict)
            and not is_tuple_space
        ):
            raise Ar4eError("act() takes the observation alone, but got (observation, info)")
        batch = preprocess_observations(spaces, stack_observations(spaces, [observation]))
        hidden, self.state = self.policy.step(batch, self.state)
        return self.policy.compute_logits(hidden)[0]

    @torch.inference_mode()
    def act(self, observation: Any, greedy: bool = False) -> Any:
        """Choose an action.

        Args:
            observation: One member of the training environment's observation space.
            greedy: Take the most likely action, and do not sample. A greedy policy can loop.

        Returns:
            One member of the action space.
        """
        distribution, logits = self.policy.distribution, self.logits(observation)[None]
        noise = distribution.sample_noise(1, generator=self._generator)
        action = distribution.mode(logits) if greedy else distribution.sample(logits, noise)
        return convert_to_env_actions(distribution.spec, distribution.to_env(action))[0]

    __call__ = act


def load(run: str | PathLike[str], seed: int | None = None, **code: Unpack[UserCode]) -> Agent:
    """Load a trained policy. No environment is made.

    Args:
        run: A run directory, for its latest checkpoint, or the path of one checkpoint.
        seed: Seeds the action sampling.
        **code: The run's `encoder` and `learner`, if they are your own classes.

    Returns:
        The agent, on the CPU.
    """
    _, checkpoint = open_checkpoint(Path(run))
    checkpoint.config = restore_user_code(checkpoint.config, POLICY_SETTINGS, code=code)
    return Agent(restore_policy(checkpoint), seed)
