"""Estimates over seeds and tasks, with 95% intervals that remain valid for few seeds.

The aggregates and the probability of improvement follow Agarwal et al. (2021), "Deep
Reinforcement Learning at the Edge of the Statistical Precipice". Random draws are seeded, so a
report is reproducible.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special, stats

TAIL_PROBABILITY = 0.025
RESAMPLE_COUNT = 5000
MIN_BOOTSTRAP_SEEDS = 3  # of each task
LARGE_SAMPLE_SIZE = 10
MIN_MEDIAN_SEEDS = 6  # the range of fewer seeds contains the median with probability below 95%
AGGREGATES = ("iqm", "mean", "median", "optimality_gap")

_TOLERANCE = 1e-9


class Estimate(NamedTuple):
    """A point estimate and its 95% interval. What the data cannot determine is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class SolvedCurve:
    """The Kaplan-Meier estimate of the fraction of seeds that have solved a task.

    Attributes:
        times: [K] increasing times at which a run was solved or censored.
        fractions: [K] the estimate from each time on.
        median: The median time to solved.
    """

    times: np.ndarray
    fractions: np.ndarray
    median: Estimate


def compute_iqm(*task_scores: np.ndarray) -> np.ndarray:
    """Return the interquartile mean over all runs of all tasks.

    With equal numbers of seeds this is `scipy.stats.trim_mean(scores, 0.25)`. Otherwise runs are
    weighted so that every task counts equally.

    Args:
        task_scores: For each task, [..., seeds].

    Returns:
        [...]
    """
    scores = np.concatenate(task_scores, axis=-1)
    seed_counts = np.array([task.shape[-1] for task in task_scores])
    if np.all(seed_counts == seed_counts[0]):
        return stats.trim_mean(scores, 0.25, axis=-1)
    order = scores.argsort(axis=-1)
    weights = np.repeat(1 / (len(seed_counts) * seed_counts), seed_counts)[order]
    trimmed_fraction = (scores.shape[-1] // 4) / scores.shape[-1]
    cumulative = weights.cumsum(axis=-1).clip(trimmed_fraction, 1 - trimmed_fraction)
    weights = np.diff(cumulative, axis=-1, prepend=trimmed_fraction)
    return np.average(np.take_along_axis(scores, order, axis=-1), axis=-1, weights=weights)


def estimate_iqm(scores: np.ndarray, bounds: tuple[float, float]) -> Estimate:
    """Return the interquartile mean of one task's [seeds] scores, which lie within `bounds`."""
    return _bootstrap(lambda sample: compute_iqm(sample)[None], [scores], bounds, len(scores))[0]


def estimate_aggregates(task_scores: Sequence[np.ndarray]) -> dict[str, Estimate]:
    """Return each of `AGGREGATES` over tasks, with stratified bootstrap intervals.

    The mean and the median are over the tasks' mean scores. The optimality gap is the mean
    shortfall from a score of 1.

    Args:
        task_scores: For each task, the [seeds] normalized scores.
    """

    def compute_aggregates(*samples: np.ndarray) -> np.ndarray:
        means = np.array([sample.mean(axis=-1) for sample in samples])
        gaps = np.array([1 - sample.clip(max=1).mean(axis=-1) for sample in samples])
        return np.array([compute_iqm(*samples), means.mean(0), np.median(means, 0), gaps.mean(0)])

    estimates = _bootstrap(compute_aggregates, task_scores, (0, 1), sum(map(len, task_scores)))
    return dict(zip(AGGREGATES, estimates, strict=True))


def estimate_improvement_probability(
    task_scores: Sequence[np.ndarray], baseline_scores: Sequence[np.ndarray]
) -> Estimate:
    """Return the probability that a run scores above a baseline run, averaged over tasks.

    A tie counts as one half. The interval resamples both variants independently.

    Args:
        task_scores: For each task, the variant's [seeds] scores.
        baseline_scores: For the same tasks, the baseline's.
    """
    task_count = len(task_scores)

    def compute_probability(*samples: np.ndarray) -> np.ndarray:
        pairs = zip(samples[:task_count], samples[task_count:], strict=True)
        return np.mean([_compute_rank_probability(*pair) for pair in pairs], axis=0)[None]

    run_count = min(sum(map(len, scores)) for scores in (task_scores, baseline_scores))
    strata = [*task_scores, *baseline_scores]
    return _bootstrap(compute_probability, strata, (-np.inf, np.inf), run_count)[0]


def compute_bounded_mean_interval(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """Return a 95% interval for the mean of values that lie within `bounds`.

    This is the interval of Learned-Miller and Thomas (2019, arXiv:1905.06208): each limit is a
    quantile of the mean under Dirichlet weights, with the corresponding bound as one further
    seed. It allows for outcomes that no seed has shown, so seeds that agree do not give it zero
    width. For values of 0 and 1 it equals the Clopper-Pearson interval.

    Args:
        values: [seeds, ...]
        bounds: The lowest and the highest possible value.

    Returns:
        [2, ...], the lower and the upper limit.
    """
    # The bound's weight is Beta(1, seeds). Its quantiles, in place of draws, reduce the noise.
    seed_count = len(values)
    bound_weights = 1 - ((np.arange(RESAMPLE_COUNT) + 0.5) / RESAMPLE_COUNT) ** (1 / seed_count)
    weights = np.random.default_rng(0).dirichlet(np.ones(seed_count), RESAMPLE_COUNT).T
    partial_means = np.sort(values, axis=0).T @ (weights * (1 - bound_weights))
    lower = np.quantile(partial_means + bounds[0] * bound_weights, TAIL_PROBABILITY, axis=-1)
    upper = np.quantile(partial_means + bounds[1] * bound_weights, 1 - TAIL_PROBABILITY, axis=-1)
    return np.array([lower, upper])


def average_solved_curves(curves: Sequence[SolvedCurve]) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and the mean fractions. Past its last time, a curve keeps its last value."""
    times = np.unique(np.concatenate([curve.times for curve in curves]))
    fractions = [np.r_[0, c.fractions][np.searchsorted(c.times, times, "right")] for c in curves]
    return times, np.mean(fractions, 0)


def estimate_solved_curve(solved_times: Sequence[float], end_times: Sequence[float]) -> SolvedCurve:
    """Estimate the distribution of the time to solved, with unsolved runs as right-censored.

    The median's interval is where the log-log Greenwood band of the curve contains one half.

    Args:
        solved_times: When each solved run was solved.
        end_times: When each unsolved run ended.
    """
    cdf = stats.ecdf(stats.CensoredData(uncensored=solved_times, right=end_times)).cdf
    times, fractions = cdf.quantiles, cdf.probabilities

    def find_first_time(condition: np.ndarray) -> float | None:
        return float(times[condition][0]) if condition.any() else None

    # Where the curve stays at exactly one half, the median is the middle of that range.
    start = find_first_time(fractions >= 0.5 - _TOLERANCE)
    end = find_first_time(fractions > 0.5 + _TOLERANCE)
    median = Estimate(None if start is None or end is None else (start + end) / 2)
    if len(solved_times) and len(solved_times) + len(end_times) >= MIN_MEDIAN_SEEDS:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            band = cdf.confidence_interval(1 - 2 * TAIL_PROBABILITY, method="log-log")
        # The band is undefined where the curve is 0 or 1.
        is_defined = (fractions > 0) & (fractions < 1)
        low = find_first_time(np.where(is_defined, band.high.probabilities, fractions) >= 0.5)
        high = find_first_time(np.where(is_defined, band.low.probabilities, fractions) >= 0.5)
        if low != high:
            median = Estimate(median.value, low, high)
    return SolvedCurve(times, fractions, median)


def _compute_rank_probability(scores: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return the Mann-Whitney U statistic over the last axis, divided by the number of pairs."""
    count = scores.shape[-1]
    ranks = stats.rankdata(np.concatenate([scores, baseline], axis=-1), axis=-1)
    return (ranks[..., :count].mean(axis=-1) - (count + 1) / 2) / baseline.shape[-1]


def _bootstrap(
    statistic: Callable[..., np.ndarray],
    strata: Sequence[np.ndarray],
    bounds: tuple[float, float],
    run_count: int,
) -> list[Estimate]:
    """Estimate a statistic of shape [K, ...], resampling each stratum separately.

    The plain percentile interval is too narrow for few seeds, so two corrections apply. With fewer
    than `LARGE_SAMPLE_SIZE` seeds per task, all may have missed a frequent outcome such as a
    failure, so each of `bounds` joins the resampling with the weight of one run. From that many
    runs in all, where one run weighs little, the level is expanded to match Student's t
    (Hesterberg 2014, arXiv:1411.5279).

    Args:
        statistic: A function of one [..., seeds] array for each stratum.
        strata: The [seeds] scores of each stratum.
        bounds: The lowest and the highest possible score.
        run_count: The number of runs of one variant in `strata`.

    Returns:
        The K estimates, without intervals for too few seeds or in place of one of zero width.
    """
    values = statistic(*strata).tolist()
    seed_count = min(map(len, strata))
    if seed_count < MIN_BOOTSTRAP_SEEDS:
        return [Estimate(value) for value in values]
    generator, tail_probability = np.random.default_rng(0), TAIL_PROBABILITY
    if run_count >= LARGE_SAMPLE_SIZE:
        t_quantile = special.stdtrit(run_count - run_count // seed_count, TAIL_PROBABILITY)
        tail_probability = special.ndtr(t_quantile * (seed_count / (seed_count - 1)) ** 0.5)

    def add_bounds(sample: np.ndarray) -> np.ndarray:
        if seed_count >= LARGE_SAMPLE_SIZE:
            return sample
        draws = generator.integers(run_count + 1, size=sample.shape)
        extremes = [sample.clip(max=bounds[0]), sample.clip(min=bounds[1])]
        return np.select([draws == 0, draws == 1], extremes, sample)

    interval = stats.bootstrap(
        strata,
        lambda *samples, axis: statistic(*map(add_bounds, samples)),
        n_resamples=RESAMPLE_COUNT,
        batch=1000,
        vectorized=True,
        confidence_level=1 - 2 * tail_probability,
        method="percentile",
        rng=generator,
    ).confidence_interval
    limits = zip(values, interval.low.tolist(), interval.high.tolist(), strict=True)
    return [
        Estimate(value) if np.isclose(low, high, _TOLERANCE, 0) else Estimate(value, low, high)
        for value, low, high in limits
    ]
