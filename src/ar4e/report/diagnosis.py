"""Rules that recognize a stuck run from its logs, each with advice."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ar4e.report.page import Finding, format_count
from ar4e.spaces import ContinuousActionSpec, DiscreteActionSpec

MIN_STEPS = 20_000  # a shorter run gets no diagnosis
# The steps that each learner is given to find a reward, and again to make use of it.
LEARNING_STEPS = {"a3c": 2_000_000}
DEFAULT_LEARNING_STEPS = 100_000
LEARNED_SUCCESS_RATE = 0.5
MIN_EPISODES = 10  # on each side of a comparison
BASELINE_EPISODES = 100
MIN_Z_SCORE = 3.0
MIN_COVERAGE_GROWTH = 1.05
COLLAPSED_ENTROPY_FRACTION = 0.05  # of a uniform policy's entropy
COLLAPSED_ACTION_STD = 0.05  # with the action bounds at ±1
COLLAPSED_FEATURE_SPREAD = 0.01
RECENT_ROW_COUNT = 3

type Columns = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class RunHistory:
    """What the rules read.

    Attributes:
        settings: The contents of `config.toml`.
        metrics: The columns of `metrics.csv`.
        get_episodes: Returns the columns of `episodes.csv`, which can be slow to read.
        first_reward_step: None if there has been no positive reward and no success.
        actions: The action space; None if the run has no readable checkpoint.
    """

    settings: Mapping[str, Any]
    metrics: Columns
    get_episodes: Callable[[], Columns]
    first_reward_step: int | None
    actions: DiscreteActionSpec | ContinuousActionSpec | None

    @property
    def step_count(self) -> int:
        return int(self.metrics["step"].max(initial=0))

    @property
    def learning_steps(self) -> int:
        return LEARNING_STEPS.get(self.settings.get("learner", ""), DEFAULT_LEARNING_STEPS)

    def compute_recent_mean(self, name: str) -> float:
        """Average a metric's last values. NaN, for which comparisons are false, if it has none."""
        values = self.metrics.get(name, np.empty(0))
        values = values[np.isfinite(values)][-RECENT_ROW_COUNT:]
        return float(values.mean()) if len(values) else math.nan

    def split_episodes(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return an episode column's finite values in the middle and the last third of the run."""
        episodes = self.get_episodes()
        values, fractions = episodes[name], episodes["step"] / self.step_count
        is_finite, is_last = np.isfinite(values), fractions > 2 / 3
        return values[is_finite & ~is_last & (fractions > 1 / 3)], values[is_finite & is_last]


def diagnose_run(history: RunHistory) -> list[Finding]:
    """Return the signs that a run is stuck; none if it is learning, has learned or is too short."""
    if history.step_count < MIN_STEPS:
        return []
    rules = [_check_features]
    if not _is_learning(history):
        rules = [_check_first_reward, _check_reward_use, _check_coverage, _check_entropy, *rules]
    return [finding for rule in rules if (finding := rule(history))]


def _is_learning(history: RunHistory) -> bool:
    success_rate = history.compute_recent_mean("success_rate")
    if success_rate >= LEARNED_SUCCESS_RATE:
        return True
    middle, last = history.split_episodes("return")
    if _is_greater(last, middle):
        return True
    if not math.isnan(success_rate):
        return _is_greater(*reversed(history.split_episodes("success")))
    # Without a success flag, a plateau is good if it is above the start or near the best return.
    returns = history.get_episodes()["return"]
    if not len(last) or returns.min() == returns.max():
        return history.first_reward_step is not None
    baseline = returns[: min(BASELINE_EPISODES, len(returns) // 3)]
    return _is_greater(last, baseline) or last.mean() >= (returns.min() + returns.max()) / 2


def _is_greater(sample: np.ndarray, reference: np.ndarray) -> bool:
    """Return whether the mean of `sample` is larger by `MIN_Z_SCORE` standard errors."""
    if min(len(sample), len(reference)) < MIN_EPISODES:
        return False
    variance = sum(values.var(ddof=1) / len(values) for values in (sample, reference))
    difference = sample.mean() - reference.mean()
    rounding_error = 1e-9 * abs(reference.mean())
    return bool(difference > MIN_Z_SCORE * math.sqrt(variance) + rounding_error)


def _check_first_reward(history: RunHistory) -> Finding | None:
    if history.first_reward_step is not None or history.settings.get("no_task_reward"):
        return None
    has_bonus = history.settings.get("bonus") != "none" and history.settings.get("bonus_scale") != 0
    advice = (
        "A sparse task can take several times as long, so continue while the agent reaches new "
        "areas. Otherwise check that the goal is reachable within the time limit and pays a "
        "reward, or give the run a few recorded episodes with --demonstrations."
        if has_bonus
        else "This run has no exploration bonus, so train with the default --bonus episodic."
    )
    evidence = (
        f"There was no positive reward or success in {history.step_count:,} steps, and the return "
        "is not rising."
    )
    coverage = _compute_coverage_means(history)
    if is_exploring := bool(coverage and coverage[1] > MIN_COVERAGE_GROWTH * coverage[0]):
        evidence += " Coverage is still growing."
    is_stuck = history.step_count >= history.learning_steps and not is_exploring
    return Finding("No reward yet", evidence, advice, is_stuck)


def _check_reward_use(history: RunHistory) -> Finding | None:
    first_step, settings = history.first_reward_step, history.settings
    if first_step is None or settings.get("no_task_reward"):
        return None
    if history.step_count - first_step < max(history.learning_steps, first_step):
        return None
    if min(map(len, history.split_episodes("return"))) < MIN_EPISODES:
        return None
    success_rate = history.compute_recent_mean("success_rate")
    evidence = (
        f"The first reward came at step {first_step:,}, but "
        f"{format_count(history.step_count - first_step)} steps later the return is not rising"
    )
    evidence += "." if math.isnan(success_rate) else f" and success is {success_rate:.0%}."
    weighting = "raise --task-share" if settings.get("task_critic") else "lower --bonus-scale"
    advice = (
        "If one observation does not determine the right action, use --frame-stack or --recurrent. "
        f"If the agent prefers exploring to the reward, {weighting}. If the reward is reached only "
        "rarely, add --demonstrations."
    )
    return Finding("Reward found but not learned", evidence, advice)


def _compute_coverage_means(history: RunHistory) -> tuple[float, float] | None:
    """Return the cells per episode in the middle and the last third, given enough episodes."""
    middle, last = history.split_episodes("cells")
    return (middle.mean(), last.mean()) if min(len(middle), len(last)) >= MIN_EPISODES else None


def _check_coverage(history: RunHistory) -> Finding | None:
    coverage = _compute_coverage_means(history)
    if coverage is None or history.step_count < history.learning_steps:
        return None
    middle, last = coverage
    # Coverage is expected to fall once the agent turns to the goal.
    if last > MIN_COVERAGE_GROWTH * middle or (history.get_episodes()["success"] == 1).any():
        return None
    return Finding(
        "Coverage is not growing",
        f"An episode visited {middle:.3g} cells in the middle third of the run, and {last:.3g} in "
        "the last third.",
        "Look at the late heat map for where the agent stops. If episodes end before it can go "
        "further, raise the time limit. If it stays near one location, try another --bonus, or a "
        "larger --noise-steps for longer moves in one direction.",
    )


def _check_entropy(history: RunHistory) -> Finding | None:
    entropy, actions = history.compute_recent_mean("entropy"), history.actions
    if isinstance(actions, DiscreteActionSpec):
        threshold = COLLAPSED_ENTROPY_FRACTION * sum(map(math.log, actions.counts))
    elif isinstance(actions, ContinuousActionSpec):
        threshold = len(actions.low) * math.log(COLLAPSED_ACTION_STD * math.sqrt(math.tau * math.e))
    if actions is None or not entropy < threshold:
        return None
    return Finding(
        "Entropy has collapsed",
        f"The policy's entropy is {entropy:.3g}, below {threshold:.3g}: it has almost stopped "
        "trying other actions, although it has not learned the task.",
        "Train again with a larger --entropy-weight or a smaller --learning-rate.",
    )


def _check_features(history: RunHistory) -> Finding | None:
    spread = history.compute_recent_mean("feature_spread")
    if not spread < COLLAPSED_FEATURE_SPREAD:
        return None
    return Finding(
        "Features have collapsed",
        f"The feature spread is {spread:.3g}: the bonus's encoder maps all observations to nearly "
        "one vector, so the bonus cannot tell new states from known ones.",
        "Leave the inverse loss enabled, lower --forward-weight, or use --bonus episodic.",
    )
