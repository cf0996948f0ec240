"""A bonus that is evaluated at every step and trained in batches of steps."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from ar4e.bonuses import BONUSES, Bonus, Outcome, make_bonus
from ar4e.bonuses.episodic import EpisodicCountBonus
from ar4e.config import Config
from ar4e.learners.base import average_metrics
from ar4e.optim import FlatOptimizer
from ar4e.transitions import Observations, Transitions, concatenate_transitions, make_transition

SAMPLES_PER_UPDATE = 256


class OnlineBonus:
    """A bonus with its optimizer, its episodic memory and its own stream of random numbers.

    Args:
        config: The bonus's settings.
        observation_space: The observation space of one environment.
        action_space: The action space of one environment.
        env_count: The number of environments, N.

    Attributes:
        is_lifelong: Whether the bonus of a step is independent of the episode's earlier steps.
        metrics: The metrics of the steps that the latest update covered.
    """

    def __init__(
        self, config: Config, observation_space: gym.Space, action_space: gym.Space, env_count: int
    ) -> None:
        self.config, self._env_count = config, env_count
        # Copied, because a VecNormalize outside changes the image spaces of a Dict in place.
        self._spaces = deepcopy((observation_space, action_space))
        self._generators = [torch.default_generator]
        self.set_seed(None)
        with self._use_private_generators():
            settings = dict(config)
            self.bonus = make_bonus(
                settings.pop("bonus"), observation_space, action_space, **settings
            )
        device = self.bonus.device
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])
            self._random_states.append(torch.Generator(device).manual_seed(config.seed).get_state())
        self.optimizer = FlatOptimizer(
            "bonus", self.bonus, config.bonus_learning_rate, config.bonus_max_grad_norm
        )
        self._modules = list(self.bonus.modules())
        self._bonus_modules = [module for module in self._modules if isinstance(module, Bonus)]
        self._is_trainable = any(p.requires_grad for p in self.bonus.parameters())
        self._pending_steps: list[Transitions] = []
        self._pending_metrics: list[dict[str, Tensor]] = []
        self._defers_statistics = False
        self.metrics: dict[str, float] = {}
        self.reset()
        self.is_lifelong = not self._memory

    def replace_settings(self, **changes: Any) -> OnlineBonus:
        """Return an instance with these settings: this one if it has them, or an untrained one."""
        if changes.items() <= dict(self.config).items():
            return self
        other = OnlineBonus(self.config.replace(**changes), *self._spaces, self._env_count)
        other.bonus.train(self.bonus.training)
        other.set_seed(self._env_seed)
        return other

    def set_seed(self, env_seed: int | None) -> None:
        """Restart the random stream from `config.seed` and `env_seed`."""
        self._env_seed = env_seed
        entropy = np.random.SeedSequence(self.config.seed, spawn_key=[env_seed] if env_seed else [])
        seed = int(entropy.generate_state(1)[0])
        self._random_states = [
            torch.Generator(generator.device).manual_seed(seed).get_state()
            for generator in self._generators
        ]

    def reset(self) -> None:
        """Start a new episode in every environment."""
        with self._use_private_generators():
            self._memory = self.bonus.initial_memory(self._env_count)
        self._continues_pending_steps = False

    def discard_pending_steps(self) -> None:
        """Drop the steps that no update has covered yet."""
        self._pending_steps.clear()
        self._pending_metrics.clear()

    def make_step(
        self, observations: Observations, actions: Any, next_observations: Observations, ended: Any
    ) -> Transitions:
        """Return one step from preprocessed observations and the environment's own actions."""
        device = self.bonus.device
        action_rows = self.bonus.distribution.from_env(torch.tensor(actions, device=device))
        ended = torch.tensor(ended, dtype=torch.bool, device=device)
        return make_transition(observations, action_rows, next_observations, ended)

    def process_step(self, step: Transitions) -> np.ndarray:
        """Return the [N] rewards of the environments' next step. In training mode, learn too."""
        with self._use_private_generators():
            if not self.bonus.training:
                self._continues_pending_steps = False
                return self._call_bonus(step, skips_statistics=False).reward[0].cpu().numpy()
            if self._pending_steps and not self._continues_pending_steps:
                self._update()
            outcome = self._call_bonus(step, skips_statistics=self._defers_statistics)
            self._continues_pending_steps = True
            self._pending_steps.append(step)
            self._pending_metrics.append(outcome.metrics)
            if len(self._pending_steps) * self._env_count >= SAMPLES_PER_UPDATE:
                self._update()
        return outcome.reward[0].cpu().numpy()

    def recompute_rewards(self, step: Transitions) -> np.ndarray:
        """Return a lifelong bonus's current [B] rewards of past steps, without counting them."""
        with self._use_private_generators(), _suspend_training(self._modules), torch.no_grad():
            return self.bonus(step, {}).reward[0].cpu().numpy()

    def _call_bonus(self, step: Transitions, skips_statistics: bool) -> Outcome:
        # A bonus's own flag decides whether `update_statistics` runs. The reward's normalizer is
        # a submodule, so it stays in training mode.
        modules = self._bonus_modules if skips_statistics else ()
        # Inference mode is faster, but only safe if the call allocates nothing for later training.
        grad_mode = torch.inference_mode if skips_statistics else torch.no_grad
        with _suspend_training(modules), grad_mode():
            return self.bonus(step, self._memory)

    def _update(self) -> None:
        steps = concatenate_transitions(self._pending_steps)
        loss_metrics: dict[str, Tensor] = {}
        if self._defers_statistics:
            with torch.no_grad():
                for module in self._bonus_modules:
                    module.update_statistics(steps)
        if self._is_trainable:
            with _suspend_training(self._modules), torch.enable_grad():
                loss, loss_metrics = self._compute_loss(steps)
                if loss is not None:
                    self.optimizer.backward_and_step(loss)
        metrics = average_metrics([loss_metrics]) | average_metrics(self._pending_metrics)
        self.metrics = {name: value.item() for name, value in metrics.items()}
        self.discard_pending_steps()
        # A built-in bonus has no counts, only input statistics and a replay buffer. After the
        # first batch these can follow once per batch, which is cheaper than once per step.
        self._defers_statistics = type(self.bonus) in BONUSES.values()

    def _compute_loss(self, steps: Transitions) -> tuple[Tensor | None, dict[str, Tensor]]:
        if type(self.bonus) is EpisodicCountBonus:
            # Its loss comes from its replay buffer, so `steps` need not be encoded again.
            loss = self.bonus.embedding.compute_loss()
            return loss, {} if loss is None else {"contrastive_loss": loss.detach()}
        # These steps are already in `_memory`, so they get a temporary one.
        outcome = self.bonus.assess(steps, self.bonus.initial_memory(self._env_count))
        return outcome.loss, outcome.metrics

    @contextmanager
    def _use_private_generators(self) -> Iterator[None]:
        """Swap the states of PyTorch's global generators, which every module draws from."""
        caller_states = self._swap_random_states(self._random_states)
        try:
            yield
        finally:
            self._random_states = self._swap_random_states(caller_states)

    def _swap_random_states(self, states: list[Tensor]) -> list[Tensor]:
        previous_states = [generator.get_state() for generator in self._generators]
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)
        return previous_states


@contextmanager
def _suspend_training(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Put `modules`, but not their submodules, into evaluation mode."""
    # Through `vars`, because `Module.__setattr__` is slow and this runs at every step.
    attributes = [vars(module) for module in modules if module.training]
    for values in attributes:
        values["training"] = False
    try:
        yield
    finally:
        for values in attributes:
            values["training"] = True
