"""A study's results, and their tables by run, by cell and beside the poster's."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ar4e.errors import Ar4eError, read_text
from ar4e.report import poster
from ar4e.report.figures import Curve, downsample_curve
from ar4e.report.page import Table
from ar4e.report.statistics import (
    Estimate,
    SolvedCurve,
    compute_bounded_mean_interval,
    estimate_iqm,
    estimate_solved_curve,
)
from ar4e.runs.files import read_json
from ar4e.runs.logs import read_metrics
from ar4e.runs.studies import RunSpec

SUCCESS, RETURN = "success_rate", "mean_return"  # the measures, by their column names
FIRST_REWARD = "first_reward_step"

_POSTER_COLUMNS = ["poster_%", "ours_%", "sd_over_seeds", "sd_over_episodes", "seeds", "most_steps"]


@dataclass
class RunResult:
    """What a report shows of one run. `curves` holds the training curve of each measure."""

    spec: RunSpec
    summary: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    commit: str | None = None
    failure: str | None = None

    @property
    def status(self) -> str:
        if self.failure:
            return "failed"
        return "finished" if self.summary.get("finished") else "unfinished"

    @property
    def evaluation(self) -> dict[str, Any]:
        return self.summary.get("evaluation") or {}


type Cells = dict[tuple[str, str], list[RunResult]]  # the finished runs, by variant and task


def read_results(runs: list[RunSpec], study_directory: Path) -> list[RunResult]:
    """Read the result of each run. A directory that variants share is read once."""
    results = {run.directory_name: run for run in runs}
    cache = {name: _read_result(run, study_directory) for name, run in results.items()}
    return [replace(cache[run.directory_name], spec=run) for run in runs]


def _read_result(run: RunSpec, study_directory: Path) -> RunResult:
    result, directory = RunResult(run), run.get_run_directory(study_directory)
    failure_path = run.get_failure_path(study_directory)
    try:
        result.summary = run.read_summary(study_directory)
        result.commit = (read_json(directory.metadata_path) or {}).get("versions", {}).get("commit")
        metrics = read_metrics(directory.path, ("step", "success_rate", "mean_return"))
        if not result.summary.get("finished") and failure_path.exists():
            result.failure = read_text(failure_path)
    except Ar4eError as error:
        result.failure = str(error)
        return result
    curves = {name: downsample_curve(metrics["step"], metrics[name]) for name in (SUCCESS, RETURN)}
    result.curves = {name: curve for name, curve in curves.items() if len(curve[0])}
    return result


def group_by_cell(results: list[RunResult]) -> Cells:
    """Return the finished runs of each variant and task."""
    cells: Cells = {(result.spec.variant, result.spec.env): [] for result in results}
    for result in results:
        if result.status == "finished":
            cells[result.spec.variant, result.spec.env].append(result)
    return cells


def select_measures(cells: Cells, requested_measure: str) -> dict[str, str]:
    """Return each task's measure: success if it is requested and reported, otherwise return."""
    measures = {env: RETURN for _, env in cells}
    for (_, env), results in cells.items():
        if requested_measure == "success" and any(map(_has_success, results)):
            measures[env] = SUCCESS
    return measures


def get_scores(results: list[RunResult], measure: str) -> np.ndarray:
    """Return the final evaluation of each run that has one."""
    scores = (result.evaluation.get(measure) for result in results)
    return np.array([score for score in scores if score is not None], float)


def compute_score_bounds(results: list[RunResult], measure: str) -> tuple[float, float]:
    """Return the range of a measure. That of returns is the range in training and evaluation."""
    if measure == SUCCESS:
        return 0.0, 1.0
    curves = [result.curves[measure][1] for result in results if measure in result.curves]
    values = np.concatenate([get_scores(results, measure), *curves])
    return float(values.min()), float(values.max())


def estimate_time_to_solved(results: list[RunResult], unit: str = "steps") -> SolvedCurve | None:
    """Return the time to solved in "steps" or "seconds"; None if the task has no success flag."""
    if not any(map(_has_success, results)):
        return None
    key = {"steps": "solved_at_step", "seconds": "solved_at_seconds"}[unit]
    return _estimate_event_time(results, key, unit)


def estimate_steps_to_first_reward(results: list[RunResult]) -> Estimate:
    """Return the median. It is unknown if any run has a format that did not record that step."""
    if not results or any(FIRST_REWARD not in result.summary for result in results):
        return Estimate()
    return _estimate_event_time(results, FIRST_REWARD, "steps").median


def _estimate_event_time(results: list[RunResult], key: str, unit: str) -> SolvedCurve:
    summaries = [result.summary for result in results]
    return estimate_solved_curve(
        [summary[key] for summary in summaries if summary.get(key) is not None],
        [summary[unit] for summary in summaries if summary.get(key) is None],
    )


def _has_success(result: RunResult) -> bool:
    return (
        SUCCESS in result.curves
        or result.evaluation.get(SUCCESS) is not None
        or result.summary.get("solved_at_step") is not None
    )


def build_runs_table(results: list[RunResult]) -> Table:
    """Return one row for each run."""
    columns = ["variant", "env", "seed", "steps", "solved_at_step", "success_rate", "episodes"]
    columns += ["minutes", "commit", "success_low", "success_high", "mean_return", "status"]
    columns += [FIRST_REWARD]
    rows = []
    for result in results:
        spec, summary, evaluation = result.spec, result.summary, result.evaluation
        rows.append([
            spec.variant, spec.env, spec.seed, summary.get("steps"),
            summary.get("solved_at_step"), evaluation.get(SUCCESS), evaluation.get("episodes"),
            summary["seconds"] / 60 if summary else None, result.commit,
            *(evaluation.get("success_interval") or (None, None)), evaluation.get(RETURN),
            result.status, summary.get(FIRST_REWARD),
        ])  # fmt: skip
    return Table(columns, rows)


def build_cells_table(cells: Cells, measures: dict[str, str]) -> Table:
    """Return one row for each variant and task, with estimates over seeds."""
    columns = ["variant", "env", "seeds", "solved", "median_steps_to_solved"]
    columns += ["median_minutes_to_solved", "success_rate", "success_sd_over_seeds"]
    columns += ["success_low", "success_high", "mean_return", "return_sd_over_seeds"]
    columns += ["steps_to_solved_low", "steps_to_solved_high"]
    columns += ["measure", "iqm", "iqm_low", "iqm_high"]
    columns += ["median_steps_to_first_reward", "first_reward_low", "first_reward_high"]
    rows = []
    for (variant, env), results in cells.items():
        rates, scores = get_scores(results, SUCCESS), get_scores(results, measures[env])
        iqm = Estimate()
        if len(scores):
            iqm = estimate_iqm(scores, compute_score_bounds(results, measures[env]))
        interval = [None, None]
        if len(rates) > 1:
            interval = compute_bounded_mean_interval(rates, (0, 1)).clip(0, 1).tolist()
        step_curve = estimate_time_to_solved(results)
        second_curve = estimate_time_to_solved(results, "seconds")
        steps = [x and round(x) for x in (step_curve.median if step_curve else Estimate())]
        seconds = second_curve.median.value if second_curve else None
        solved_count = sum(result.summary.get("solved_at_step") is not None for result in results)
        rows.append([
            variant, env, len(results), solved_count if step_curve else None, steps[0],
            seconds and seconds / 60, *_compute_mean_and_deviation(rates), *interval,
            *_compute_mean_and_deviation(get_scores(results, RETURN)), *steps[1:],
            measures[env], *iqm, *(x and round(x) for x in estimate_steps_to_first_reward(results)),
        ])  # fmt: skip
    return Table(columns, rows)


def _compute_mean_and_deviation(values: np.ndarray) -> list[float | None]:
    mean = float(values.mean()) if len(values) else None
    return [mean, float(values.std(ddof=1)) if len(values) > 1 else None]


def build_curves_table(results: list[RunResult]) -> Table:
    """Return one row for each point of each run's training curves."""
    rows = [
        [result.spec.variant, result.spec.env, result.spec.seed, measure, int(step), value]
        for result in results
        for measure, (steps, values) in result.curves.items()
        for step, value in zip(steps.tolist(), values.tolist(), strict=True)
    ]
    return Table(["variant", "env", "seed", "measure", "step", "value"], rows)


def build_loss_table(cells: Cells) -> Table:
    """Return the poster's table of loss combinations beside this study's results."""
    rows = [
        [forward, inverse, maze, *_compare_with_poster(rate, cells.get((variant, maze), []))]
        for variant, (forward, inverse, rates) in poster.LOSS_TABLE.items()
        for maze, rate in zip(poster.MAZES, rates, strict=True)
    ]
    return Table(["forward", "inverse", "env", *_POSTER_COLUMNS], rows)


def build_pretraining_table(cells: Cells) -> Table:
    """Return the poster's table of pre-training beside this study's results."""
    snapshots = {result.spec.snapshot for results in cells.values() for result in results}
    rows = []
    for steps in sorted({*poster.PRETRAINING, *snapshots}):
        results = cells.get((poster.get_fine_tuned_variant(steps), "sparse"), [])
        rows.append([steps, *_compare_with_poster(poster.PRETRAINING.get(steps), results)])
    return Table(["pretraining_steps", *_POSTER_COLUMNS], rows)


def _compare_with_poster(published_percent: float | None, results: list[RunResult]) -> list[Any]:
    rates = get_scores(results, SUCCESS)
    mean, seed_deviation = _compute_mean_and_deviation(100 * rates)
    episode_deviation = None if mean is None else (mean * (100 - mean)) ** 0.5
    max_steps = max((result.summary["steps"] for result in results), default=None)
    published = published_percent and f"{published_percent:g}"
    return [published, mean, seed_deviation, episode_deviation, len(rates), max_steps]
