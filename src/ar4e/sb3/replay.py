"""Putting the right bonus into the samples of an off-policy algorithm's replay buffer.

The buffer's `rewards` hold the task's reward plus the bonus at collection. A lifelong bonus is
replaced by its current value in each sample. An episodic bonus depends on the episode's earlier
steps, so it retains its stored value. HER's relabeled samples get the bonus of their transition.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from ar4e.errors import Ar4eError
from ar4e.sb3.reward_env import RewardEnv


def attach_replay_buffer(buffer: ReplayBuffer, reward_env: RewardEnv) -> None:
    """Make the samples of `buffer` follow the bonus of `reward_env`.

    The algorithm has already built or loaded the buffer, and its class may be the user's own. So
    the instance is moved to a subclass of that class, and it is pickled as the original class.
    """
    if getattr(buffer, "reward_env", None) is reward_env:
        return
    original_class = getattr(buffer, "original_class", type(buffer))
    attributes = {"reward_env": reward_env, "original_class": original_class}
    buffer.__class__ = type(original_class.__name__, (_BonusBuffer, original_class), attributes)
    vars(buffer).setdefault("intrinsic_rewards", np.zeros_like(buffer.rewards))


class _BonusBuffer(ReplayBuffer):
    """Precedes the buffer's original class in the method resolution order."""

    reward_env: RewardEnv
    original_class: type[ReplayBuffer]
    intrinsic_rewards: np.ndarray  # [rows, N], the part of `rewards` that is the bonus
    _has_checked_layout = False

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (self.original_class,), self.__getstate__()

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict]
    ) -> None:
        row = self.pos
        super().add(obs, next_obs, action, reward, done, infos)
        self.intrinsic_rewards[row] = [info.get("intrinsic_reward", 0) for info in infos]
        if not infos or "intrinsic_reward" not in infos[0]:
            # The algorithm has another environment now. `VecCuriosity` attaches at each step.
            self.__class__ = self.original_class  # type: ignore[assignment]
            return
        is_lifelong = self.reward_env.online_bonus.is_lifelong
        if is_lifelong or isinstance(self, HerReplayBuffer):
            self._check_rewards(row, infos)
        if is_lifelong and not self._has_checked_layout and not np.all(done):
            self._check_layout(row, np.flatnonzero(np.logical_not(done)))
            type(self)._has_checked_layout = True

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        if not self.reward_env.online_bonus.is_lifelong:
            return super().sample(*args, **kwargs)
        stored_rewards = self.rewards

        def compute_rewards(rows: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
            indices = rows, env_indices
            task_rewards = stored_rewards[indices] - self.intrinsic_rewards[indices]
            return task_rewards + self._compute_bonus(rows, env_indices)

        # A buffer draws its indices privately, and reveals them only by indexing its arrays.
        lazy_rewards = _LazyArray(stored_rewards.shape, compute_rewards)
        self.rewards = lazy_rewards  # type: ignore[assignment]
        try:
            samples = super().sample(*args, **kwargs)
        finally:
            self.rewards = stored_rewards
        if not lazy_rewards.was_indexed:
            raise Ar4eError(
                f"replay_buffer_class={self.original_class.__name__} does not sample from its "
                "`rewards` array, so a lifelong bonus cannot be recomputed; use bonus='episodic'"
            )
        return samples

    def _get_virtual_samples(
        self, batch_indices: np.ndarray, env_indices: np.ndarray, env: VecNormalize | None = None
    ) -> Any:
        """Add the bonus to HER's relabeled samples, whose rewards come from `compute_reward`."""
        samples = super()._get_virtual_samples(batch_indices, env_indices, env)  # type: ignore[misc]
        rewards = samples.rewards.cpu().numpy()
        rewards = env.unnormalize_reward(rewards) if env else rewards
        rewards = rewards + self._compute_bonus(batch_indices, env_indices)[:, None]
        return samples._replace(rewards=self.to_torch(self._normalize_reward(rewards, env)))

    def _compute_bonus(self, rows: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        online_bonus = self.reward_env.online_bonus
        if not online_bonus.is_lifelong:
            return self.intrinsic_rewards[rows, env_indices]
        bonus = np.zeros(rows.shape, np.float32)
        # An n-step sample may index rows that were never written.
        is_valid = (self.dones[rows, env_indices] == 0) & (rows < self.size())
        if is_valid.any():
            rows, env_indices = rows[is_valid], env_indices[is_valid]
            preprocess = online_bonus.bonus.preprocess
            step = online_bonus.make_step(
                preprocess(self._read_observations(self.observations, rows, env_indices)),
                self._read_actions(rows, env_indices),
                preprocess(self._read_next_observations(rows, env_indices)),
                np.zeros(len(rows), bool),
            )
            bonus[is_valid] = online_bonus.recompute_rewards(step)
        return bonus

    def _read_actions(self, rows: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        actions, space = self.actions[rows, env_indices], self.action_space
        if isinstance(space, spaces.Box):  # stored with their bounds at ±1
            return space.low.ravel() + (actions + 1) / 2 * (space.high - space.low).ravel()
        return actions

    def _read_next_observations(self, rows: np.ndarray, env_indices: np.ndarray) -> Any:
        if self.optimize_memory_usage:
            rows = (rows + 1) % self.buffer_size
            return self._read_observations(self.observations, rows, env_indices)
        return self._read_observations(self.next_observations, rows, env_indices)

    def _read_observations(self, stored: Any, rows: np.ndarray, env_indices: np.ndarray) -> Any:
        space: Any = self.reward_env.observation_space
        if isinstance(stored, dict):
            return {k: _restore_layout(stored[k][rows, env_indices], space[k]) for k in space}
        return _restore_layout(stored[rows, env_indices], space)

    def _check_rewards(self, row: int, infos: list[dict]) -> None:
        expected = self.intrinsic_rewards[row] + [info["task_reward"] for info in infos]
        if (abs(self.rewards[row] - expected) > 1e-5 * (1 + abs(expected))).any():
            raise _make_order_error("rewards")

    def _check_layout(self, row: int, env_indices: np.ndarray) -> None:
        """Check that the stored step is the one that the bonus received."""
        if self.action_space != self.reward_env.action_space:
            raise _make_order_error("actions")
        expected = self.reward_env.observations
        try:
            stored = self._read_next_observations(np.full_like(env_indices, row), env_indices)
            keys = expected if isinstance(expected, dict) else ()
            pairs = [(stored[key], expected[key]) for key in keys] or [(stored, expected)]
        except (IndexError, KeyError, TypeError) as error:  # a Dict was flattened, or the reverse
            raise _make_order_error("observations") from error
        if not all(np.array_equal(x, y[env_indices].astype(x.dtype)) for x, y in pairs):
            raise _make_order_error("observations")


class _LazyArray:
    """A [rows, N] array that computes only the elements that are indexed."""

    def __init__(
        self, shape: tuple[int, ...], compute: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> None:
        self._indices = np.broadcast_arrays(*np.indices(shape, sparse=True))
        self._compute, self.was_indexed = compute, False

    def __getitem__(self, key: Any) -> np.ndarray:
        self.was_indexed = True
        return self._compute(*(np.asarray(indices[key]) for indices in self._indices))


def _restore_layout(batch: np.ndarray, space: spaces.Space) -> np.ndarray:
    """Undo the buffer's extra axis of a `Discrete`, and the algorithm's `VecTransposeImage`."""
    if isinstance(space, spaces.Discrete):
        return batch[:, 0]
    return np.moveaxis(batch, 1, -1) if batch.shape[1:] != space.shape else batch


def _make_order_error(changed: str) -> Ar4eError:
    return Ar4eError(
        f"a wrapper outside VecCuriosity or VecNormalize changes the {changed}, so the bonus of "
        "the replay buffer's samples cannot be computed; move that wrapper inside them"
    )
