"""The report of a study, with its tables as CSV and its figures as PDF and SVG."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ar4e.errors import translate_file_errors
from ar4e.report import poster, results
from ar4e.report.comparisons import Comparison, compare_variants
from ar4e.report.figures import COLORS, make_picture, render_figure, use_style
from ar4e.report.page import Picture, Section, Table, write_page
from ar4e.report.results import SUCCESS, Cells, RunResult
from ar4e.report.study_figures import (
    FigureText,
    Series,
    plot_estimates,
    plot_learning_curves,
    plot_mean_solved_curves,
    plot_solved_curves,
)
from ar4e.runs.files import write_atomically
from ar4e.runs.studies import ReportOptions, Study

FIGURE_KINDS = ("curves", "solved", "iqm", "improvement")
MIN_SOLVED_CURVE_SEEDS = 5  # the table of runs shows fewer as clearly
MIN_MEAN_CURVE_TASKS = 3
MAX_ESTIMATE_ROWS = 40  # a figure shows the best variants, and the table has all

CURVES_NOTE = (
    "Recent training episodes at each step. A seed that stopped early stays at its last value. "
    "With 10 seeds or more the band is a 95% interval of the mean; with fewer it is their range."
)
SOLVED_NOTE = "A run that ended unsolved counts as censored at its last step."
CELLS_NOTE = (
    "Each run's evaluation counts once, so deviations and 95% intervals (low, high) are over "
    "seeds. The interval of the success rate allows for outcomes that no seed has shown. The "
    "interquartile mean (IQM) has an interval from 3 seeds, and the median steps to solved or to "
    "the first reward from 6. An interval of zero width is omitted. A run that ended before either "
    "event counts as censored."
)
AGGREGATES_NOTE = (
    "Normalized scores of the variants that have results on every task. The 95% stratified "
    "bootstrap intervals need 3 seeds. With fewer than 10 seeds they allow for outcomes that no "
    "run has shown. An interval of zero width is omitted."
)
NORMALIZATION_NOTE = (
    "The values that become scores of 0 and 1. For returns, they are the lowest and the highest "
    "mean return of any run in training or evaluation, unless score_ranges gives them."
)
IMPROVEMENT_NOTE = (
    "The probability that a run of the variant scores above a run of the baseline; 0.5 means no "
    "difference. The intervals are as for the aggregates."
)
POSTER_NOTE = (
    "Success in %. The poster's figures are after 20M steps, and its ± is the deviation over "
    "episodes."
)
RUNS_NOTE = "Low and high bound each evaluation's 95% interval, which is over episodes."


def write_study_page(study: Study, directory: Path, **options: Any) -> Path:
    """Write a study's `report.html`, `tables/` and `figures/`, and return the page's path.

    Args:
        study: The manifest in `directory`.
        directory: The study's directory.
        options: Fields of `ReportOptions`, which replace those of the study for this report.
    """
    report_options = study.report_options.apply_changes(options, study.entries)
    runs = results.read_results(study.entries, directory)
    cells = results.group_by_cell(runs)
    measures = results.select_measures(cells, report_options.measure)
    comparison = compare_variants(cells, measures, report_options)
    tables = {
        "cells": results.build_cells_table(cells, measures),
        "runs": results.build_runs_table(runs),
        "curves": results.build_curves_table(runs),
        **comparison.tables,
    }
    if study.is_poster:
        tables["losses"] = results.build_loss_table(cells)
        tables["pretraining"] = results.build_pretraining_table(cells)
    with translate_file_errors("write in", directory):
        for name in ("tables", "figures"):
            (directory / name).mkdir(exist_ok=True)
        # Earlier figures may show runs that have left the study.
        for kind, extension in itertools.product(FIGURE_KINDS, ("pdf", "svg")):
            for path in (directory / "figures").glob(f"{kind}-[0-9]*.{extension}"):
                path.unlink()
    for name, table in tables.items():
        table.write_csv(directory / "tables" / f"{name}.csv")
    writer = _FigureWriter(directory / "figures", report_options)
    with use_style():
        writer.write_task_figures(cells, measures, study.is_poster)
        writer.write_comparison_figures(comparison)
    sections = _build_sections(runs, tables, writer.pictures, report_options.baseline)
    distinct_runs = {run.spec.directory_name: run for run in runs}.values()
    finished_count = sum(run.status == "finished" for run in distinct_runs)
    headlines = {
        "Runs finished": f"{finished_count} of {len(distinct_runs)}",
        "Failed": sum(run.status == "failed" for run in distinct_runs),
        "Steps": sum(run.summary.get("steps", 0) for run in distinct_runs),
        "Minutes": sum(run.summary.get("seconds", 0.0) for run in distinct_runs) / 60,
    }
    subtitle = "The tables are also in tables/ and the figures in figures/, beside this page."
    return write_page(directory, study.name, subtitle, headlines, sections)


def _build_sections(
    runs: list[RunResult],
    tables: dict[str, Table],
    pictures: Mapping[str, list[Picture]],
    baseline: str | None,
) -> list[Section]:
    def build_section(title: str, note: str, figure_kind: str = "", table: str = "") -> Section:
        section_pictures = pictures.get(figure_kind, [])
        return Section(title, note, section_pictures, tables.get(table), large_pictures=True)

    failures = [[run.spec.cell, run.spec.seed, run.failure] for run in runs if run.failure]
    return [
        Section("Failed runs", table=Table(["cell", "seed", "cause"], failures)),
        build_section("Learning curves", CURVES_NOTE, "curves"),
        build_section("Steps to solved", SOLVED_NOTE, "solved"),
        build_section("Results over seeds", CELLS_NOTE, table="cells"),
        build_section("Aggregates over tasks", AGGREGATES_NOTE, "iqm", "aggregates"),
        build_section("Normalization", NORMALIZATION_NOTE, table="normalization"),
        build_section(f"Improvement over {baseline}", IMPROVEMENT_NOTE, *["improvement"] * 2),
        build_section("The poster's loss combinations", POSTER_NOTE, table="losses"),
        build_section("The poster's pre-training, on sparse", POSTER_NOTE, table="pretraining"),
        build_section("Runs", RUNS_NOTE, table="runs"),
    ]


class _FigureWriter:
    """Draws a study's figures into a directory, and collects their pictures by kind."""

    def __init__(self, directory: Path, options: ReportOptions) -> None:
        self._directory, self._options = directory, options
        self._variant_indices: dict[str, int] = {}
        self.pictures: dict[str, list[Picture]] = defaultdict(list)

    def write_task_figures(self, cells: Cells, measures: dict[str, str], is_poster: bool) -> None:
        tasks: dict[str, dict[str, list[RunResult]]] = defaultdict(dict)
        for (variant, env), runs in cells.items():
            self._variant_indices.setdefault(variant, len(self._variant_indices))
            if any(measures[env] in run.curves for run in runs):
                tasks[env][variant] = runs
        for env, variants in tasks.items():
            for subtitle, names in _split_variants(list(variants), is_poster):
                group = {name: variants[name] for name in names}
                self._write_learning_curves(group, env, subtitle, measures[env])
                self._write_solved_curves(group, env, subtitle)
        self._write_mean_solved_curves(cells)

    def write_comparison_figures(self, comparison: Comparison) -> None:
        size, baseline = self._options.size, self._options.baseline
        if len(comparison.aggregates) > 1:
            iqms = {name: estimates["iqm"] for name, estimates in comparison.aggregates.items()}
            task_count = len(comparison.tables["normalization"].rows)
            title = f"Interquartile mean over {task_count} task{'s' * (task_count > 1)}"
            figure = plot_estimates(self._rank_series(iqms), title, "Normalized score", size)
            self._save_figure(figure, "iqm", title)
        if comparison.improvements and baseline is not None:
            title = f"Improvement over {self._options.labels.get(baseline, baseline)}"
            series = self._rank_series(comparison.improvements)
            figure = plot_estimates(series, title, "Probability", size, reference=0.5)
            self._save_figure(figure, "improvement", title)

    def _write_learning_curves(
        self, variants: dict[str, list[RunResult]], env: str, subtitle: str, measure: str
    ) -> None:
        options, is_success = self._options, measure == SUCCESS
        curves = {
            name: [run.curves[measure] for run in runs if measure in run.curves]
            for name, runs in variants.items()
        }
        title = f"{'Success' if is_success else 'Return'} on {{env}}"
        ylabel = "Success rate" if is_success else "Mean return"
        text = self._format_text(title, env, subtitle, _select_text(options.ylabel, ylabel))
        figure = plot_learning_curves(self._make_series(curves), text, is_success, options.size)
        self._save_figure(figure, "curves", text.title, env)

    def _write_solved_curves(
        self, variants: dict[str, list[RunResult]], env: str, subtitle: str
    ) -> None:
        if max(map(len, variants.values())) < MIN_SOLVED_CURVE_SEEDS:
            return
        curves = {
            name: (curve, len(runs))
            for name, runs in variants.items()
            if (curve := results.estimate_time_to_solved(runs))
        }
        if any(curve.fractions.any() for curve, _ in curves.values()):
            text = self._format_text("Seeds that solved {env}", env, subtitle, "Seeds solved")
            figure = plot_solved_curves(self._make_series(curves), text, self._options.size)
            self._save_figure(figure, "solved", text.title, env)

    def _write_mean_solved_curves(self, cells: Cells) -> None:
        """Show the variants that have results on every task with a success flag."""
        curves, envs = defaultdict(list), set()
        for (variant, env), runs in cells.items():
            if curve := results.estimate_time_to_solved(runs):
                curves[variant].append(curve)
                envs.add(env)
        complete = [name for name in curves if len(curves[name]) == len(envs)][: len(COLORS)]
        is_solved = any(curve.fractions.any() for name in complete for curve in curves[name])
        if is_solved and len(envs) >= MIN_MEAN_CURVE_TASKS:
            text = self._format_text("Seeds that solved {env}", "a task", "", "Seeds solved")
            series = self._make_series({name: curves[name] for name in complete})
            figure = plot_mean_solved_curves(series, text, self._options.size)
            self._save_figure(figure, "solved", text.title, "all tasks")

    def _format_text(self, default_title: str, env: str, subtitle: str, ylabel: str) -> FigureText:
        title = _select_text(self._options.title, default_title).replace("{env}", env)
        xlabel = _select_text(self._options.xlabel, "Steps")
        return FigureText(", ".join(filter(None, [title, subtitle])), xlabel, ylabel)

    def _make_series[Data](self, data: Mapping[str, Data]) -> list[Series[Data]]:
        """Label the variants. Each has one color in all figures if there are enough colors."""
        has_fixed_colors = len(self._variant_indices) <= len(COLORS)
        indices = map(self._variant_indices.__getitem__, data) if has_fixed_colors else None
        return [
            Series(self._options.labels.get(name, name), COLORS[index % len(COLORS)], item)
            for index, (name, item) in zip(indices or itertools.count(), data.items(), strict=False)
        ]

    def _rank_series(self, estimates: Mapping[str, Any]) -> list[Series[Any]]:
        series = sorted(self._make_series(estimates), key=lambda item: -item.data.value)
        return series[:MAX_ESTIMATE_ROWS]

    def _save_figure(self, figure: Figure, kind: str, description: str, env: str = "") -> None:
        name = f"{kind}-{len(self.pictures[kind]) + 1}-{re.sub(r'[^A-Za-z0-9]+', '-', env)[:40]}"
        name = name if env else name.rstrip("-")
        svg = render_figure(figure, "svg")
        figure.set_layout_engine(None)  # the layout is most of the cost, and stays valid
        write_atomically(self._directory / f"{name}.svg", svg)
        write_atomically(self._directory / f"{name}.pdf", render_figure(figure, "pdf"))
        self.pictures[kind].append(make_picture(description, svg))


def _select_text(text: str | None, default: str) -> str:
    return default if text is None else text


def _split_variants(variants: list[str], is_poster: bool) -> Iterator[tuple[str, list[str]]]:
    """Yield the subtitle and the variants of each figure, which has at most one for each color."""
    groups = poster.group_variants(variants) if is_poster else {"": variants}
    for subtitle, names in groups.items():
        for batch in itertools.batched(names, len(COLORS), strict=False):
            yield subtitle, list(batch)
