"""The figures of a study: learning curves, the fraction solved, and interval estimates."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from ar4e.report.figures import MAX_CURVE_POINTS, Curve, format_step_axes
from ar4e.report.statistics import (
    Estimate,
    SolvedCurve,
    average_solved_curves,
    compute_bounded_mean_interval,
)

MIN_INTERVAL_SEEDS = 10  # with fewer, a valid 95% band covers most of the axis
MAX_SEED_LINES = 12  # in one figure
DEFAULT_WIDTH = 5.6  # inches
CHARACTERS_PER_INCH = 13  # at the font size of the style

type Size = tuple[float, float] | None


@dataclass(frozen=True)
class Series[Data]:
    """One variant in a figure."""

    label: str
    color: str
    data: Data


@dataclass(frozen=True)
class FigureText:
    title: str
    xlabel: str
    ylabel: str


def plot_learning_curves(
    series: Sequence[Series[list[Curve]]], text: FigureText, is_fraction: bool, size: Size = None
) -> Figure:
    """Plot each variant's mean over seeds, with a band that the legend describes.

    The band is the mean's 95% interval if every variant has `MIN_INTERVAL_SEEDS` seeds, and
    otherwise the range of the seeds.

    Args:
        series: For each variant, the curve of each seed.
        text: The title and the axis labels.
        is_fraction: Whether the values lie between 0 and 1.
        size: The width and height in inches.
    """
    figure, axes = _make_step_figure(len(series), size)
    seed_counts = [len(variant.data) for variant in series]
    has_intervals = min(seed_counts) >= MIN_INTERVAL_SEEDS
    lines = []
    for variant in series:
        curves, color = variant.data, variant.color
        first, last = min(c[0][0] for c in curves), max(c[0][-1] for c in curves)
        steps = np.linspace(first, last, MAX_CURVE_POINTS)
        values = np.array([np.interp(steps, *curve) for curve in curves])
        if has_intervals:
            bounds = (0, 1) if is_fraction else (values.min(), values.max())
            band = compute_bounded_mean_interval(values, bounds)
        else:
            band = np.array([values.min(axis=0), values.max(axis=0)])
        if len(curves) > 1:
            axes.fill_between(steps, *band, color=color, alpha=0.13, linewidth=0)
        if len(curves) > 1 and sum(seed_counts) <= MAX_SEED_LINES and not has_intervals:
            segments = [np.column_stack(curve) for curve in curves]
            axes.add_collection(LineCollection(segments, colors=color, linewidths=0.5, alpha=0.5))
        lines += axes.plot(steps, values.mean(0), color=color, marker="o" if first == last else "")
    band_name = "its 95% confidence interval" if has_intervals else "the range of the seeds"
    note = f"Mean over seeds; the band is {band_name}" if max(seed_counts) > 1 else None
    _finish_step_figure(figure, axes, text, is_fraction)
    suffixes = [f"{count} seed{'s' * (count > 1)}" for count in seed_counts]
    _add_legend(figure, lines, series, suffixes, note)
    return figure


def plot_solved_curves(
    series: Sequence[Series[tuple[SolvedCurve, int]]], text: FigureText, size: Size = None
) -> Figure:
    """Plot the fraction of seeds that have solved a task, from each curve and its seed count."""
    figure, axes = _make_step_figure(len(series), size)
    lines = []
    for variant in series:
        curve = variant.data[0]
        steps, fractions = np.r_[0, curve.times], np.r_[0, curve.fractions]
        lines += axes.plot(steps, fractions, color=variant.color, drawstyle="steps-post")
    _finish_step_figure(figure, axes, text, is_fraction=True)
    suffixes = [f"{variant.data[1]} seed{'s' * (variant.data[1] > 1)}" for variant in series]
    _add_legend(figure, lines, series, suffixes, "Kaplan-Meier estimate")
    return figure


def plot_mean_solved_curves(
    series: Sequence[Series[list[SolvedCurve]]], text: FigureText, size: Size = None
) -> Figure:
    """Plot the mean of each variant's curves over tasks, whose budgets may differ by decades."""
    figure, axes = _make_step_figure(len(series), size)
    curves = [average_solved_curves(variant.data) for variant in series]
    start = min(steps[0] for steps, _ in curves) / 2
    lines = []
    for variant, (steps, fractions) in zip(series, curves, strict=True):
        points = np.r_[start, steps], np.r_[0, fractions]
        lines += axes.plot(*points, color=variant.color, drawstyle="steps-post")
    _finish_step_figure(figure, axes, text, is_fraction=True)
    formatter = axes.xaxis.get_major_formatter()
    axes.set(xlim=(start, None), xscale="log")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=formatter)
    axes.xaxis.set_minor_formatter(NullFormatter())
    suffixes = [f"{len(variant.data)} tasks" for variant in series]
    _add_legend(figure, lines, series, suffixes, "Mean of the tasks' Kaplan-Meier estimates")
    return figure


def plot_estimates(
    series: Sequence[Series[Estimate]],
    title: str,
    xlabel: str,
    size: Size = None,
    reference: float | None = None,
) -> Figure:
    """Plot one row for each variant: its estimate as a dot, and its 95% interval as a bar.

    Args:
        series: The estimate of each variant. The axis covers at least 0 to 1.
        title: The title.
        xlabel: The name of the estimate.
        size: The width and height in inches.
        reference: A value to mark with a vertical line.
    """
    figure = Figure(size or (DEFAULT_WIDTH, 1.1 + 0.27 * len(series)), layout="constrained")
    axes, width = figure.add_subplot(), figure.get_figwidth()
    axes.update_datalim([(0, 0), (1, 0)])
    for row, variant in enumerate(series):
        value, low, high = variant.data
        if low is not None and high is not None:
            axes.barh(row, high - low, 0.55, low, color=variant.color, alpha=0.35)
        axes.plot(np.array([value]), row, "o", color=variant.color, markersize=5)
    if reference is not None:
        axes.axvline(reference, color="#556070", linewidth=0.8, linestyle="--", zorder=1)
    labels = [_wrap_text(variant.label, 0.42 * width) for variant in series]
    has_intervals = any(variant.data.low is not None for variant in series)
    xlabel += "; bars are 95% intervals" if has_intervals else "; no 95% interval is available"
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(series)), labels)
    axes.set(ylim=(len(series) - 0.5, -0.5), xlabel=_wrap_text(xlabel, 0.7 * width))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e6e9ed")
    axes.set_axisbelow(True)
    figure.suptitle(_wrap_text(title, 0.9 * width), fontsize=10)
    return figure


def _make_step_figure(series_count: int, size: Size) -> tuple[Figure, Axes]:
    figure = Figure(size or (DEFAULT_WIDTH, 3.5 + 0.09 * series_count), layout="constrained")
    return figure, figure.add_subplot()


def _finish_step_figure(figure: Figure, axes: Axes, text: FigureText, is_fraction: bool) -> None:
    width, height = figure.get_size_inches()
    format_step_axes(axes, _wrap_text(text.title, width - 1), is_fraction)
    axes.set(
        xlabel=_wrap_text(text.xlabel, width - 1), ylabel=_wrap_text(text.ylabel, 0.7 * height)
    )


def _add_legend(
    figure: Figure,
    lines: Sequence[Artist],
    series: Sequence[Series[Any]],
    suffixes: Sequence[str],
    note: str | None,
) -> None:
    width = figure.get_figwidth()
    labels = [f"{s.label} ({suffix})" for s, suffix in zip(series, suffixes, strict=True)]
    column_width = max(map(len, labels)) / CHARACTERS_PER_INCH + 0.45
    legend = figure.legend(
        lines,
        ["label"] * len(lines),  # Matplotlib would skip a label that starts with an underscore
        loc="outside lower left",
        ncols=max(1, int(width // column_width)),
        title=note and _wrap_text(note, 1.15 * width),
        title_fontsize=8,
        alignment="left",
        frameon=False,
        handlelength=1.4,
        columnspacing=1.2,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(_wrap_text(label, width - 0.5))


def _wrap_text(text: str, inches: float) -> str:
    """Wrap a text to a width, eliding the middle of one that would exceed three lines."""
    width = max(8, int(inches * CHARACTERS_PER_INCH))
    if len(text) > 3 * width:
        text = f"{text[:width]}…{text[-width:]}"
    return textwrap.fill(text, width)
