"""Heat maps and sample paths, from the positions that a run has logged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from ar4e.report.figures import COLORS, make_picture, render_inline_svg
from ar4e.report.page import Picture, format_count

# Each period's name, and its start and end as fractions of the run.
PERIODS = (("Early", 0, 0.15), ("Midway", 0.4, 0.6), ("Late", 0.85, 1))
SAMPLE_PATH_COUNT = 3
DEFAULT_BIN_COUNT = 40  # per axis, when the cell size is unknown
MAX_BIN_COUNT = 80  # the sampled episodes would leave most of a finer grid empty
MAX_ASPECT_RATIO = 8  # beyond it, the axes of a map without walls are scaled separately
LEGACY_CELL_SIZE = 32  # formats 1 to 3 have positions only for ViZDoom, and store no cell size


@dataclass(frozen=True)
class MapGeometry:
    """What all maps of a run share.

    Attributes:
        walls: [W, 2, 2], the end points of each segment.
        goal: The goal's position, if it is known.
        x_edges: The edges of the heat map's bins, which cover walls, goal and positions.
        y_edges: The same for y.
    """

    walls: np.ndarray
    goal: Sequence[float] | None
    x_edges: np.ndarray
    y_edges: np.ndarray

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any], positions: np.ndarray) -> MapGeometry:
        """Fit the geometry to the contents of `run.json` and to [P, 2] finite positions."""
        walls, goal = np.reshape(metadata.get("walls") or [], (-1, 2, 2)), metadata.get("goal")
        points = np.concatenate([positions, walls.reshape(-1, 2), np.reshape(goal or [], (-1, 2))])
        cell_size = metadata.get("cell_size", LEGACY_CELL_SIZE if len(walls) else None)
        return cls(walls, goal, *(_compute_bin_edges(values, cell_size) for values in points.T))

    def compute_step_fractions(self, paths: Sequence[np.ndarray]) -> np.ndarray:
        """Return the fraction of the paths' positions in each bin, as [y bins, x bins]."""
        x, y = np.concatenate(paths).T
        return np.histogram2d(y, x, (self.y_edges, self.x_edges))[0] / len(x)


def _compute_bin_edges(values: np.ndarray, cell_size: float | None) -> np.ndarray:
    low, high = values.min(), values.max()
    origin = 0.0
    if cell_size is None and (values % 1 == 0).all():
        cell_size, origin = 1, -0.5  # a grid world, with each position at the center of its bin
    elif cell_size is None:
        cell_size, origin = (high - low) / DEFAULT_BIN_COUNT or 1, low
    bin_size = cell_size * max(1, np.ceil((high - low) / cell_size / MAX_BIN_COUNT))
    first, last = np.floor((np.array([low, high]) - origin) / bin_size)
    return origin + bin_size * np.arange(first - 1, last + 3)  # with one empty bin at each end


def draw_maps(
    episodes: Sequence[tuple[int, np.ndarray]], metadata: dict[str, Any]
) -> tuple[list[Picture], list[Picture]]:
    """Draw a heat map and a map of sample paths for each period of a run.

    Args:
        episodes: The last step and the [length + 1, 2] positions of each sampled episode.
        metadata: The contents of `run.json`, with `walls`, `goal` and `cell_size` where known.

    Returns:
        The heat maps, which share one color scale, and the maps of sample paths.
    """
    periods = _group_by_period(episodes)
    if not periods:
        return [], []
    positions = np.concatenate([path for paths in periods.values() for path in paths])
    geometry = MapGeometry.from_metadata(metadata, positions)
    return _draw_heat_maps(periods, geometry), _draw_path_maps(periods, geometry)


def _group_by_period(episodes: Sequence[tuple[int, np.ndarray]]) -> dict[str, list[np.ndarray]]:
    finite_paths = [(step, path[np.isfinite(path).all(1)].astype(float)) for step, path in episodes]
    finite_paths = [(step, path) for step, path in finite_paths if len(path)]
    last_step = max((step for step, _ in finite_paths), default=0)
    periods = {}
    for name, start_fraction, end_fraction in PERIODS:
        start, end = start_fraction * last_step, end_fraction * last_step
        if paths := [path for step, path in finite_paths if start < step <= end]:
            labels = [format_count(float(f"{step:.3g}")) for step in (start, end)]
            periods[f"{name}: steps {' to '.join(labels)}"] = paths
    return periods


def _make_map_figure(geometry: MapGeometry) -> tuple[Figure, Axes]:
    figure = Figure((3.8, 3.7))
    x_limits, y_limits = geometry.x_edges[[0, -1]], geometry.y_edges[[0, -1]]
    if len(geometry.walls):
        axes = figure.add_axes((0.02, 0.15, 0.96, 0.77), aspect="equal")
        axes.add_collection(LineCollection(list(geometry.walls), colors="#1c2430", linewidths=1))
        axes.set_axis_off()
    else:  # the coordinates are then the only reference
        extents = np.ptp([x_limits, y_limits], axis=1)
        is_elongated = extents.max() > MAX_ASPECT_RATIO * extents.min()
        axes = figure.add_axes((0.17, 0.23, 0.78, 0.69), aspect="auto" if is_elongated else "equal")
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if geometry.goal:
        axes.plot(*geometry.goal, "*", color="#00c389", markeredgecolor="black", markersize=13)
        x, y = geometry.goal
        axes.annotate("goal", (x, y), (7, 4), textcoords="offset points", fontsize=8)
    axes.set(xlim=x_limits, ylim=y_limits)
    return figure, axes


def _draw_heat_maps(periods: dict[str, list[np.ndarray]], geometry: MapGeometry) -> list[Picture]:
    figure, axes = _make_map_figure(geometry)
    fractions = np.ma.masked_equal([*map(geometry.compute_step_fractions, periods.values())], 0)
    min_exponent = min(np.floor(np.log10(fractions.min())), -1)
    max_exponent = max(np.log10(fractions.max()), min_exponent + 1)
    ticks = 10 ** np.arange(min_exponent, np.floor(max_exponent) + 1)
    image = axes.imshow(
        fractions[0],
        cmap="YlOrRd",
        norm=LogNorm(10**min_exponent, 10**max_exponent),
        extent=(*axes.get_xlim(), *axes.get_ylim()),
        origin="lower",
        interpolation="none",
        aspect=axes.get_aspect(),
    )
    scale_axes = figure.add_axes((0.17, 0.105, 0.7, 0.025))
    scale = figure.colorbar(image, scale_axes, orientation="horizontal")
    scale.set_ticks(ticks.tolist(), labels=[f"{100 * tick:g}%" for tick in ticks], fontsize=8)
    scale_axes.xaxis.set_minor_locator(NullLocator())
    width, height = np.diff(geometry.x_edges[:2])[0], np.diff(geometry.y_edges[:2])[0]
    scale.set_label(f"steps in each {width:.3g} × {height:.3g} bin", fontsize=8, labelpad=1)
    pictures = []
    for (title, paths), period_fractions in zip(periods.items(), fractions, strict=True):
        image.set_data(period_fractions)
        caption = f"{len(paths):,} sampled episode{'s' * (len(paths) > 1)}."
        pictures.append(_render_map(figure, title, caption))
    return pictures


def _draw_path_maps(periods: dict[str, list[np.ndarray]], geometry: MapGeometry) -> list[Picture]:
    figure, axes = _make_map_figure(geometry)
    pictures = []
    for title, paths in periods.items():
        lines = []
        for color, path in zip(COLORS, paths[-SAMPLE_PATH_COUNT:], strict=False):
            lines += axes.plot(*path.T, color=color, linewidth=1, alpha=0.85)
            lines += axes.plot(*path[0], "o", color=color, markersize=5)
            lines += axes.plot(*path[-1], "x", color=color, markersize=7)
        pictures.append(_render_map(figure, title))
        for line in lines:
            line.remove()
    return pictures


def _render_map(figure: Figure, title: str, caption: str = "") -> Picture:
    figure.suptitle(title, x=0.02, horizontalalignment="left", fontsize=10)
    return make_picture(title, render_inline_svg(figure), caption)
