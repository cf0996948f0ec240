"""A run's counters and episode statistics, as a checkpoint stores them."""

import math
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

SOLVED_RATE = 0.95
RECENT_WINDOW = 100  # episodes in the logged means and in the score
STOP_BACKOFF = 0.05  # of the steps so far; doubles with each stop that an evaluation rejects


class Progress(BaseModel):
    """The lists hold the latest episodes in the order of their starts; see `EpisodeQueue`.

    Attributes:
        seconds: Training time, without start-up and evaluation.
        episodes: The number of scored episodes that have ended.
        has_success: Whether the environment has ever reported a success flag.
        stop_successes: The window of the early stop, which a rejected stop clears.
        reached_stop: The (`stop_success`, `stop_window`) that some window has reached.
        rejected_stop_count: How many early stops an evaluation has not confirmed.
        min_stop_step: No episode counts toward the early stop before this step.
        first_reward_step: The step of the first positive reward or success of any agent.
        best_score: The `compute_score` of the best checkpoint.
        last_path_step: The step of the last row of `paths.csv`.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    steps: int = 0
    seconds: float = 0.0
    episodes: int = 0
    discarded_episodes: int = 0
    has_success: bool = False
    successes: list[bool] = []
    returns: list[float] = []
    lengths: list[int] = []
    stop_successes: list[bool] = []
    reached_stop: tuple[float, int] | None = None
    rejected_stop_count: int = 0
    min_stop_step: int = 0
    solved_at_step: int | None = None
    solved_at_seconds: float | None = None
    first_reward_step: int | None = None
    best_score: tuple[float, ...] | None = None
    last_path_step: int = 0

    def extend_windows(
        self,
        successes: list[bool],
        returns: Sequence[float],
        lengths: Sequence[int],
        stop_window: int,
        solved_window: int,
    ) -> None:
        """Append episodes, given in the order of their starts, and drop the oldest."""
        self.successes = (self.successes + successes)[-solved_window:]
        self.returns = [*self.returns, *returns][-RECENT_WINDOW:]
        self.lengths = [*self.lengths, *lengths][-RECENT_WINDOW:]
        if self.steps >= self.min_stop_step:
            self.stop_successes = (self.stop_successes + successes)[-stop_window:]

    def has_reached(self, rate: float, window: int) -> bool:
        """Return whether `window` consecutive episodes have reached a positive success `rate`."""
        required_count = count_required_successes(rate, window)
        is_reached = sum(self.stop_successes[-window:]) >= required_count
        return required_count > 0 and (is_reached or self.reached_stop == (rate, window))

    def reject_stop(self) -> None:
        """Require a new window for the early stop.

        It starts later after each rejection, which bounds the number of evaluations if training
        and evaluation keep disagreeing.
        """
        backoff = min(1, STOP_BACKOFF * 2**self.rejected_stop_count)
        self.min_stop_step = round(self.steps * (1 + backoff))
        self.rejected_stop_count += 1
        self.stop_successes, self.reached_stop = [], None

    def compute_recent_metrics(self) -> dict[str, float]:
        """Return `success_rate`, `mean_return` and `mean_length`, each only if it is known."""
        series: dict[str, Sequence[float]] = {
            "success_rate": self.successes[-RECENT_WINDOW:] if self.has_success else [],
            "mean_return": self.returns,
            "mean_length": self.lengths,
        }
        return {name: sum(values) / len(values) for name, values in series.items() if values}

    def compute_score(self) -> tuple[float, ...]:
        """Return (successes, mean return), which ranks checkpoints; () until the window is full."""
        if len(self.returns) < RECENT_WINDOW:
            return ()
        return sum(self.successes[-RECENT_WINDOW:]), sum(self.returns) / RECENT_WINDOW


def count_required_successes(rate: float, window: int) -> int:
    """Return the least number of successes in `window` episodes that reaches `rate`."""
    return math.ceil(rate * window - 1e-9)
