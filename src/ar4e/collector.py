"""Runs an actor in a `VectorEnv`, one rollout at a time."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ar4e.envs.vector import PipelinedVectorEnv, SingleGroup, VectorEnv, VectorStep
from ar4e.graphs import copy_to_device, make_graphed, map_tensors
from ar4e.networks.actor_critic import ActorCritic
from ar4e.replay_buffer import select_rows
from ar4e.returns import is_dense
from ar4e.rollout import HostSteps, Rollout
from ar4e.transitions import Observations, index_observations

AUTO_NOISE_STEPS = 3


class Collector:
    """Acts with a frozen copy of `actor`, which is refreshed before each rollout.

    Args:
        envs: This worker's environments. They are reset here. If they have groups, one group steps
            while the actor computes the actions of another.
        seeds: One for each environment.
        actor: The learner's network.
        length: T, the steps of each environment in a rollout.
        noise_steps: Consecutive steps that reuse one action-noise sample; None adapts to the task.
        first_env_index: The index of the first environment among those of all workers.
        graph_device: Where acting runs as a graph; None if the actor cannot.

    Attributes:
        env_seconds: How long the last rollout ran the environments, or waited for them.
    """

    def __init__(
        self,
        envs: VectorEnv | PipelinedVectorEnv,
        seeds: Sequence[int],
        actor: ActorCritic,
        length: int,
        noise_steps: int | None,
        first_env_index: int = 0,
        graph_device: torch.device | None = None,
    ) -> None:
        self.envs, self.length, self.noise_steps, self.env_seconds = envs, length, noise_steps, 0.0
        self._pipeline = envs if isinstance(envs, PipelinedVectorEnv) else SingleGroup(envs)
        self._source, self._actor = actor, actor.copy_for_inference()
        state = actor.initial_state(envs.num_envs)
        self._device = state.device
        self._env_indices = first_env_index + torch.arange(envs.num_envs)
        self._select_actions = make_graphed(self._compute_actions, graph_device)
        self._observations: Observations = {}
        for name, batch in envs.reset(seeds).items():
            self._observations[name] = batch.new_empty(
                length + 1, *batch.shape, device=self._device
            )
            self._observations[name][-1] = batch
        self._has_dense_rewards = False
        self._needs_statistics = not actor.encoder.has_statistics
        self._groups = [
            _Group(index, rows, state[rows], self._observations)
            for index, rows in enumerate(self._pipeline.groups)
        ]

    @torch.no_grad()
    def collect(self) -> Rollout:
        """Play `length` steps in each environment."""
        if self._needs_statistics:  # the first rollout would see raw inputs
            self._source.encoder.update_normalization(index_observations(self._observations, -1))
            self._needs_statistics = False
        self._refresh_actor()
        for buffer in self._observations.values():
            buffer[0] = buffer[-1]
        groups, self.env_seconds = self._groups, 0.0
        initial_state = torch.cat([group.state for group in groups])
        explorer_envs = self._select_explorer_envs()
        has_explorers = bool(explorer_envs.any() or any(g.is_explorer.any() for g in groups))
        noise = self._sample_noise(explorer_envs)
        final_values = noise.new_zeros(self.length, self.envs.num_envs)
        for group in groups:
            group.start_rollout(noise, explorer_envs if has_explorers else None, final_values)

        for t in range(self.length + 1):
            for group in groups:
                if t > 0:
                    self._finish_step(group, t - 1)
                if t < self.length:
                    self._start_step(group, t)
        rollout = self._build_rollout(initial_state, final_values, has_explorers)
        self._has_dense_rewards = is_dense(rollout.host.rewards.numpy())
        return rollout

    def _sample_noise(self, explorer_envs: Tensor) -> Tensor:
        """Return [T, N, ...] action noise, which repeats for some steps.

        One step can change the state so little that its effect is lost in the critics' errors.
        Reused noise makes choices persist, while each is still a sample from the policy. That only
        harms where each step has a clear effect: on a grid, or in the reward.
        """
        noise = self._actor.distribution.sample_noise(self.length, self.envs.num_envs)
        step_count = self.noise_steps or (1 if self._actor.encoder.grid else AUTO_NOISE_STEPS)
        reused = noise[torch.arange(self.length, device=self._device) // step_count]
        if self.noise_steps or not self._has_dense_rewards:
            return reused
        return reused.where(self._copy_to_device(explorer_envs)[:, None], noise)

    @torch.inference_mode()
    def _compute_actions(
        self, observations: Observations, state: Tensor, noise: Tensor, is_explorer: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the heads' input, the next state, and the actions in both units."""
        actor, distribution = self._actor, self._actor.distribution
        hidden, state = actor.step(observations, state)
        actions = distribution.sample(actor.select_logits(hidden, is_explorer), noise)
        return hidden, state, actions, distribution.to_env(actions)

    def _start_step(self, group: _Group, t: int) -> None:
        hidden, group.state, actions, env_actions = self._select_actions(
            group.observations[t], group.state, group.noise[t], group.head_mask
        )
        group.hiddens.append(hidden)
        group.actions.append(actions)
        group.explorer_masks.append(group.is_explorer)
        # The environments need the actions, so this is where the host waits for the device.
        self._pipeline.send(group.index, env_actions.cpu())

    def _finish_step(self, group: _Group, t: int) -> None:
        start_time = time.perf_counter()
        step = self._pipeline.receive(group.index)
        self.env_seconds += time.perf_counter() - start_time
        for name, batch in step.observations.items():
            group.observations[t + 1][name].copy_(batch, non_blocking=True)
        step.observations = {}
        group.steps.append(step)
        if step.final_observations:
            step.final_observations = self._copy_to_device(step.final_observations)
            mask = group.head_mask
            hidden, _ = self._actor.step(
                step.final_observations, select_rows(group.state, step.truncated)
            )
            mask = None if mask is None else select_rows(mask, step.truncated)
            rows = self._copy_to_device(step.truncated.nonzero()[:, 0])
            group.final_values[t].index_copy_(0, rows, self._actor.select_value(hidden, mask))
        if step.completed_episodes or step.final_observations:
            group.finish_episodes(step, t)

    def _build_rollout(
        self, initial_state: Tensor, final_values: Tensor, has_explorers: bool
    ) -> Rollout:
        actor, groups = self._actor, self._groups

        def stack(get_rows: Callable[[_Group], list[Tensor]]) -> Tensor:
            return torch.cat([torch.stack(get_rows(group)) for group in groups], 1)

        for group in groups:
            group.hiddens.append(actor.step(group.observations[-1], group.state)[0])
        hidden, actions = stack(lambda g: g.hiddens), stack(lambda g: g.actions)
        steps = [step for row in zip(*(g.steps for g in groups), strict=True) for step in row]
        terminated = stack(lambda g: [step.terminated for step in g.steps])
        explorer_masks = stack(lambda g: [*g.explorer_masks, g.is_explorer])
        has_fillers = any(step.is_filler is not None for step in steps)
        host = HostSteps(
            rewards=stack(lambda g: [step.rewards for step in g.steps]),
            ended=terminated | stack(lambda g: [step.truncated for step in g.steps]),
            terminated=terminated,
            is_explorer=explorer_masks[:-1],
            is_filler=stack(_list_filler_masks) if has_fillers else torch.zeros_like(terminated),
        )
        on_device = self._copy_to_device(host)
        masks = self._copy_to_device(explorer_masks) if has_explorers else None
        step_masks = None if masks is None else masks[:-1]
        logits = actor.select_logits(hidden[:-1], step_masks)
        finals = [step.final_observations for step in steps if step.final_observations]
        rollout = Rollout(
            observations=self._observations,
            actions=actions,
            ended=on_device.ended,
            rewards=on_device.rewards,
            terminated=on_device.terminated,
            final_observations={
                name: torch.cat([final[name] for final in finals])
                for name in (finals[0] if finals else ())
            },
            log_probs=actor.distribution.log_prob(logits, actions),
            values=actor.select_value(hidden, masks),
            final_values=final_values,
            initial_state=initial_state,
            is_explorer=step_masks,
            is_filler=on_device.is_filler if has_fillers else None,
            completed_episodes=[episode for step in steps for episode in step.completed_episodes],
            discarded_count=sum(step.discarded_count for step in steps),
        )
        rollout.host = host
        return rollout

    def _refresh_actor(self) -> None:
        copies = (*self._actor.parameters(), *self._actor.buffers())
        sources = (*self._source.parameters(), *self._source.buffers())
        for copy, source in zip(copies, sources, strict=True):
            copy.copy_(source)

    def _select_explorer_envs(self) -> Tensor:
        """Spread the explorers evenly over the environments, and so over the workers."""
        indices, fraction = self._env_indices, self._source.explorer_fraction
        return ((indices + 1) * fraction).floor() > (indices * fraction).floor()

    def _copy_to_device[Value](self, value: Value) -> Value:
        return map_tensors(lambda tensor: copy_to_device(tensor, self._device), value)


class _Group:
    """The environments that step together, and what they have done in the current rollout."""

    def __init__(self, index: int, rows: slice, state: Tensor, buffers: Observations) -> None:
        self.index, self.rows, self.state = index, rows, state
        self.is_explorer = torch.zeros(len(state), dtype=torch.bool)
        step_count = len(next(iter(buffers.values())))
        self.observations = [index_observations(buffers, (t, rows)) for t in range(step_count)]

    def start_rollout(
        self, noise: Tensor, explorer_envs: Tensor | None, final_values: Tensor
    ) -> None:
        self.noise, self.final_values = noise[:, self.rows].unbind(), final_values[:, self.rows]
        self.hiddens: list[Tensor] = []
        self.actions: list[Tensor] = []
        self.explorer_masks: list[Tensor] = []
        self.steps: list[VectorStep] = []
        self._explorer_envs = None if explorer_envs is None else explorer_envs[self.rows]
        self.head_mask: Tensor | None = None  # `is_explorer` on the device, if any can be set
        if explorer_envs is not None:
            self.head_mask = copy_to_device(self.is_explorer, self.state.device)

    def finish_episodes(self, step: VectorStep, t: int) -> None:
        flags, device = self.is_explorer.tolist(), self.state.device
        for episode in step.completed_episodes:
            episode.is_scored &= not flags[episode.env_index]
            episode.end_step, episode.env_index = t + 1, self.rows.start + episode.env_index
        ended = step.terminated | step.truncated
        if self.state.numel():
            self.state = self.state.masked_fill(copy_to_device(ended, device)[:, None, None], 0)
        if self._explorer_envs is not None:  # an environment changes its role between episodes only
            self.is_explorer = self._explorer_envs.where(ended, self.is_explorer)
            self.head_mask = copy_to_device(self.is_explorer, device)


def _list_filler_masks(group: _Group) -> list[Tensor]:
    no_fillers = torch.zeros_like(group.is_explorer)
    return [no_fillers if step.is_filler is None else step.is_filler for step in group.steps]
