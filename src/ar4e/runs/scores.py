"""The result of an evaluation, as a run's summary stores it, and its confidence intervals."""

from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Evaluation:
    """Statistics of a policy over evaluation episodes. Intervals are 95% ones, as [low, high].

    Attributes:
        episodes: The number of episodes.
        success_rate: None if the environment reports no success flag.
        success_interval: Wilson's interval for the success rate.
        mean_return: The mean sum of the environment's own rewards.
        return_interval: Student's interval for the mean return; None for one episode.
        mean_length: The mean number of steps.
        steps_trained: The checkpoint's step count.
        cells: The mean number of cells visited; None if the environment reports no position.
        revisit_share: The mean fraction of steps in a cell that was left earlier.
        still_share: The mean fraction of steps with almost no movement.
        deterministic: For sampled continuous actions, the evaluation of the mean action, which is
            the policy that an ONNX file contains.
    """

    episodes: int
    success_rate: float | None
    success_interval: list[float] | None
    mean_return: float
    return_interval: list[float] | None
    mean_length: float
    steps_trained: int
    cells: float | None = None
    revisit_share: float | None = None
    still_share: float | None = None
    deterministic: Evaluation | None = None

    def __post_init__(self) -> None:
        if isinstance(self.deterministic, dict):  # from the result of `as_dict`
            object.__setattr__(self, "deterministic", Evaluation(**self.deterministic))

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-compatible data."""
        return asdict(self)

    def __getitem__(self, name: str) -> Any:
        return self.as_dict()[name]

    def __str__(self) -> str:
        plural = "s" * (self.episodes != 1)
        text = f"Evaluation over {self.episodes:,} episode{plural}: {self._format_statistics()}."
        if self.deterministic:
            statistics = self.deterministic._format_statistics()
            text += f"\nWith deterministic actions, as exported to ONNX: {statistics}."
        return text

    def _format_statistics(self) -> str:
        text = ""
        if self.success_interval:
            low, high = self.success_interval
            text += f"success {self.success_rate:.1%} (95% interval {low:.1%} to {high:.1%}), "
        text += f"mean return {self.mean_return:.4g}"
        if self.return_interval and not self.success_interval:
            text += " (95% interval {:.4g} to {:.4g})".format(*self.return_interval)
        return f"{text}, mean length {self.mean_length:,.0f} steps"


def compute_mean_interval(samples: np.ndarray) -> np.ndarray:
    """Return Student's 95% interval for the mean over the first axis, as [low, high]."""
    from scipy.special import stdtrit  # `scipy.stats` takes a second to import

    count, mean = len(samples), samples.mean(0)
    margin = stdtrit(count - 1, 0.975) * samples.std(0, ddof=1) / count**0.5
    return np.array([mean - margin, mean + margin])


def compute_wilson_interval(successes: int, count: int) -> list[float]:
    """Return Wilson's 95% interval for a rate, which has a nonzero width at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    center = successes + z**2 / 2
    radius = z * (successes * (count - successes) / count + z**2 / 4) ** 0.5
    return np.clip(np.array([center - radius, center + radius]) / (count + z**2), 0, 1).tolist()
