"""The returns, lengths, success flags and positions of the episodes in progress."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ar4e.envs.description import SuccessRule
from ar4e.episodes import Episode
from ar4e.errors import Ar4eError, format_suggestion

_FLOAT32_MAX = float(np.finfo(np.float32).max)

# The `info` or the observations of all environments: one item for each environment, or one dict
# of batches, in which an optional mask "_KEY" says which environments have KEY.
type Source = Sequence[Any] | Mapping[str, Any]


class EpisodeTracker:
    """Accumulates episode statistics for N environments with array operations.

    In every method, `indices` is a sorted array of the K environments concerned, and `sources` are
    searched in order for the success flag or the position.

    Args:
        num_envs: N.
        success: Where the environments report success.
        position_key: Where they report their position, if they do.
        first_step_limits: For each environment, the step at which its first episode is truncated.
            An episode that has a finite one is not scored.
        max_episode_steps: The step at which any episode is truncated.
    """

    def __init__(
        self,
        num_envs: int,
        success: SuccessRule,
        position_key: str | None,
        first_step_limits: Sequence[float] | None = None,
        max_episode_steps: float = math.inf,
    ) -> None:
        self._success_rule, self._position_key = success, position_key
        self._first_step_limits = np.array(first_step_limits or [math.inf] * num_envs, float)
        self._max_episode_steps = max_episode_steps
        self._has_success = self._has_position = False
        self._positions = np.empty((num_envs, 0, 2), np.float32)
        self.reset()

    def reset(self) -> None:
        """Discard the episodes in progress, and apply `first_step_limits` to the next ones."""
        num_envs = len(self._first_step_limits)
        self._lengths, self._position_counts = np.zeros((2, num_envs), np.int64)
        self._returns = np.zeros(num_envs)
        self._successes = np.zeros(num_envs)  # positive for a success
        self._is_staggered = np.isfinite(self._first_step_limits)
        self._step_limits = np.minimum(self._first_step_limits, self._max_episode_steps)

    def record_rewards(self, indices: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Add one step with [K] rewards, and return [K] flags: whether it reached a step limit."""
        lengths, step_limits = self._lengths, self._step_limits
        if len(indices) == len(lengths):  # indexing would cost more than the arithmetic
            lengths += 1
            self._returns += rewards
        else:
            lengths[indices] += 1
            self._returns[indices] += rewards
            lengths, step_limits = lengths[indices], step_limits[indices]
        is_norm_finite = rewards.dot(rewards) <= _FLOAT32_MAX**2  # the fastest sufficient test
        if not (is_norm_finite or (is_finite := abs(rewards) <= _FLOAT32_MAX).all()):
            row = is_finite.argmin()
            raise Ar4eError(
                f"the environment's reward is {rewards[row]} at step {lengths[row]} of an episode"
            )
        return lengths >= step_limits

    def record_success(self, indices: np.ndarray, sources: Sequence[Source]) -> None:
        """Read the success flags of one step. Of several keys, the first in the rule prevails."""
        rule = self._success_rule
        for key in rule.keys:
            found_indices, values = _find_values(key, indices, sources)
            if not len(found_indices):
                continue
            try:
                flags = convert_to_scalars(f"the success flag {key!r}", values, len(values))
            except Ar4eError:
                if rule.is_required:
                    raise
                continue  # the environment uses this name for something else
            if rule.any_step:
                flags = np.fmax(flags, self._successes[found_indices])
            self._successes[found_indices], self._has_success = flags, True
            if len(found_indices) == len(indices):
                return
            indices = np.setdiff1d(indices, found_indices, assume_unique=True)

    def record_positions(self, indices: np.ndarray, sources: Sequence[Source]) -> None:
        """Append the positions of one step or reset to the paths."""
        if self._position_key is None:
            return
        indices, values = _find_values(self._position_key, indices, sources)
        if not len(indices):
            return
        counts, capacity = self._position_counts[indices], self._positions.shape[1]
        if counts.max() == capacity:
            self._positions = np.pad(self._positions, ((0, 0), (0, max(64, capacity)), (0, 0)))
        self._positions[indices, counts] = _convert_to_positions(self._position_key, values)
        self._position_counts[indices], self._has_position = counts + 1, True

    def finish_episodes(
        self, indices: np.ndarray, sources: Sequence[Source], discarded: Collection[int] = ()
    ) -> list[Episode]:
        """Return the ended episodes and start new ones. Those in `discarded` are not scored."""
        columns = self._lengths, self._returns, self._successes, self._position_counts
        rows = zip(*(column[indices].tolist() for column in columns), strict=True)
        episodes = [
            Episode(
                index,
                length,
                episode_return,
                success > 0 if self._has_success else None,
                self._positions[index, :count].copy() if count > 1 else None,
                is_scored=not (self._is_staggered[index] or index in discarded),
            )
            for index, (length, episode_return, success, count) in zip(
                indices.tolist(), rows, strict=True
            )
        ]
        for column in (*columns, self._is_staggered):
            column[indices] = 0
        self._step_limits[indices] = self._max_episode_steps
        if missing := self._get_missing_key():
            scored_indices = [episode.env_index for episode in episodes if episode.is_scored]
            if scored_indices:
                raise _make_missing_key_error(*missing, scored_indices[0], sources)
        return episodes

    def _get_missing_key(self) -> tuple[str, str] | None:
        """Return the setting and the value of a required key that has never been found."""
        if self._position_key is not None and not self._has_position:
            return "position_key", self._position_key
        if self._success_rule.is_required and not self._has_success:
            return "success_key", self._success_rule.keys[0]
        return None


def convert_to_numpy(values: Any) -> np.ndarray:
    """Return an array, a tensor on any device or a nested sequence as a NumPy array."""
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def convert_to_scalars(subject: str, values: Any, count: int, dtype: type = float) -> np.ndarray:
    """Copy `count` values, each a number or an array of one number, to a [count] array."""
    try:
        if isinstance(values, (tuple, list)) and len(values) == count:
            return np.fromiter(values, dtype, count)
        return convert_to_numpy(values).astype(dtype).reshape(count)
    except TypeError, ValueError:
        if not np.iterable(values) or len(list(values)) != count:
            raise Ar4eError(
                f"{subject} should have one value for each of {count} environments, but is "
                f"{values!r:.60}"
            ) from None
    scalars: np.ndarray = np.empty(count, dtype)
    for row, value in enumerate(values):  # some are arrays, or one is invalid
        try:
            scalars[row] = convert_to_numpy(value).item()
        except TypeError, ValueError:
            raise Ar4eError(f"{subject} should be one number, but is {value!r:.60}") from None
    return scalars


def _find_values(
    key: str, indices: np.ndarray, sources: Sequence[Source]
) -> tuple[np.ndarray, Any]:
    """Return the subset of `indices` that has `key` in the first such source, and its values."""
    for source in sources:
        if isinstance(source, list) or not isinstance(source, Mapping):
            if found := [index for index in indices.tolist() if key in source[index]]:
                subset = indices if len(found) == len(indices) else np.array(found)
                return subset, [source[index][key] for index in found]
        elif key in source and not isinstance(source[key], Mapping):
            mask = source.get(f"_{key}")
            subset = indices if mask is None else indices[convert_to_numpy(mask)[indices]]
            if len(subset):
                values = convert_to_numpy(source[key])[subset]
                return subset, values.tolist() if values.dtype == object else values
    return indices[:0], ()


def _convert_to_positions(key: str, values: Any) -> np.ndarray:
    """Return K positions of one to three coordinates as [K, 2]: (x, 0) or (x, y)."""
    try:
        positions = np.asarray(values, np.float32).reshape(len(values), -1)
    except TypeError, ValueError:
        positions = np.empty((len(values), 0), np.float32)
    is_finite = np.isfinite(positions).all(1)
    if not (1 <= positions.shape[1] <= 3 and is_finite.all()):
        raise Ar4eError(
            f"position_key={key!r} should give one to three finite coordinates, but gave "
            f"{values[is_finite.argmin()]!r:.60}"
        )
    return positions[:, :2] if positions.shape[1] > 1 else positions * [1, 0]


def _make_missing_key_error(
    setting: str, key: str, index: int, sources: Sequence[Source]
) -> Ar4eError:
    mappings = [source if isinstance(source, Mapping) else source[index] for source in sources]
    keys = [str(name) for mapping in mappings for name in mapping if str(name)[:1] != "_"]
    return Ar4eError(
        f"{setting}={key!r} was not in info or in the observation at any step of a complete "
        f"episode; the keys of its last step are {keys}{format_suggestion(key, keys)}"
    )
