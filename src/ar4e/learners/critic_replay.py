"""What the extrinsic critic learns from: recent steps, and copies of the elite episodes."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ar4e.datasets import Demonstration
from ar4e.learners.base import LearnerContext
from ar4e.learners.return_statistics import EpisodeBatch, ReturnStatistics
from ar4e.networks.weights import select_prefix
from ar4e.replay_buffer import ReplayBuffer, select_rows
from ar4e.replay_sizes import MAX_EPISODE_ROWS
from ar4e.returns import accumulate_rewards, is_dense
from ar4e.rollout import HostSteps, Rollout
from ar4e.transitions import index_observations


@dataclass
class GoalEpisode:
    """An episode that terminated with a reward larger than the sum of its earlier rewards."""

    env_index: int
    time_indices: range  # of its rows in the buffer of recent steps
    episode_return: float


class CriticReplay:
    """Stores each rollout, and updates the return statistics from all workers' rollouts.

    A row holds an observation, the `reward` of its action, `ended` and `terminated`. A truncated
    episode has one more row, for its final observation, which is `ended` but not `terminated`.

    Args:
        context: The learner's.
        recent_buffer: The buffer that the embedding also samples from.
        elite_buffer: Holds the elite episodes in sequence, with a column `return` on the host.

    Attributes:
        stores_actions: Whether the recent steps have a column `action`, for self-imitation.
        has_dense_rewards: Whether the last rollout's rewards were dense, over all workers.
    """

    def __init__(
        self, context: LearnerContext, recent_buffer: ReplayBuffer, elite_buffer: ReplayBuffer
    ) -> None:
        self.context, self.recent_buffer, self.elite_buffer = context, recent_buffer, elite_buffer
        self.statistics, self.stores_actions = ReturnStatistics(context.agents), False
        self.has_dense_rewards = False
        # Of each environment's current episode.
        self._discounted_sums, self._returns, self._peak_values = np.zeros(
            (3, len(context.env_indices))
        )

    def add(self, rollout: Rollout) -> list[GoalEpisode]:
        """Store a rollout with its extrinsic rewards, and return its goal episodes to clone."""
        host, final_rows, transform_rewards = rollout.host, None, self.context.transform_rewards
        truncated = host.truncated & ~host.is_filler
        if rollout.final_observations:
            is_real = truncated[host.truncated]
            is_final = is_real[is_real]
            final_rows = {k: select_rows(x, is_real) for k, x in rollout.final_observations.items()}
            final_rows |= {
                "reward": torch.zeros(len(is_final)),
                "ended": is_final,
                "terminated": ~is_final,
            }
        columns = rollout.policy_observations | {
            "reward": transform_rewards(rollout.rewards),
            "ended": rollout.terminated | rollout.filler_mask,
            "terminated": rollout.terminated,
        }
        if self.stores_actions:
            columns["action"] = rollout.actions
        last_indices = self.recent_buffer.add(columns, truncated, final_rows)
        rewards = transform_rewards(host.rewards).numpy()
        returns = self._update_statistics(host, rewards)
        if not self.statistics.has_reward_variation:
            return []
        self._copy_elite_episodes(rollout, returns, last_indices)
        if not self.stores_actions:
            return []
        return self._list_goal_episodes(rollout, rewards, returns, last_indices.numpy())

    def add_demonstration(self, demonstration: Demonstration, rewards: Tensor) -> None:
        """Count a demonstration with its [L] extrinsic `rewards` as an explorer's episode."""
        no_ends = np.zeros((len(rewards), 1), bool)
        discount = self.context.settings.discount
        sums = accumulate_rewards(rewards.numpy()[:, None], no_ends, np.zeros(1), discount)
        episode_return = rewards.sum()
        batch = EpisodeBatch(episode_return.numpy()[None], np.abs(sums).max(0), np.ones(1, bool))
        self.statistics.update(0, _find_range(rewards.numpy()), _find_range(sums), batch)
        if self.context.communicator.rank > 0:
            return
        row_count = len(rewards) + (not demonstration.terminated)
        ended = torch.arange(row_count) == row_count - 1
        columns = index_observations(demonstration.observations, slice(row_count)) | {
            "reward": F.pad(rewards, (0, row_count - len(rewards))),
            "ended": ended,
            "terminated": ended & demonstration.terminated,
            "return": episode_return.expand(row_count),
        }
        self._add_elite_rows({name: column[:, None] for name, column in columns.items()})

    def find_elite_rows(self) -> Tensor:
        """Return the time indices in `elite_buffer` of the episodes that are still elite."""
        buffer = self.elite_buffer
        if not buffer.columns:
            return torch.zeros(0, dtype=torch.long)
        time_indices = buffer.list_time_indices()
        returns = buffer.get("return", time_indices, torch.zeros_like(time_indices))
        low, high = self.statistics.elite_range
        return time_indices[(returns >= low) & (returns <= high)]

    def state_dict(self) -> dict[str, Tensor]:
        """Return all but the recent steps, which a resumed run soon replaces."""
        state = {f"returns.{k}": torch.tensor(x) for k, x in self.statistics.state.items()}
        rows = self.elite_buffer.export_rows()
        return state | {self._elite_prefix + name: column for name, column in rows.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.statistics.load({k: x.numpy() for k, x in select_prefix(state, "returns.").items()})
        if columns := select_prefix(state, self._elite_prefix):
            self._add_elite_rows(columns)

    def move_to_device(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the columns on the device, except `return`, which the host reads."""
        return {k: x if k == "return" else x.to(self.context.device) for k, x in columns.items()}

    def _add_elite_rows(self, columns: dict[str, Tensor]) -> None:
        self.elite_buffer.add(self.move_to_device(columns))

    @property
    def _elite_prefix(self) -> str:
        return f"worker{self.context.communicator.rank}.elite."

    def _update_statistics(self, host: HostSteps, rewards: np.ndarray) -> np.ndarray:
        """Return each step's return so far, as [T, N]."""
        context, ended = self.context, host.ended.numpy()
        sums = accumulate_rewards(rewards, ended, self._discounted_sums, context.settings.discount)
        returns = accumulate_rewards(rewards, ended, self._returns, 1).astype(np.float32)
        peak_values = np.abs(sums)
        for t, not_done in enumerate(~ended):
            np.maximum(peak_values[t], self._peak_values, out=peak_values[t])
            self._peak_values = peak_values[t] * not_done

        # Workers may differ by one environment, so the tables are padded to one width.
        width = -(-context.agents // context.communicator.world_size)
        table = np.full((6, len(ended), width), np.nan)
        is_explorer = host.is_explorer.numpy()
        table[..., : ended.shape[1]] = rewards, sums, returns, peak_values, is_explorer, ended
        table[:, *host.is_filler.numpy().nonzero()] = np.nan
        gathered = context.communicator.all_gather(torch.from_numpy(table)).numpy()
        *per_step, all_returns, all_peaks, all_explorers, all_ended = np.concatenate(gathered, -1)
        self.has_dense_rewards = is_dense(per_step[0][~np.isnan(per_step[0])])
        is_end = all_ended == 1
        reward_range, value_range = map(_find_range, per_step)
        batch = EpisodeBatch(all_returns[is_end], all_peaks[is_end], all_explorers[is_end] == 1)
        self.statistics.update(len(ended), reward_range, value_range, batch)
        return returns

    def _list_goal_episodes(
        self, rollout: Rollout, rewards: np.ndarray, returns: np.ndarray, last_indices: np.ndarray
    ) -> list[GoalEpisode]:
        is_goal = rollout.host.terminated.numpy() & (rewards > returns - rewards)
        start_indices, goal_episodes = self.recent_buffer.start_index.tolist(), []
        for episode in rollout.completed_episodes:
            if is_goal[step := (episode.end_step - 1, episode.env_index)]:
                stop = int(last_indices[step]) + 1
                start = max(stop - min(episode.length, MAX_EPISODE_ROWS), start_indices[step[1]])
                rows = range(start, stop)
                goal_episodes.append(GoalEpisode(episode.env_index, rows, float(returns[step])))
        return goal_episodes

    def _copy_elite_episodes(
        self, rollout: Rollout, returns: np.ndarray, last_indices: Tensor
    ) -> None:
        threshold, recent = self.statistics.elite_range[0], self.recent_buffer
        episodes = [
            (episode.end_step - 1, episode.env_index, episode.length)
            for episode in rollout.completed_episodes
            if returns[episode.end_step - 1, episode.env_index] >= threshold
        ]
        if not episodes:
            return
        steps, env_indices, lengths = torch.tensor(episodes).T
        stops = last_indices[steps, env_indices] + 1
        row_counts = lengths + rollout.host.truncated[steps, env_indices]
        row_counts = row_counts.minimum(stops - recent.start_index[env_indices]).clamp(min=0)
        # For each row to copy, the episode that it belongs to.
        owners = torch.repeat_interleave(row_counts)[-self.elite_buffer.capacity :]
        row_numbers = torch.arange(-len(owners), 0) + row_counts.sum()
        time_indices = row_numbers + (stops - row_counts.cumsum(0))[owners]
        indices = time_indices[:, None], env_indices[owners, None]
        columns = recent.get_columns(
            [name for name in recent.columns if name != "action"], *indices
        )
        episode_returns = torch.from_numpy(returns)[steps, env_indices]
        self._add_elite_rows(columns | {"return": episode_returns[owners, None]})


def _find_range(values: np.ndarray) -> np.ndarray:
    """Return [min, max] of the values that are not NaN."""
    return np.array([np.nanmin(values, initial=np.inf), np.nanmax(values, initial=-np.inf)])
