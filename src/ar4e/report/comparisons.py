"""Comparing a study's variants over all of its tasks."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ar4e.report.page import Table
from ar4e.report.results import RETURN, Cells, RunResult, compute_score_bounds, get_scores
from ar4e.report.statistics import (
    AGGREGATES,
    Estimate,
    estimate_aggregates,
    estimate_improvement_probability,
)
from ar4e.runs.studies import ReportOptions

ALL_TASKS = "(all)"

type Scores = dict[str, dict[str, np.ndarray]]  # [seeds], by variant and then by task


@dataclass(frozen=True)
class Comparison:
    """The estimates that compare variants.

    Attributes:
        aggregates: Each of `AGGREGATES` of the normalized scores, for every variant that has
            scores on all tasks.
        improvements: The probability of improvement over the baseline, for every other variant
            that shares a task with it, averaged over the shared tasks.
        tables: The same as tables, with the normalization and the probabilities by task.
    """

    aggregates: dict[str, dict[str, Estimate]]
    improvements: dict[str, Estimate]
    tables: dict[str, Table]


def compare_variants(cells: Cells, measures: dict[str, str], options: ReportOptions) -> Comparison:
    """Compare the final evaluations of the variants, by the measure of each task."""
    scores: Scores = defaultdict(dict)
    for (variant, env), results in cells.items():
        if len(values := get_scores(results, measures[env])):
            scores[variant][env] = values
    ranges = _compute_score_ranges(cells, measures, options.score_ranges)
    aggregates = {
        variant: estimate_aggregates([_normalize_scores(tasks[env], *ranges[env]) for env in tasks])
        for variant, tasks in scores.items()
        if len(tasks) == len(ranges)
    }
    improvements, improvement_table = _compare_with_baseline(scores, options.baseline)
    aggregate_columns = [f"{name}{end}" for name in AGGREGATES for end in ("", "_low", "_high")]
    aggregate_rows = [
        [variant, len(ranges), sum(map(len, scores[variant].values()))]
        + [number for estimate in estimates.values() for number in estimate]
        for variant, estimates in aggregates.items()
    ]
    tables = {
        "aggregates": Table(["variant", "tasks", "runs", *aggregate_columns], aggregate_rows),
        "normalization": Table(
            ["env", "measure", "score_0", "score_1"],
            [[env, measures[env], *limits] for env, limits in ranges.items()],
        ),
        "improvement": improvement_table,
    }
    return Comparison(aggregates, improvements, tables)


def _compute_score_ranges(
    cells: Cells, measures: dict[str, str], given_ranges: dict[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """Return the values that normalize to 0 and 1, for each task that has an evaluation.

    The range of returns includes the training curves, whose start stands for a random policy.
    """
    tasks: dict[str, list[RunResult]] = defaultdict(list)
    for (_, env), results in cells.items():
        tasks[env] += results
    ranges = {}
    for env, results in tasks.items():
        if len(get_scores(results, measures[env])):
            given_range = given_ranges.get(env) if measures[env] == RETURN else None
            ranges[env] = given_range or compute_score_bounds(results, measures[env])
    return ranges


def _normalize_scores(scores: np.ndarray, low: float, high: float) -> np.ndarray:
    return (scores - low) / (high - low or 1)


def _compare_with_baseline(
    scores: Scores, baseline: str | None
) -> tuple[dict[str, Estimate], Table]:
    baseline_scores = scores.get(baseline, {}) if baseline is not None else {}
    improvements, rows = {}, []
    for variant, tasks in scores.items():
        envs = [env for env in tasks if env in baseline_scores]
        if variant == baseline or not envs:
            continue
        groups = {env: [env] for env in envs} | ({ALL_TASKS: envs} if len(envs) > 1 else {})
        for name, group in groups.items():  # the last group holds all shared tasks
            improvements[variant] = estimate_improvement_probability(
                [tasks[env] for env in group], [baseline_scores[env] for env in group]
            )
            rows.append([variant, baseline, name, len(group), *improvements[variant]])
    columns = ["variant", "baseline", "env", "tasks"]
    return improvements, Table(
        [*columns, "probability", "probability_low", "probability_high"], rows
    )
