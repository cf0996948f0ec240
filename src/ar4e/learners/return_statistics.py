"""What a run knows about its returns: their range, which episodes are elite, and any stall.

Only rewards are used, never a success flag. Order statistics replace minima and maxima, so that
one outlier does not define "elite" for the rest of the run.
"""

from dataclasses import dataclass

import numpy as np

EXTREME_COUNT = 8  # a return that this many episodes have reached is no outlier
OUTLIER_RATIO = 10.0  # a rarer one is an outlier if it is this many times further above `low`
OUTLIER_LIFETIME = 2048  # steps per agent for which an outlier is pursued, as it may be a goal
RETURN_WINDOW_SIZE = 32  # episodes; at least two for each agent
# Progress is judged on this fraction of all episodes. The mean of a short window is so noisy that
# its luckiest value would hide slow learning.
TREND_SHARE, MAX_TREND_SIZE = 1 / 3, 1024
MIN_IMPROVEMENT = 0.02  # of the range of returns
MIN_STALL_STEPS = 256  # per agent
FIRST_REWARD_TIMEOUT = 12_288  # steps per agent: long enough for most searches to end by themselves
STALL_RATIO = 0.5  # a stall must last this fraction of the steps before it


@dataclass
class EpisodeBatch:
    """The episodes of all workers that ended in one rollout, in order of their ends."""

    returns: np.ndarray
    peak_values: np.ndarray  # the largest magnitude of each episode's discounted reward sum
    is_explorer: np.ndarray


class ReturnStatistics:
    """Identical in every worker, because each is given all workers' episodes.

    Attributes:
        low: A low return that is no outlier.
        high: The best return that is no outlier, or an outlier that is still pursued.
        is_explorer_ahead: Whether an explorer has just played an elite episode, although none of
            the other recent episodes is elite.
    """

    def __init__(self, agents: int) -> None:
        self._window_size = max(RETURN_WINDOW_SIZE, 2 * agents)
        self.low = self.high = 0.0
        self.is_explorer_ahead = False
        self.state = {
            "step": np.zeros(()),  # per agent
            "reward_range": np.array([np.inf, -np.inf]),
            "value_range": np.zeros(2),  # of discounted reward sums; always includes 0
            "top_returns": np.zeros((0, 2)),  # (return, step) rows, best last
            "bottom_returns": np.zeros(0),
            "top_peak_values": np.zeros(0),
            "episode_count": np.zeros(()),  # explorer episodes are left out, here and below
            "recent_returns": np.zeros(0),  # as many as the trend is judged on
            "reference_returns": np.zeros(0),  # `recent_returns` at the last improvement
            "improvement_step": np.zeros(()),
        }

    @property
    def step(self) -> float:
        """The steps that each agent has taken."""
        return float(self.state["step"])

    @property
    def mean_return(self) -> float | None:
        """The mean of the recent returns, without outliers; None before any episode has ended."""
        recent = self._window_returns
        return float(recent.clip(self.low, self.high).mean()) if len(recent) else None

    @property
    def has_reward_variation(self) -> bool:
        """Whether any two rewards, or any two returns, have differed."""
        min_reward, max_reward = self.state["reward_range"]
        return bool(max_reward > min_reward or self.high > self.low)

    @property
    def has_single_rewards(self) -> bool:
        """Whether no reward has been negative, and no discounted sum has exceeded one reward."""
        return bool(self.state["reward_range"][0] >= 0 and not self._has_summed_rewards)

    @property
    def value_range(self) -> tuple[float, float]:
        """The bounds of any value: the observed range, without outliers."""
        limit = OUTLIER_RATIO * self.value_scale
        low, high = self.state["value_range"].clip(-limit, limit).tolist()
        return low, high

    @property
    def value_scale(self) -> float:
        """The magnitude of a large value that is no outlier."""
        peaks, (low, high) = self.state["top_peak_values"], self.state["value_range"]
        return float(peaks[0] if len(peaks) else max(-low, high) or 1)

    @property
    def elite_range(self) -> tuple[float, float]:
        """The returns of elite episodes: the upper half of the range."""
        return (self.low + self.high) / 2, self.high

    @property
    def elite_fraction(self) -> float:
        """The fraction of recent episodes that are elite; 0 while all returns are equal."""
        elite_count = (self._window_returns >= self.elite_range[0]).sum()
        return float(elite_count / self._window_size) if self.high > self.low else 0.0

    @property
    def stall_steps(self) -> float:
        """The steps per agent since an improvement of the mean return became overdue, or 0."""
        if not self.has_reward_variation:
            return max(0, self.step - FIRST_REWARD_TIMEOUT)
        improvement_step = float(self.state["improvement_step"])
        timeout = max(MIN_STALL_STEPS, STALL_RATIO * improvement_step)
        return max(0, self.step - improvement_step - timeout)

    @property
    def is_stalled(self) -> bool:
        """Whether the mean return has not improved for a long time."""
        return self.stall_steps > 0

    def update(
        self,
        step_count: int,
        reward_range: np.ndarray,
        value_range: np.ndarray,
        batch: EpisodeBatch,
    ) -> None:
        """Add one rollout of `step_count` steps per agent, with its [min, max] ranges."""
        state = self.state
        had_variation = self.has_reward_variation
        state["step"] = state["step"] + step_count
        for name, (low, high) in (("reward_range", reward_range), ("value_range", value_range)):
            state[name] = np.array([min(state[name][0], low), max(state[name][1], high)])
        steps = np.full_like(batch.returns, state["step"])
        top = np.concatenate([state["top_returns"], np.stack([batch.returns, steps], 1)])
        state["top_returns"] = top[top[:, 0].argsort(stable=True)][-EXTREME_COUNT:]
        bottom = np.concatenate([state["bottom_returns"], batch.returns])
        state["bottom_returns"] = np.sort(bottom)[:EXTREME_COUNT]
        peaks = np.concatenate([state["top_peak_values"], batch.peak_values])
        state["top_peak_values"] = np.sort(peaks[peaks > 0])[-EXTREME_COUNT:]
        self._add_recent_returns(batch.returns[~batch.is_explorer])
        self._update_return_range()
        low, high = self.elite_range
        is_elite = (batch.returns >= low) & (batch.returns <= high) & (self.high > self.low)
        has_elite_explorer = bool((is_elite & batch.is_explorer).any())
        self.is_explorer_ahead = has_elite_explorer and self.elite_fraction == 0
        if not had_variation or self.is_explorer_ahead or self._has_improved():
            state["improvement_step"] = state["step"]
            state["reference_returns"] = state["recent_returns"]

    def load(self, state: dict[str, np.ndarray]) -> None:
        """Restore the entries that `state` has."""
        self.state |= state
        self._update_return_range()

    @property
    def _window_returns(self) -> np.ndarray:
        return self.state["recent_returns"][-self._window_size :]

    @property
    def _has_summed_rewards(self) -> bool:
        """Whether a positive discounted sum has exceeded the largest reward."""
        return bool(self.state["value_range"][1] > max(0, self.state["reward_range"][1]))

    def _add_recent_returns(self, returns: np.ndarray) -> None:
        state = self.state
        state["episode_count"] = state["episode_count"] + len(returns)
        trend_size = min(MAX_TREND_SIZE, int(TREND_SHARE * state["episode_count"]))
        recent = np.concatenate([state["recent_returns"], returns])
        state["recent_returns"] = recent[-max(self._window_size, trend_size) :]

    def _update_return_range(self) -> None:
        bottom, (top, steps) = self.state["bottom_returns"], self.state["top_returns"].T
        if not len(top):
            return
        # With fewer than EXTREME_COUNT returns above the common one, the least of them is trusted.
        is_above = top > bottom[-1]
        trusted_index = is_above.argmax() if is_above.any() else -1
        trusted, low = top[trusted_index], _find_next_below(bottom, top[trusted_index])
        is_pursued = self.state["step"] - steps < OUTLIER_LIFETIME
        if not is_above.all():  # a lesser reward that was found later replaces an outlier
            is_pursued &= steps >= steps[trusted_index]
        self.high = float(top[(top - low <= OUTLIER_RATIO * (trusted - low)) | is_pursued].max())
        self.low = _find_next_below(bottom, self.high)

    def _has_improved(self) -> bool:
        recent, reference = self.state["recent_returns"], self.state["reference_returns"]
        if len(reference) < self._window_size:  # the first episodes to end are the short ones
            return bool(len(recent))
        # A policy can learn to avoid costs so slowly that it would stand still and never stall.
        was_settled = (reference[-self._window_size :] >= self.elite_range[0]).all()
        if was_settled and self.state["reward_range"][0] < 0 and not self._has_summed_rewards:
            return False
        means = [returns.clip(self.low, self.high).mean() for returns in (recent, reference)]
        return bool(means[0] - means[1] > MIN_IMPROVEMENT * (self.high - self.low))


def _find_next_below(values: np.ndarray, limit: float) -> float:
    return float(max(values[values < limit], default=limit))
