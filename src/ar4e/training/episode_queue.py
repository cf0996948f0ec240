"""Ordering episodes by their start, so that statistics do not favor the short ones.

The first episodes to end are the short ones, which are usually the successes. The order of the
starts does not depend on the outcomes, so consecutive starts are an unbiased sample.
"""

from array import array
from bisect import bisect_left

import numpy as np

from ar4e.episodes import Episode

# An episode loses its position once this many per environment have started after it. Such episodes
# are at most 1% of all, so no rate moves by more than that.
MAX_PENDING_PER_ENV = 100
# A prefix ends just before a long episode, which matters only if the prefix is very short.
MIN_PREFIX_SIZE, MAX_REQUIRED_PREFIX_SIZE = 8, 100

_RUNNING, _UNSCORED, _FAILED, _SUCCEEDED = range(4)


class EpisodeQueue:
    """The episodes from the oldest running one on, in the order of their starts.

    Args:
        num_envs: The number of environments over all workers.
        step: The run's step count, at which every environment starts an episode.
    """

    def __init__(self, num_envs: int, step: int) -> None:
        self._capacity = MAX_PENDING_PER_ENV * num_envs
        self._min_prefix_size = min(max(MIN_PREFIX_SIZE, 2 * num_envs), MAX_REQUIRED_PREFIX_SIZE)
        self._states = bytearray(num_envs)
        self._returns = array("d", [0]) * num_envs
        self._lengths = array("q", [0]) * num_envs
        self._end_steps = array("q", [0]) * num_envs
        self._popped_count = 0
        self._sequence_numbers = list(range(num_envs))  # of each environment's running episode
        self._start_steps = [step] * num_envs

    def __len__(self) -> int:
        return len(self._states)

    def add(self, episode: Episode, step: int) -> None:
        """Record that `episode` ended at the run's `step`, and that its successor started."""
        index = self._sequence_numbers[episode.env_index] - self._popped_count
        if index < 0:  # it has lost its position, and counts now instead
            index = self._append_running()
        if episode.is_scored:
            self._states[index] = _SUCCEEDED if episode.success else _FAILED
            self._returns[index], self._lengths[index] = episode.episode_return, episode.length
            self._end_steps[index] = step
        else:
            self._states[index] = _UNSCORED
        self._sequence_numbers[episode.env_index] = self._popped_count + self._append_running()
        self._start_steps[episode.env_index] = step

    def pop_prefix(self) -> tuple[list[bool], list[float], list[int]]:
        """Remove the episodes that started before the oldest running one.

        Returns:
            The successes, returns and lengths of the scored ones.
        """
        overflow = max(0, len(self) - self._capacity)
        size = self._states.index(_RUNNING, overflow)
        states = np.frombuffer(self._states[:size], np.uint8)
        is_scored = states >= _FAILED
        if not overflow and is_scored.sum() < self._min_prefix_size:
            return [], [], []
        returns, lengths = np.asarray(self._returns[:size]), np.asarray(self._lengths[:size])
        for column in (self._states, self._returns, self._lengths, self._end_steps):
            del column[:size]
        self._popped_count += size
        self._min_prefix_size = 0
        successes = states[is_scored] == _SUCCEEDED
        return successes.tolist(), returns[is_scored].tolist(), lengths[is_scored].tolist()

    def find_passing_step(self, earlier: list[bool], window: int, required: int) -> int | None:
        """Find when `window` consecutive starts first had `required` successes.

        Running episodes count as failures, so the result never depends on their outcomes.

        Args:
            earlier: The successes of the episodes that precede the queue.
            window: The number of episodes in a window.
            required: The least number of successes; positive.

        Returns:
            The step at which the deciding episode ended (0 if `earlier` decides), or None.
        """
        earlier = earlier[-window:]
        if sum(earlier) + self._states.count(_SUCCEEDED) < required:
            return None
        states = np.frombuffer(self._states, np.uint8)
        is_counted = states != _UNSCORED
        successes = np.r_[np.array(earlier, bool), states[is_counted] == _SUCCEEDED]
        end_steps = np.r_[np.zeros(len(earlier), int), np.asarray(self._end_steps)[is_counted]]

        def has_passed(step: int) -> bool:
            totals = np.r_[np.zeros(window, int), (successes & (end_steps <= step)).cumsum()]
            return bool((totals[window:] - totals[:-window]).max() >= required)

        last_step = int(end_steps.max())
        if not has_passed(last_step):
            return None
        return bisect_left(range(last_step), True, key=has_passed)

    def compute_median_age(self, step: int) -> float:
        """Return the median length so far of the running episodes, at the run's `step`."""
        return (step - float(np.median(self._start_steps))) / len(self._start_steps)

    def _append_running(self) -> int:
        for column in (self._states, self._returns, self._lengths, self._end_steps):
            column.append(_RUNNING)
        return len(self._states) - 1
